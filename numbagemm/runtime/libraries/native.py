"""NumPy, CuPy and PyTorch, whose arrays we read directly, as that is quicker than any protocol."""

import contextlib
import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec

import numpy as np

from ...core import checks, dtypes
from ...core.views import CPU, View
from ..device import Device
from ..devices import EMULATED
from ..emulated import EmulatedArray
from ..memory import host_view
from ..streams import cupy_capture, torch_capture
from .base import Allocator, Library, NotViewable, Reading, read_only

P = ParamSpec("P")


class NumPy(Library):
    def settled(self, name: str, array: Any, written: bool) -> Any:
        checks.unmasked(name, array)
        if written and not array.flags.writeable:
            raise read_only(name)
        return np.asarray(array)


class Emulator(NumPy):
    """The arrays that `to_device` gives inside `emulate`. Outside `emulate`, they are treated as plain NumPy arrays."""

    def settled(self, name: str, array: Any, written: bool) -> Any:
        plain = super().settled(name, array, written)
        return array if EMULATED.get() and array.dtype.isnative else plain

    def view(self, array: Any) -> View:
        return host_view(array, CPU)

    def read(self, arrays: Sequence[Any]) -> Reading:
        addresses = [x.ctypes.data for x in arrays]
        kinds = tuple((x.dtype, x.ndim, x.flags.writeable, x.ctypes.data & 15) for x in arrays)
        return kinds, tuple(part for x in arrays for part in (x.shape, x.strides)), addresses

    def allocator(self, dtype: dtypes.DType, device: Device, stream: int) -> Allocator:
        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], size: int, _: Any) -> tuple[Any, int]:
            poison = np.full(size + dtype.itemsize, 0xFF, np.uint8)
            return EmulatedArray(shape, dtype, poison, 0, strides), poison.ctypes.data

        return allocate


class CuPy(Library):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self._current_stream = self._cupy.cuda.get_current_stream

    def view(self, array: Any) -> View:
        memory = array.data
        device = memory.device_id
        return View(memory.ptr, array.shape, array.strides, array.dtype, device, self._current_stream(device).ptr)

    def read(self, arrays: Sequence[Any]) -> Reading:
        sizes: Any = ()
        addresses = []
        kinds: Any = self._current_stream(arrays[0].data.device_id).ptr, torch_capture()
        for x in arrays:
            memory = x.data
            addresses.append(address := memory.ptr)
            sizes += (shape := x.shape), x.strides
            kinds += x.dtype, memory.device_id, len(shape), address & 15 if address else None
        return kinds, sizes, addresses

    def stream_owner(self, array: Any) -> Any:
        return self._current_stream(array.data.device_id)

    def allocator(self, dtype: dtypes.DType, device: Device, stream: int) -> Allocator:
        cupy, ordinal = self._cupy, device.ordinal
        new, alloc, current_device = cupy.ndarray, cupy.cuda.alloc, cupy.cuda.runtime.getDevice
        is_current = stream == self._current_stream(ordinal).ptr

        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], size: int, _: Any) -> tuple[Any, int]:
            if is_current and current_device() == ordinal:
                memory = alloc(size)
            else:
                with cupy.cuda.Device(ordinal), contextlib.nullcontext() if is_current else self._external(stream):
                    memory = alloc(size)  # CuPy's pool keeps memory by stream
            return new(shape, dtype, memory, strides), memory.ptr

        return allocate

    def _external(self, stream: int) -> Any:
        """ExternalStream is for CuPy before 14."""
        cuda = self._cupy.cuda
        return (getattr(cuda.Stream, "from_external", None) or cuda.ExternalStream)(_Handle(stream))

    def release(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()


class _Handle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class Torch(Library):
    counts_elements = True

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        # The public `current_stream` builds an object, which takes longer than our launch.
        # A PyTorch built for CPUs lacks the raw getter.
        self._current_stream: Any = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)
        self._current_device: Any = getattr(self._torch._C, "_cuda_getDevice", None)
        self._empty_on_current_device = self._torch._C._dynamo.guards._empty_strided_cuda  # as compiled graphs call it
        self._grad_enabled, self._forward_ad = self._torch.is_grad_enabled, self._torch.autograd.forward_ad
        excluded, keys = self._torch._C._dispatch_tls_is_dispatch_key_excluded, self._torch.DispatchKey
        self._is_below_autograd = functools.partial(excluded, keys.AutogradFunctionality)
        self.count_writes = self._torch.autograd.graph.increment_version  # so backward knows a saved tensor is stale

    def settled(self, name: str, array: Any, written: bool) -> Any:
        placed = array.is_cuda or (array.is_cpu and EMULATED.get())
        if not placed or array.layout != self._torch.strided or array.is_nested:
            layout = "nested" if array.is_nested else array.layout
            raise TypeError(f"{name} is a {layout} tensor on {array.device}; pass a dense one on the GPU")
        if array._is_zerotensor() and not written:  # as autograd passes for some gradients
            array = self._torch.zeros(array.shape, dtype=array.dtype, device=array.device)
        if not _has_memory(array):
            raise TypeError(
                f"{name} is a {type(array).__name__} with no memory of its own; pass a plain tensor, or use "
                "`numbagemm.torch.matmul`"
            )
        dtypes.checked(name, array.dtype)
        if written and (array.is_conj() or array.is_neg()):
            raise ValueError(f"{name} is a lazily conjugated or negated tensor; pass a plain one")
        # PyTorch would take the result's tangent to be zero.
        if not self._is_below_autograd() and self._forward_ad.unpack_dual(array).tangent is not None:
            raise NotImplementedError(f"{name} has a forward-mode tangent, which numbagemm lacks; use backward mode")
        return array.resolve_conj().resolve_neg()

    def is_tracked(self, array: Any) -> bool:
        return bool(array.requires_grad and self._grad_enabled())

    def is_lazy_conjugate(self, array: Any) -> bool:
        return bool(array.is_conj())

    def view(self, array: Any) -> View:
        device, (strides, dtype) = array.get_device(), _in_bytes(array.stride(), array.dtype)
        place = (CPU, 0) if device < 0 else (device, self._current_stream(device))
        return View(array.data_ptr(), tuple(array.shape), strides, dtype, *place)

    def read(self, arrays: Sequence[Any]) -> Reading:
        if self._forward_ad._current_level >= 0:
            raise NotViewable
        sizes: Any = ()
        addresses, device = [], arrays[0].get_device()
        kinds: Any = (None,) if device < 0 else (self._current_stream(device), cupy_capture())
        for x in arrays:
            addresses.append(address := x.data_ptr())
            sizes += (shape := x.shape), x.stride()
            kinds += (
                dtype := x.dtype, x.get_device(), len(shape), address & 15 if address else None,
                x.requires_grad and self._grad_enabled(), x.is_neg(), dtype.is_complex and x.is_conj(),
            )  # fmt: skip
        return kinds, sizes, addresses

    def allocator(self, dtype: dtypes.DType, device: Device, stream: int) -> Allocator:
        torch, kind = self._torch, getattr(self._torch, dtype.name)
        place = "cpu" if device.ordinal == CPU else device.ordinal
        is_current = place == "cpu" or stream == self._current_stream(place)

        def allocate(shape: tuple[int, ...], strides: tuple[int, ...], size: int, _: Any) -> tuple[Any, int]:
            if not is_current:  # PyTorch's pool keeps memory by stream
                with torch.cuda.stream(torch.cuda.get_stream_from_external(stream, place)):
                    array = torch.empty_strided(shape, strides, dtype=kind, device=place)
            elif place != "cpu" and self._current_device() == place:
                array = self._empty_on_current_device(shape, strides, kind)
            else:
                array = torch.empty_strided(shape, strides, dtype=kind, device=place)
            return array, array.data_ptr()

        return allocate

    def release(self) -> None:
        self._torch.cuda.empty_cache()


def is_traced() -> bool:
    """Whether `torch.compile` is tracing this code."""
    torch = sys.modules.get("torch")
    return torch is not None and torch.compiler.is_dynamo_compiling()


def untraced(function: Callable[P, Any]) -> Callable[P, Any]:
    """Make `torch.compile` break its graph at `function`, rather than trace it and all that it calls."""

    @functools.wraps(function)
    def guarded(*args: P.args, **options: P.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*args, **options)
        return function(*args, **options)

    return guarded


def _has_memory(tensor: Any) -> bool:
    """Whether a tensor has memory of its own. The tensors inside `vmap`, and wrappers such as DTensor, have none."""
    with contextlib.suppress(RuntimeError):
        return bool(tensor.data_ptr() or not tensor.numel())
    return False


@functools.lru_cache(maxsize=1024)
def _in_bytes(strides: tuple[int, ...], torch_dtype: Any) -> tuple[tuple[int, ...], dtypes.DType]:
    dtype = dtypes.checked("a tensor", torch_dtype)
    return tuple(stride * dtype.itemsize for stride in strides), dtype
