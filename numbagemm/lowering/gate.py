"""A product with a gate. One launch makes both of its factors, if its Config can and the two weights lie alike.

Otherwise the gate's factor is stored, and the epilogue of the other multiplies by it.
"""

from collections.abc import Callable
from dataclasses import replace

from ..collective.interface import OperandNeeds
from ..core.cost import Steps, is_copy
from ..core.problem import Operand, Problem
from .gemm import stored_in_workspace

GATED = "gate's product"
Pass = Callable[[Problem, OperandNeeds], tuple[Problem, Steps]]


def on_both_weights(rewrite: Pass) -> Pass:
    """A pass that copies `b` does the same to a gate."""

    def rewritten(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
        lowered, steps = rewrite(problem, needs)
        if not (gate := problem.gate):
            return lowered, steps
        other, more = rewrite(replace(problem, b=gate.b), needs)
        return replace(lowered, gate=gate._replace(b=other.b)), _joined(steps, more)

    return rewritten


def lie_alike(problem: Problem) -> bool:
    """Whether the code that a mainloop has for `b` and its block scales also serves the gate."""
    assert problem.gate
    if not _alike(problem.b, problem.gate.b):
        return False
    first, second = (x if x and x.blocked else None for x in (problem.scale_b, problem.gate.scale))
    if first and second:
        return first.span == second.span and _alike(first.array, second.array)
    return first is second


def in_two_products(problem: Problem, lower: Callable[[Problem], Steps]) -> Steps:
    gate, product = problem.factors
    gate, workspace = stored_in_workspace(gate, GATED)
    product = replace(product, c=gate.out, epilogue=replace(product.epilogue, times_c=True))
    return _joined((workspace, *lower(gate)), lower(product))


def _alike(x: Operand, y: Operand) -> bool:
    return replace(x, name=y.name, offset=y.offset) == y


def _joined(first: Steps, second: Steps) -> Steps:
    """With any copy of `a` made once."""
    return *first, *(step for step in second if not (is_copy(step) and step in first))
