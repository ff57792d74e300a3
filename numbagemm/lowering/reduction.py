"""A product that is reduced along its rows leaves partials, which a second launch merges.

The partials take memory for each row and run, and there are only as many runs in a row as it takes to fill the chip.
"""

import math
from collections.abc import Callable
from dataclasses import replace

from ..collective.interface import Config, OperandNeeds, Reduces
from ..core.chip import Chip
from ..core.cost import Steps
from ..core.dtypes import FLOAT64
from ..core.launch import Workspace
from ..core.problem import BATCH_AXES, Operand, Problem
from ..core.tracing import least, most, where
from ..epilogue.reductions import reduction_for
from ..kernels.auxiliary import stored_rows
from ..kernels.auxiliary.merge import MergePartials
from ..kernels.auxiliary.repack import Convert
from ..kernels.sliced.fallback import WIDEST
from ..tensors.codecs import codec
from .copies import Lines, copied
from .gemm import Gemm, stored_in_workspace

PARTIALS, PRODUCT = "partials", "product to reduce"
WAVES = (1, 2, 3, 4, 6, 8, 12, 16, 24, 32)  # of runs, among which the fastest is taken
# As lengths of K: the epilogue of a tile; and the start of a run, for each entry that a ranking must first fill.
TILE_ENDS, RUN_START = 128, 256
# A warp's nanoseconds for an element, without and with a function, on an H100. They are mostly latency, which the SM's
# other warps hide, up to so many.
ELEMENT, DOUBLES, MOST_WARPS = (0.4, 1.7), 4, 12
# L2 cannot hold a whole wave's rows of `a` if they have more bytes than this. Runs side by side then share their rows.
LONG_ROW, SIDE_BY_SIDE = 1024, 8


def reduced_in_kernel(problem: Problem, whole: Problem, config: Config, reduces: Reduces, chip: Chip) -> Steps:
    """`problem` is what the passes over the operands have made of `whole`."""
    problem, copy = _with_weights_by_columns(problem, chip)
    width = math.lcm(reduces.width, WIDEST) if problem.pieces else reduces.width  # whose fallback takes the same runs
    problem, workspace = _with_partials(problem, reduces._replace(width=width))
    each = ELEMENT[problem.epilogue.is_heavy] * (DOUBLES if problem.accumulator == FLOAT64 else 1)
    reducing = each * problem.batch_count * problem.m * problem.n / (chip.sm_count * min(reduces.warps, MOST_WARPS))
    return *copy, Gemm(problem, config, workspace, reducing), MergePartials(replace(whole, reduction=problem.reduction))


def reduced_from_workspace(problem: Problem, lower: Callable[[Problem], Steps], chip: Chip) -> Steps:
    """The product is stored with its epilogue, and a launch of its own reduces all its rows as those of one matrix."""
    product, reserve = stored_in_workspace(replace(problem, reduction=None), PRODUCT)
    storing = lower(product.transposed if product.swapped else product)
    rows = problem.without_epilogue(replace(product.out, batch_strides=(0,) * BATCH_AXES))
    rows = replace(rows, batch=(1,) * BATCH_AXES, m=problem.batch_count * problem.m, k=0, reduction=problem.reduction)
    reduces = Reduces(stored_rows.HEIGHT, stored_rows.WIDTH, 1, stored_rows.RESIDENT * chip.sm_count, MOST_WARPS)
    rows, workspace = _with_partials(rows, reduces)
    merge = MergePartials(replace(problem, reduction=rows.reduction))
    return reserve, *storing, stored_rows.ReduceStoredRows(rows, workspace), merge


def _with_weights_by_columns(problem: Problem, chip: Chip) -> tuple[Problem, Steps]:
    """The kernel reads one column of the weights at a time. If that has gaps, each load takes L1 four times as long."""
    if not ((reduction := problem.reduction) and (weights := reduction.weights)):
        return problem, ()
    if reduction.entries < 2 or weights.row_stride == 1 or not problem.n:
        return problem, ()
    columns, number = replace(weights.transposed, batch_strides=(0,) * BATCH_AXES), reduction_for(problem).number
    lines = Lines(columns, (1,) * BATCH_AXES, reduction.entries, problem.n)
    program = Convert(number, codec(weights.dtype), number)
    copy, step = copied(lines, program, OperandNeeds(pdl=chip.has_clusters), "to be column-major", number, problem.n)
    return replace(problem, reduction=reduction._replace(weights=replace(copy.transposed, batch_strides=()))), (step,)


def _with_partials(problem: Problem, reduces: Reduces) -> tuple[Problem, Workspace]:
    """The partials of one run and sharer lie together, in the order of the rows of the whole batch."""
    assert problem.reduction
    reduction, run_length = reduction_for(problem), reduces.width * _tiles_in_run(problem, reduces)
    words = problem.reduction.channels * reduction.words
    part = problem.batch_count * problem.m * words
    partials = replace(Operand.row_major(PARTIALS, reduction.word, problem.batch, problem.m, words), col_stride=part)
    size = part * reduces.sharers * most(-(-problem.n // run_length), 1) * reduction.word.itemsize
    lowered = problem.reduction._replace(partials=partials, run_length=run_length, sharers=reduces.sharers)
    return replace(problem, reduction=lowered), Workspace(PARTIALS, size)


def _tiles_in_run(problem: Problem, reduces: Reduces) -> int:
    """Long runs start less often, and short ones fill their last wave better. It takes no branch on a size."""
    assert problem.reduction
    down = most(problem.batch_count * -(-problem.m // reduces.height), 1)
    across = most(-(-problem.n // reduces.width), 1)
    reduction, row_bytes = reduction_for(problem), problem.k * problem.a.dtype.itemsize
    partial_bytes = reduces.sharers * problem.reduction.channels * reduction.words * reduction.word.itemsize
    affordable = least(row_bytes // most(partial_bytes, 1), SIDE_BY_SIDE)  # in no more memory than `a`
    fewest = where(row_bytes > LONG_ROW, affordable, 1)
    start = RUN_START * (problem.reduction.entries if reduction.ranks else 0.25)
    best, shortest = across, math.inf
    for waves in WAVES:
        tiles = -(-across // least(most(most(waves * reduces.slots // down, fewest), 1), across))
        time = -(-down * -(-across // tiles) // reduces.slots) * (tiles * (problem.k + TILE_ENDS) + start)
        best, shortest = where(time < shortest, tiles, best), least(time, shortest)
    return best
