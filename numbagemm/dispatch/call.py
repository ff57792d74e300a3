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
from ..runtime.libraries.device_array import Export
from ..runtime.libraries.exporters import Borrowed
from ..runtime.streams import DEFAULT_STREAM, capturing_stream, stream_handle
from .loading import NOTHING, Loaded, load
from .staging import MISALIGNED, ON_HOST, Staging

CALL_MAKERS: dict[Any, Callable[..., "Call"]] = {}
"""For each public function that launches kernels: what makes its Call from the same arguments, and runs nothing."""


class Call(Staging, ABC):
    """One call of a public function. Making it checks the arguments; only `run` and `rehearsal` touch memory.

    Among the arrays' names, `out` is the result and `c` is added to it.
    """

    # What a subclass works out: in `describe`, whatever depends on sizes.
    job: Job
    scalars: Mapping[str, Any]
    by_products: Mapping[str, View] = MappingProxyType({})  # arrays that are returned after the result
    aliases: Mapping[str, str] = MappingProxyType({})  # the arrays that were not passed, and are another that was
    cleared: Collection[str] = ()  # dense arrays that are set to zero first
    may_fault = False  # whether its kernels call a user's function
    awaits_fault = False  # whether that function has a `raise` of its own, for which the call waits
    is_typical = True  # whether other calls of its signature would be made as it was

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
        self.tracked = any(LIBRARIES[type(array)].is_tracked(array) for array in given.values())
        self.model = model
        self._choose_stream(stream)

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
        self.stream_array = homes.get(self.stream) if named is None else None  # whose library keeps the stream alive
        self.other_streams = {view.stream for view in on_device.values()} - {self.stream}
        self.keep = None if named is None else self.device.keeper(self.stream)

    @abstractmethod
    def admit(self) -> None:
        """Raise if the work is more than the device can do."""

    @abstractmethod
    def describe(self) -> None:
        """Check the sizes in `layouts`, which may be traced, and set the job and the layouts of the results."""

    def scalars_for(self, numbers: Mapping[str, Any]) -> Mapping[str, Any]:
        """The `scalars` of a call like this one with other numbers. It raises if those would make another job."""
        return self.scalars

    def derivative(self, numbers: Mapping[str, Any] | None) -> Any:
        """What autograd needs, if the call has a gradient."""
        return None

    def load(self) -> Loaded:
        """The job's kernels, which it compiles if need be."""
        return load(self.job, self.device)

    def run(self, given: Mapping[str, Any], stream: Any) -> Any:
        """Run with the arguments that made the call."""
        faults.check()
        with self.device as device:
            self.admit()
            returning = self._returning(given)
            loaded = NOTHING if self.results and 0 in self.result.shape else self.load()
            device.announce()
            waited = self.follow_other_streams()
            results, views, workspace, steps = self._with_room(lambda: self._prepared(loaded, given, stream))
            _run(steps)

            if self.stand_ins or self.other_streams or self.keep:
                self.protect(given, results, waited, done=bool(returning))
            model = given.get(self.model)
            for name in results.keys() - given.keys():
                results[name] = LIBRARIES[type(model)].finished(results[name], model)
            if FAULT.name in workspace:
                faults.raise_for(int(memory.download(device, views[FAULT.name], self.stream)))
            for name in returning:
                results[name] = _delivered(memory.download(device, views[name], self.stream), given.get(name), model)
            for each in workspace.values():  # now, as a graph must free its own before the capture ends
                each.free()
        return self.finish(given, results, None)

    def finish(self, given: Mapping[str, Any], results: Mapping[str, Any], numbers: Mapping[str, Any] | None) -> Any:
        """Tell the arrays' libraries of the work that has been queued, and give what the call returns."""
        for name, count in self.counted:
            count(given[name])
        if self.may_fault:
            faults.check()
        if self.tracked:
            self._record(given, results, numbers)
        return results["out"] if len(self.results) == 1 else tuple(results[name] for name in self.results)

    def follow_other_streams(self) -> bool:
        """Make the call's stream wait for its arrays' other streams, and tell whether that took an event."""
        return any([self.device.order(other, self.stream, fork=True) for other in self.other_streams])

    @property
    def only_launches(self) -> bool:
        """Whether the call takes its arrays as they lie and waits for nothing, so that a Route can follow it."""
        staged = self.copies or self.stand_ins or self.on_host or self.awaits_fault
        placed = all(view.address and 0 not in view.shape for view in self.views.values())
        return bool(self.device.target and self.is_typical and placed and not staged)

    def _record(self, given: Mapping[str, Any], results: Mapping[str, Any], numbers: Any) -> None:
        from .autograd import history  # which imports PyTorch

        inputs = {name: x for name, x in given.items() if name != "out"}
        # Like a running mean, `amax` is a statistic. A history would tie each step of a loop to the one before.
        outputs = {name: given[name] for name in self._changed if name != "amax"}
        outputs |= {name: results[name] for name in self.results}
        history.record(inputs, outputs, self._updated, self.derivative(numbers))

    def protect(self, given: Mapping[str, Any], results: Mapping[str, Any], waited: bool, done: bool) -> None:
        """Keep the arrays' libraries from touching their memory until the queued work is done with it."""
        device, stand_ins, keep = self.device, self.stand_ins, self.keep
        # A caller who names a stream orders what follows, but knows nothing of our stand-ins.
        for other in self.other_streams if stand_ins or not keep else ():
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
        new = self.model in self.on_host
        names = [name for name in self._written if (self.copies.get(name) == ON_HOST if name in given else new)]
        if names and self.device.capturing(self.stream):
            name = names[0] if names[0] in given else self.model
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
        for name, layout in self.results.items():
            if name in given:
                results[name] = given[name]
            elif self.model in self.on_host:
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
        return list(dict.fromkeys([*self._updated, *self.results]))

    @property
    def results(self) -> dict[str, View]:
        return {"out": self.result, **self.by_products}

    @property
    def footprint(self) -> int:
        """The bytes that the call's arrays span."""
        return sum(view.span[1] - view.span[0] for view in (self.views | self.results).values())

    def rehearsal(self, sets: int, stream: int) -> Callable[[Job], list[Bound]]:
        """A function that gives the launches on `stream` of a variant of the job, for each of `sets` sets of arrays in
        turn.

        The launches write only to workspaces. Those live as long as the function, and are made on the call's own
        stream.
        """
        for other in self.other_streams:
            self.device.order(other, self.stream)
        inputs, workspace = self._inputs()
        inputs = {name: view for name, view in inputs.items() if name not in self.results}
        fault, workspace[FAULT.name] = self._blank(dense((), FAULT.dtype))  # which nobody reads
        rotation = [inputs.copy() for _ in range(sets)]
        for turn, views in enumerate(rotation):
            for name in inputs.keys() if turn else inputs.keys() & self._updated:
                views[name], workspace[name, turn] = memory.duplicate(self.device, inputs[name], self.stream)
            for name, layout in self.results.items():
                views[name], workspace[name, turn] = self._blank(layout)
            views[FAULT.name] = fault

        def launches(job: Job) -> list[Bound]:
            loaded = load(job, self.device)
            return [step for views in rotation for step in self._steps(loaded, views, workspace, stream)]

        return launches

    def _new(self, layout: View, given: Mapping[str, Any], stream: Any) -> tuple[Any, View]:
        name = self.stream_array
        owner = LIBRARIES[type(given[name])].stream_owner(given[name]) if name else stream
        array, address = LIBRARIES[type(given[self.model])].empty(layout, self.device, self.stream, owner)
        return array, View(address, *layout[1:])

    def _steps(self, loaded: Loaded, views: dict[str, View], workspace: dict[Any, Any], stream: int) -> list[Bound]:
        """Variants of a job share one allocation for their workspaces, if they need the same size."""
        if (size := loaded.workspace_bytes) and size not in workspace:
            workspace[size] = self.device.allocate(size, self.stream)
        clears: list[Bound] = [
            SimpleNamespace(run=functools.partial(self._clear, views[name], stream)) for name in self.cleared
        ]
        return clears + loaded.bind(views, self.scalars, stream, workspace[size].address if size else 0)

    def _clear(self, view: View, stream: int) -> None:
        with self.device as device:
            device.clear(view.address, view.span[1] - view.address, stream)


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
