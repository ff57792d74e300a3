"""`cast`: a register tile in another type. To or from 8 bits, the four lanes of a row also exchange elements."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numba import cuda

from ..core.dtypes import BFLOAT16, FLOAT32, INT8, PTX_BYTES, DType, is_whole
from ..isa import conversions, fp8, moves
from ..jit import device, float32, float64, int32, registers, uint32, unroll
from ..jit.generics import Lowering, Mismatch, generic
from ..jit.literals import Folded
from .elementwise import mapping
from .fragments import Fragments
from .kinds import ALL_LANES, QUAD, WARP, named_type, require, thread_among


@dataclass(frozen=True)
class Rounding:
    """What an element needs before `Fragments.put`, so that it is rounded once, to nearest."""

    source: DType
    target: DType

    @property
    def limits(self) -> tuple[int, int] | None:
        return (int(np.iinfo(self.target).min), int(np.iinfo(self.target).max)) if is_whole(self.target) else None

    @property
    def passes_float32(self) -> bool:
        """Whether a first rounding to float32 could change the second."""
        wide = self.source.itemsize == 8 or (is_whole(self.source) and self.target == BFLOAT16)
        return wide and self.target.itemsize <= 2

    @device
    def apply(self, x: Any) -> Any:
        if self.limits:
            return min(max(round(x) if x == x else 0, self.limits[0]), self.limits[1])
        elif self.passes_float32:
            return conversions.round_to_odd(float64(x))
        else:
            return x


@dataclass(frozen=True)
class Narrowing:
    """From two runs of two elements, in adjacent blocks, to one run of four bytes."""

    source: Fragments
    result: Fragments

    @property
    def rounding(self) -> Rounding:
        return Rounding(self.source.dtype, self.result.dtype)

    @device
    def cast(self, x: Any, out: Any) -> None:
        for run in unroll(self.result.runs):
            out[run] = self.run(x, run // self.result.across, run % self.result.across * QUAD)

    @device
    def run(self, x: Any, row: int, col: int) -> int:
        values = tuple(self.rounding.apply(self.source.get(x, row, col + i)) for i in unroll(QUAD))
        own = uint32(self.result.two_bytes(values[0], values[1]) | self.result.two_bytes(values[2], values[3]) << 16)
        lane = thread_among(WARP)
        holder = (lane & -QUAD) + 2 * (lane & 1)
        first, second = cuda.shfl_sync(ALL_LANES, int32(own), holder), cuda.shfl_sync(ALL_LANES, int32(own), holder + 1)
        return moves.permute(first, second, 0x7632 if lane & 2 else 0x5410)


@dataclass(frozen=True)
class Widening:
    """The reverse of Narrowing, to float32, and then `onward` to any type."""

    source: Fragments
    onward: Any

    @property
    def floats(self) -> Fragments:
        return replace(self.source, dtype=FLOAT32)

    @device
    def cast(self, x: Any, out: Any) -> None:
        floats = registers(self.floats.words, uint32)
        for run in unroll(self.floats.runs):
            self.run(x[run // 2], floats, run)
        self.onward(floats, out)

    @device
    def run(self, word: int, floats: Any, run: int) -> None:
        lane = thread_among(WARP)
        theirs = cuda.shfl_sync(ALL_LANES, int32(word), (lane & -QUAD) + 2 * (run & 1) + (lane >> 1 & 1))
        pair = uint32(theirs >> 16 * (lane & 1) & 0xFFFF)
        if self.source.dtype == INT8:
            self.floats.put(floats, run, float32(np.int8(pair)), float32(np.int8(pair >> 8)))
        else:
            halves = fp8.unpack(pair, PTX_BYTES[self.source.dtype])
            self.floats.put(floats, run, conversions.widen_half(halves & 0xFFFF), conversions.widen_half(halves >> 16))


def _caster(x: Fragments, result: Fragments) -> Any:
    if x.dtype.itemsize == 1:
        return Widening(x.upright, _caster(replace(x, dtype=FLOAT32), result)).cast
    if result.dtype.itemsize == 1:
        return Narrowing(x.upright, result.upright).cast
    return mapping(result, (x,), Rounding(x.dtype, result.dtype).apply).unary


@generic
def cast(x: Any, dtype: Folded) -> Lowering:
    """A register tile rounded to another type, to nearest. Integers and FP8 saturate, and NaN is 0 as an integer."""
    require("tiles.cast", "x", x, Fragments, "a register tile")
    result = replace(x, dtype=named_type("tiles.cast", dtype))
    if fault := result.fault:
        raise Mismatch(f"tiles.cast: x is {x}; for {result.dtype}, {fault}")
    return Lowering(None if result == x else _caster(x, result), result)
