"""Configs and products as plain data that names no class of ours, so that later releases can read what is stored."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from ..core.chip import PlainConfig, Workload
from ..core.problem import Operand, Problem
from ..lowering.folding import as_one_product


def plain(config: Any) -> PlainConfig:
    return config.tag, {x.name: getattr(config, x.name) for x in dataclasses.fields(config) if x.init}


def restored(forms: Iterable[Any], config: PlainConfig) -> Any:
    """The stored Config, as whichever of a kernel's `forms` has its tag. Missing fields take their defaults."""
    tag, fields = config
    return {form.tag: form for form in forms}[tag](**fields)


def workload(problem: Problem) -> Workload | None:
    """The key of the problem in stored tuning, or None if it is unlike any product that `numbagemm tune` times."""
    problem = as_one_product(problem)
    a, b, out, m, n, k = problem.a, problem.b, problem.out, problem.m, problem.n, problem.k
    layout = _order(a, m, k) + _order(b, k, n)
    if problem.groups or problem.blocked or problem.symmetric or len(layout) < 2 or _order(out, m, n) != "N":
        return None
    if problem.gate or problem.reduction or not (a.aligned and b.aligned):
        return None
    types = a.dtype.name, b.dtype.name, out.dtype.name
    return Workload(types, layout, "fast" if problem.fast else "full", (problem.batch_count, m, n, k))


def _order(x: Operand, rows: int, cols: int) -> str:
    """The operand's order: N, T or neither.

    Gaps between its lines must keep their alignment, on which the choice of a kernel depends.
    """
    for order, y, lines, length in ("N", x, rows, cols), ("T", x.transposed, cols, rows):
        if (y.col_stride == 1 or length == 1) and (lines == 1 or (y.row_stride - length) * x.dtype.itemsize % 16 == 0):
            return order
    return ""
