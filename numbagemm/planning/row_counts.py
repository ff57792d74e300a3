"""The launches that a product needs at other numbers of rows, found by planning it at a sample of them."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import replace

from ..core.chip import Chip
from ..core.launch import Launch
from ..core.problem import SCALE_BLOCK, Operand, Problem, Scale
from ..lowering.folding import folded
from .selection import MatmulJob

USUAL_ROWS = 4096  # more than these are less likely
MOST_BYTES = 2**37  # of `a` and the result, about the memory of a GPU
# The choice changes where a tile or a wave fills up. So the sample has the rows on both sides of each such edge.
EDGES = (
    *range(64),
    *range(64, 512, 16),
    *range(512, 4096, 64),
    *range(4096, 16384, 128),
    *(128 * round(2 ** (step / 16)) for step in range(7 * 16, 10 * 16)),
    *(128 * round(2 ** (step / 2)) for step in range(10 * 2, 20 * 2)),
)


def launches_for_any_rows(job: MatmulJob, chip: Chip, most_rows: float = math.inf) -> Iterator[Launch]:
    """The job's launches at each number of rows in the sample, the likeliest first. Most kernels come many times."""
    for problem in _readings(job.problem):
        for rows in _sample(problem, most_rows):
            with contextlib.suppress(ValueError):  # a pinned kernel or Config may not serve so many rows, or so few
                yield from job._replace(problem=with_rows(problem, rows)).launches(chip).launches


def _readings(problem: Problem) -> Iterator[Problem]:
    """The problems that may stand behind this one, as it does not tell which of its sizes and strides will change."""
    whole = folded(problem)
    # A batch that folds may change in length too, so it may have any number of rows in all.
    for each in [replace(whole, fold=None), problem] if whole.fold and whole.fold.into == "rows" else [problem]:
        yield each
        if each.m == 1 and (scale := each.scale_a):  # which may be the one scale of all rows, or that of the first
            stride = -(-each.k // SCALE_BLOCK) if scale.blocked else 1
            yield replace(each, scale_a=scale._replace(array=replace(scale.array, row_stride=stride)))


def _sample(problem: Problem, most_rows: float) -> list[int]:
    # Where columns are contiguous, the rows also set the alignment.
    past = (0, 1, 2, 4, 8) if any(x and x.by_columns for x in (problem.a, problem.out, problem.c)) else (0, 1)
    counts = {edge + more for edge in EDGES for more in past if edge + more <= most_rows} - {0}
    matrices = problem.batch_count
    if problem.offsets:  # the choice goes by the rows of an average group
        counts, matrices = counts | {rows * problem.batch_count for rows in counts}, 1
    row_bytes = matrices * (problem.k * problem.a.dtype.itemsize + problem.n * problem.out.dtype.itemsize)

    def unlikeliness(rows: int) -> tuple[bool, bool, float]:
        return rows != 1, rows > max(USUAL_ROWS, 2 * problem.m), abs(math.log(rows / problem.m))

    return sorted((rows for rows in counts if rows * row_bytes <= MOST_BYTES), key=unlikeliness)


def with_rows(problem: Problem, rows: int) -> Problem:
    """The problem of a call whose arrays are laid out in the same way, and have so many rows."""
    m, a, out, c, bias = problem.m, problem.a, problem.out, problem.c, problem.bias
    if m == 1:
        a, out = _as_first_row(a, problem.k), _as_first_row(out, problem.n)
    return replace(
        problem,
        m=rows,
        a=_resized(a, m, rows),
        out=_resized(out, m, rows),
        c=c and _resized(c, m, rows),
        bias=bias and _broadcast_if_single(bias, m, rows),
        scale_a=problem.scale_a and _scale(problem.scale_a, m, rows),
    )


def _as_first_row(x: Operand, cols: int) -> Operand:
    """A single row may have any stride, so take that of a row-major matrix."""
    return replace(x, row_stride=max(x.row_stride, cols * x.col_stride))


def _resized(x: Operand, old: int, new: int) -> Operand:
    """An axis whose stride steps over all the rows grows with them."""
    span = old * x.row_stride

    def resized(stride: int) -> int:
        if not 0 < span <= stride:
            return stride
        return stride * -(-new // old) if stride % span else stride // old * new  # the first is a slice of more rows

    col_stride = x.col_stride if old == 1 else resized(x.col_stride)
    return replace(x, batch_strides=tuple(map(resized, x.batch_strides)), col_stride=col_stride)


def _broadcast_if_single(x: Operand, old: int, new: int) -> Operand:
    x = _resized(x, old, new)
    return replace(x, row_stride=0) if new == 1 else x


def _scale(scale: Scale, old: int, new: int) -> Scale:
    old, new = -(-old // scale.span), -(-new // scale.span)
    return Scale(_broadcast_if_single(scale.array, old, new), 1 if new == 1 else scale.span)
