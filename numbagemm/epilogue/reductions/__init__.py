"""The reductions of `matmul_reduce`. `reducer.py` feeds them a warp's accumulators, for every kernel."""

from ...core.dtypes import FLOAT64
from ...core.problem import Problem
from ...tensors.terms import Term
from ...tiles.kinds import QUAD
from .base import Reduction
from .rankings import Best, TopK
from .sums import LogSumExp, Sum, WeightedSum

LARGEST_FIRST = ("max", "argmax", "largest")


def reduction_for(problem: Problem, length: int = 0) -> Reduction:
    """The problem's reduction, for chunks of this `length`."""
    assert problem.reduction
    op, weights, number = problem.reduction.op, problem.reduction.weights, problem.accumulator
    if op in ("sum", "logsumexp"):
        number = FLOAT64 if number.kind == "i" or (weights and weights.dtype == FLOAT64) else number
        if weights:
            return WeightedSum(number, length, Term.of(weights, number))
        return (Sum if op == "sum" else LogSumExp)(number, length)
    gives = bool(problem.reduction.values), bool(problem.reduction.indices)
    ranking = number, length, op in LARGEST_FIRST, op != "smallest", *gives
    if op in ("largest", "smallest"):
        return TopK(*ranking, problem.reduction.entries + -problem.reduction.entries % QUAD)
    return Best(*ranking)
