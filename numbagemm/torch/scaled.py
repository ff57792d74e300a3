"""`scaled_matmul` and `quantize` as PyTorch operators, for `torch.compile`. They have no gradient."""

import functools
import math
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ..api.matmul import matmul as plain_matmul
from ..api.quantize import quantize as plain_quantize
from ..epilogue.activations import NAMES
from . import no_gradient
from .arguments import element_type, optional, result_type, scale
from .definitions import checked, define


def scaled_matmul(
    a: Tensor,
    b: Tensor,
    scale_a: Tensor | float | None,
    scale_b: Tensor | float | None,
    *,
    bias: Tensor | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: str | None = None,
    out_dtype: torch.dtype | None = None,
    precision: str = "full",
) -> Tensor:
    """`activation((scale_a * a) @ (scale_b * b) + bias)` in one kernel, with the rules of `numbagemm.matmul`.

    Args:
        scale_a, scale_b: A number; or a tensor with a scale for the whole operand, for each row of `a` or column of
            `b`, or for each block, as `quantize` makes it.
        activation: "relu", "gelu", "gelu_tanh" or "silu".
    """
    if activation is not None and activation not in NAMES:
        raise ValueError(f"activation={activation!r} is unknown; use one of {NAMES}, or None")
    a, b = checked("a", a), checked("b", b)
    terms = scale("scale_a", scale_a, a), scale("scale_b", scale_b, a), optional("bias", bias)
    options = transpose_a, transpose_b, activation, element_type("out_dtype", out_dtype), precision
    return _scaled_matmul(a, b, *terms, *options)


def quantize(x: Tensor, dtype: torch.dtype, block: Any = None) -> tuple[Tensor, Tensor]:
    """FP8 `values` and float32 `scales` whose product is close to `x`, as `numbagemm.quantize` makes them.

    Args:
        block: The rows and columns that share a scale, such as (1, 128) or (128, 128). A None among them is the whole
            axis. By default the whole tensor has one scale.
    """
    if block is not None and (not isinstance(block, (tuple, list)) or len(block) != 2):
        raise TypeError(f"block={block!r} is not a shape; pass (rows, columns), or None for one scale")
    sizes = (False, None, None) if block is None else (True, *block)
    return _quantize(checked("x", x), element_type("dtype", dtype), *sizes)


def _run_matmul(a: Tensor, b: Tensor, scale_a: Any, scale_b: Any, bias: Any, *options: Any) -> Tensor:
    transpose_a, transpose_b, activation, out_dtype, precision = options
    return plain_matmul(
        a, b, transpose_a=transpose_a, transpose_b=transpose_b, bias=bias, scale_a=scale_a, scale_b=scale_b,
        epilogue=activation, out_dtype=out_dtype, precision=precision,
    )  # fmt: skip


def _like_product(a: Tensor, b: Tensor, scale_a: Any, scale_b: Any, bias: Any, *options: Any) -> Tensor:
    transpose_a, transpose_b, activation, out_dtype, _ = options
    shape = torch.ops.numbagemm.matmul(a.mT if transpose_a else a, b.mT if transpose_b else b).shape
    return a.new_empty(shape, dtype=result_type(a, b, out_dtype, scale_a, scale_b, activation))


def _flops(a_shape: Any, *others: Any, out_shape: Any) -> int:
    *_, transpose_a, _, _, _, _ = others
    return 2 * math.prod(out_shape) * a_shape[-2 if transpose_a else -1]


def _run_quantize(x: Tensor, dtype: torch.dtype, in_blocks: bool, *block: int | None) -> tuple[Tensor, Tensor]:
    return plain_quantize(x, dtype, block if in_blocks else None)


def _like_quantized(x: Tensor, dtype: torch.dtype, in_blocks: bool, *block: int | None) -> tuple[Tensor, Tensor]:
    if x.ndim < 2:
        raise ValueError(f"x has shape {tuple(x.shape)}; pass a matrix or a stack of them, such as `x[None, :]`")
    by_columns = x.stride(-2) < x.stride(-1) and x.shape[-2] > 1 and x.shape[-1] > 1
    layout = x.new_empty(x.mT.shape).mT if by_columns else x.new_empty(x.shape)
    counts = (*x.shape[:-2], *map(_blocks, x.shape[-2:], block)) if in_blocks else (1,) * x.ndim
    return x.new_empty_strided(x.shape, layout.stride(), dtype=dtype), x.new_empty(counts, dtype=torch.float32)


def _blocks(extent: int, size: int | None) -> int:
    """A size that is not positive is refused when the operator runs."""
    return (extent + size - 1) // size if size and size > 0 else torch.sym_min(extent, 1)


_scaled_matmul = define(
    "scaled_matmul",
    "(Tensor a, Tensor b, Tensor? scale_a, Tensor? scale_b, Tensor? bias, bool transpose_a, bool transpose_b, "
    "str? activation, ScalarType? out_dtype, str precision) -> Tensor",
    _run_matmul,
    _like_product,
    functools.partial(no_gradient.backward, "`scaled_matmul`"),
    no_gradient.save,
)
register_flop_formula(torch.ops.numbagemm.scaled_matmul)(_flops)
_quantize = define(
    "quantize",
    "(Tensor x, ScalarType dtype, bool in_blocks, int? block_rows, int? block_cols) -> (Tensor, Tensor)",
    _run_quantize,
    _like_quantized,
    functools.partial(no_gradient.backward, "`quantize`"),
    no_gradient.save,
)
