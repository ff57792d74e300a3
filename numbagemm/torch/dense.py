"""`matmul` and `linear` as PyTorch operators, for autograd and `torch.compile`."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.flop_counter import register_flop_formula

from ..dispatch.autograd.gradients import operand_gradients, projected, save, unbroadcast
from .arguments import result_type
from .definitions import define, is_tracked, operand
from .shortcuts import multiply, repeat

ACTIVATIONS = {
    "relu": functional.relu,
    "gelu": functional.gelu,
    "gelu_tanh": functools.partial(functional.gelu, approximate="tanh"),
    "silu": functional.silu,
}


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, as `numbagemm.matmul` computes it. Its gradients are computed in the same way."""
    return _matmul(operand("a", a), operand("b", b))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None, activation: str | None = None) -> Tensor:
    """`activation(input @ weight.T + bias)` in one kernel, in place of `torch.nn.functional.linear`.

    Args:
        input: Of shape (..., K).
        weight: Of shape (N, K).
        bias: Of shape (N,).
        activation: "relu", "gelu", "gelu_tanh" or "silu". If backward will need its input, it runs apart.
    """
    tensors = operand("input", input), operand("weight", weight), None if bias is None else operand("bias", bias)
    if activation is None:
        return _linear(*tensors, None)
    check_activation(activation)
    if not input.is_floating_point():
        raise TypeError(f"input is {input.dtype}, and activation={activation!r} is for real floats; leave it out")
    if is_tracked(tensors):
        return ACTIVATIONS[activation](_linear(*tensors, None))
    return _linear(*tensors, activation)


def check_activation(activation: Any) -> None:
    if activation is not None and (not isinstance(activation, str) or activation not in ACTIVATIONS):
        raise ValueError(f"activation={activation!r} is unknown; use {', '.join(map(repr, ACTIVATIONS))} or None")


def _run_matmul(a: Tensor, b: Tensor) -> Tensor:
    result = repeat("matmul", (a, b))
    return multiply("matmul", a, b, may_round=b.ndim > 1) if result is None else result


def _run_linear(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    form = "linear", activation
    if (result := repeat(form, (input, weight) if bias is None else (input, weight, bias))) is not None:
        return result
    check_linear(input, weight, bias)
    return multiply(form, input, weight, c=bias, c_is_bias=True, transpose_b=True, activation=activation)


def check_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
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
    return a.new_empty(shape, dtype=result_type(a, b, None))


def like_linear(input: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    check_linear(input, weight, bias)
    return _like_product(input, weight.mT)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    save(ctx, inputs)


def _save_linear(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    save(ctx, inputs[:3])
    ctx.activation = inputs[3]
    if ctx.activation:
        ctx.save_for_backward(*inputs[:3])


def _matmul_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    shapes, needs = [shape for shape, _ in ctx.operands], ctx.needs_input_grad
    return projected(ctx, *operand_gradients((_matmul, _matmul), grad, ctx.saved_tensors, shapes, needs))


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (input, weight, *bias), needs = ctx.saved_tensors, ctx.needs_input_grad
    if ctx.activation:  # `linear` did not foresee backward, as under `vmap` or in an exported program
        (grad,) = through(ACTIVATIONS[ctx.activation], [_linear(input, weight, *bias, None)], grad)
    grad = unbroadcast(grad)
    rows = _rows(grad)
    return *projected(
        ctx,
        _matmul(grad, weight.conj()) if needs[0] else None,
        _matmul(rows.mT, _rows(input).conj()) if needs[1] else None,
        rows.sum(0) if needs[2] else None,
    ), None


def through(function: Any, inputs: Sequence[Tensor], grad: Tensor) -> tuple[Tensor, ...]:
    """The gradients of a function's inputs, from that of its result."""
    differentiable = torch.is_grad_enabled()
    with torch.enable_grad():
        inputs = [x.view_as(x) if x.requires_grad else x.detach().requires_grad_() for x in inputs]
        return torch.autograd.grad(function(*inputs), inputs, grad, create_graph=differentiable)


def _rows(x: Tensor) -> Tensor:
    return x.flatten(0, -2) if x.ndim > 1 else x[None]


def _flops(a_shape: Any, *_: Any, out_shape: Any, **__: Any) -> int:
    return 2 * math.prod(out_shape) * a_shape[-1]


_matmul = define("matmul", "(Tensor a, Tensor b) -> Tensor", _run_matmul, _like_product, _matmul_backward, _save)
_linear = define(
    "linear",
    "(Tensor input, Tensor weight, Tensor? bias, str? activation=None) -> Tensor",
    _run_linear,
    like_linear,
    _linear_backward,
    _save_linear,
)
register_flop_formula([torch.ops.numbagemm.matmul, torch.ops.numbagemm.linear])(_flops)
