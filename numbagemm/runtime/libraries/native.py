"""NumPy, CuPy and PyTorch, whose arrays we read directly, as that is quicker than any protocol."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from ...core import checks, dtypes
from ...core.views import CPU, View
from ..device import Device
from ..devices import EMULATED
from ..emulated import EmulatedArray
from ..memory import host_view
from ..streams import cupy_capture, torch_capture
from .base import Library, NotViewable, read_only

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

    def key(self, array: Any) -> tuple[Any, ...]:
        return self.view(array), array.flags.writeable

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        poison = np.full(layout.span[1] + layout.dtype.itemsize, 0xFF, np.uint8)
        return EmulatedArray(layout.shape, layout.dtype, poison, 0, layout.strides), poison.ctypes.data


class CuPy(Library):
    def __init__(self) -> None:
        self._cupy = sys.modules["cupy"]
        self._current_stream = self._cupy.cuda.get_current_stream

    def view(self, array: Any) -> View:
        return View(*self.key(array))

    def key(self, array: Any) -> tuple[Any, ...]:
        memory = array.data
        device = memory.device_id
        return memory.ptr, array.shape, array.strides, array.dtype, device, self._current_stream(device).ptr

    def keys(self, a: Any, b: Any, out: Any) -> tuple[Any, ...]:
        """The key of three CuPy arrays. It leaves out their GPUs, which their addresses imply."""
        memory = out.data
        return (
            a.data.ptr, a.shape, a.strides, a.dtype,
            b.data.ptr, b.shape, b.strides, b.dtype,
            memory.ptr, out.shape, out.strides, out.dtype,
            self._current_stream(memory.device_id).ptr, torch_capture(),
        )  # fmt: skip

    def stream_owner(self, array: Any) -> Any:
        return self._current_stream(array.data.device_id)

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        cupy = self._cupy
        with cupy.cuda.Device(device.ordinal), contextlib.ExitStack() as scope:
            if stream != self._current_stream().ptr:  # CuPy's pool keeps memory by stream
                # ExternalStream is for CuPy before 14.
                external = getattr(cupy.cuda.Stream, "from_external", None) or cupy.cuda.ExternalStream
                scope.enter_context(external(_Handle(stream)))
            array = cupy.ndarray(layout.shape, layout.dtype, cupy.cuda.alloc(layout.span[1]), layout.strides)
        return array, array.data.ptr

    def release(self) -> None:
        self._cupy.get_default_memory_pool().free_all_blocks()


class _Handle(int):
    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, int(self)


class Torch(Library):
    def __init__(self) -> None:
        self._torch = sys.modules["torch"]
        # The public `current_stream` builds an object, which takes longer than our launch.
        # A PyTorch built for CPUs lacks the raw getter.
        self._current_stream: Any = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)
        self._traced = self._torch.compiler.is_dynamo_compiling
        self._grad_enabled, self._forward_ad = self._torch.is_grad_enabled, self._torch.autograd.forward_ad
        self.count_writes = self._torch.autograd.graph.increment_version  # so backward knows a saved tensor is stale

    def settled(self, name: str, array: Any, written: bool) -> Any:
        placed = array.is_cuda or (array.is_cpu and EMULATED.get())
        if not placed or array.layout != self._torch.strided or array.is_nested:
            layout = "nested" if array.is_nested else array.layout
            raise TypeError(f"{name} is a {layout} tensor on {array.device}; pass a dense one on the GPU")
        if not _has_memory(array):
            raise TypeError(
                f"{name} is a {type(array).__name__} with no memory of its own; pass a plain tensor, or use "
                "`numbagemm.torch.matmul`"
            )
        dtypes.checked(name, array.dtype)
        if written and (array.is_conj() or array.is_neg()):
            raise ValueError(f"{name} is a lazily conjugated or negated tensor; pass a plain one")
        # PyTorch would take the result's tangent to be zero.
        if self._forward_ad.unpack_dual(array).tangent is not None:
            raise NotImplementedError(f"{name} has a forward-mode tangent, which numbagemm lacks; use backward mode")
        return array.resolve_conj().resolve_neg()

    def is_tracked(self, array: Any) -> bool:
        return bool(array.requires_grad and self._grad_enabled())

    def view(self, array: Any) -> View:
        device, (strides, dtype) = array.get_device(), _in_bytes(array.stride(), array.dtype)
        place = (CPU, 0) if device < 0 else (device, self._current_stream(device))
        return View(array.data_ptr(), tuple(array.shape), strides, dtype, *place)

    def key(self, array: Any) -> tuple[Any, ...]:
        if self._forward_ad._current_level >= 0:
            raise NotViewable
        device = array.get_device()
        return (
            array.data_ptr(),
            array.shape,
            array.stride(),
            array.dtype,
            array.is_conj(),
            array.is_neg(),
            array.requires_grad and self._grad_enabled(),
            device,
            device < 0 or self._current_stream(device),
        )

    def keys(self, a: Any, b: Any, out: Any) -> tuple[Any, ...]:
        """The key of three tensors. It leaves out the inputs' GPUs, which their addresses imply.

        It has the conjugation flags only if `out` is complex, as no other `out` can take complex inputs.
        """
        # A plan's quickest path comes here before any `untraced` function.
        if self._traced() or self._forward_ad._current_level >= 0:
            raise NotViewable
        dtype = out.dtype
        return (
            a.data_ptr(), a.shape, a.stride(), a.dtype, a.is_neg(),
            b.data_ptr(), b.shape, b.stride(), b.dtype, b.is_neg(),
            out.data_ptr(), out.shape, out.stride(), dtype, out.is_neg(),
            dtype.is_complex and (a.is_conj(), b.is_conj(), out.is_conj()),
            (a.requires_grad or b.requires_grad or out.requires_grad) and self._grad_enabled(),
            (device := out.get_device()) < 0 or (self._current_stream(device), cupy_capture()),
        )  # fmt: skip

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        torch, place = self._torch, "cpu" if device.ordinal == CPU else device.ordinal
        strides, dtype = _in_elements(layout.strides, layout.dtype)
        if place == "cpu" or stream == self._current_stream(place):
            array = torch.empty_strided(layout.shape, strides, dtype=dtype, device=place)
        else:  # PyTorch's pool keeps memory by stream
            with torch.cuda.stream(torch.cuda.get_stream_from_external(stream, place)):
                array = torch.empty_strided(layout.shape, strides, dtype=dtype, device=place)
        return array, array.data_ptr()

    def release(self) -> None:
        self._torch.cuda.empty_cache()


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


@functools.lru_cache(maxsize=1024)
def _in_elements(strides: tuple[int, ...], dtype: dtypes.DType) -> tuple[tuple[int, ...], Any]:
    return tuple(stride // dtype.itemsize for stride in strides), getattr(sys.modules["torch"], dtype.name)
