"""`grouped_matmul` as a PyTorch operator, for autograd and `torch.compile`."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ..api.matmul import grouped_matmul as plain_grouped_matmul
from ..dispatch.autograd import grouped
from ..dispatch.options import checked_offsets
from ..dispatch.products import ONE, gradient_product
from . import no_gradient
from .arguments import element_type, result_type, scale
from .definitions import checked, define, operand
from .precision import precision as pytorchs_precision


def grouped_matmul(
    a: Tensor,
    b: Tensor,
    offsets: Tensor | Sequence[int],
    *,
    transpose_b: bool = False,
    bias: Tensor | None = None,
    scale_a: Tensor | float | None = None,
    scale_b: Tensor | float | None = None,
    out_dtype: torch.dtype | None = None,
    precision: str | None = None,
) -> Tensor:
    """Rows `offsets[g]:offsets[g + 1]` of `a` times `b[g]`, with the rules of `numbagemm.grouped_matmul`.

    Without scales it follows `torch.autocast`, and has gradients for `a`, `b` and `bias`.

    Args:
        a: Of shape (rows, K). Rows of no group give zeros.
        b: Of shape (groups, K, N), or with `transpose_b` (groups, N, K).
        offsets: One more integer than there are groups: a tensor on the device, which is not waited for, or a list.
        bias: Of shape (N,), or (groups, 1, N).
        precision: "full" or "fast". By default float32 follows `torch.set_float32_matmul_precision`.
    """
    take = operand if scale_a is None and scale_b is None else checked
    a, b, bias = take("a", a), take("b", b), None if bias is None else take("bias", bias)
    if a.ndim != 2 or b.ndim != 3:
        shapes = f"a has shape {tuple(a.shape)} and b has shape {tuple(b.shape)}"
        raise ValueError(f"{shapes}; pass (rows, K) and (groups, K, N)")
    if isinstance(offsets, (list, tuple, range)):
        checked_offsets(offsets, a.shape[0])
        offsets = torch.tensor(offsets, device=a.device)
    terms = bias, scale("scale_a", scale_a, a), scale("scale_b", scale_b, a)
    options = transpose_b, element_type("out_dtype", out_dtype), precision
    return _grouped_matmul(a, b, checked("offsets", offsets), *terms, *options)


def _run(a: Tensor, b: Tensor, offsets: Tensor, bias: Any, scale_a: Any, scale_b: Any, *options: Any) -> Tensor:
    transpose_b, out_dtype, precision = options
    return plain_grouped_matmul(
        a, b, offsets, transpose_b=transpose_b, bias=bias, scale_a=scale_a, scale_b=scale_b, out_dtype=out_dtype,
        precision=pytorchs_precision(a.dtype) if precision is None else precision,
    )  # fmt: skip


def _like_result(a: Tensor, b: Tensor, offsets: Tensor, bias: Any, *others: Any) -> Tensor:
    *scales, transpose_b, out_dtype, _ = others
    return a.new_empty((a.shape[0], b.shape[1 if transpose_b else 2]), dtype=result_type(a, b, out_dtype, *scales))


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, offsets, bias, scale_a, scale_b, transpose_b, _, ctx.precision = inputs
    ctx.scaled = scale_a is not None or scale_b is not None
    if ctx.scaled:
        no_gradient.save(ctx, inputs)
    else:
        grouped.save(ctx, a, b, bias, offsets, (False, transpose_b))


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    if ctx.scaled:
        return no_gradient.backward("`grouped_matmul` with a scale", ctx, grad)
    needs_a, needs_b, _, needs_bias, *_ = ctx.needs_input_grad
    grad_a, grad_b, grad_bias = _gradients(ctx, grad, (needs_a, needs_b, needs_bias))
    return grad_a, grad_b, None, grad_bias, None, None, None, None, None


def _gradients(ctx: Any, grad: Tensor, needs: Sequence[bool]) -> tuple[Tensor | None, ...]:
    def multiply(*arguments: Any) -> Tensor:
        return _grouped_gradient(*arguments, ctx.precision)

    return grouped.gradients(ctx, grad, needs, [multiply] * 3)


def _run_gradient(a: Tensor, b: Tensor, offsets: Tensor, out_dtype: torch.dtype | None, precision: Any) -> Tensor:
    """The products of backward: in groups of rows if `b` is a stack, and else in groups along K."""
    return gradient_product(a, b, ONE, precision or pytorchs_precision(a.dtype), offsets, out_dtype)


def _like_gradient(a: Tensor, b: Tensor, offsets: Tensor, out_dtype: torch.dtype | None, precision: Any) -> Tensor:
    groups = () if b.ndim == 3 else (offsets.shape[0] - 1,)
    return a.new_empty((*groups, a.shape[0], b.shape[-1]), dtype=result_type(a, b, out_dtype))


def _save_gradient(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    a, b, offsets, _, ctx.precision = inputs
    grouped.save(ctx, a, b, None, offsets, (False, False))


def _gradient_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_gradients(ctx, grad, (*ctx.needs_input_grad[:2], False)), None, None


def _flops(a_shape: Any, *_: Any, out_shape: Any, **__: Any) -> int:
    """If the groups cover `a`, as they mostly do."""
    return 2 * math.prod(a_shape) * out_shape[-1]


_grouped_matmul = define(
    "grouped_matmul",
    "(Tensor a, Tensor b, Tensor offsets, Tensor? bias, Tensor? scale_a, Tensor? scale_b, bool transpose_b, "
    "ScalarType? out_dtype, str? precision) -> Tensor",
    _run,
    _like_result,
    _backward,
    _save,
)
_grouped_gradient = define(
    "grouped_gradient",
    "(Tensor a, Tensor b, Tensor offsets, ScalarType? out_dtype, str? precision) -> Tensor",
    _run_gradient,
    _like_gradient,
    _gradient_backward,
    _save_gradient,
)
register_flop_formula([torch.ops.numbagemm.grouped_matmul, torch.ops.numbagemm.grouped_gradient])(_flops)
