"""One call from start to end: view its arrays, move data, launch, and return the result."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np

from ..core.launch import Job
from ..core.views import CPU, View, dense
from ..epilogue.user_function import FAULT
from ..runtime import faults, lifetimes, memory
from ..runtime.device import Bound
from ..runtime.libraries import LIBRARIES
from ..runtime.libraries.exporters import Borrowed
from ..runtime.libraries.numba_arrays import Export
from ..runtime.streams import DEFAULT_STREAM, capturing_stream, stream_handle
from .loading import Loaded, load
from .staging import MISALIGNED, ON_HOST, Staging

REMEMBERED_CALLS = 1024
CALL_MAKERS: dict[Any, Callable[..., "Call"]] = {}
"""For each public function that `tune` takes: what makes its Call from the same arguments, and runs nothing."""


class Call(Staging, ABC):
    """One call of a public function. Making it checks the arguments; only `run`, `replay` and `rehearsal` touch memory.

    A Call keeps addresses and not arrays, so it serves again for any arrays with the same views, inside the same
    `emulate` or capture. Among the arrays' names, `out` is the result and `c` is added to it.
    """

    # What a subclass works out from `layouts`.
    job: Job
    scalars: Mapping[str, Any]
    by_products: Mapping[str, View] = MappingProxyType({})  # new arrays that are returned after the result
    cleared: Collection[str] = ()  # dense arrays that are set to zero first
    may_fault = False  # whether its kernels call a user's function
    awaits_fault = False  # whether that function has a `raise` of its own, for which the call waits
    derivative: Any = None  # for autograd, if it has one

    def __init__(
        self,
        given: Mapping[str, Any],
        model: str,
        stream: Any,
        unread: Collection[str] = (),
        updated: Collection[str] = (),
    ) -> None:
        """A new result is of the kind of the array `model`."""
        super().__init__(given, unread, updated)
        self._tracked = any(LIBRARIES[type(array)].is_tracked(array) for array in given.values())
        self._model = model
        self._loaded: Loaded | None = None
        self._choose_stream(stream)
        self.replay: Callable[[Mapping[str, Any]], None] | None = None  # set by `run`, if it needs only its launches

    def _choose_stream(self, named: Any) -> None:
        on_device = {name: view for name, view in self.views.items() if name not in self.on_host}
        # Each stream, and an array that is on it. Nothing keeps a borrowed array's stream alive for a result.
        homes = {x.stream: name for name, x in on_device.items() if not isinstance(self.stand_ins.get(name), Borrowed)}
        self.stream = next(filter(None, homes), DEFAULT_STREAM) if named is None else stream_handle(named)
        if named is not None and self.stream and not self.device.owns(self.stream):
            raise ValueError(
                f"stream={named!r} is not on GPU {self.device.ordinal}, as the arrays are; pass one that is"
            )
        capture = named is None and self.device.ordinal != CPU and capturing_stream()
        if capture and not self.device.capturing(self.stream) and self.device.owns(capture):
            self.stream = capture  # on the arrays' own, it would run once and be missing from the graph
        self._stream_array = homes.get(self.stream)
        self._other_streams = {view.stream for view in on_device.values()} - {self.stream}
        self._keep = None if named is None else self.device.keeper(self.stream)

    @abstractmethod
    def admit(self) -> None:
        """Raise if the work is more than the device can do."""

    @property
    def loaded(self) -> Loaded:
        """The job's kernels, compiled at first use.

        A `cached_property` would do that under a lock that a fork could inherit.
        """
        if self._loaded is None:
            self._loaded = load(self.job, self.device)
        return self._loaded

    def run(self, given: Mapping[str, Any], stream: Any) -> Any:
        """Run with the arguments that made the call, or with others that have the same views."""
        faults.check()
        with self.device as device:
            self.admit()
            returning = self._returning(given)
            loaded = Loaded() if 0 in self.result.shape else self.loaded
            device.announce()
            waited = self._follow_other_streams()
            results, views, workspace, steps = self._with_room(lambda: self._prepared(loaded, given, stream))
            _run(steps)
            for name, count in self._counted:
                count(given[name])
            if "out" in given and steps and self._only_launches:
                self.replay = self._replayer(steps, views)

            if self.stand_ins or self._other_streams or self._keep:
                self._protect(given, results, waited, done=bool(returning))
            model = given[self._model]
            for name in results.keys() - given.keys():
                results[name] = LIBRARIES[type(model)].finished(results[name], model)
            if FAULT.name in workspace:
                faults.raise_for(int(memory.download(device, views[FAULT.name], self.stream)))
            for name in returning:
                results[name] = _delivered(memory.download(device, views[name], self.stream), given.get(name), model)
            for each in workspace.values():  # now, as a graph must free its own before the capture ends
                each.free()
        if self.may_fault:
            faults.check()
        if self._tracked:
            self._record(given, results)
        return tuple(results[name] for name in self._results) if self.by_products else results["out"]

    def _follow_other_streams(self) -> bool:
        """Make the call's stream wait for its arrays' other streams, and tell whether that took an event."""
        return any([self.device.order(other, self.stream, fork=True) for other in self._other_streams])

    @property
    def _only_launches(self) -> bool:
        return not (self.copies or self._tracked or self.awaits_fault)

    def _record(self, given: Mapping[str, Any], results: Mapping[str, Any]) -> None:
        from .autograd import gradients  # which imports PyTorch

        inputs = {name: x for name, x in given.items() if name != "out"}
        # Like a running mean, `amax` is a statistic. A history would tie each step of a loop to the one before.
        outputs = {name: given[name] for name in self._changed if name != "amax"}
        outputs |= {name: results[name] for name in self._results}
        gradients.record(inputs, outputs, self._updated, self.derivative)

    def _protect(self, given: Mapping[str, Any], results: Mapping[str, Any], waited: bool, done: bool) -> None:
        """Keep the arrays' libraries from touching their memory until the queued work is done with it."""
        device, stand_ins, keep = self.device, self.stand_ins, self._keep
        # A caller who names a stream orders what follows, but knows nothing of our stand-ins.
        for other in self._other_streams if stand_ins or not keep else ():
            device.order(self.stream, other)
        if done:
            return
        if keep and not keep(given) and waited:  # the stream has just joined a graph, unknown to the arrays' library
            device.hold(list(given.values()), self.stream)
        if not stand_ins:
            return
        borrowed = [x for x in stand_ins.values() if isinstance(x, Borrowed)]
        held = [x.lasting for x in borrowed] + [x for x in stand_ins.values() if type(x) is np.ndarray]
        if held := held + [x for x in results.values() if isinstance(x, Export)]:
            device.hold(held, self.stream)
        if not device.capturing(self.stream):
            for library in {LIBRARIES[type(array)] for array in given.values()}:
                library.wait_for(device, self.stream)
            if not keep and any(x.hides_its_stream for x in borrowed):
                device.synchronize(self.stream)

    def _returning(self, given: Mapping[str, Any]) -> list[str]:
        """The arrays that must be copied to the host."""
        if not self.on_host:
            return []
        new = self._model in self.on_host
        names = [name for name in self._written if (self.copies.get(name) == ON_HOST if name in given else new)]
        if names and self.device.capturing(self.stream):
            name = names[0] if names[0] in given else self._model
            raise TypeError(f"{name} is a NumPy array, which a graph cannot give back; pass `to_device({name})`")
        return names

    def _with_room(self, prepare: Callable[[], Any]) -> Any:
        """Retry `prepare` after out-of-memory, once every library's pool has been emptied."""
        try:
            return prepare()
        except (MemoryError, RuntimeError):  # the second is PyTorch's and JAX's
            pass
        if self.device.ordinal != CPU and not self.device.capturing(self.stream):
            self.device.synchronize(self.stream)
            lifetimes.catch_up(self.device)
            self.device.reclaim()
            for library in list(LIBRARIES.values()):
                library.release()
        return prepare()

    def _prepared(self, loaded: Loaded, given: Mapping[str, Any], stream: Any) -> tuple[Any, ...]:
        """Take all the call's memory and bind its launches. Nothing of the caller's is written yet."""
        (views, workspace), results = self._inputs(), {}
        for name, layout in self._results.items():
            if name in given:
                results[name] = given[name]
            elif self._model in self.on_host:
                views[name], workspace[name] = self._blank(layout)
            else:
                results[name], views[name] = self._new(layout, given, stream)
        if self.awaits_fault and not self.device.capturing(self.stream):
            views[FAULT.name], workspace[FAULT.name] = self._blank(dense((), FAULT.dtype))
            self._clear(views[FAULT.name], self.stream)
        elif self.may_fault:
            views[FAULT.name] = faults.shared_word(self.device)
        steps = self._steps(loaded, views, workspace, self.stream)
        for name in self._written if self.copies else ():
            if self.copies.get(name) == MISALIGNED:
                steps += self._rearranging(views[name], self.views[name])
        return results, views, workspace, steps

    @property
    def _written(self) -> list[str]:
        return list(dict.fromkeys([*self._updated, *self._results]))

    @property
    def _results(self) -> dict[str, View]:
        return {"out": self.result, **self.by_products}

    @property
    def footprint(self) -> int:
        """The bytes that the call's arrays span."""
        return sum(view.span[1] - view.span[0] for view in (self.views | self._results).values())

    def rehearsal(self, sets: int, stream: int) -> Callable[[Job], list[Bound]]:
        """A function that gives the launches on `stream` of a variant of the job, for each of `sets` sets of arrays in
        turn.

        The launches write only to workspaces. Those live as long as the function, and are made on the call's own
        stream.
        """
        for other in self._other_streams:
            self.device.order(other, self.stream)
        inputs, workspace = self._inputs()
        inputs.pop("out", None)
        fault, workspace[FAULT.name] = self._blank(dense((), FAULT.dtype))  # which nobody reads
        rotation = [inputs.copy() for _ in range(sets)]
        for turn, views in enumerate(rotation):
            for name in inputs.keys() if turn else inputs.keys() & self._updated:
                views[name], workspace[name, turn] = memory.duplicate(self.device, inputs[name], self.stream)
            views["out"], workspace["out", turn] = self._blank(self.result)
            views[FAULT.name] = fault

        def launches(job: Job) -> list[Bound]:
            loaded = load(job, self.device)
            return [step for views in rotation for step in self._steps(loaded, views, workspace, stream)]

        return launches

    def _new(self, layout: View, given: Mapping[str, Any], stream: Any) -> tuple[Any, View]:
        owner = stream
        if stream is None and self._stream_array:
            owner = LIBRARIES[type(given[self._stream_array])].stream_owner(given[self._stream_array])
        array, address = LIBRARIES[type(given[self._model])].empty(layout, self.device, self.stream, owner)
        return array, View(address, *layout[1:])

    def _steps(self, loaded: Loaded, views: dict[str, View], workspace: dict[Any, Any], stream: int) -> list[Bound]:
        """Variants of a job share one allocation for their workspaces, if they need the same size."""
        if (size := loaded.workspace_bytes) and size not in workspace:
            workspace[size] = self.device.allocate(size, self.stream)
        return self._bound(loaded, views, stream, workspace[size].address if size else 0)

    def _bound(self, loaded: Loaded, views: Mapping[str, View], stream: int, workspace_at: int) -> list[Bound]:
        clears: list[Bound] = [
            SimpleNamespace(run=functools.partial(self._clear, views[name], stream)) for name in self.cleared
        ]
        return clears + loaded.bind(views, self.scalars, stream, workspace_at)

    def _replayer(self, steps: list[Bound], views: Mapping[str, View]) -> Callable[[Mapping[str, Any]], None]:
        launch, counted, keep, watched = self._relauncher(steps, views), self._counted, self._keep, faults.WATCHED
        ordered = bool(self._other_streams)

        def replay(given: Mapping[str, Any]) -> None:
            if watched:
                faults.check()
            if ordered:
                with self.device:
                    waited = self._follow_other_streams()
                    launch()
                    self._protect(given, {}, waited, done=False)
            else:
                launch()
                if keep:
                    keep(given)
            for name, count in counted:
                count(given[name])

        return replay

    def _relauncher(self, steps: list[Bound], views: Mapping[str, View]) -> Callable[[], None]:
        """A function that launches again.

        Each call allocates its workspaces anew, but mostly at the same address, so the bound launches can be kept.
        """
        if not (size := self.loaded.workspace_bytes):
            return steps[0].run if len(steps) == 1 else functools.partial(_run, steps)
        steps_at = functools.lru_cache(maxsize=4)(functools.partial(self._bound, self.loaded, views, self.stream))

        def launch() -> None:
            with self.device as device:
                workspace = self._with_room(lambda: device.allocate(size, self.stream))
                _run(steps_at(workspace.address))
                workspace.free()

        return launch

    def _clear(self, view: View, stream: int) -> None:
        with self.device as device:
            device.clear(view.address, view.span[1] - view.address, stream)


def remember(calls: dict[Any, Call], key: Any, call: Call) -> None:
    if call.stand_ins:  # which were made for this once
        return
    if len(calls) >= REMEMBERED_CALLS:
        calls.clear()
    calls[key] = call


def _run(steps: list[Bound]) -> None:
    for step in steps:
        step.run()


def _delivered(result: np.ndarray, out: np.ndarray | None, model: Any) -> Any:
    if out is None:
        if result.dtype == model.dtype:  # int64 has two names, `long` and `longlong`
            result = result.view(model.dtype)
        return result[()] if result.ndim == 0 else result
    out[...] = result
    return out
