"""A new result of a grouped product has zeros in the rows of no group."""

from ..collective.interface import OperandNeeds
from ..core.cost import Steps
from ..core.problem import Problem
from ..kernels.auxiliary.gaps import ZeroGaps


def zero_gaps(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    return problem, (ZeroGaps(problem),) if problem.zeroes_gaps else ()
