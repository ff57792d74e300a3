"""The last wave: where a few tiles are left over for it, they become a product of their own, whose K is split.

That product is a strip along the result's edge. It fills the chip for a fraction of a wave, as stream-K would, with no
block waiting for another.
"""

from dataclasses import replace
from typing import Any

from ..collective.interface import Needs
from ..core.chip import Chip
from ..core.cost import Steps, nanoseconds
from ..core.problem import LONGEST_CHAIN, Operand, Problem
from ..core.tensor_map import TMA_ALIGNMENT
from ..core.tracing import where
from .gemm import Gemm
from .split_k import split_k

SHALLOWEST = 1024  # K, below which the strip's partial products cost what they save
MOST_WAVES = 12  # past which the last is too small a share of the time
WORTHWHILE = 0.96  # of the time, as two more launches also cost the host


def split_last_wave(gemm: Gemm, needs: Needs, chip: Chip) -> Steps:
    """The strip and then the rest, if that should be faster; else whatever `split_k` makes of the whole."""
    problem, whole = gemm.problem, split_k(gemm, needs, chip)
    if not (needs.last_wave and _can_be_cut(problem)) or (needs.truncates and problem.k > LONGEST_CHAIN):
        return whole  # in the second case, as both parts would carry their chunks in one workspace
    (height, width), blocks, (wave, *_) = needs.last_wave, *gemm.config.grid(problem, chip)[:2]
    spare = blocks % wave
    if (blocks < wave) | (blocks > MOST_WAVES * wave) | (spare == 0) | (2 * spare > wave) | (problem.k < SHALLOWEST):
        return whole
    down, across = -(-problem.m // height), -(-problem.n // width)
    by_rows = down >= across  # the strip takes the shorter lines of tiles, and so wastes less
    lines = (blocks - spare) * where(by_rows, down, across) // blocks  # for which the whole waves have room
    row, col = where(by_rows, lines * height, 0), where(by_rows, 0, lines * width)
    rest = replace(problem, m=where(by_rows, row, problem.m), n=where(by_rows, problem.n, col))
    strip = split_k(Gemm(_from_corner(problem, row, col), gemm.config), needs._replace(split_k="always"), chip)
    steps = *strip, Gemm(rest, gemm.config)
    return steps if nanoseconds(steps, chip) < WORTHWHILE * nanoseconds(whole, chip) else whole


def _can_be_cut(problem: Problem) -> bool:
    """Whether it is one matrix, of which nothing counts from the corner: no group, `at`, or block of scales."""
    in_blocks = any(x.blocked or (x.span > 1 and x.array.row_stride) for x in (problem.scale_a, problem.scale_b) if x)
    return problem.batch_count == 1 and not (problem.groups or problem.epilogue.takes_place or in_blocks)


def _from_corner(problem: Problem, row: int, col: int) -> Problem:
    """The part of the product that starts at this row and column."""
    down, across = (row // 2, col // 2) if problem.complex_as_real else (row, col)  # as the caller's arrays count
    moved: dict[str, Any] = {x: _moved(y, down, across) for x in ("out", "c", "bias") if (y := getattr(problem, x))}
    for name, start in ("scale_a", down), ("scale_b", across):
        if scale := getattr(problem, name):
            moved[name] = scale._replace(array=_moved(scale.array, start, 0))
    if pieces := problem.pieces:
        moved["pieces"] = pieces._replace(a=_moved(pieces.a, down, 0), b=_moved(pieces.b, across, 0))
    a, b = _moved(problem.a, row, 0), _moved(problem.b, 0, col)
    return replace(problem, m=problem.m - row, n=problem.n - col, a=a, b=b, **moved)


def _moved(x: Operand, row: int, col: int) -> Operand:
    skipped = (row * x.row_stride + col * x.col_stride) * x.dtype.itemsize
    return replace(x, offset=x.offset + skipped, aligned=x.aligned and bool(skipped % TMA_ALIGNMENT == 0))
