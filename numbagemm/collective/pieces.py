"""float32 as three bfloat16 pieces, six of whose products make a float32 one. docs/float32.md gives the reasons."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.problem import Problem
from ..epilogue.direct_store import Runs
from ..isa import barriers, conversions
from ..jit import device, float32, int32, reinterpret, uint32
from ..tensors.indexing import Tile
from ..tensors.strided import Rows, Strided, in_real_units, matrix_start, strided

PIECES = 3
SLICE = 16  # of K. A repacked row has the pieces of each slice in turn, the largest first.
# The piece of `a` and of `b` in each product. The small ones go first, while a truncation of the sum costs little.
PRODUCTS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))
SCALE = 2.0**23  # makes every piece a normal number, down to those of the least subnormal


@device
def split(first: float, second: float) -> tuple[int, int, int]:
    """The pieces of two numbers, packed in pairs. They add up to SCALE times the numbers, exactly."""
    high, first, second = _peeled(first * float32(SCALE), second * float32(SCALE))
    middle, first, second = _peeled(first, second)
    return high, middle, conversions.pack(first, second, type="bf16")


@device
def _peeled(first: float, second: float) -> tuple[int, float, float]:
    pair = conversions.pack(first, second, type="bf16")
    kept = reinterpret(uint32(pair << 16), float32), reinterpret(uint32(pair & 0xFFFF0000), float32)
    return pair, first - kept[0], second - kept[1]


@device
def promoted(total: Any, partial: Any) -> tuple[Any, Any]:
    """Their sum, and what its rounding lost, from which the next partial sum starts. Either may be a tile."""
    rounded = total + partial
    return rounded, (total - rounded) + partial


class Originals(NamedTuple):
    """The operands as the caller gave them, with K along their rows."""

    a: Strided
    b: Strided
    k: int


def originals(problem: Problem) -> Originals:
    return Originals(strided(in_real_units(problem.a)), strided(in_real_units(problem.b.transposed)), int32(problem.k))


@dataclass(frozen=True)
class NonFiniteFixup:
    """Takes the scale off a thread's finished sums, and does again with multiply-adds any that is not finite.

    Whatever pieces get wrong ends up so: an infinity, a NaN, or a number or a sum that overflows once it is scaled.
    """

    layout: Runs
    rows: Rows

    @property
    def count(self) -> int:
        return 2 * self.layout.runs

    @device
    def finish(self, acc: Any, given: Originals, tile: Tile, n: int) -> None:
        probe = float32(0)
        for i in range(self.count):
            acc[i] *= float32(SCALE**-2)
            probe += acc[i]
        if not math.isfinite(probe):
            for i in range(self.count):  # registers take no run-time index, so the sums go round instead
                total, (row, col) = acc[0], self.layout.place(int32(i >> 1))
                row, col = int32(tile.row + row), int32(tile.col + col + (i & 1))
                if not math.isfinite(total) and row < tile.stop and col < n:
                    total = self.dot(given, tile.batch, row, col)
                self.rotate(acc, total)
        barriers.sync_warp()

    @device
    def rotate(self, acc: Any, last: float) -> None:
        for i in range(self.count - 1):
            acc[i] = acc[i + 1]
        acc[self.count - 1] = last

    @device
    def dot(self, given: Originals, batch: Any, row: int, col: int) -> float:
        a, b, total, start = given.a, given.b, float32(0), int32(0)
        left, right = matrix_start(a, batch) + self.rows.start(a, row), matrix_start(b, batch) + self.rows.start(b, col)
        while start < given.k and total == total:  # nothing would change a NaN
            partial = float32(0) if math.isfinite(total) else total  # so one overflow never meets another
            for k in range(start, min(int32(start + 4 * SLICE), given.k)):
                partial += a.data[left + k * a.col_stride] * b.data[right + k * b.col_stride]
            total, start = total + partial, int32(start + 4 * SLICE)
        return total
