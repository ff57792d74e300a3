"""Whether a kernel is worth its copies of the operands.

`simt` needs none for float32 and the complex types, nor `mma` for 16-bit ones that are out of line.
"""

import math

from ..collective.repack import MOST_GROWTH
from ..core.chip import Chip
from ..core.launch import Launch
from ..core.problem import Operand, Problem
from ..kernels import simt

TILE = 64
MOST_GIBIBYTES = 8  # of 16-bit copies, which are not worth running out of memory for
# A guess at how much longer pieces take, beside `simt`, than on an H100. Other chips are too slow for six products.
PIECES_SLOWDOWN = {(8, 0): 1, (9, 0): 1, (10, 0): 2, (10, 3): 2}
# An SM's cycles, fitted on an H100.
LAUNCH_COST, COPY_BLOCK_COST, TILE_COST = 4100, 800, 1500
BYTE_RATE = 14  # of memory
# For each of K in a tile: alone on the chip, and among enough others to fill it.
PIECES_COSTS, TF32_COSTS, DOUBLE_COSTS, HALF_COSTS = (24, 16), (8, 5), (16, 34), (4, 2.5)
UNALIGNED_COSTS = (60, 20)  # of `mma`, as it loads single numbers


def objection(problem: Problem, launch: Launch, chip: Chip) -> str | None:
    """Why a later kernel should serve in place of this launch."""
    if problem.in_halves and launch.before:
        if copies_too_much(problem, launch) or _copied(launch) > MOST_GIBIBYTES * 2**30:
            return f"TMA would need copies of more than {MOST_GROWTH} times the inputs, or {MOST_GIBIBYTES} GiB"
        if _cycles(problem, launch, chip) > LAUNCH_COST + _multiplying(problem, chip, *UNALIGNED_COSTS):
            return "the copies that TMA needs should take longer, for so small a product"
    if not problem.is_wide:
        return None
    if problem.in_pieces and chip.capability not in PIECES_SLOWDOWN:
        return f"the tensor cores of {chip.arch} are too slow for float32 in full precision"
    if copies_too_much(problem, launch):
        return f"tensor cores would need copies of more than {MOST_GROWTH} times the inputs"
    if _cycles(problem, launch, chip) > simt.fastest(problem, chip).cycles:
        return "tensor cores should take longer, for so small a product"
    return None


def copies_too_much(problem: Problem, launch: Launch) -> bool:
    inputs = _size(problem, problem.a, problem.m, problem.k) + _size(problem, problem.b, problem.k, problem.n)
    return _copied(launch) > MOST_GROWTH * inputs


def _size(problem: Problem, x: Operand, rows: int, cols: int) -> int:
    """In bytes, of which a broadcast has none."""
    axes = zip((*problem.batch, rows, cols), (*x.batch_strides, x.row_stride, x.col_stride), strict=True)
    return x.dtype.itemsize * math.prod(extent for extent, stride in axes if stride)


def _copied(launch: Launch) -> int:
    return sum(copy.workspace.size for copy in launch.before if copy.workspace)


def _cycles(problem: Problem, launch: Launch, chip: Chip) -> float:
    if problem.in_pieces:
        alone, in_a_crowd = (float(cost * PIECES_SLOWDOWN[chip.capability]) for cost in PIECES_COSTS)
    else:
        alone, in_a_crowd = HALF_COSTS if problem.in_halves else TF32_COSTS if problem.in_tf32 else DOUBLE_COSTS
    copying = sum(copy.blocks for copy in launch.before) * COPY_BLOCK_COST + 2 * _copied(launch) / BYTE_RATE
    fixed = len(launch.sequence) * LAUNCH_COST + simt.WORKSPACE_COST * bool(copying)
    return fixed + copying / chip.sm_count + _multiplying(problem, chip, alone, in_a_crowd)


def _multiplying(problem: Problem, chip: Chip, alone: float, in_a_crowd: float) -> float:
    side = TILE // (1 + problem.is_complex)
    tiles = problem.batch_count * -(-problem.evened.m // side) * -(-problem.n // side) / chip.sm_count
    return max(problem.k * alone, tiles * (problem.k * in_a_crowd + TILE_COST))
