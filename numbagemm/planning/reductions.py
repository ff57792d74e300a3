"""The rules of `matmul_reduce`: its ops, and the shapes and types of their results."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from ..collective.requirements import DEEPEST_INT8
from ..core import checks, dtypes
from ..core.dtypes import FLOAT32, FLOAT64, INT8, INT32, INT64, DType
from ..core.problem import Operand, Problem, RowReduction
from ..core.views import View, dense
from .shapes import checked_type, element_strides, result_layout

TOP_K, INDICES = ("largest", "smallest"), ("argmax", "argmin")
OPS = ("sum", "max", "min", "logsumexp", *INDICES, *TOP_K)
MOST_K, MOST_WEIGHTS = 32, 16
MOST_LINES = 2**30  # along the axis, and across it in the whole stack


class Reducing(NamedTuple):
    """The options that `matmul_reduce` adds to those of `matmul`."""

    op: str
    axis: int
    k: int | None


def checked_reducing(op: Any, axis: Any, k: Any, has_weights: bool) -> Reducing:
    if not isinstance(op, str) or op not in OPS:
        raise ValueError(f"op={op!r} is unknown; use one of {', '.join(map(repr, OPS))}")
    if has_weights and op != "sum":
        raise ValueError(f"weights are for op='sum', not {op!r}; leave them out, or apply them in an epilogue")
    if op in TOP_K:
        k = checks.integer("k", k, range(1, MOST_K + 1), f"how many to keep for op={op!r}, from 1 to {MOST_K}")
    elif k is not None:
        raise ValueError(f"k={k!r} is for op='largest' or 'smallest', not {op!r}; leave it out")
    return Reducing(op, checks.integer("axis", axis, (-1, -2), "-1 or -2, for one of the product's last two axes"), k)


def product_type(a: View, b: View, transpose_a: bool, out_dtype: DType | None, fractional: bool) -> DType:
    """The type of the product that is reduced. Integers stay exact, and do not wrap."""
    types = checked_type("a", a), checked_type("b", b)
    if (product := dtypes.promote(*types)).kind == "c":
        raise TypeError(f"a is {types[0]} and b is {types[1]}, and matmul_reduce takes real numbers; use `matmul`")
    if out_dtype is not None and out_dtype not in (*dtypes.PTX_TYPES, FLOAT32, FLOAT64):
        raise TypeError(f"out_dtype is {out_dtype}, and a product is reduced in float32 or float64; use one of those")
    if out_dtype is not None or fractional or not dtypes.is_whole(product):
        return dtypes.promote(dtypes.promote(product, FLOAT32), out_dtype or FLOAT32)
    k = (0, 0, *a.shape)[-1 - transpose_a]
    return INT32 if product == INT8 and k <= DEEPEST_INT8 else FLOAT64


def reduced(
    problem: Problem, shape: tuple[int, ...], reducing: Reducing, layouts: Mapping[str, View]
) -> tuple[Problem, View]:
    """From the Problem of a product of this `shape`: one that reduces it along its rows, and the layout of `out`."""
    op, axis, k = reducing
    core = [name for name in "ab" if len(layouts[name].shape) > 1]  # the operands that give the product an axis
    if -axis > len(core):
        raise ValueError(
            f"axis={axis} is not among the rows and columns of a product of shape {shape}, as a vector gives it none; "
            f"pass {'axis=-1' if core else 'a matrix'}"
        )
    problem = problem.transposed if core[axis] == "a" else problem
    batch, kept, length = shape[: -len(core)], (problem.m,) * (len(core) - 1), problem.n
    if length > MOST_LINES or problem.batch_count * problem.m > MOST_LINES:
        raise ValueError(f"the product has shape {shape}, with over {MOST_LINES} lines along an axis; split the call")
    if op not in ("sum", "logsumexp") and (k or 1) > length:
        wanted = f"k={k} is more than the" if k else f"op={op!r} has no result for the"
        raise ValueError(f"{wanted} {length} elements along axis {axis} of the product {shape}; pass a longer axis")

    weights = layouts.get("weights")
    entries = _channels(weights, length, axis) if weights else (k,) if k else ()
    order = -1 if k and axis == -2 else 1  # the best k take the place of their axis
    is_wide = problem.accumulator != FLOAT32 or (weights and weights.dtype == FLOAT64)
    results = _results(reducing, (*batch, *(*kept, *entries)[::order]), FLOAT64 if is_wide else FLOAT32, layouts)

    def as_rows(name: str) -> Operand:
        """The result with a row for each of the product's, and a column for each entry."""
        strides = element_strides(results[name], results[name].shape)
        outer, inner = tuple(strides[: len(batch)]) or (0,), strides[len(batch) :][::order]
        return Operand(name, results[name].dtype, outer, inner[0] if kept else 0, inner[-1] if entries else 0)

    values, indices = (None, as_rows("out")) if op in INDICES else (as_rows("out"), as_rows("indices") if k else None)
    steps = (*element_strides(weights, weights.shape), 0) if weights else ()
    factors = weights and Operand("weights", weights.dtype, (), steps[0], steps[1])
    reduction = RowReduction(op, entries[0] if entries else 1, length, batch or (1,), values, indices, factors)
    out = Operand("out", problem.accumulator, (0,) * len(problem.batch), 0, 1)
    return replace(problem, out=out, reduction=reduction), results["out"]


def _results(reducing: Reducing, shape: tuple[int, ...], dtype: DType, given: Mapping[str, View]) -> dict[str, View]:
    """Their layouts by name. `dtype` is that of new values."""
    if reducing.op in INDICES:
        return {"out": result_layout("out", given.get("out"), dense(shape, INT64))}
    label, floats = "out[0]" if reducing.k else "out", (FLOAT32, FLOAT64)
    values = {"out": result_layout(label, given.get("out"), dense(shape, dtype), floats)}
    if not reducing.k:
        return values
    return values | {"indices": result_layout("out[1]", given.get("indices"), dense(shape, INT64))}


def _channels(weights: View, length: int, axis: int) -> tuple[int, ...]:
    if checked_type("weights", weights).kind == "c":
        raise TypeError(f"weights is {weights.dtype}; pass real numbers, such as its two parts as two columns")
    if (
        len(weights.shape) not in (1, 2)
        or weights.shape[0] != length
        or any(x > MOST_WEIGHTS for x in weights.shape[1:])
    ):
        raise ValueError(
            f"weights has shape {weights.shape}, and axis {axis} of the product has {length} elements; "
            f"pass shape ({length},), or ({length}, columns) with up to {MOST_WEIGHTS} columns"
        )
    return weights.shape[1:]
