"""A split along K: each part is a matrix of a stack in scratch memory, and a second launch adds them up.

The order of that sum is fixed, so a call gives the same bits every time.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numba import cuda

from ..core.chip import Chip
from ..core.dtypes import FLOAT64, INT32, DType, promote
from ..core.launch import Launch, Pointer, Workspace
from ..core.problem import Operand, Problem
from ..core.views import dense
from ..epilogue.direct_store import ElementParams, ElementStore
from ..isa import clusters
from ..jit import device, int32, int64, unroll
from ..tensors.indexing import divide
from ..tiles.kinds import ALL_LANES
from .requirements import sums_fit_int32

PARTIALS = "partial sums"
SHALLOWEST_PART = 256
THREADS, THREADS_IN_SM = 256, 512
IN_FLIGHT = 16  # loads of a thread


def most_parts(problem: Problem) -> int:
    """They take the first stack axis, which must be free."""
    return problem.k // SHALLOWEST_PART if problem.batch[:-2] == (1,) else 1


def count(problem: Problem, most: int, step: int) -> int:
    """How many parts K can have, up to `most`, if each is made of whole steps."""
    parts = min(most, most_parts(problem))
    return 1 if parts < 2 else -(-problem.k // depth(problem, parts, step))


def depth(problem: Problem, parts: int, step: int) -> int:
    return -(-problem.k // (parts * step)) * step


def partial_products(problem: Problem, parts: int, depth: int = 0) -> Problem:
    """Its first stack axis becomes the part, which moves the operands on by `depth`. Its `k` is that of the whole."""
    batch, number = (parts, *problem.batch[1:]), _number(problem)
    *steps, row_stride, _ = (step // number.itemsize for step in dense((*batch, problem.m, problem.n), number).strides)

    def moved(x: Operand, stride: int) -> Operand:
        return replace(x, batch_strides=(stride, *x.batch_strides[1:]))

    a, b = moved(problem.a, depth * problem.a.col_stride), moved(problem.b, depth * problem.b.row_stride)
    scale_a, scale_b = (
        x._replace(array=moved(x.array, 0)) if x and x.blocked else None for x in (problem.scale_a, problem.scale_b)
    )
    out, sizes = Operand(PARTIALS, number, tuple(steps), row_stride, 1), (problem.m, problem.n, problem.k)
    return Problem(batch, *sizes, a, b, out, number, scale_a=scale_a, scale_b=scale_b, fast=problem.fast)


def _number(problem: Problem) -> DType:
    """Of a partial sum. Those of int8 stay exact, whatever the epilogue computes in."""
    return INT32 if sums_fit_int32(problem) and not problem.blocked else problem.accumulator


class ReduceParams(NamedTuple):
    partials: Any
    parts: int
    sharers: int  # lanes that add up one element, as there may be hundreds of parts of a small result
    out: ElementParams


@dataclass(frozen=True)
class Reduce:
    store: ElementStore
    number: DType
    pdl: bool  # whether it starts while the products end

    name = "split"

    threads = THREADS

    @property
    def wide(self) -> DType:
        """Adding up the parts then loses nothing, and there are too few for it to cost much."""
        return self.number if self.number.kind == "i" else promote(self.number, FLOAT64)

    @device
    def main(self, params: ReduceParams) -> None:
        out, (warp, lane) = params.out, divide(int32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), int32(32))
        width = divide(int32(32), params.sharers)[0]
        sharer, element = divide(lane, width)
        element, total = int32(warp * width + element), self.wide.type(0)
        batch, row, col = self.store.locate(out, element)
        if self.pdl:
            clusters.launch_dependents()
            clusters.grid_dependency_wait()
        for first in range(sharer, params.parts if element < out.size else int32(0), int32(IN_FLIGHT * params.sharers)):
            each = tuple(self.part(params, int32(first + i * params.sharers), element) for i in unroll(IN_FLIGHT))
            for i in unroll(IN_FLIGHT):
                total = self.wide.type(total + each[i])
        while width < 32:
            total, width = self.wide.type(total + self.shuffled(total, width)), int32(2 * width)
        if element < out.size and sharer == 0:
            self.store.store(total, out, batch, row, col)

    @device
    def part(self, params: ReduceParams, part: int, element: int) -> Any:
        return params.partials[int64(part) * params.out.size + element] if part < params.parts else self.number.type(0)

    @device
    def shuffled(self, x: Any, lanes: int) -> Any:
        if self.wide.kind == "c":
            return complex(cuda.shfl_xor_sync(ALL_LANES, x.real, lanes), cuda.shfl_xor_sync(ALL_LANES, x.imag, lanes))
        else:
            return cuda.shfl_xor_sync(ALL_LANES, x, lanes)


def summed(launch: Launch, problem: Problem, parts: int, chip: Chip) -> Launch:
    """The launch of the partial products of `problem`, followed by their sum and the epilogue."""
    store, size, sharers = ElementStore.of(problem), problem.batch_count * problem.m * problem.n, 1
    while sharers < 32 and sharers * IN_FLIGHT < parts and 2 * sharers * size <= chip.sm_count * THREADS_IN_SM:
        sharers *= 2
    number = _number(problem)
    params = ReduceParams(Pointer(PARTIALS, number), int32(parts), int32(sharers), store.parameters(problem))
    adding = Launch(Reduce(store, number, launch.pdl), (params,), -(-size * sharers // THREADS), pdl=launch.pdl)
    workspace = Workspace(PARTIALS, parts * size * number.itemsize)
    return replace(launch, workspace=workspace, after=(adding,))
