"""The class of the Numba arrays that we make: Numba's own, with `@`, `.mT` and DLPack."""

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import Any, Self

import numpy as np
from numba import cuda

from ...core.dtypes import DType
from ...core.views import View
from ...jit.bridge import SIMULATING
from .. import dlpack, gpu
from ..memory import host_view
from ..operators import Operators
from ..streams import DEFAULT_STREAM, LEGACY_STREAM, stream_handle

NO_STREAM = -1  # the stream of a DLPack consumer that orders its work itself
DeviceNDArray: Any = object if SIMULATING else cuda.devicearray.DeviceNDArray  # the simulator has no such class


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


def view_of(array: Any) -> View:
    """Of any Numba device array."""
    address, stream = array.device_ctypes_pointer.value or 0, stream_handle(array.stream or 0)
    return View(address, array.shape, array.strides, array.dtype, gpu.ordinal_of(address), stream)


class DeviceArray(Operators, DeviceNDArray):
    """A Numba device array with `@` and `.mT`. It offers DLPack too, which can name bfloat16 and FP8."""

    @classmethod
    def _of(
        cls, shape: tuple[int, ...], strides: tuple[int, ...], dtype: DType, span: int, memory: Any, stream: Any
    ) -> Self:
        """Sets the attributes that Numba's constructor would, in less time. The elements reach over `span` bytes."""
        array = cls.__new__(cls)
        array.ndim, array.shape, array.strides, array.dtype = len(shape), shape, strides, dtype
        array.size, array.alloc_size, array.gpu_data, array.stream = math.prod(shape), span, memory, stream
        return array

    @functools.cached_property
    def _dummy(self) -> Any:
        """Numba's description of the layout, which takes longer to make than a product."""
        return cuda.devicearray.dummyarray.Array.from_desc(0, self.shape, self.strides, self.dtype.itemsize)

    @property
    def mT(self) -> Self:
        """A view with the last two axes swapped, on the same stream."""
        if self.ndim < 2:
            raise ValueError(f".mT swaps the last two axes, and the array has the shape {self.shape}; reshape it first")
        (*batch, rows, cols), (*steps, down, along) = self.shape, self.strides
        shape, strides = (*batch, cols, rows), (*steps, along, down)
        return self._of(shape, strides, self.dtype, self.alloc_size, self.gpu_data, self.stream)

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.CUDA, view_of(self).device

    def __dlpack__(self, **request: Any) -> Any:
        return Export(view_of(self), self).__dlpack__(**request)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        """NumPy's `@` comes here, and runs our product. Other ufuncs get a host copy, as of any Numba array."""
        (out, *_) = outs = options.get("out", (None,))
        if ufunc is np.matmul:
            if out is inputs[0] and options.keys() == {"out", "axes"}:  # as NumPy spells `@=`
                return self._in_place(*inputs)
            return NotImplemented if options.keys() - {"out"} else type(self)._product(*inputs, out)
        written = inputs[:1] if method == "at" else outs
        if any(isinstance(x, DeviceArray) for x in written) or any(map(_has_own_ufuncs, inputs + outs)):
            return NotImplemented
        return getattr(ufunc, method)(*map(_on_host, inputs), **{name: _on_host(x) for name, x in options.items()})

    # Numba takes a column-major array for a row-major one when it drops an axis or reshapes, as it would with `.mT`.
    # So NumPy works out these views, on a phantom that must never be read.

    def reshape(self, *shape: Any, order: Any = "C") -> Self:
        """As NumPy's, but it raises where that would copy."""
        shape = shape or ((),)  # as Numba asks for no axes
        return self._laid_out(host_view(self._phantom().reshape(*shape, order=order, copy=False)), self.stream)

    def _do_getitem(self, item: Any, stream: Any = 0) -> Any:
        part = self._part(_indices(item), stream)
        return part if part.ndim else DeviceNDArray._do_getitem(part, ())

    def _do_setitem(self, key: Any, value: Any, stream: Any = 0) -> None:
        part = self._part(_indices(key), stream)
        flips = [slice(None, None, -1 if stride < 0 else 1) for stride in part.strides]
        if part.size:  # Numba can reverse an axis, but cannot slice one that is reversed
            DeviceNDArray._do_setitem(part._part(flips, stream), tuple(flips), value)

    def _part(self, indices: Sequence[int | slice], stream: Any) -> Self:
        return self._laid_out(host_view(self._phantom()[*indices, ...]), stream or self.stream)

    def _phantom(self) -> np.ndarray:
        return View(self.device_ctypes_pointer.value, self.shape, self.strides, self.dtype).phantom()

    def _laid_out(self, view: View, stream: Any) -> Self:
        """The array of our memory that has this address, shape and strides."""
        if 0 in view.shape:
            return type(self)(view.shape, view.strides, self.dtype, stream)
        (start, end), offset = view.span, view.address - self.device_ctypes_pointer.value
        memory = self.gpu_data.view(offset, offset + end - start)
        return self._of(view.shape, view.strides, self.dtype, end - start, memory, stream)

    # Numba's own methods give its own class.

    def squeeze(self, axis: Any = None, stream: Any = 0) -> Any:
        return adopted(super().squeeze(axis, stream))

    def view(self, dtype: Any) -> Any:
        return adopted(super().view(dtype))

    def transpose(self, axes: Any = None) -> Any:
        return adopted(super().transpose(axes))

    def split(self, section: int, stream: Any = 0) -> Iterator[Any]:
        return map(adopted, super().split(section, stream))


def adopted(array: Any) -> Any:
    """A Numba array as a DeviceArray of the same memory and stream. A record stays as it is."""
    if isinstance(array, DeviceArray) or not isinstance(array, DeviceNDArray):
        return array
    return DeviceArray._of(array.shape, array.strides, array.dtype, array.alloc_size, array.gpu_data, array.stream)


def _indices(key: Any) -> list[int | slice]:
    """Only slices and plain integers, as Numba takes. With any other index NumPy would read the phantom."""
    try:
        return [x if type(x) is slice else int(operator.index(x)) for x in (key if isinstance(key, tuple) else (key,))]
    except TypeError:
        raise TypeError(f"{key!r} cannot index a Numba array; use integers and slices") from None


def _has_own_ufuncs(value: Any) -> bool:
    """Whether another library, such as CuPy, would run a ufunc on `value`."""
    return hasattr(value, "__array_ufunc__") and not isinstance(value, np.ndarray | DeviceArray)


def _on_host(value: Any) -> Any:
    return np.asarray(value) if isinstance(value, DeviceArray) else value
