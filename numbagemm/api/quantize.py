"""`quantize`: FP8 values and their scales, as `matmul` takes them."""

import math
from typing import Any, cast

from ..core import dtypes
from ..core.checks import integer
from ..core.problem import SCALE_BLOCK
from ..core.tracing import least, most
from ..core.views import dense
from ..dispatch.call import CALL_MAKERS, Call
from ..dispatch.dispatcher import dispatch
from ..kernels.auxiliary.quantize import SHARE, Quantizing
from ..planning.shapes import checked_type, element_strides, merged, operand, result_layout
from ..runtime.libraries.native import untraced

MOST = 2**31 - 2**16


@untraced
def quantize(x: Any, dtype: Any, block: Any = None, *, out: Any = None, stream: Any = None) -> tuple[Any, Any]:
    """FP8 `values` and float32 `scales` whose product is close to `x`. Both are of the kind of `x`.

    A block's scale is its largest magnitude over the largest number of `dtype`, or 1 if it is all zeros.

    Args:
        x: A float array with at least two axes. If its matrices are column-major, so are those of the values.
        dtype: float8_e4m3fn or float8_e5m2.
        block: The rows and columns that share a scale, such as (1, 128) or (128, 128). A None among them is the whole
            axis, so (1, None) scales each row. By default the whole tensor has one scale.
        out: `(values, scales)`, to store them there. They may have any strides.
        stream: By default, the current stream of the array's own library.
    """
    arguments = x, dtype, block, out, stream
    given = _arrays(x, out)
    form = Quantization, dtype, (*block, *map(type, block)) if type(block) in (tuple, list) else block
    return dispatch(form, tuple(given), tuple(given.values()), None, stream, Quantization, arguments)


def _arrays(x: Any, out: Any) -> dict[str, Any]:
    if out is None:
        return {"x": x}
    if not isinstance(out, (tuple, list)) or len(out) != 2:
        raise TypeError(f"out is a {type(out).__name__}, not a pair of arrays; pass `(values, scales)`")
    return {"out": out[0], "scales": out[1], "x": x}


class Quantization(Call):
    def __init__(self, x: Any, dtype: Any, block: Any, out: Any, stream: Any) -> None:
        if (narrow := dtypes.checked("dtype", dtype)) not in dtypes.FP8:
            raise TypeError(f"dtype={narrow} is not FP8; use {dtypes.FP8[0]} or {dtypes.FP8[1]}")
        super().__init__(_arrays(x, out), "x", stream)
        if out is not None and self.overlap("out", "scales"):
            raise ValueError("out's values and scales overlap; pass two arrays of their own")
        self._narrow, self._block, self.scalars = narrow, tuple(block) if type(block) is list else block, {}
        self.describe()

    def describe(self) -> None:
        view, narrow, block = self.layouts["x"], self._narrow, self._block
        if dtypes.kind(wide := checked_type("x", view)) != "float" or wide in dtypes.FP8:
            raise TypeError(f"x is {wide}; pass float16, bfloat16, float32 or float64")
        if len(view.shape) < 2:
            raise ValueError(f"x has shape {view.shape}; pass a matrix or a stack of them, such as `x[None, :]`")
        batch, shape = view.shape[:-2], view.shape[-2:]
        block = block if block is None else _checked_block(block, shape)
        counts = (*batch, *map(_count, shape, block)) if block else (1,) * len(view.shape)
        scales = result_layout("out[1]", self.layouts.get("scales"), dense(counts, dtypes.FLOAT32))
        self.by_products, self.cleared = {"scales": scales}, ["scales"] if 0 in view.shape else []

        # The kernel goes along rows, so it takes the transposes of column-major matrices.
        by_columns = shape[0] > 1 and shape[1] > 1 and bool(abs(view.strides[-2]) < abs(view.strides[-1]))
        values = dense(view.transposed.shape, narrow).transposed if by_columns else dense(view.shape, narrow)
        self.result = values = result_layout("out[0]", self.layouts.get("out"), values)
        if by_columns:
            view, values, scales, block = view.transposed, values.transposed, scales.transposed, block and block[::-1]
        views = {"x": view, "out": values, "scales": scales}
        strides = {name: element_strides(each, each.shape) for name, each in views.items()}
        if not block:
            strides["scales"] = [0] * len(view.shape)
        extents, kept = merged(batch, list(strides.values()))
        sides = tuple(map(least, view.shape[-2:], block or SHARE))
        if any(n > MOST for n in (*sides, math.prod((*batch, *map(_count, view.shape[-2:], block or SHARE))))):
            raise ValueError(f"x has shape {view.shape}, with over {MOST} blocks, or one that long; take it in parts")
        first, second, third = (operand(name, each, strides[name], kept) for name, each in views.items())
        self.job = Quantizing(first, second, third, extents, (view.shape[-2], view.shape[-1]), cast(Any, block))

    def admit(self) -> None:
        if not self.device.chip.runs_ptx:
            raise RuntimeError(f"quantize is built on PTX, which {self.device.chip.name} cannot run")
        self.device.admit_points("x", self.result.shape)


def _checked_block(block: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    wanted = "(rows, columns), each a positive integer or None for the whole axis"
    if not isinstance(block, tuple | list) or len(block) != 2:
        raise TypeError(f"block={block!r} is not a shape; pass {wanted}")
    checked = tuple(
        most(extent, 1) if size is None else integer(f"block[{i}]", size, range(1, 2**63), wanted)
        for i, (size, extent) in enumerate(zip(block, shape, strict=True))
    )
    # A scale's shape is all that tells `matmul` what it covers.
    counts, usual = tuple(map(_count, shape, checked)), [_count(extent, SCALE_BLOCK) for extent in shape]
    axes = list(zip(counts, usual, shape, checked, strict=True))
    if all(count in (1, blocks, extent) for count, blocks, extent, _ in axes) and any(
        1 < count == blocks and size != SCALE_BLOCK for count, blocks, _, size in axes
    ):
        raise ValueError(
            f"block={block!r} gives a matrix of {shape} scales of shape {counts}, which `matmul` would take for "
            f"blocks of {SCALE_BLOCK}; use {SCALE_BLOCK}, or reshape x so that a block is a row, and pass (1, None)"
        )
    return checked


def _count(extent: int, size: int) -> int:
    return -(-extent // size)


def _call(x: Any, dtype: Any, block: Any = None, *, out: Any = None, stream: Any = None) -> Call:
    return Quantization(x, dtype, block, out, stream)


CALL_MAKERS[quantize] = _call
