"""Symmetry: `x @ x.T` needs one copy of `x` and one triangle of the result, which is then mirrored onto the other."""

from dataclasses import replace

from ..collective.interface import Needs, OperandNeeds
from ..core.chip import Chip
from ..core.cost import Steps, nanoseconds
from ..core.problem import Problem
from ..kernels.auxiliary.mirror import Mirror
from .gemm import Gemm
from .split_k import split_k


def one_operand(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    """`b` becomes a view of `a`, so that the later passes give both the same copies."""
    if not problem.symmetric:
        return problem, ()
    return replace(problem, b=replace(problem.a.transposed, conjugated=problem.b.conjugated)), ()


def each_copy_once(steps: Steps) -> Steps:
    return tuple({step.workspace and step.workspace.name: step for step in steps}.values())


def whole_or_triangle(gemm: Gemm, needs: Needs, chip: Chip) -> Steps:
    """The faster way to an exactly symmetric result, with K split as `split_k` would."""
    whole = _completed(gemm, needs, chip)
    if not needs.triangles:
        return whole
    half = _completed(gemm._replace(problem=replace(gemm.problem, triangle=True)), needs, chip)
    return min(whole, half, key=lambda steps: nanoseconds(steps, chip))


def _completed(gemm: Gemm, needs: Needs, chip: Chip) -> Steps:
    problem, steps = gemm.problem, split_k(gemm, needs, chip)
    if len(steps) > 1:  # the reduction mirrors as it stores
        return steps
    # Pieces are multiplied in an order that tells `a` from `b`.
    if not (problem.triangle or problem.pieces) and gemm.config.grid(problem, chip).one_order:
        return steps
    return gemm, Mirror(problem, needs.operands.pdl)
