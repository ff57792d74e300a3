"""Numba's device arrays. The ones that we make offer DLPack too, as the CUDA array interface lacks bfloat16 and FP8."""

import functools
import weakref
from typing import Any

import numpy as np
from numba import cuda

from ...core.views import CPU, View
from .. import dlpack, gpu
from ..device import Device
from ..devices import EMULATED
from ..memory import host_view
from ..streams import DEFAULT_STREAM, LEGACY_STREAM, stream_handle
from .base import Library, read_only

NO_STREAM = -1  # the stream of a DLPack consumer that orders its work itself


class Export:
    """Device memory, as DLPack offers it."""

    def __init__(self, view: View, owner: object) -> None:
        self.view, self.owner = view, owner

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, self.view.device

    def __dlpack__(
        self, *, stream: Any = None, max_version: Any = None, dl_device: Any = None, copy: Any = None
    ) -> Any:
        if copy or (dl_device and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError(f"the array is offered only in place, on GPU {self.view.device}; copy it afterwards")
        consumer = DEFAULT_STREAM if stream in (None, LEGACY_STREAM) else int(stream)
        if consumer not in (NO_STREAM, self.view.stream):
            with gpu.get(self.view.device) as device:
                device.order(self.view.stream, consumer)
        return dlpack.written(self.view, self.owner, max_version=max_version)


def exporting(array: Any, view: View) -> Any:
    """Add DLPack's methods to `array` in place, so that its type stays Numba's own.

    The methods do not refer back to the array, as a cycle would delay its collection.
    """
    export = Export(view, (array.gpu_data, array.stream))
    array.__dlpack__, array.__dlpack_device__ = export.__dlpack__, export.__dlpack_device__
    array.bind = functools.partial(_rebound, view, array.gpu_data)  # Numba's `bind` would copy the old stream's export
    return array


def _rebound(view: View, memory: Any, stream: Any = 0) -> Any:
    array = cuda.devicearray.DeviceNDArray(view.shape, view.strides, view.dtype, stream, memory)
    return exporting(array, view._replace(stream=stream_handle(stream or 0)))


def numba_array(view: View, owner: Any, stream_owner: Any = None) -> Any:
    """A Numba array that is bound to the view's stream, and keeps the owners alive. The view's GPU must be current."""
    description = {
        "data": (view.address, False),
        "shape": view.shape,
        "strides": view.strides,
        "typestr": view.dtype,  # a string cannot name bfloat16
        "stream": view.stream or None,
        "version": 3,
    }
    array = cuda.from_cuda_array_interface(description, owner, sync=False)
    if view.stream and isinstance(stream_owner, type(array.stream)):
        array.stream = stream_owner
    elif view.stream:
        array.stream.owner = stream_owner
    return exporting(array, view)


class MakesNumbaArrays(Library):
    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        memory = device.allocate_result(layout.span[1], stream, stream_owner)
        # Another library replays its graph on the default stream as a rule, and never on the stream of the capture.
        home = DEFAULT_STREAM if stream_owner is None and device.capturing(stream) else stream
        view = View(memory.address, layout.shape, layout.strides, layout.dtype, device.ordinal, home)
        return numba_array(view, memory, stream_owner), memory.address


class Numba(MakesNumbaArrays):
    def __init__(self) -> None:
        self._views: dict[int, View] = {}  # by each live array's `id`, as reading its address is slow

    def view(self, array: Any) -> View:
        view = self._views.get(id(array))
        if view is None:
            address = array.device_ctypes_pointer.value or 0
            view = View(address, array.shape, array.strides, array.dtype, gpu.ordinal_of(address))
            self._views[id(array)] = view
            weakref.finalize(array, self._views.pop, id(array), None).atexit = False
        return view._replace(stream=stream_handle(array.stream)) if array.stream else view

    def key(self, array: Any) -> Any:
        view = self._views.get(id(array)) or self.view(array)._replace(stream=DEFAULT_STREAM)
        return (view, stream_handle(array.stream)) if array.stream else view

    def stream_owner(self, array: Any) -> Any:
        return array.stream

    def release(self) -> None:
        cuda.current_context().deallocations.clear()


class NumbaUnified(MakesNumbaArrays):
    """Numba's managed and mapped arrays, which are NumPy arrays too.

    A copy that NumPy makes of one has the same class, but lies in plain host memory.
    """

    def settled(self, name: str, array: Any, written: bool) -> Any:
        if written and not array.flags.writeable:
            raise read_only(name)
        view = host_view(plain := np.asarray(array))
        if EMULATED.get() or not (plain.size and plain.dtype.isnative and gpu.reaches(view.address)):
            return plain
        stream = self.stream_owner(array)
        view = view._replace(device=gpu.ordinal_of(view.address), stream=stream_handle(stream))
        with gpu.get(view.device):
            return numba_array(view, array, stream)

    def stream_owner(self, array: Any) -> Any:
        """The stream that the array is bound to. A slice has none of its own, and takes that of its base."""
        return getattr(array, "stream", None) or (self.stream_owner(array.base) if hasattr(array, "base") else 0)

    def wait_for(self, device: Device, stream: int) -> None:
        """Wait for `stream`, as the host may touch these arrays as soon as the call returns."""
        device.synchronize(stream)


class NumbaSimulator(Library):
    def view(self, array: Any) -> View:
        return host_view(array._ary, CPU)

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        array = cuda.device_array(layout.shape, layout.dtype)
        return array, self.view(array).address
