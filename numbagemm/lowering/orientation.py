"""Orientation: kernels store along rows, so a column-major result is computed as its transpose."""

from ..collective.interface import OperandNeeds
from ..core.cost import Steps
from ..core.problem import Problem
from ..epilogue.tma_store import suits_tma


def orient(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    return problem.transposed if stores_transposed(problem, needs.stores) != needs.swap else problem, ()


def stores_transposed(problem: Problem, stores: str) -> bool:
    if stores == "any" or problem.offsets or problem.gate or problem.reduction:
        return False
    if stores == "tma":
        return not suits_tma(problem) and (problem.out.by_columns or suits_tma(problem.transposed))
    return problem.out.by_columns
