"""Chunks: a very long K as a series of launches, each of which adds its product to a carry in a workspace.

Tensor cores round each addition toward zero, so their error grows in step with K. This pass bounds it, but
not for groups along K, whose lengths only the device knows.
"""

import itertools
from dataclasses import replace

from ..collective.interface import Needs
from ..core.chip import Chip
from ..core.cost import Steps
from ..core.problem import LONGEST_CHAIN, Problem
from ..core.tracing import least
from .gemm import Gemm, into_workspace

UNIT = 256  # a chunk starts at a multiple of this, and so is as aligned as the first
CARRY = "carried sums"


def chunk_k(gemm: Gemm, needs: Needs, chip: Chip) -> Steps:
    problem, config = gemm.problem, gemm.config
    if not needs.truncates or problem.k_offsets or problem.k <= LONGEST_CHAIN * problem.k_parts:
        return (gemm,)
    grid, units = config.grid(problem, chip), -(-problem.k // UNIT)
    count = -(-units // (LONGEST_CHAIN // UNIT * problem.k_parts * grid.k_shares))
    if count == 1 or not grid.blocks:
        return (gemm,)
    bare, workspace = into_workspace(problem, CARRY, problem.accumulator)
    first, *middle, last = itertools.pairwise(least(UNIT * (units * i // count), problem.k) for i in range(count + 1))
    return (
        Gemm(_chunk(bare, *first), config, workspace),
        *(Gemm(_chunk(replace(bare, carry=bare.out), *bounds), config) for bounds in middle),
        Gemm(_chunk(replace(problem, carry=bare.out), *last), config, gemm.workspace),
    )


def _chunk(problem: Problem, start: int, stop: int) -> Problem:
    a, b = problem.a, problem.b
    a = replace(a, offset=a.offset + start * a.col_stride * a.dtype.itemsize)
    b = replace(b, offset=b.offset + start * b.row_stride * b.dtype.itemsize)
    return replace(problem, a=a, b=b, k=stop - start)
