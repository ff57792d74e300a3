"""`emulate`: runs products, and users' own kernels, with no GPU."""

import contextlib
import functools
import math
import numbers
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from ..core.launch import LARGEST_GRID
from ..jit import dispatchers
from ..runtime import compiler, devices
from ..runtime.cpu import spanned
from ..runtime.emulated import ARCHITECTURES, DEFAULT_ARCHITECTURE, Emulated
from ..runtime.memory import host_view

LARGEST_BLOCK, MOST_THREADS = (1024, 1024, 64), 1024

ON_ENTRY: list[Callable[[], None]] = []
"""Called inside each `with emulate(...)`, by whatever must then take arrays on the host."""

_device = functools.lru_cache(maxsize=64)(Emulated)


def emulate(
    arch: str = DEFAULT_ARCHITECTURE, *, seed: int | None = None
) -> "contextlib.AbstractContextManager[EmulatedGpu]":
    """Inside `with emulate(arch) as gpu:`, this thread's calls take NumPy arrays and run their PTX on the CPU.

    A race, a deadlock or a bad address raises RuntimeError, with the warp and the line of PTX.

    Args:
        arch: "sm_75", "sm_80", "sm_86", "sm_89", "sm_90a", "sm_100a" or "sm_120".
        seed: Makes blocks, warps and copies take turns at random. With no seed, copies end as late as they can.
    """
    if not isinstance(arch, str) or arch not in ARCHITECTURES:
        raise ValueError(f"arch={arch!r} is unknown; use one of {', '.join(map(repr, ARCHITECTURES))}")
    if not isinstance(seed, numbers.Integral | None):
        raise TypeError(f"seed={seed!r} is not an integer; pass one, or None")
    compiler.require_compiler()
    return _selected(_device(arch, None if seed is None else int(seed)))


@contextlib.contextmanager
def _selected(device: Emulated) -> Iterator["EmulatedGpu"]:
    token = devices.EMULATED.set(device)
    try:
        for hook in ON_ENTRY:
            hook()
        yield EmulatedGpu(device)
    finally:
        devices.EMULATED.reset(token)


class EmulatedGpu:
    def __init__(self, device: Emulated) -> None:
        self._device = device

    def launch(self, kernel: Any, grid: Any, block: Any, *args: Any, shared_bytes: int = 0) -> None:
        """Emulate `kernel[grid, block, 0, shared_bytes](*args)` for a `@cuda.jit` kernel. Arrays change in place."""
        leaves = dispatchers.leaves(kernel, args)
        grid, block = _extents("grid", grid, LARGEST_GRID), _extents("block", block, LARGEST_BLOCK)
        if math.prod(block) > MOST_THREADS:
            raise ValueError(f"block={block} has {math.prod(block)} threads; use at most {MOST_THREADS}")
        if not isinstance(shared_bytes, numbers.Integral) or shared_bytes < 0:
            raise ValueError(f"shared_bytes={shared_bytes!r} is not a size; pass a number of bytes")
        ptx = compiler.users_ptx(kernel, dispatchers.types_of(args), self._device.chip)
        arrays = [spanned(host_view(leaf), leaf.flags.writeable) for leaf in leaves if isinstance(leaf, np.ndarray)]
        self._device.run(ptx, grid, block, b"".join(map(dispatchers.packed, leaves)), arrays, int(shared_bytes))


def _extents(name: str, given: Any, largest: tuple[int, ...]) -> tuple[int, ...]:
    extents = (*given, 1, 1)[: max(len(given), 3)] if isinstance(given, tuple | list) else (given, 1, 1)
    if len(extents) != 3 or not all(
        isinstance(extent, numbers.Integral) and 1 <= int(extent) <= most
        for extent, most in zip(extents, largest, strict=True)
    ):
        raise ValueError(f"{name}={given!r} is not a {name}; pass up to three positive integers, of at most {largest}")
    return tuple(map(int, extents))
