"""Numba's device arrays. The ones that we make offer DLPack too, as the CUDA array interface lacks bfloat16 and FP8."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings.driver import CUdeviceptr
from numba import cuda

from ...core.dtypes import DType
from ...core.views import CPU, View
from .. import dlpack, gpu
from ..device import Device
from ..devices import EMULATED
from ..memory import host_view
from ..streams import DEFAULT_STREAM, LEGACY_STREAM, capturing_stream, stream_handle
from .base import Allocator, Library, Reading, read_only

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


class _NumbaExport(Export):
    """Its owner is a Numba array's memory and stream, and not the array, as a cycle would delay its collection."""

    owner: tuple[Any, Any]

    def bind(self, stream: Any = 0) -> Any:
        """Stands in for Numba's `bind`, which would copy the old stream's export."""
        view = self.view
        array = cuda.devicearray.DeviceNDArray(view.shape, view.strides, view.dtype, stream, self.owner[0])
        return exporting(array, view._replace(stream=stream_handle(stream or 0)))


def exporting(array: Any, view: View) -> Any:
    """Add DLPack's methods to `array` in place, so that its type stays Numba's own."""
    export = _NumbaExport(view, (array.gpu_data, array.stream))
    array.__dlpack__, array.__dlpack_device__, array.bind = export.__dlpack__, export.__dlpack_device__, export.bind
    return array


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


class _Indexer:
    """Stands in for the object with which a Numba array is indexed, as that takes longer to make than a product."""

    def __init__(self, view: View) -> None:
        self._view = view

    @functools.cached_property
    def _real(self) -> Any:
        view = self._view
        return cuda.devicearray.dummyarray.Array.from_desc(0, view.shape, view.strides, view.dtype.itemsize)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name) if not name.startswith("_") else object.__getattribute__(self, name)

    def __getitem__(self, item: Any) -> Any:
        return self._real[item]


class MakesNumbaArrays(Library):
    keeps_its_stream = True

    def allocator(self, dtype: DType, device: Device, stream: int) -> Allocator:
        """It sets the attributes that Numba's constructor would."""
        with device:
            context = cuda.current_context()
        kind, pointer, ordinal = cuda.devicearray.DeviceNDArray, cuda.cudadrv.driver.MemoryPointer, device.ordinal

        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], size: int, owner: Any) -> tuple[Any, int]:
            block = device.allocate_result(size, stream, owner)
            # Another library replays its graph on the default stream as a rule, and never on that of the capture.
            home = DEFAULT_STREAM if stream and owner is None and device.capturing(stream) else stream
            view = View(block.address, shape, strides, dtype, ordinal, home)
            if not size or (home and not isinstance(owner, cuda.cudadrv.driver.Stream)):
                with device:
                    return numba_array(view, block, owner), block.address
            array = kind.__new__(kind)
            array.ndim, array._dummy, array.shape, array.strides = len(shape), _Indexer(view), shape, strides
            array.dtype, array.size, array.alloc_size = dtype, math.prod(shape), size
            array.gpu_data, array.stream = pointer(context, CUdeviceptr(block.address), size, block), home and owner
            return exporting(array, view), block.address

        return allocate


class Numba(MakesNumbaArrays):
    def __init__(self) -> None:
        self._proxy = cuda.cudadrv.driver.OwnedPointer  # which is slow for every attribute but its ctypes pointer

    def view(self, array: Any) -> View:
        address, stream = array.device_ctypes_pointer.value or 0, stream_handle(array.stream or 0)
        return View(address, array.shape, array.strides, array.dtype, gpu.ordinal_of(address), stream)

    def read(self, arrays: Sequence[Any]) -> Reading:
        sizes: Any = ()
        kinds: Any = (capturing_stream(),)
        addresses, several_gpus = [], gpu.count() > 1
        for x in arrays:
            memory = x.gpu_data
            address = memory.device_ctypes_pointer.value if type(memory) is self._proxy else int(memory.device_pointer)
            addresses.append(address)
            sizes += x.shape, x.strides
            ordinal, stream = several_gpus and gpu.ordinal_of(address), x.stream and stream_handle(x.stream)
            kinds += x.dtype, ordinal, stream, x.ndim, address & 15 if address else None
        return kinds, sizes, addresses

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
