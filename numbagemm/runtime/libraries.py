"""Each array library: how to view one of its arrays, and how to make a new one.

No optional library is imported before one of its arrays turns up.
"""

import contextlib
import functools
import sys
import weakref
from typing import Any

import numpy as np
from cuda.core.utils import StridedMemoryView
from numba import cuda

from .. import dtypes
from ..jit.bridge import SIMULATING
from ..views import CPU, View, dense
from .device import DEFAULT_STREAM, Device
from .gpu import ordinal_of
from .memory import host_view

LEGACY_STREAM = 1  # the default stream's other handle


def stream_handle(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        handle = int(stream.__cuda_stream__()[1])
    elif isinstance(stream, cuda.stream if SIMULATING else ()) or (isinstance(stream, int) and stream == 0):
        handle = 0  # Numba's spelling of the default, and all that its simulator has
    else:
        raise TypeError(f"stream={stream!r} is not a stream; pass one of Numba, CuPy, PyTorch or cuda.core")
    return DEFAULT_STREAM if handle == LEGACY_STREAM else handle


class NotViewable(TypeError):
    """Not an array, or one that `Library.settled` must rewrite first."""


class Library:
    """Anything that offers DLPack or the CUDA array interface. Its results are Numba arrays."""

    def settled(self, name: str, array: Any, written: bool) -> Any:
        """`array`, or an equal one that `view` can describe. Raises if the call cannot use it."""
        if not hasattr(array, "__dlpack__") and not hasattr(array, "__cuda_array_interface__"):
            raise TypeError(f"{name} is a {type(array).__name__}; pass a Numba, NumPy, CuPy or PyTorch array")
        # The exporter makes the default stream wait for its own.
        memory = StridedMemoryView.from_any_interface(array, stream_ptr=LEGACY_STREAM)
        if not memory.is_device_accessible:
            raise TypeError(
                f"{name} is a {type(array).__name__} on the host; move it to the GPU, or pass a NumPy array"
            )
        if written and memory.readonly:
            raise ValueError(f"{name} is read-only; pass a writable array")
        dtype = dtypes.checked(name, memory.dtype)
        layout = dense(memory.shape, dtype)
        if memory.strides:
            layout = layout._replace(strides=tuple(stride * dtype.itemsize for stride in memory.strides))
        return numba_array(layout._replace(address=memory.ptr), owner=memory)

    def view(self, array: Any) -> View:
        raise NotViewable

    def stream_owner(self, array: Any) -> Any:
        """What must stay alive for the stream in the array's view to stay valid."""
        return None

    def can_imitate(self, array: Any) -> bool:
        """A Numba array may stand for a bare exporter, but not for an array of a library such as JAX."""
        return type(self) is not Library or not hasattr(array, "__array_namespace__")

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        """A new array for use on `stream`, and its address."""
        memory = device.allocate(layout.span[1], stream, stream_owner)
        return numba_array(layout._replace(address=memory.address, stream=stream), memory, stream_owner), memory.address


def numba_array(view: View, owner: Any, stream_owner: Any = None) -> Any:
    """An array that is bound to the view's stream, and keeps the owners alive."""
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
    return array


class Numba(Library):
    def __init__(self) -> None:
        self._views: dict[int, View] = {}  # by `id` while the array lives, as reading its address is slow

    def settled(self, name: str, array: Any, written: bool) -> Any:
        return array

    def view(self, array: Any) -> View:
        view = self._views.get(id(array))
        if view is None:
            address = array.device_ctypes_pointer.value or 0
            view = View(address, array.shape, array.strides, array.dtype, ordinal_of(address))
            self._views[id(array)] = view
            weakref.finalize(array, self._views.pop, id(array), None).atexit = False
        return view._replace(stream=stream_handle(array.stream)) if array.stream else view

    def stream_owner(self, array: Any) -> Any:
        return array.stream


class NumbaSimulator(Numba):
    def view(self, array: Any) -> View:
        return host_view(array._ary)._replace(device=CPU)

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        array = cuda.device_array(layout.shape, layout.dtype)
        return array, self.view(array).address


class NumPy(Library):
    def settled(self, name: str, array: Any, written: bool) -> Any:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; pass {name}.filled(0), or {name}.data")
        if written and not array.flags.writeable:
            raise ValueError(f"{name} is read-only; pass a writable array")
        return np.asarray(array)


class CuPy(Library):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]

    def settled(self, name: str, array: Any, written: bool) -> Any:
        return array

    def view(self, array: Any) -> View:
        memory = array.data
        stream = self._cupy.cuda.get_current_stream(memory.device_id).ptr
        return View(memory.ptr, array.shape, array.strides, array.dtype, memory.device_id, stream)

    def stream_owner(self, array: Any) -> Any:
        return self._cupy.cuda.get_current_stream(array.data.device_id)

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        cupy = self._cupy
        with cupy.cuda.Device(device.ordinal), contextlib.ExitStack() as scope:
            if stream != cupy.cuda.get_current_stream().ptr:  # its pool keeps memory by stream
                scope.enter_context(cupy.cuda.Stream.from_external(_Handle(stream)))
            array = cupy.ndarray(layout.shape, layout.dtype, cupy.cuda.alloc(layout.span[1]), layout.strides)
        return array, array.data.ptr


class _Handle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class Torch(Library):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def settled(self, name: str, array: Any, written: bool) -> Any:
        if not array.is_cuda or array.layout != self._torch.strided:
            raise TypeError(f"{name} is a {array.layout} tensor on {array.device}; pass a dense one on the GPU")
        dtypes.checked(name, array.dtype)
        if written and (array.is_conj() or array.is_neg()):
            raise ValueError(f"{name} is a lazily conjugated or negated tensor; pass a plain one")
        return array.resolve_conj().resolve_neg()

    def view(self, array: Any) -> View:
        if not array.is_cuda or array.is_conj() or array.is_neg() or array.layout is not self._torch.strided:
            raise NotViewable
        device, (strides, dtype) = array.get_device(), _in_bytes(array.stride(), array.dtype)
        # The public `current_stream` builds an object, which takes longer than our launch.
        stream = self._torch._C._cuda_getCurrentRawStream(device)
        return View(array.data_ptr(), tuple(array.shape), strides, dtype, device, stream)

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        torch = self._torch
        with contextlib.ExitStack() as scope:
            if stream != torch._C._cuda_getCurrentRawStream(device.ordinal):  # its pool keeps memory by stream
                scope.enter_context(torch.cuda.stream(torch.cuda.get_stream_from_external(stream, device.ordinal)))
            strides, dtype = (
                [step // layout.dtype.itemsize for step in layout.strides],
                getattr(torch, layout.dtype.name),
            )
            array = torch.empty_strided(layout.shape, strides, dtype=dtype, device=device.ordinal)
        return array, array.data_ptr()


@functools.lru_cache(maxsize=1024)
def _in_bytes(strides: tuple[int, ...], torch_dtype: Any) -> tuple[tuple[int, ...], dtypes.DType]:
    dtype = dtypes.checked("a tensor", torch_dtype)
    return tuple(stride * dtype.itemsize for stride in strides), dtype


class _Libraries(dict[type, Library]):
    def __missing__(self, kind: type) -> Library:
        homes = {base.__module__.partition(".")[0] for base in kind.__mro__}
        library: Library
        if issubclass(kind, np.ndarray | np.generic):
            library = NumPy()
        elif hasattr(kind, "__cuda_ndarray__") and SIMULATING:
            library = NumbaSimulator()
        elif hasattr(kind, "device_ctypes_pointer"):
            library = Numba()
        elif "torch" in homes and issubclass(kind, sys.modules["torch"].Tensor):
            library = Torch()
        elif "cupy" in homes and issubclass(kind, sys.modules["cupy"].ndarray):
            library = CuPy()
        else:
            library = Library()
        return self.setdefault(kind, library)


LIBRARIES = _Libraries()
"""The library of each type of array."""
