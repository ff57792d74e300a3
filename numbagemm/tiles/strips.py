"""Strips: the 16 rows of a warpgroup's accumulator that one warp holds, in the order of wgmma's registers.

A strip has the 8 x 8 blocks of any register tile, numbered down each column of two blocks and then along the rows.
"""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from ..isa import barriers, stmatrix
from ..jit import device, int32, unroll
from .kinds import BLOCK, QUAD
from .swizzle import swizzled_offset

STRIP_ROWS = 2 * BLOCK


@device
def run_offset(run: int) -> tuple[int, int]:
    """The rows and columns from a thread's first run of two accumulators to another."""
    return BLOCK * (run & 1), BLOCK * (run >> 1)


@device
def lane_offset() -> tuple[int, int]:
    """The row and column of this thread's first run in its strip."""
    lane = barriers.lane()
    return lane >> 2, 2 * (lane & QUAD - 1)


@dataclass(frozen=True)
class Strip:
    width: int

    @property
    def runs(self) -> int:
        return self.width // QUAD

    def tile_words(self, run_words: int) -> tuple[int, ...]:
        """The place that each of its words has in a register tile of 16 rows, whose runs have so many words."""
        runs = ((row // BLOCK * self.width + col) // BLOCK for row, col in map(run_offset, range(self.runs)))
        return tuple(run * run_words + i for run in runs for i in range(run_words))

    @device
    def place(self, run: int) -> tuple[int, int]:
        (row, col), (down, across) = lane_offset(), run_offset(run)
        return int32(row + down), int32(across + col)


@dataclass(frozen=True)
class StripStore:
    """Writes a strip to a swizzled box in shared memory."""

    itemsize: int
    swizzle: int

    @device
    def store(self, words: Any, i: int, box: int, byte: int) -> None:
        """Write four words from each thread. They make 16 rows of 32 bytes, which start at `byte` in a row."""
        lane = cuda.threadIdx.x & 31
        if self.itemsize == 1:
            for block in unroll(4):
                address = box + swizzled_offset(lane >> 2, byte + 8 * block + 2 * (lane & 3), self.swizzle)
                stmatrix.store_bytes(address, words[i + block])
                stmatrix.store_bytes(address + 8 * self.swizzle, words[i + block] >> 16)
        elif self.itemsize == 2:
            address = box + swizzled_offset(lane & 15, byte + (lane & 16), self.swizzle)
            stmatrix.store_four(address, words[i], words[i + 1], words[i + 2], words[i + 3])
        else:
            address = box + swizzled_offset(lane >> 2, byte + 8 * (lane & 3), self.swizzle)
            stmatrix.store_pair(address, words[i], words[i + 1])
            stmatrix.store_pair(address + 8 * self.swizzle, words[i + 2], words[i + 3])
