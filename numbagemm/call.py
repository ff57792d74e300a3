"""One call from start to end: view its arrays, move data, launch, and return the result."""

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping
from typing import Any

import numpy as np

from . import dtypes
from .launch import SCRATCH, Job
from .runtime import cpu, devices, memory
from .runtime.device import Bound, Device, Kernel
from .runtime.libraries import LIBRARIES, stream_handle
from .views import CPU, HOST, View, dense

REMEMBERED_CALLS = 1024


class Call(ABC):
    """Making one checks the arguments and plans. Only `run` and `rehearsal` touch memory.

    It keeps addresses and not arrays, so it serves again for any arrays with the same views.
    Among their names, `out` is the result and `c` is added to it.
    """

    # What a subclass works out from `layouts`.
    job: Job
    result: View
    scalars: Mapping[str, Any]

    def __init__(self, given: Mapping[str, Any], model: str, stream: Any, unread: Collection[str] = ()) -> None:
        """A new result is of the kind of the array `model`. Those that are `unread` are only checked."""
        if "out" not in given and not LIBRARIES[type(given[model])].can_imitate(given[model]):
            raise TypeError(
                f"{model} is a {type(given[model]).__name__}, and no result of that kind can be made; "
                f"pass `to_device({model})`"
            )
        self._stand_ins: list[Any] = []  # for arrays that could not be viewed as they came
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
        self.replay: Bound | None = None  # set by `run`, if one launch is all that the call takes

    @abstractmethod
    def admit(self) -> None:
        """Raise if the work is more than the device can do."""

    def _settled(self, name: str, given: Any) -> np.ndarray | View:
        """A NumPy array, or the view of a device array."""
        array = LIBRARIES[type(given)].settled(name, given, name == "out")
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
        if name == "out":
            return dense(array.shape, dtype)
        self._stand_ins.append(array := memory.compacted(array))
        return memory.host_view(array)

    def _needs_copy(self, name: str, view: View) -> str | None:
        if view.device == HOST:
            return "is on the host"
        out = self.views.get("out")
        if name == "out" or not out or out.device == HOST:
            return None
        # Each element of `c` is read once, by the thread that then writes it.
        in_place = name == "c" and view[:4] == out[:4] and 0 not in out.strides
        return "overlaps out" if not in_place and view.overlaps(out) else None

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
            result = out = given.get("out")
            model = given[self._model]
            if by_copy := "out" in self.copies or (out is None and isinstance(model, np.ndarray)):
                views["out"], scratch["out"] = memory.blank(device, self._placed_result, self.stream)
            elif out is None:
                source = given[self._stream_array]
                owner = LIBRARIES[type(source)].stream_owner(source) if stream is None else stream
                result, address = LIBRARIES[type(model)].empty(self.result, device, self.stream, owner)
                views["out"] = View(address, *self.result[1:])

            for launch in self._bound(kernels, views, scratch):
                launch.run()
                if out is not None and not scratch and not self._other_streams:
                    self.replay = launch
            # A caller who names a stream orders what follows, but knows nothing of our stand-ins.
            if stream is None or self._stand_ins:
                for other in self._other_streams:
                    device.order(self.stream, other)
            if by_copy:
                return _delivered(memory.download(device, views["out"], self.stream), out)
        return result

    def rehearsal(self) -> Callable[[Job], list[Bound]]:
        """Gives the launches of a variant of the job, which write to scratch memory. That lives as long as this."""
        views, scratch = self._inputs()
        views["out"], scratch["out"] = memory.blank(self.device, self._placed_result, self.stream)
        return lambda job: self._bound(_kernels(job, self.device), views, scratch)

    @property
    def _placed_result(self) -> View:
        """A layout's address counts only if it is on a device."""
        return self.result._replace(device=self.device.ordinal)

    def _inputs(self) -> tuple[dict[str, View], dict[Any, Any]]:
        """The views once the device can read them all, and the memory of any copies."""
        for other in self._other_streams:
            self.device.order(other, self.stream)
        views, scratch = self.views.copy(), {}
        for name in self.copies.keys() - {"out"}:
            views[name], scratch[name] = memory.duplicate(self.device, views[name], self.stream)
        return views, scratch

    def _bound(self, kernels: tuple[Kernel, ...], views: dict[str, View], scratch: dict[Any, Any]) -> list[Bound]:
        if kernels and (size := kernels[0].launch.scratch_bytes):
            views[SCRATCH], scratch[kernels] = memory.blank(self.device, dense((size,), dtypes.INT8), self.stream)
        return [kernel.bind(views, self.scalars, self.stream) for kernel in kernels]


def remember(calls: dict[Any, Call], key: Any, call: Call) -> None:
    if len(calls) >= REMEMBERED_CALLS:
        calls.clear()
    calls[key] = call


def _delivered(result: np.ndarray, out: np.ndarray | None) -> Any:
    if out is None:
        return result[()] if result.ndim == 0 else result
    out[...] = result
    return out


@functools.lru_cache(maxsize=1024)
def _kernels(job: Job, device: Device) -> tuple[Kernel, ...]:
    launch = job.launch(device.chip)
    return tuple(device.load(each) for each in (launch, launch.then) if each)
