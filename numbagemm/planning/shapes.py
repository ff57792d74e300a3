"""NumPy's rules for `matmul`: checks a call's arrays, and reduces them to a Problem."""

import functools
from typing import Any

import numpy as np

from .. import dtypes
from ..problem import STACK_AXES, Operand, Problem
from ..views import View, dense


@functools.lru_cache(maxsize=1024)
def describe(
    a: View,
    b: View,
    out: View | None,
    c: View | None,
    transposes: tuple[bool, bool] = (False, False),
    out_dtype: Any = None,
    scaled: bool = False,
) -> tuple[Problem, View]:
    """The Problem, and the layout of the result: `out`, or the array to make in its place."""
    dtype = _result_type(a, b, out, c, out_dtype)
    a, b = _transposed("a", a, transposes[0]), _transposed("b", b, transposes[1])
    shape = _product_shape(a, b)
    result = out or dense(shape, dtype)
    core = (len(a.shape) > 1) + (len(b.shape) > 1)  # a vector adds no axis to the result
    stack = result.shape[: len(result.shape) - core]
    if out and not _fits(shape, out.shape, core):
        raise ValueError(f"out has shape {out.shape}, and the product has shape {shape}; pass an out of that shape")
    if c and not broadcasts(c.shape, result.shape):
        raise ValueError(f"c has shape {c.shape}, and must broadcast to the result's shape {result.shape}")

    m, k = (1, *a.shape)[-2:]
    n = b.shape[-1] if len(b.shape) > 1 else 1
    strides = {
        "a": element_strides("a", a, (*stack, m, k)),
        "b": element_strides("b", b, (*stack, k, n))
        if len(b.shape) > 1
        else [*element_strides("b", b, (*stack, k)), 0],
    }
    for name, view in ("out", result), ("c", c):
        if view:
            strides[name] = element_strides(name, view, result.shape)
            if len(b.shape) == 1:
                strides[name].append(0)
            if len(a.shape) == 1:
                strides[name].insert(-1, 0)

    merged, kept = _merged(stack, list(strides.values()))
    operands = {
        name: Operand(
            name,
            view.dtype,
            tuple(0 if axis is None else strides[name][axis] for axis in kept),
            row_stride=strides[name][-2],
            col_stride=strides[name][-1],
            aligned=view.address % 16 == 0,
        )
        for name, view in (("a", a), ("b", b), ("out", result), ("c", c))
        if view
    }
    return Problem(merged, m, n, k, **operands, scaled=scaled), result


def _result_type(a: View, b: View, out: View | None, c: View | None, out_dtype: Any) -> dtypes.DType:
    given = {"a": a, "b": b, "out": out, "c": c}
    types = {name: dtypes.checked(name, view.dtype) for name, view in given.items() if view}
    for name, view in given.items():
        if view and not view.dtype.isnative:
            raise TypeError(f"{name} is {view.dtype}, in a byte order that GPUs lack; convert it to {types[name]}")
    asked = dtypes.default_result(a.dtype, b.dtype) if out_dtype is None else dtypes.checked("out_dtype", out_dtype)
    result = types.pop("out", asked)
    if "c" in types and not dtypes.holds(result, types["c"]):
        raise TypeError(f"c is {types['c']}, which a result of {result} cannot hold; ask for a result of c's kind")
    if not dtypes.holds(result, product := dtypes.promote(a.dtype, b.dtype)):
        raise TypeError(
            f"{'out' if out else 'out_dtype'} is {result}, which cannot hold a product of "
            f"{a.dtype} and {b.dtype}; use a {dtypes.kind(product)} type"
        )
    return result


def _transposed(name: str, view: View, wanted: bool) -> View:
    if not view.shape:
        raise ValueError(f"{name} is a scalar; matmul needs at least one axis, and scales by `alpha`")
    if not wanted:
        return view
    if len(view.shape) == 1:
        raise ValueError(f"transpose_{name}=True needs two axes, and {name} has shape {view.shape}; leave it out")
    shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (view.shape, view.strides))
    return view._replace(shape=shape, strides=strides)


def _product_shape(a: View, b: View) -> tuple[int, ...]:
    columns, rows = a.shape[-1], b.shape[-2:][0]
    shapes = f"a has shape {a.shape} and b has shape {b.shape}, after any transpose"
    if columns != rows:
        raise ValueError(f"{shapes}: a's {columns} columns must match b's {rows} rows")
    try:
        stack = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    except ValueError:
        raise ValueError(f"{shapes}: their leading axes must be equal or 1") from None
    return (*stack, *a.shape[-2:-1], *b.shape[1:][-1:])


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(extent in (1, wanted) for extent, wanted in pairs)


def _fits(shape: tuple[int, ...], out: tuple[int, ...], core: int) -> bool:
    """As in NumPy, the inputs may broadcast to a larger stack in `out`."""
    return broadcasts(shape, out) and shape[len(shape) - core :] == out[len(out) - core :]


def element_strides(name: str, view: View, shape: tuple[int, ...]) -> list[int]:
    """In elements, once broadcast to `shape`."""
    size = view.dtype.itemsize
    axes = list(zip(view.shape, view.strides, strict=True))
    if view.address % (size // 2 if view.dtype.kind == "c" else size) or any(
        stride % size for extent, stride in axes if extent > 1
    ):
        raise ValueError(
            f"{name} has strides {view.strides} and starts {view.address} bytes past a 16-byte boundary, "
            f"which splits its {size}-byte elements; pass a copy"
        )
    axes[:0] = [(1, 0)] * (len(shape) - len(axes))
    return [stride // size if extent == wanted else 0 for (extent, stride), wanted in zip(axes, shape, strict=True)]


def _merged(stack: tuple[int, ...], strides: list[list[int]]) -> tuple[tuple[int, ...], list[int | None]]:
    """The stack in the fewest axes, padded to STACK_AXES, and the axis whose strides each takes."""
    extents: list[int] = []
    kept: list[Any] = []
    for axis, extent in enumerate(stack):
        if extent == 1:
            continue
        if kept and all(each[kept[-1]] == each[axis] * extent for each in strides):
            extent *= extents.pop()
            kept.pop()
        extents.append(extent)
        kept.append(axis)
    padding = STACK_AXES - len(kept)
    return (1,) * padding + tuple(extents), [None] * padding + kept
