"""Batches of small float64 matrices, which are bound by memory. Nothing goes through shared memory.

A warp multiplies a matrix on its tensor core, or if that would be mostly padding, a thread makes one element.
Either way the sizes and strides of a matrix are compiled in. The batch is not folded, as small matrices stream faster
one by one than a tall one would through a pipeline.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from numba import cuda

from ...collective.interface import Grid, Needs, OperandNeeds
from ...collective.mma_sync.config import is_small_batch
from ...core.chip import Chip
from ...core.cost import Estimate, TileRates, tile_estimate
from ...core.dtypes import FLOAT64, DType
from ...core.launch import Launch, fixed
from ...core.problem import Problem
from ...core.tracing import as_int32, most
from ...epilogue.direct_store import ElementParams, ElementStore
from ...jit import device, int32
from ...tensors.strided import Strided, matrix_start, strided
from ..register_tile import EachWarp

THREADS = 128
LARGEST, LARGEST_CUBE = 64, 48  # past these, operands are reused enough to pay for a pipeline
TINY = 4  # the most rows and columns at which plain multiply-adds win
MOST_ELEMENTS = 2**31 - THREADS
NEEDS = Needs(OperandNeeds(folds=False), split_k="never")
RATES = TileRates(260, line=0, ends=0)


@dataclass(frozen=True)
class Threads:
    store: ElementStore

    name = "small"
    threads = THREADS

    @device
    def main(self, a: Strided, b: Strided, k: int, out: ElementParams) -> None:
        element, acc = int32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), 0.0
        if element < out.size:
            batch, row, col = self.store.locate(out, element)
            a_start, b_start = matrix_start(a, batch) + row * a.row_stride, matrix_start(b, batch) + col * b.col_stride
            for i in range(k):
                acc += a.data[a_start + i * a.col_stride] * b.data[b_start + i * b.row_stride]
            self.store.store(acc, out, batch, row, col)


class ByWarp(EachWarp):
    tag = "ByWarp"
    accumulator: ClassVar[DType] = FLOAT64
    sides: ClassVar[tuple[int, ...]] = (8, 16, 24, 32)
    rates = RATES

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        return _complex_misfit(problem)

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        return NEEDS


@dataclass(frozen=True)
class ByThread:
    """Each thread makes one element, with plain multiply-adds."""

    tag = "ByThread"

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if most(_size(problem), problem.k) > MOST_ELEMENTS:
            return f"counts elements in 32 bits, and {problem} has too many; leave it out"
        return _complex_misfit(problem)

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        return NEEDS

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        return Grid(-(-_size(problem) // THREADS), (), one_order=True)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        return tile_estimate(problem, TINY, TINY, chip.sm_count, RATES)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        store = ElementStore.of(problem)
        inputs, out = (strided(problem.a), strided(problem.b), as_int32(problem.k)), store.parameters(problem)
        arguments = *fixed(inputs), fixed(out)._replace(size=out.size, batch=out.batch)
        return Launch(Threads(store), arguments, self.grid(problem, chip).blocks)


def _size(problem: Problem) -> int:
    return problem.batch_count * problem.m * problem.n


def _complex_misfit(problem: Problem) -> str | None:
    return "is for float64, not complex128; take a Config from a plan of complex128" if problem.is_complex else None


def small_batch_config(problem: Problem, chip: Chip) -> Any:
    m, n, k = problem.m, problem.n, problem.k
    if problem.a.dtype != FLOAT64 or not is_small_batch(problem, chip, LARGEST):
        return None
    if min(m, n, k) > LARGEST_CUBE and n % 2 == k % 2 == 0:  # whose rows a pipeline copies in vectors
        return None
    if max(m, n) <= TINY and _size(problem) <= MOST_ELEMENTS:
        return ByThread()
    rows = 16 if 16 < m <= 32 else ByWarp.side(m)  # two warps of a block then share `b` in L1
    return ByWarp(rows, ByWarp.side(n), ByWarp.side(k))
