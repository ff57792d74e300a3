"""Folding: a batch times one matrix is one large product, if the batch's rows lie end to end. Tiles then waste less."""

from dataclasses import replace
from typing import Any

from ..collective.interface import OperandNeeds
from ..collective.requirements import size_refusal
from ..core.cost import Steps
from ..core.problem import BATCH_AXES, Fold, Gate, Operand, Problem, Scale


def fold(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    return folded(problem), ()


def folded(problem: Problem) -> Problem:
    """A batch stays as it is if the large product would have too many rows to count in 32 bits."""
    whole = as_one_product(problem)
    return problem if whole.fold and size_refusal(whole) else whole


def as_one_product(problem: Problem) -> Problem:
    """The problem with the last axis of its batch folded into its rows, or else into its columns; or else as it is."""
    if problem.groups or problem.symmetric or problem.batch[-1] < 2:
        return problem
    if by_rows := _into_rows(problem):
        return by_rows
    if problem.gate or problem.reduction:
        return problem
    return by_columns.transposed if (by_columns := _into_rows(problem.transposed)) else problem


def _into_rows(problem: Problem) -> Problem | None:
    m, count, scale_a, scale_b = problem.m, problem.batch[-1], problem.scale_a, problem.scale_b
    stacked = {name: x for name in ("a", "out", "c", "bias") if (x := getattr(problem, name))}
    if not _is_shared(problem.b, scale_b):
        return None
    if (gate := problem.gate) and (problem.swapped or not _is_shared(gate.b, gate.scale)):
        return None
    if not all(_continues(x, m) for x in stacked.values()):
        return None
    if scale_a and (m % scale_a.span or not _continues(scale_a.array, m // scale_a.span)):
        return None
    padding = int(len(problem.batch) == BATCH_AXES)

    def shared(operand: Operand) -> Operand:
        return replace(operand, batch_strides=(0,) * padding + operand.batch_strides[:-1])

    def shared_scale(scale: Scale | None) -> Scale | None:
        return scale and scale._replace(array=shared(scale.array))

    def lengthened(operand: Operand) -> Operand:
        return shared(replace(operand, row_stride=operand.batch_strides[-1]) if m == 1 else operand)

    longer: dict[str, Any] = {name: lengthened(x) for name, x in stacked.items()}
    return replace(
        problem,
        batch=(1,) * padding + problem.batch[:-1],
        m=m * count,
        b=shared(problem.b),
        scale_a=scale_a and scale_a._replace(array=lengthened(scale_a.array)),
        scale_b=shared_scale(scale_b),
        gate=gate and Gate(shared(gate.b), shared_scale(gate.scale)),
        fold=Fold("columns" if problem.swapped else "rows", m, count),
        **longer,
    )


def _is_shared(b: Operand, scale: Scale | None) -> bool:
    return not (b.batch_strides[-1] or (scale and scale.array.batch_strides[-1]))


def _continues(operand: Operand, rows: int) -> bool:
    """Whether the rows of each matrix go on from those of the one before."""
    return rows == 1 or operand.batch_strides[-1] == rows * operand.row_stride
