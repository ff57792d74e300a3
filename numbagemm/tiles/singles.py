"""The float32 product in full precision."""

from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from ..core.dtypes import BFLOAT16
from ..isa import moves
from ..jit import device, float32, int32, registers, reinterpret, target_chip, uint32, unroll
from . import pieces
from .kinds import ALL_LANES, QUAD, WARP, thread_among
from .pieces import PIECES, PRODUCTS, SLICE, UNSCALE
from .warp_mma import Halves, Product


@dataclass(frozen=True)
class Singles(Product):
    """Tensor cores multiply the bfloat16 pieces, and each slice of K is added to the accumulator on CUDA cores.

    A warp that holds a number too large for pieces, or not finite, uses CUDA cores alone. So does Turing.
    """

    @property
    def halves(self) -> Halves:
        return Halves(replace(self.a, dtype=BFLOAT16), replace(self.b, dtype=BFLOAT16), self.acc)

    @device
    def accumulate(self, a: Any, b: Any, acc: Any) -> None:
        if target_chip() >= 80 and cuda.all_sync(ALL_LANES, self.suits_pieces(a, b)):
            self.in_pieces(a, b, acc)
        else:
            holder = int32(0)
            while holder < QUAD:
                self.on_cuda_cores(a, b, acc, holder)
                holder = moves.opaque(holder + 1)

    @device
    def suits_pieces(self, a: Any, b: Any) -> bool:
        largest = uint32(0)  # the bits of a magnitude, in whose order NaN comes last
        for i in range(self.a.words):
            largest = max(largest, uint32(a[i] & 0x7FFFFFFF))
        for i in range(self.b.words):
            largest = max(largest, uint32(b[i] & 0x7FFFFFFF))
        return reinterpret(largest, float32) <= pieces.largest(SLICE)

    @device
    def in_pieces(self, a: Any, b: Any, acc: Any) -> None:
        left = tuple(registers(self.a.runs, uint32) for _ in unroll(PIECES))
        right = tuple(registers(self.b.runs, uint32) for _ in unroll(PIECES))
        for run in unroll(self.a.runs):
            _split(a, left, run)
        for run in unroll(self.b.runs):
            _split(b, right, run)
        for k in unroll(0, self.depth, 2):
            self.slice(left, right, acc, k)

    @device
    def slice(self, a: Any, b: Any, acc: Any, k: int) -> None:
        partial = registers(self.acc.words, uint32)
        for i in range(self.acc.words):
            partial[i] = 0
        for i in unroll(len(PRODUCTS)):
            self.halves.slice(a[PRODUCTS[i][0]], b[PRODUCTS[i][1]], partial, k)
        for i in unroll(self.acc.words):
            acc[i] = _plus_product(acc[i], partial[i], reinterpret(float32(UNSCALE), uint32))

    @device
    def on_cuda_cores(self, a: Any, b: Any, acc: Any, holder: int) -> None:
        """Add the terms whose factors lie in lane `holder` of each four."""
        for k in unroll(2 * self.depth):
            self.add_terms(a, b, acc, holder, k)

    @device
    def add_terms(self, a: Any, b: Any, acc: Any, holder: int, k: int) -> None:
        lane = thread_among(WARP)
        left = tuple(_from(a[2 * row * self.depth + k], (lane & -QUAD) + holder) for row in unroll(self.down))
        for col in unroll(2 * self.across):
            right = _from(b[col // 2 * 2 * self.depth + k], (2 * (lane & QUAD - 1) + col % 2) * QUAD + holder)
            self.add_column(left, right, acc, col)

    @device
    def add_column(self, left: Any, right: int, acc: Any, col: int) -> None:
        for row in unroll(self.down):
            acc[2 * row * self.across + col] = _plus_product(acc[2 * row * self.across + col], left[row], right)


@device
def _split(x: Any, parts: Any, run: int) -> None:
    split = pieces.split(reinterpret(x[2 * run], float32), reinterpret(x[2 * run + 1], float32))
    for i in unroll(PIECES):
        parts[i][run] = split[i]


@device
def _from(word: int, lane: int) -> int:
    return uint32(cuda.shfl_sync(ALL_LANES, int32(word), lane))


@device
def _plus_product(c: int, a: int, b: int) -> int:
    """All are the bits of a float32."""
    return reinterpret(cuda.fma(reinterpret(a, float32), reinterpret(b, float32), reinterpret(c, float32)), uint32)
