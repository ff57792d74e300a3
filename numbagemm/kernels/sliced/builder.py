"""Puts the sliced kernel and its parameters together, for a lowered Problem and a Config."""

from dataclasses import replace

from ...collective.group_scheduler import scheduler_for
from ...core.chip import Chip
from ...core.problem import Operand, Problem
from ...core.tracing import as_int32, as_int64, where
from ...epilogue.direct_store import ElementStore
from ...epilogue.reductions.reducer import Reducer
from ...tensors.order import Order
from ...tensors.strided import strided
from ...tiles.kinds import VECTOR_BYTES
from .config import SlicedConfig
from .cores import DoubleFragments, Fragments, HalfFragments, WarpProduct
from .gather import Gather, GatherParams
from .kernel import Sliced, SlicedParams
from .loads import StagedTile

NO_TAIL = 2**50  # past the end of any array


def build(problem: Problem, config: SlicedConfig, on_hopper: bool) -> Sliced:
    """`on_hopper` says that it may use clusters and PDL."""

    def fragments(x: Operand, rows: int, extent: int, warps: int, is_a: bool) -> Fragments:
        order = Order.of(x, rows, problem.k)
        # 16-bit lines must be contiguous, and a panel's single row may lie across them.
        k_major = bool(x.col_stride == 1) if problem.in_halves and not order.contiguous else order.by_rows
        starts_anywhere = problem.offsets and is_a and not k_major  # as a group does
        alignment = min(order.alignment, x.dtype.itemsize) if starts_anywhere else order.alignment
        tile = StagedTile(x.dtype, extent, config.tile_k, k_major, alignment, config.threads)
        return (HalfFragments if problem.in_halves else DoubleFragments)(tile, extent // warps, is_a, x.conjugated)

    (down, across, slices), tile_m, tile_n = config.warps, config.tile_m, config.tile_n
    a = fragments(problem.a, problem.m, tile_m, down, True)
    product = WarpProduct(a, fragments(problem.b.transposed, problem.n, tile_n, across, False))
    out = Order.of(problem.out, problem.m, problem.n)
    width = 2 if problem.in_halves and problem.out.dtype.itemsize == 2 and out.alignment > 2 else 1
    stores = ElementStore.of(problem), Reducer.of(problem, tile_n) if problem.reduction else None
    gather = Gather(product, tile_m, tile_n, slices, config.threads, not out.by_rows, width, on_hopper, *stores)
    return Sliced(scheduler_for(problem, tile_m, tile_n), product, gather, config.warps, config.stages, on_hopper)


def parameters(program: Sliced, problem: Problem, chip: Chip, split: int, early: bool) -> SlicedParams:
    reducer, epilogue = program.gather.reducer, program.gather.store.epilogue
    arguments = reducer.parameters(problem) if reducer else epilogue.arguments(problem)
    out = GatherParams(strided(problem.out), as_int32(problem.n), arguments)
    sizes = map(as_int32, (problem.k, split, early))
    # The zeros that follow a K of 1 need an aligned source too, and Order has not looked at that stride.
    operands = problem.a, problem.b.transposed
    arrays = (strided(replace(x, col_stride=where(problem.k > 1, x.col_stride, 0))) for x in operands)
    tails = tuple(as_int64(_tail(problem, *each)) for each in zip(operands, (problem.m, problem.n), strict=True))
    return SlicedParams._make((*arrays, tails, *sizes, program.scheduler.tiling(problem, chip.sm_count), out))


def _tail(problem: Problem, x: Operand, rows: int) -> int:
    """The byte offset of the vector in which the operand ends, if it does not fill that vector."""
    if not problem.in_halves:  # only their lines are copied as covering vectors, and their strides are never negative
        return NO_TAIL
    axes = zip((*problem.batch, rows, problem.k), (*x.batch_strides, x.row_stride, x.col_stride), strict=True)
    end = x.dtype.itemsize * (1 + sum([(size - 1) * stride for size, stride in axes]))
    return where(end % VECTOR_BYTES > 0, end - end % VECTOR_BYTES, NO_TAIL)
