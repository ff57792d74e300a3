"""Reductions of the rows or columns of a register tile: in each thread, then its warp, then the block."""

import operator
from dataclasses import dataclass
from typing import Any

from numba import cuda

from ..isa import moves, traps
from ..jit import device, registers, uint32, unroll
from ..jit.generics import Lowering, generic
from ..jit.literals import Folded
from .elementwise import require_axis, require_function
from .fragments import Fragments
from .kinds import ALL_LANES, require


@dataclass(frozen=True)
class Reduction:
    """The reduction of an upright (row-major) register tile along `axis`."""

    source: Fragments
    axis: int

    @property
    def result(self) -> Fragments:
        return self.source.collapsed(self.axis).widened

    @property
    def number(self) -> Any:
        return self.result.dtype.type

    @property
    def terms(self) -> int:
        """The number of terms of each total that one thread holds."""
        return self.source.across * self.source.run_length if self.axis else self.source.down

    @property
    def lanes(self) -> tuple[int, ...]:
        """The bits of a lane's number that run along the axis."""
        return () if self.source.shape[self.axis] == 1 else (1, 2) if self.axis else (4, 8, 16)

    @property
    def steps(self) -> int:
        return len(self.lanes)

    @property
    def parts(self) -> int:
        return self.source.spreads[self.axis].parts

    @property
    def shared_bytes(self) -> int:
        """The shared memory for each warp's partial totals, which is needed only if the axis is cut among warps."""
        if self.parts == 1:
            return 0
        return self.result.dtype.itemsize * self.source.shape[1 - self.axis] * self.parts

    @device
    def add(self, x: Any, out: Any, shared: int) -> None:
        self.given(operator.add, x, out, shared)

    @device
    def given(self, function: Any, x: Any, out: Any, shared: int) -> None:
        for run in unroll(self.result.runs):
            if self.axis:
                first = second = self.in_warp(function, x, run)
            else:
                first, second = self.in_warp(function, x, 2 * run), self.in_warp(function, x, 2 * run + 1)
            self.result.put(out, run, first, second)
        if self.parts > 1:
            self.in_block(function, out, shared)

    @device
    def in_warp(self, function: Any, x: Any, line: int) -> Any:
        total = self.number(self.source.get(x, line, 0) if self.axis else self.source.get(x, 0, line))
        for i in unroll(1, self.terms):
            term = self.source.get(x, line, i) if self.axis else self.source.get(x, i, line)
            total = self.number(function(total, self.number(term)))
        for i in unroll(self.steps):
            total = self.number(function(total, cuda.shfl_xor_sync(ALL_LANES, total, self.lanes[i])))
        return total

    @device
    def in_block(self, function: Any, out: Any, shared: int) -> None:
        threads = cuda.blockDim.x * cuda.blockDim.y * cuda.blockDim.z
        traps.unless(threads == self.source.threads, "launch_with_exactly_the_threads_of_the_tiles_warps")
        words = registers(self.result.run_words, self.result.word)
        for run in unroll(self.result.runs):
            for i in unroll(self.result.run_words):
                words[i] = out[run * self.result.run_words + i]
            moves.store(words, self.slot(shared, run, self.source.parts()[self.axis]), 1, "shared", self.form)
        cuda.syncthreads()
        for run in unroll(self.result.runs):
            self.of_parts(function, shared, out, run)
        cuda.syncthreads()  # a loop may come here again, and overwrite the partial totals

    @property
    def form(self) -> str:
        return self.result.form(self.result.run_length)

    @device
    def slot(self, shared: int, run: int, part: int) -> int:
        """The shared address of the partial totals that `part` contributes to one of this thread's runs."""
        line = self.result.place(run)[1 - self.axis]
        return uint32(shared + self.result.dtype.itemsize * (part * self.source.shape[1 - self.axis] + line))

    @device
    def of_parts(self, function: Any, shared: int, out: Any, run: int) -> None:
        first, second = self.read(shared, run, 0)
        for part in unroll(1, self.parts):
            terms = self.read(shared, run, part)
            first, second = self.number(function(first, terms[0])), self.number(function(second, terms[1]))
        self.result.put(out, run, first, second)

    @device
    def read(self, shared: int, run: int, part: int) -> tuple[Any, Any]:
        words = registers(self.result.run_words, self.result.word)
        moves.load(words, self.slot(shared, run, part), 1, "shared", self.form)
        return self.result.get(words, 0, 0), self.result.get(words, 0, 1)


def _reduction(name: str, x: Any, axis: Any) -> tuple[Reduction, Fragments]:
    require(name, "x", x, Fragments, "a register tile")
    reduction = Reduction(x.upright, require_axis(name, axis) ^ x.column_major)
    return reduction, reduction.result.like(x)


@generic
def reduce(function: Any, x: Any, axis: Folded) -> Lowering:
    """Reduce `x` to a length of 1 along `axis`. `function`, such as `max`, must be associative and commutative."""
    require_function("tiles.reduce", function)
    reduction, result = _reduction("tiles.reduce", x, axis)
    return Lowering(reduction.given, result, reduction.shared_bytes)


@generic
def sum(x: Any, axis: Folded) -> Lowering:
    """Sum `x` to a length of 1 along `axis`."""
    reduction, result = _reduction("tiles.sum", x, axis)
    return Lowering(reduction.add, result, reduction.shared_bytes)
