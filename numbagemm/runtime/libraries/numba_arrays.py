"""Numba's device arrays, of its own classes or of ours."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cuda.bindings.driver import CUdeviceptr
from numba import cuda

from ...core.dtypes import DType
from ...core.views import CPU, View
from .. import gpu
from ..device import Device
from ..devices import EMULATED
from ..memory import host_view
from ..streams import DEFAULT_STREAM, capturing_stream, stream_handle
from .base import Allocator, Library, Reading, read_only
from .device_array import DeviceArray, adopted, view_of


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
    return adopted(array)


class MakesNumbaArrays(Library):
    keeps_its_stream = True

    def allocator(self, dtype: DType, device: Device, stream: int) -> Allocator:
        with device:
            context = cuda.current_context()
        new, pointer, ordinal = DeviceArray._of, cuda.cudadrv.driver.MemoryPointer, device.ordinal

        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], size: int, owner: Any) -> tuple[Any, int]:
            block = device.allocate_result(size, stream, owner)
            # Another library replays its graph on the default stream as a rule, and never on that of the capture.
            home = DEFAULT_STREAM if stream and owner is None and device.capturing(stream) else stream
            address = block.address
            if not size or (home and not isinstance(owner, cuda.cudadrv.driver.Stream)):
                with device:
                    return numba_array(View(address, shape, strides, dtype, ordinal, home), block, owner), address
            memory = pointer(context, CUdeviceptr(address), size, block)
            return new(shape, strides, dtype, size, memory, home and owner), address

        return allocate


class Numba(MakesNumbaArrays):
    def __init__(self) -> None:
        self._proxy = cuda.cudadrv.driver.OwnedPointer  # which is slow for every attribute but its ctypes pointer

    def view(self, array: Any) -> View:
        return view_of(array)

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
