"""What the emulator and Numba's simulator share: host memory, and a limit on their work."""

import ctypes
import math

import numpy as np

from ..core.problem import Problem
from ..core.tracing import most
from ..core.views import CPU, View
from .device import Device

PADDING = 64  # sizes are rounded up to this, as a tile is computed whole however little of it is wanted
MOST_POINTS = 2**23  # the most points in the elements of a spectral operator, or in an array to quantize


class TooLarge(ValueError, RuntimeError):
    """The work is too large for the CPU: a ValueError for the argument, and a RuntimeError for the lack of a GPU."""


class Poison:
    """Host memory with every bit set, which is NaN in every float type."""

    def __init__(self, size: int) -> None:
        self._bytes = np.full(size + 15, 0xFF, np.uint8)
        self.address: int = -(-self._bytes.ctypes.data // 16) * 16

    def free(self) -> None:
        del self._bytes


class Cpu(Device):
    ordinal, reaches_host = CPU, True
    largest_cube: int
    way_out: str

    def admit(self, problem: Problem) -> None:
        m, n, k = (-(-extent // PADDING) * PADDING for extent in (problem.mean_m, problem.n, most(problem.k, 1)))
        if problem.batch_count * m * n * k > self.largest_cube**3:
            raise TooLarge(
                f"a product of {problem} is too large for {self.chip.name}, which takes up to {self.largest_cube}**3 "
                f"multiply-adds, with each size rounded up to {PADDING}; multiply smaller arrays, or {self.way_out}"
            )

    def admit_points(self, name: str, shape: tuple[int, ...]) -> None:
        if math.prod(shape) > MOST_POINTS:
            raise TooLarge(
                f"{name} has shape {shape}, which is too large for {self.chip.name}, which takes up to {MOST_POINTS} "
                f"points; pass fewer elements, or {self.way_out}"
            )

    def allocate(self, size: int, stream: int) -> Poison:
        return Poison(size)

    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        ctypes.memmove(target, source, size)

    def clear(self, address: int, size: int, stream: int) -> None:
        ctypes.memset(address, 0, size)


def spanned(view: View, writable: bool) -> np.ndarray:
    """The host memory that `view` spans, from its first byte to its last."""
    start, end = view.span
    data = np.asarray((ctypes.c_uint8 * (end - start)).from_address(start))
    data.flags.writeable = writable
    return data
