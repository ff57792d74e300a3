"""float32 as three bfloat16 pieces, six of whose products make a float32 one. docs/float32.md gives the reasons."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.problem import Problem
from ..core.tracing import as_int32
from ..epilogue.direct_store import Runs
from ..isa import barriers, conversions
from ..jit import device, float32, int32, reinterpret, uint32
from ..tensors.indexing import Tile, divide
from ..tensors.strided import Rows, Strided, matrix_start, strided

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
    """The sum of two accumulators, and what its rounding lost, from which the next partial sum starts.

    Either may be a tile.
    """
    rounded = total + partial
    return rounded, (total - rounded) + partial


class OriginalParams(NamedTuple):
    """The float32 operands from which the pieces were made, with K along the rows of both."""

    a: Strided
    b: Strided
    k: int


def originals(problem: Problem) -> Any:
    """The kernel's OriginalParams, or () if the problem is not in pieces."""
    given = problem.pieces
    return OriginalParams(strided(given.a), strided(given.b), as_int32(given.k)) if given else ()


@dataclass(frozen=True)
class NonFiniteFixup:
    """Takes the scale off a thread's finished accumulators, and redoes with multiply-adds any that is not finite.

    Whatever pieces get wrong ends up so: an infinity, a NaN, or a number or a sum that overflows once it is scaled.
    """

    layout: Runs
    rows: Rows

    @classmethod
    def of(cls, problem: Problem, layout: Runs) -> "NonFiniteFixup":
        return cls(layout, Rows(problem.complex_as_real))

    @property
    def count(self) -> int:
        return 2 * self.layout.runs

    @device
    def apply(self, acc: Any, given: OriginalParams, tile: Tile, n: int, k_range: tuple[int, int]) -> None:
        """Fix up `acc` in place. `k_range` is where its K starts and stops, counted in pieces."""
        probe = float32(0)
        for i in range(self.count):
            acc[i] *= float32(SCALE**-2)
            probe += acc[i]
        if not math.isfinite(probe):
            for i in range(self.count):  # registers take no run-time index, so the accumulators rotate instead
                total, (row, col) = acc[0], self.layout.place(int32(i >> 1))
                row, col = int32(tile.row + row), int32(tile.col + col + (i & 1))
                if not math.isfinite(total) and row < tile.stop and col < n:
                    total = self.dot(given, tile.batch, row, col, k_range)
                self.rotate(acc, total)
        barriers.sync_warp()

    @device
    def rotate(self, acc: Any, last: float) -> None:
        for i in range(self.count - 1):
            acc[i] = acc[i + 1]
        acc[self.count - 1] = last

    @device
    def dot(self, given: OriginalParams, batch: Any, row: int, col: int, k_range: tuple[int, int]) -> float:
        a, b, total = given.a, given.b, float32(0)
        start, stop = divide(k_range[0], int32(PIECES))[0], min(divide(k_range[1], int32(PIECES))[0], given.k)
        left, right = matrix_start(a, batch) + self.rows.start(a, row), matrix_start(b, batch) + self.rows.start(b, col)
        while start < stop and total == total:  # nothing would change a NaN
            partial = float32(0) if math.isfinite(total) else total  # so one overflow never meets another
            for k in range(start, min(int32(start + 4 * SLICE), stop)):
                partial += a.data[left + k * a.col_stride] * b.data[right + k * b.col_stride]
            total, start = total + partial, int32(start + 4 * SLICE)
        return total
