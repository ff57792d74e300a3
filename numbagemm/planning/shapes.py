"""NumPy's rules for `matmul`: checks a call's arrays, and reduces them to a Problem."""

import itertools
from dataclasses import replace
from typing import Any, NamedTuple

from ..core import dtypes
from ..core.problem import BATCH_AXES, SCALE_BLOCK, EpilogueSpec, Gate, Operand, Problem, Scale
from ..core.tracing import cached, least, most
from ..core.views import View, dense

MOST_GROUPED = 2**30  # rows, columns and tiles


class Fused(NamedTuple):
    """What a call has besides `a`, `b`, `out` and `c`."""

    bias: View | None = None
    scale_a: View | None = None
    scale_b: View | None = None
    offsets: View | None = None
    epilogue: EpilogueSpec = EpilogueSpec()
    fractional: bool = False  # whether a scale or an epilogue applies, which makes a product of integers a float
    fast: bool = False
    whole: bool = False  # in place of that, whether an epilogue applies that takes and gives integers
    k_offsets: View | None = None
    gate: View | None = None
    scale_gate: tuple[str, View] | None = None  # and its name, as it may be `scale_b`
    conj_gate: bool = False


@cached(1024)
def describe(
    a: View,
    b: View,
    out: View | None,
    c: View | None,
    transposes: tuple[bool, bool] = (False, False),
    out_dtype: Any = None,
    scaled: bool = False,
    terms: Fused = Fused(),  # noqa: B008
    conjugates: tuple[bool, bool] = (False, False),
    one_address: bool = False,
) -> tuple[Problem, View]:
    """The Problem, and the layout of the result: `out`, or the array to make in its place.

    With `one_address`, `a` and `b` start at the same one, and so may be each other's transpose.
    """
    dtype = _result_type({"a": a, "b": b, "out": out, "c": c, "bias": terms.bias}, out_dtype, terms)
    symmetric = one_address and not c and _keep_symmetry(terms) and are_transposes(a, b, transposes)
    gate = terms.gate and _transposed("b", _checked_gate(terms.gate, b), transposes[1])
    a, b = _transposed("a", a, transposes[0]), _transposed("b", b, transposes[1])
    shape = _grouped_shape(a, b, terms.offsets) if terms.offsets else _product_shape(a, b)
    if terms.k_offsets:
        shape = _k_grouped_shape(shape, a.shape[-1], terms.k_offsets)
    result = out or dense(shape, dtype)
    core = (len(a.shape) > 1) + (len(b.shape) > 1)  # a vector adds no axis to the result
    batch = b.shape[:1] if terms.offsets else result.shape[: len(result.shape) - core]
    if out and not (out.shape == shape if terms.offsets else _fits(shape, out.shape, core)):
        raise ValueError(
            f"out has shape {out.shape}, and the product has shape {shape}, which is non-broadcastable to it; "
            "pass an out of the product's shape"
        )
    if c and not broadcasts(c.shape, result.shape):
        raise ValueError(f"c has shape {c.shape}, and must broadcast to the result's shape {result.shape}")

    m, k = (1, *a.shape)[-2:]
    n = b.shape[-1] if len(b.shape) > 1 else 1
    views = {"a": a, "b": b, "out": result, "c": c, "bias": terms.bias, "gate": gate}
    strides = {"a": element_strides(a, (*batch, m, k))}
    for name, x in ("b", b), ("gate", gate):
        if x:
            strides[name] = (
                element_strides(x, (*batch, k, n)) if len(x.shape) > 1 else [*element_strides(x, (*batch, k)), 0]
            )
    for name, view in ("out", result), ("c", c):
        if view:
            strides[name] = element_strides(view, (*batch, *shape[len(shape) - core :]))
            if len(b.shape) == 1:
                strides[name].append(0)
            if len(a.shape) == 1:
                strides[name].insert(-1, 0)
    if terms.bias:
        strides["bias"] = _bias_strides(terms.bias, batch, m, n)
    spans = {}
    for name, view, own_batch, rows, flipped in (
        ("scale_a", terms.scale_a, batch if terms.offsets else a.shape[:-2], m, transposes[0]),
        ("scale_b", terms.scale_b, b.shape[:-2], n, not transposes[1]),
        *([(*terms.scale_gate, b.shape[:-2], n, not transposes[1])] if terms.scale_gate else []),
    ):
        if view:
            views[name], (strides[name], spans[name]) = view, _scale_strides(name, view, batch, rows, k, flipped)
            _require_one_reading(name, view.shape, own_batch, rows, flipped)

    extents, kept = merged(batch, list(strides.values()))
    operands = {name: operand(name, view, strides[name], kept) for name, view in views.items() if view}
    for name, conjugate in zip(("a", "b", "gate"), (*conjugates, terms.conj_gate), strict=True):
        if conjugate and name in operands and operands[name].dtype.kind == "c":
            operands[name] = replace(operands[name], conjugated=True)
    scales = {name: Scale(operands.pop(name), span) for name, span in spans.items()}
    for name, view in ("offsets", terms.offsets), ("k_offsets", terms.k_offsets):
        if view:
            operands[name] = operand(name, view, [*element_strides(view, view.shape), 0], [])
    accumulator = dtypes.accumulator(a.dtype, b.dtype, dtype, terms.fractional, terms.whole)
    scales = scales if k else {}  # with no K, block scales are empty
    more: dict[str, Any] = operands | {name: x for name, x in scales.items() if name != "scale_gate"}
    if gate:
        more["gate"] = Gate(operands["gate"], terms.scale_gate and scales.get(terms.scale_gate[0]))
    fast = terms.fast and a.dtype in (*dtypes.FP8, *dtypes.SINGLES)
    problem = Problem(
        extents, m, n, k, accumulator=accumulator, scaled=scaled, epilogue=terms.epilogue, fast=fast, **more
    )
    return replace(problem, symmetric=True) if symmetric and _has_two_triangles(problem) else problem, result


def are_transposes(a: View, b: View, transposes: tuple[bool, bool]) -> bool:
    """Whether two arrays at one address are each other's transpose, once the call's `transposes` are applied."""
    if a.dtype != b.dtype or len(a.shape) < 2 or len(b.shape) < 2:
        return False
    b = b.transposed if transposes[0] == transposes[1] else b
    steps = ([stride * (extent > 1) for extent, stride in zip(x.shape, x.strides, strict=True)][::-1] for x in (a, b))
    return a.shape[-2:] == b.shape[-2:] and all(x == y for x, y in itertools.zip_longest(*steps, fillvalue=0))


def _keep_symmetry(terms: Fused) -> bool:
    """Whether the terms are no more than a named activation."""
    epilogue, arrays = terms.epilogue, (terms.bias, terms.scale_a, terms.scale_b, terms.offsets, terms.k_offsets)
    return isinstance(epilogue.function, str | None) and not (
        any(arrays) or terms.gate or epilogue.amax or epilogue.scale_out
    )


def _has_two_triangles(problem: Problem) -> bool:
    """Whether there is a triangle to mirror, or a diagonal to make real, in an `out` whose lines share no memory."""
    if problem.n < 2 or not problem.k:
        return bool(problem.n and problem.k) and problem.a.conjugated != problem.b.conjugated
    down, across = abs(problem.out.row_stride), abs(problem.out.col_stride)
    return bool(0 < problem.n * least(down, across) <= most(down, across))


def operand(name: str, view: View, strides: list[int], kept: list[int | None]) -> Operand:
    """The array as an Operand. `kept` is what `merged` gives."""
    batch_strides = tuple(0 if axis is None else strides[axis] for axis in kept)
    return Operand(name, view.dtype, batch_strides, strides[-2], strides[-1], aligned=view.address % 16 == 0)


def checked_type(name: str, view: View) -> dtypes.DType:
    dtype = dtypes.checked(name, view.dtype)
    if not view.dtype.isnative:
        raise TypeError(f"{name} is {view.dtype}, in a byte order that GPUs lack; convert it to {dtype}")
    return dtype


def result_layout(label: str, given: View | None, wanted: View, types: tuple[dtypes.DType, ...] = ()) -> View:
    """The array that was `given` for a result, of the `wanted` type or else one of `types`; or the `wanted` one."""
    if not given:
        return wanted
    if checked_type(label, given) not in (types := types or (wanted.dtype,)):
        raise TypeError(f"{label} is {given.dtype}; pass an array of {' or '.join(map(str, types))}")
    if given.shape != wanted.shape:
        raise ValueError(f"{label} has shape {given.shape}; pass an array of shape {wanted.shape}")
    return given


def _result_type(given: dict[str, View | None], out_dtype: Any, terms: Fused) -> dtypes.DType:
    types = {name: checked_type(name, view) for name, view in given.items() if view}
    a, b = types["a"], types["b"]
    default = dtypes.default_result(a, b, terms.fractional, terms.whole)
    result = types.get("out", default if out_dtype is None else dtypes.checked("out_dtype", out_dtype))
    if not dtypes.holds(result, product := dtypes.promote(a, b)):
        raise TypeError(
            f"{'out' if 'out' in types else 'out_dtype'} is {result}, which cannot hold a product of "
            f"{a} and {b}; use a {dtypes.kind(product)} type. (In NumPy: Cannot cast ufunc 'matmul' output)"
        )
    computed = dtypes.accumulator(a, b, result, True) if terms.fractional else result
    for name in "c", "bias":
        if name in types and not dtypes.holds(computed, types[name]):
            raise TypeError(
                f"{name} is {types[name]}, which a result of {result} cannot hold; ask for a result of {name}'s kind"
            )
    return result


def _transposed(name: str, view: View, wanted: bool) -> View:
    if not view.shape:
        raise ValueError(f"{name} is a scalar; matmul needs at least one axis, and scales by `alpha`")
    if not wanted:
        return view
    if len(view.shape) == 1:
        raise ValueError(f"transpose_{name}=True needs two axes, and {name} has shape {view.shape}; leave it out")
    return view.transposed


def _checked_gate(gate: View, b: View) -> View:
    if checked_type("gate", gate) != b.dtype:
        raise TypeError(f"gate is {gate.dtype}, and b is {b.dtype}; pass two arrays of one type")
    if gate.shape != b.shape:
        raise ValueError(f"gate has shape {gate.shape}, and b has shape {b.shape}; pass two arrays of one shape")
    return gate


def _product_shape(a: View, b: View) -> tuple[int, ...]:
    columns, rows = a.shape[-1], b.shape[-2:][0]
    shapes = f"a has shape {a.shape} and b has shape {b.shape}, after any transpose"
    if columns != rows:
        raise ValueError(f"{shapes}: a's {columns} columns must match b's {rows} rows")
    # `np.broadcast_shapes` takes half as many axes as an array may have.
    pairs = itertools.zip_longest(reversed(a.shape[:-2]), reversed(b.shape[:-2]), fillvalue=1)
    batch = tuple(first if second == 1 else second for first, second in pairs)[::-1]
    if not broadcasts(a.shape[:-2], batch):
        raise ValueError(f"{shapes}: their leading axes must be equal or 1")
    return (*batch, *a.shape[-2:-1], *b.shape[1:][-1:])


def _grouped_shape(a: View, b: View, offsets: View) -> tuple[int, ...]:
    if (len(a.shape), len(b.shape)) != (2, 3):
        raise ValueError(f"a has shape {a.shape} and b has shape {b.shape}; pass (rows, K) and (groups, K, N)")
    if offsets.dtype.kind not in "iu":
        raise TypeError(f"offsets is {checked_type('offsets', offsets)}; pass integers")
    if offsets.shape != (wanted := (b.shape[0] + 1,)):
        raise ValueError(
            f"offsets has shape {offsets.shape}, and b has {b.shape[0]} groups; pass shape {wanted}, "
            "with the first row of each group and then the end of the last"
        )
    shape = _product_shape(a, b)[1:]
    if any(count > MOST_GROUPED for count in (*shape, (shape[0] // 16 + b.shape[0]) * -(-shape[1] // 16))):
        raise ValueError(f"a has shape {a.shape} and b has shape {b.shape}, too many tiles to count; split the call")
    return shape


def _k_grouped_shape(shape: tuple[int, ...], k: int, offsets: View) -> tuple[int, ...]:
    """`shape` is that of the product with no groups."""
    if len(shape) != 2 or len(offsets.shape) != 1 or not offsets.shape[0] or offsets.dtype.kind not in "iu":
        raise ValueError(
            f"a @ b has shape {shape}, and k_offsets is {offsets.dtype} of shape {offsets.shape}; pass two matrices, "
            "and one more integer than there are groups"
        )
    groups, (m, n) = offsets.shape[0] - 1, shape
    if any(count > MOST_GROUPED for count in (m, n, k, groups * -(-m // 16) * -(-n // 16))):
        raise ValueError(f"({m}, {k}) @ ({k}, {n}) in {groups} groups has too many tiles to count; split the call")
    return groups, m, n


def _bias_strides(bias: View, batch: tuple[int, ...], m: int, n: int) -> list[int]:
    if not broadcasts(bias.shape, (*batch, m, n)) or 1 not in (1, 1, *bias.shape)[-2:]:
        raise ValueError(
            f"bias has shape {bias.shape}, and the result is {m} x {n} in a stack of {batch}; pass ({n},), "
            f"(..., 1, {n}) or (..., {m}, 1), or pass a whole matrix as `c`"
        )
    return _varying_strides(bias, len(batch) + 2)


def _scale_strides(name: str, scale: View, batch: Any, rows: int, k: int, flipped: bool) -> tuple[list[int], int]:
    """The scale's strides with K last, and the span of its rows.

    It is `flipped` if it was passed with K before them.
    """
    order, strides = -1 if flipped else 1, _varying_strides(scale, len(batch) + 2)
    down, along = (1, 1, *scale.shape)[-2:][::order]
    blocks = -(-rows // SCALE_BLOCK), -(-k // SCALE_BLOCK)
    fits = down in (1, rows, blocks[0]) and along in (1, blocks[1]) and broadcasts(scale.shape[:-2], batch)
    if not fits or (len(scale.shape) == 1 and scale.shape != (1,)):
        lines, in_blocks, squares = (x[::order] for x in ((rows, 1), (rows, blocks[1]), blocks))
        raise ValueError(
            f"{name} has shape {scale.shape}, and {name.removeprefix('scale_')} is {(rows, k)[::order]} in a stack of "
            f"{batch}; pass one number, or {lines}, or for blocks of {SCALE_BLOCK} {in_blocks} or {squares}, after any "
            "axes of the stack"
        )
    return [*strides[:-2], *strides[-2:][::order]], 1 if down in (1, rows) else SCALE_BLOCK


def _require_one_reading(name: str, shape: tuple[int, ...], batch: tuple[int, ...], rows: int, flipped: bool) -> None:
    """PyTorch gives each matrix of a stack a vector of scales. By chance, that can have the shape of block scales."""
    down, along = (1, 1, *shape)[-2:][:: -1 if flipped else 1]
    in_blocks = along > 1 or down not in (1, rows)
    if in_blocks and len(shape) == len(batch) + 1 and shape[:-1] == batch and shape[-1] in (1, rows):
        each = f"{name}[..., None, :]" if flipped else f"{name}[..., None]"
        raise ValueError(
            f"{name} has shape {shape}, which could be scales for each matrix or group of {batch}, or for blocks of "
            f"{SCALE_BLOCK} that they all share; pass `{each}` for the first, or `{name}[None]` for the second"
        )


def _varying_strides(view: View, axes: int) -> list[int]:
    """The view's strides in elements, with 0 along each axis of length 1."""
    shape = (1,) * (axes - len(view.shape)) + view.shape
    return [stride if extent > 1 else 0 for extent, stride in zip(shape, element_strides(view, shape), strict=True)]


def broadcasts(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(extent in (1, wanted) for extent, wanted in pairs)


def _fits(shape: tuple[int, ...], out: tuple[int, ...], core: int) -> bool:
    """Whether `out` suits a product of `shape`. As in NumPy, the inputs may broadcast to a larger batch in `out`."""
    return broadcasts(shape, out) and shape[len(shape) - core :] == out[len(out) - core :]


def element_strides(view: View, shape: tuple[int, ...]) -> list[int]:
    """The view's strides in elements, once it is broadcast to `shape`."""
    size = view.dtype.itemsize
    axes = list(zip(view.shape, view.strides, strict=True))
    axes[:0] = [(1, 0)] * (len(shape) - len(axes))
    return [stride // size if extent == wanted else 0 for (extent, stride), wanted in zip(axes, shape, strict=True)]


def merged(batch: tuple[int, ...], strides: list[list[int]]) -> tuple[tuple[int, ...], list[int | None]]:
    """The batch in the fewest axes, padded to BATCH_AXES, and the axis whose strides each of those takes."""
    extents: list[int] = []
    kept: list[Any] = []
    for axis, extent in enumerate(batch):
        if extent == 1:
            continue
        if kept and all(each[kept[-1]] == each[axis] * extent for each in strides):
            extent *= extents.pop()
            kept.pop()
        extents.append(extent)
        kept.append(axis)
    padding = BATCH_AXES - len(kept)
    return (1,) * padding + tuple(extents), [None] * padding + kept
