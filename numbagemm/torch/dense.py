"""`matmul` and `linear` as PyTorch operators, for autograd and `torch.compile`."""

from typing import Any

import torch
from torch import Tensor

from ..api.matmul import matmul as _matmul
from ..core import dtypes
from ..dispatch.autograd.gradients import operand_gradients, projected, save, unbroadcast
from .definitions import define, operand


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, as `numbagemm.matmul` computes it. Its gradients are computed in the same way."""
    return torch.ops.numbagemm.matmul(operand("a", a), operand("b", b))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias` in one kernel, in place of `torch.nn.functional.linear`.

    Args:
        input: Of shape (..., K).
        weight: Of shape (N, K).
        bias: Of shape (N,).
    """
    tensors = operand("input", input), operand("weight", weight), None if bias is None else operand("bias", bias)
    return torch.ops.numbagemm.linear(*tensors)


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None = None, transpose_b: bool = False) -> Tensor:
    with torch.no_grad():
        return _matmul(a, b, bias=bias, transpose_b=transpose_b)


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_linear(input, weight, bias)
    return _multiply(input, weight, bias, transpose_b=True)


def _check_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if weight.ndim != 2 or not input.ndim or input.shape[-1] != weight.shape[1]:
        shapes = f"input has shape {tuple(input.shape)} and weight has shape {tuple(weight.shape)}"
        raise ValueError(f"{shapes}; pass (..., K) and (N, K)")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {tuple(bias.shape)}; pass ({weight.shape[0]},), one for each row of weight")


def _like_product(a: Tensor, b: Tensor) -> Tensor:
    """An empty result of `a @ b`, for tracing. Sizes may be symbols, which `planning`'s shape rules cannot take."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(
            f"a has shape {tuple(a.shape)} and b has shape {tuple(b.shape)}; pass (..., K) and (..., K, N)"
        )
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
    dtype = dtypes.default_result(dtypes.checked("a", a.dtype), dtypes.checked("b", b.dtype))
    return a.new_empty(shape, dtype=getattr(torch, dtype.name))


def _like_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_linear(input, weight, bias)
    return _like_product(input, weight.mT)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    save(ctx, inputs)


def _matmul_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    multiply, shapes = torch.ops.numbagemm.matmul, [shape for shape, _ in ctx.operands]
    return projected(ctx, *operand_gradients(multiply, grad, ctx.saved_tensors, shapes, ctx.needs_input_grad))


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (input, weight), needs = ctx.saved_tensors, (*ctx.needs_input_grad, False)
    grad = unbroadcast(grad)
    rows = _rows(grad)
    return projected(
        ctx,
        torch.ops.numbagemm.matmul(grad, weight.conj()) if needs[0] else None,
        torch.ops.numbagemm.matmul(rows.mT, _rows(input).conj()) if needs[1] else None,
        rows.sum(0) if needs[2] else None,
    )


def _rows(x: Tensor) -> Tensor:
    return x[None].flatten(0, -2)


define("numbagemm::matmul", "(Tensor a, Tensor b) -> Tensor", _multiply, _like_product, _matmul_backward, _save)
define(
    "numbagemm::linear",
    "(Tensor input, Tensor weight, Tensor? bias) -> Tensor",
    _linear,
    _like_linear,
    _linear_backward,
    _save,
)
