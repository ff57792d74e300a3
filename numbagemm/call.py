"""One call from start to end: view its arrays, move data, launch, and return the result."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from types import MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np

from . import dtypes
from .launch import Job
from .runtime import cpu, devices, memory
from .runtime.device import Allocation, Bound, Device, Kernel
from .runtime.libraries import LIBRARIES, stream_handle
from .views import CPU, HOST, View, dense

REMEMBERED_CALLS = 1024
OUTPUTS = ("out", "amax")  # the arrays that are written without being read


class Call(ABC):
    """Making one checks the arguments and plans. Only `run` and `rehearsal` touch memory.

    It keeps addresses and not arrays, so it serves again for any arrays with the same views.
    Among their names, `out` is the result and `c` is added to it.
    """

    # What a subclass works out from `layouts`.
    job: Job
    result: View
    scalars: Mapping[str, Any]
    by_products: Mapping[str, View] = MappingProxyType({})  # new arrays that are returned after the result
    cleared: Collection[str] = ()  # dense arrays that are set to zero first

    def __init__(
        self,
        given: Mapping[str, Any],
        model: str,
        stream: Any,
        unread: Collection[str] = (),
        updated: Collection[str] = (),
    ) -> None:
        """A new result is of the kind of the array `model`. Those that are `unread` are only checked.

        Kernels may change any part of those that are `updated`, so one on the host is copied both ways.
        """
        if "out" not in given and not LIBRARIES[type(given[model])].can_imitate(given[model]):
            raise TypeError(
                f"{model} is a {type(given[model]).__name__}, and no result of that kind can be made; "
                f"pass `to_device({model})`"
            )
        self._stand_ins: list[Any] = []  # for arrays that could not be viewed as they came
        self._updated = [name for name in updated if name in given]
        found = {name: self._settled(name, array) for name, array in given.items()}
        on_device = {name: view for name, view in found.items() if isinstance(view, View) and name not in unread}
        self.device = devices.of(on_device)
        views = {name: x if isinstance(x, View) else self._host_view(name, x) for name, x in found.items()}
        self.layouts = {name: view.layout for name, view in views.items()}
        self.views = {name: view for name, view in views.items() if name not in unread}

        homes = {view.stream: name for name, view in on_device.items()}  # each stream, and an array that is on it
        self.stream = next(filter(None, homes), 0) if stream is None else stream_handle(stream)
        self._model, self._stream_array = model, homes.get(self.stream, model)
        self._other_streams = homes.keys() - {self.stream}
        self.copies = {name: why for name, view in self.views.items() if (why := self._needs_copy(name, view))}
        self.replay: Bound | None = None  # set by `run`, if launches are all that the call takes

    @abstractmethod
    def admit(self) -> None:
        """Raise if the work is more than the device can do."""

    def _settled(self, name: str, given: Any) -> np.ndarray | View:
        """A NumPy array, or the view of a device array."""
        array = LIBRARIES[type(given)].settled(name, given, name in OUTPUTS)
        if isinstance(array, np.ndarray):
            return array
        if array is not given:
            self._stand_ins.append(array)
        return LIBRARIES[type(array)].view(array)

    def _host_view(self, name: str, array: np.ndarray) -> View:
        dtype = dtypes.checked(name, array.dtype)
        if self.device.ordinal == CPU and cpu.reachable(array):
            self._stand_ins.append(array)
            return memory.host_view(array)._replace(device=CPU)
        if name == "out" and name not in self._updated:
            return dense(array.shape, dtype)
        self._stand_ins.append(array := memory.compacted(array))
        return memory.host_view(array)

    def _needs_copy(self, name: str, view: View) -> str | None:
        if view.device == HOST:
            return "is on the host"
        for output in OUTPUTS:
            if name not in OUTPUTS and (out := self.views.get(output)) and out.device != HOST:
                # Each element of `c` is read once, by the thread that then writes it.
                in_place = (name, output) == ("c", "out") and view[:4] == out[:4] and 0 not in out.strides
                if not in_place and view.overlaps(out):
                    return f"overlaps {output}"
        return None

    @functools.cached_property
    def kernels(self) -> tuple[Kernel, ...]:
        """Compiles, if no cache has them."""
        return _kernels(self.job, self.device)

    def run(self, given: Mapping[str, Any], stream: Any) -> Any:
        """Takes the arguments that made the call, or others with the same views."""
        with self.device as device:
            self.admit()
            kernels = () if 0 in self.result.shape else self.kernels
            device.announce()
            views, scratch = self._inputs()  # which is freed on return, in stream order
            results = {}
            for name, layout in self._results.items():
                if name in given:
                    results[name] = given[name]
                elif isinstance(given[self._model], np.ndarray):
                    views[name], scratch[name] = self._blank(layout)
                else:
                    results[name], views[name] = self._new(layout, given, stream)

            _run(steps := self._steps(kernels, views, scratch))
            if steps and not scratch and not self._other_streams and "out" in given:
                self.replay = steps[0] if len(steps) == 1 else SimpleNamespace(run=functools.partial(_run, steps))
            # A caller who names a stream orders what follows, but knows nothing of our stand-ins.
            if stream is None or self._stand_ins:
                for other in self._other_streams:
                    device.order(self.stream, other)
            for name in dict.fromkeys([*self._updated, *self._results]) if scratch else ():
                if name in scratch and (name not in given or self.views[name].device == HOST):
                    results[name] = _delivered(memory.download(device, views[name], self.stream), given.get(name))
        return tuple(results[name] for name in self._results) if self.by_products else results["out"]

    @functools.cached_property
    def _results(self) -> dict[str, View]:
        return {"out": self.result, **self.by_products}

    def rehearsal(self) -> Callable[[Job], list[Bound]]:
        """Gives the launches of a variant of the job, which write to scratch memory. That lives as long as this."""
        views, scratch = self._inputs()
        for name in self._updated:
            views[name], scratch[name, "copy"] = memory.duplicate(self.device, views[name], self.stream)
        views["out"], scratch["rehearsed"] = self._blank(self.result)
        return lambda job: self._steps(_kernels(job, self.device), views, scratch)

    def _blank(self, layout: View) -> tuple[View, Allocation]:
        """A layout's address counts only if it is on a device."""
        return memory.blank(self.device, layout._replace(device=self.device.ordinal), self.stream)

    def _new(self, layout: View, given: Mapping[str, Any], stream: Any) -> tuple[Any, View]:
        source = given[self._stream_array]
        owner = LIBRARIES[type(source)].stream_owner(source) if stream is None else stream
        array, address = LIBRARIES[type(given[self._model])].empty(layout, self.device, self.stream, owner)
        return array, View(address, *layout[1:])

    def _inputs(self) -> tuple[dict[str, View], dict[Any, Any]]:
        """The views once the device can reach them all, and the memory of any copies."""
        for other in self._other_streams:
            self.device.order(other, self.stream)
        views, scratch = self.views.copy(), {}
        for name in self.copies:
            if name == "out" and name not in self._updated:
                views[name], scratch[name] = self._blank(self.result)
            else:
                views[name], scratch[name] = memory.duplicate(self.device, views[name], self.stream)
        return views, scratch

    def _steps(self, kernels: tuple[Kernel, ...], views: dict[str, View], scratch: dict[Any, Any]) -> list[Bound]:
        steps: list[Bound] = []
        for name in self.cleared:
            steps.append(SimpleNamespace(run=functools.partial(self._clear, views[name])))
        for kernel in kernels:
            if wanted := kernel.launch.scratch:
                views[wanted.name], scratch[kernel] = self._blank(dense((wanted.size,), dtypes.INT8))
            steps.append(kernel.bind(views, self.scalars, self.stream))
        return steps

    def _clear(self, view: View) -> None:
        with self.device as device:
            device.clear(view.address, view.span[1] - view.address, self.stream)


def remember(calls: dict[Any, Call], key: Any, call: Call) -> None:
    if len(calls) >= REMEMBERED_CALLS:
        calls.clear()
    calls[key] = call


def _run(steps: list[Bound]) -> None:
    for step in steps:
        step.run()


def _delivered(result: np.ndarray, out: np.ndarray | None) -> Any:
    if out is None:
        return result[()] if result.ndim == 0 else result
    out[...] = result
    return out


@functools.lru_cache(maxsize=1024)
def _kernels(job: Job, device: Device) -> tuple[Kernel, ...]:
    return tuple(map(device.load, job.launch(device.chip).sequence))
