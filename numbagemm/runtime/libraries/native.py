"""NumPy, CuPy and PyTorch, whose arrays we read directly, as that is quicker than any protocol."""

import contextlib
import functools
import sys
from collections.abc import Callable
from typing import Any, ParamSpec

import numpy as np

from ... import dtypes
from ...notices import warn_once
from ...views import View
from ..device import Device
from .base import Library, NotViewable, read_only

P = ParamSpec("P")


class NumPy(Library):
    def settled(self, name: str, array: Any, written: bool) -> Any:
        if isinstance(array, np.ma.MaskedArray):
            raise TypeError(f"{name} is a masked array; pass {name}.filled(0), or {name}.data")
        if written and not array.flags.writeable:
            raise read_only(name)
        return np.asarray(array)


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
        """An address tells its GPU."""
        memory = out.data
        return (
            a.data.ptr, a.shape, a.strides, a.dtype,
            b.data.ptr, b.shape, b.strides, b.dtype,
            memory.ptr, out.shape, out.strides, out.dtype,
            self._current_stream(memory.device_id).ptr,
        )  # fmt: skip

    def stream_owner(self, array: Any) -> Any:
        return self._current_stream(array.data.device_id)

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        cupy = self._cupy
        with cupy.cuda.Device(device.ordinal), contextlib.ExitStack() as scope:
            if stream != self._current_stream().ptr:  # its pool keeps memory by stream
                scope.enter_context(cupy.cuda.Stream.from_external(_Handle(stream)))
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
        # The public `current_stream` builds an object, which takes longer than our launch. A build for CPUs has none.
        self._current_stream: Any = getattr(self._torch._C, "_cuda_getCurrentRawStream", None)
        self._traced = self._torch.compiler.is_dynamo_compiling

    def settled(self, name: str, array: Any, written: bool) -> Any:
        if not array.is_cuda or array.layout != self._torch.strided or array.is_nested:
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
        if array.requires_grad and self._torch.is_grad_enabled():
            warn_once(
                "a tensor requires a gradient, and autograd does not see this call; use `numbagemm.torch.matmul`, or "
                "`torch.no_grad()`"
            )
        return array.resolve_conj().resolve_neg()

    def view(self, array: Any) -> View:
        device, (strides, dtype) = array.get_device(), _in_bytes(array.stride(), array.dtype)
        return View(array.data_ptr(), tuple(array.shape), strides, dtype, device, self._current_stream(device))

    def key(self, array: Any) -> tuple[Any, ...]:
        device = array.get_device()
        return (
            array.data_ptr(),
            array.shape,
            array.stride(),
            array.dtype,
            array.is_conj(),
            array.is_neg(),
            device,
            device < 0 or self._current_stream(device),
        )

    def keys(self, a: Any, b: Any, out: Any) -> tuple[Any, ...]:
        """An address tells its GPU, and only a complex `out` can take complex inputs."""
        if self._traced():  # a plan's quickest path comes here before any `untraced` function
            raise NotViewable
        dtype = out.dtype
        return (
            a.data_ptr(), a.shape, a.stride(), a.dtype, a.is_neg(),
            b.data_ptr(), b.shape, b.stride(), b.dtype, b.is_neg(),
            out.data_ptr(), out.shape, out.stride(), dtype, out.is_neg(),
            dtype.is_complex and (a.is_conj(), b.is_conj(), out.is_conj()),
            (device := out.get_device()) < 0 or self._current_stream(device),
        )  # fmt: skip

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        torch = self._torch
        strides, dtype = [step // layout.dtype.itemsize for step in layout.strides], getattr(torch, layout.dtype.name)
        with contextlib.ExitStack() as scope:
            if stream != self._current_stream(device.ordinal):  # its pool keeps memory by stream
                scope.enter_context(torch.cuda.stream(torch.cuda.get_stream_from_external(stream, device.ordinal)))
            array = torch.empty_strided(layout.shape, strides, dtype=dtype, device=device.ordinal)
        return array, array.data_ptr()

    def release(self) -> None:
        self._torch.cuda.empty_cache()


def untraced(function: Callable[P, Any]) -> Callable[P, Any]:
    """`torch.compile` would take it apart, with all that it calls. So its graph breaks there."""

    @functools.wraps(function)
    def guarded(*args: P.args, **options: P.kwargs) -> Any:
        torch = sys.modules.get("torch")
        if torch is not None and torch.compiler.is_dynamo_compiling():
            return torch.compiler.disable(function)(*args, **options)
        return function(*args, **options)

    return guarded


def _has_memory(tensor: Any) -> bool:
    """Those of `vmap`, and wrappers such as DTensor, have none."""
    with contextlib.suppress(RuntimeError):
        return bool(tensor.data_ptr() or not tensor.numel())
    return False


@functools.lru_cache(maxsize=1024)
def _in_bytes(strides: tuple[int, ...], torch_dtype: Any) -> tuple[tuple[int, ...], dtypes.DType]:
    dtype = dtypes.checked("a tensor", torch_dtype)
    return tuple(stride * dtype.itemsize for stride in strides), dtype
