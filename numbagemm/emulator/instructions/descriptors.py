"""Matrices in shared memory, as wgmma and tcgen05 find them from a descriptor."""

import functools

import numpy as np

from ..memory import Shared, swizzled
from ..numbers import TYPES, factors
from ..threads import Threads

UNIT = 16
K_BYTES = 32


@functools.lru_cache(maxsize=1024)
def _units(descriptor: int, width: int, extent: int, k_major: bool, itemsize: int) -> np.ndarray:
    """The address of each 16 bytes of a matrix, as the manual's canonical layouts give them.

    The result has a row for each index along M or N if the matrix is K-major, else for each k.
    """
    start, leading, stride = ((descriptor >> shift & 0x3FFF) << 4 for shift in (0, 16, 32))
    rows, row_bytes = (extent, K_BYTES) if k_major else (K_BYTES // itemsize, extent * itemsize)
    row, unit = np.ogrid[:rows, : row_bytes // UNIT]
    atom, within = np.divmod(unit * UNIT, width)
    down, across = (leading, stride) if width == UNIT and not k_major else (stride, leading)
    return swizzled(start + row // 8 * down + row % 8 * width + atom * across + within, width)


def matrix(
    threads: Threads, agent: int, memory: Shared, descriptor: int, width: int, extent: int, k_major: bool, type: str
) -> np.ndarray:
    """The `extent` x K matrix that `agent` reads for `threads`. `width` is the swizzle's, or 16 if there is none."""
    if descriptor >> 49 & 7:
        raise threads.fault(f"the emulator does not know a base offset, which the descriptor {descriptor:#x} has")
    units = _units(descriptor, width, extent, k_major, TYPES[type].itemsize)
    if units.max() + UNIT > memory.size:
        raise threads.fault(
            f"out of bounds: the descriptor {descriptor:#x} reaches past shared address {memory.size:#x}"
        )
    # The ledger lets nothing change these bytes before the wait, so they may as well be read now.
    memory.ledger.read_async(threads, memory.ledger.cells(units.ravel(), UNIT).ravel(), agent)
    values = factors(memory.words(UNIT)[units], type)
    return values if k_major else values.T
