"""What the host code calls in place of CUDA's driver, so that the emulator gets the very launches that a GPU would."""

import ctypes
import struct
import weakref
from collections.abc import Callable

from .. import emulator
from ..core.dtypes import INT8
from ..core.views import View
from . import drivers, script
from .cpu import Poison, spanned
from .device import Function
from .formats import TENSOR_MAP_BYTES

_RUNNERS: weakref.WeakValueDictionary[int, Callable[..., None]] = weakref.WeakValueDictionary()


def function(run: Callable[..., None]) -> Function:
    """A Function whose launches call `run` with the grid, the block, the arguments, the arrays and the shared bytes."""
    _RUNNERS[id(run)] = run
    return Function(id(run), None, run)


def _read(address: int, layout: str) -> tuple[int, ...]:
    return struct.unpack(layout, ctypes.string_at(address, struct.calcsize(layout)))


def _launch(config: int, function: int, _: int, extra: int) -> None:
    *sizes, shared_bytes, _, first, count = _read(config, "7I2qI")
    fields = (_read(first + i * script.ATTRIBUTE_BYTES, "3I") for i in range(count))
    attributes = {kind: value for kind, _, value in fields}
    _, start, _, size_at = _read(extra, "4q")
    end = start + _read(size_at, "q")[0] - 8
    bounds = [_read(end := end - 24, "3q") for _ in range(_read(end, "q")[0])]
    arrays = [spanned(View(at, (size,), (1,), INT8), bool(written)) for at, size, written in reversed(bounds)]
    options = {"cluster": attributes.get(script.CLUSTER, 1), "pdl": script.PDL in attributes}
    arguments = ctypes.string_at(start, end - start)
    _RUNNERS[function](tuple(sizes[:3]), tuple(sizes[3:]), arguments, arrays, shared_bytes, **options)


def _encode(
    target: int, element: int, rank: int, address: int, shape: int, strides: int, box: int,
    _steps: int, _interleave: int, swizzle: int, _fetch: int, _fill: int,
) -> None:  # fmt: skip
    itemsize = {kind: size for size, kind in script.ELEMENTS.items()}.get(element, 4)
    width = {kind: size for size, kind in script.SWIZZLES.items()}[swizzle]
    axes = _read(shape, f"{rank}q"), _read(strides, f"{rank - 1}q"), _read(box, f"{rank}I")
    encoded = emulator.tensor_map(address, itemsize, *axes, width, element == script.TF32)
    ctypes.memmove(target, encoded, len(encoded))


def _replace_address(target: int, address: int) -> None:
    encoded = emulator.with_address(ctypes.string_at(target, TENSOR_MAP_BYTES), address)
    ctypes.memmove(target, encoded, len(encoded))


def _clear(address: int, value: int, size: int, stream: int) -> None:
    ctypes.memset(address, value, size)


DRIVER = drivers.Driver(
    {
        "cuLaunchKernelEx": _launch,
        "cuTensorMapEncodeTiled": _encode,
        "cuTensorMapReplaceAddress": _replace_address,
        "cuMemsetD8Async": _clear,
        **drivers.memory_functions(lambda size, _: Poison(size)),
    }
)
