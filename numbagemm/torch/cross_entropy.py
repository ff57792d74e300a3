"""`linear_cross_entropy` as a PyTorch operator: a language model's head and its loss, without the logits.

Forward reduces the logits in the kernel. Backward makes them again, for a part of the classes at a time, and turns
them into their gradient in the epilogue.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ..api.matmul import matmul
from ..api.matmul_reduce import matmul_reduce
from . import no_gradient
from .definitions import checked, define, operand
from .dense import check_linear
from .precision import precision

REDUCTIONS = ("mean", "sum", "none")
FLOATS = (torch.float16, torch.bfloat16, torch.float32, torch.float64)
# Backward holds an eighth of the logits at a time, or else a number of them between these.
PARTS, FEWEST_LOGITS, MOST_LOGITS = 8, 2**22, 2**27
UNIT = 256  # a part has a multiple of so many classes, which fills its tiles


def linear_cross_entropy(
    input: Tensor,
    weight: Tensor,
    target: Tensor,
    bias: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
) -> Tensor:
    """The cross-entropy of the logits `input @ weight.T + bias`, in float32 or wider. The logits are never all stored.

    Args:
        input: Of shape (..., K).
        weight: Of shape (classes, K).
        target: The class of each row of `input`, as int64 of shape (...).
        bias: Of shape (classes,).
        ignore_index: A target that adds nothing to the loss, the gradients, or the count of a mean.
        reduction: "mean", "sum" or "none".
    """
    input, weight, target = operand("input", input), operand("weight", weight), checked("target", target)
    bias = None if bias is None else operand("bias", bias)
    _check(input, weight, target, bias, reduction)
    counted, rows = target != ignore_index, input.reshape(target.numel(), input.shape[-1])
    losses = _losses(rows, weight, bias, torch.where(counted, target, 0).flatten())[0]
    losses = torch.where(counted, losses.reshape(target.shape), 0)
    if reduction == "none":
        return losses
    return losses.sum() / counted.sum() if reduction == "mean" else losses.sum()


def _check(input: Tensor, weight: Tensor, target: Tensor, bias: Tensor | None, reduction: Any) -> None:
    check_linear(input, weight, bias)
    if input.dtype not in FLOATS or weight.dtype != input.dtype:
        raise TypeError(f"input is {input.dtype} and weight is {weight.dtype}; pass one float type of 16 bits or more")
    if target.dtype != torch.int64:
        raise TypeError(f"target is {target.dtype}; pass the classes as int64")
    if target.shape != input.shape[:-1]:
        shapes = f"target has shape {tuple(target.shape)} and input has shape {tuple(input.shape)}"
        raise ValueError(f"{shapes}; pass one class for each row, in shape {tuple(input.shape[:-1])}")
    if not weight.shape[0]:
        raise ValueError(f"weight has shape {tuple(weight.shape)}; pass at least one class")
    if reduction not in REDUCTIONS:
        raise ValueError(f"reduction={reduction!r} is unknown; use {', '.join(map(repr, REDUCTIONS))}")


def _wide(x: Tensor) -> torch.dtype:
    return torch.promote_types(x.dtype, torch.float32)


def _run(input: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> tuple[Tensor, Tensor]:
    """Each row's loss, and the logsumexp of its logits."""
    input, weight, bias, rounding = input.data, weight.data, bias if bias is None else bias.data, precision(input.dtype)
    own_bias = bias if bias is None else bias.index_select(0, target)[:, None, None]
    own_weights = weight.index_select(0, target)[:, :, None]
    own = matmul(input[:, None], own_weights, bias=own_bias, out_dtype=_wide(input), precision=rounding)
    total = matmul_reduce(input, weight, "logsumexp", transpose_b=True, bias=bias, precision=rounding)
    return total - own.flatten(), total


def _like_losses(input: Tensor, weight: Tensor, bias: Tensor | None, target: Tensor) -> tuple[Tensor, Tensor]:
    return input.new_empty(target.shape, dtype=_wide(input)), input.new_empty(target.shape, dtype=_wide(input))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs, output[1])
    ctx.mark_non_differentiable(output[1])


def _backward(ctx: Any, grad: Tensor, _: Any) -> tuple[Tensor | None, ...]:
    needs = ctx.needs_input_grad[:3]
    grads = _gradients(grad, *ctx.saved_tensors, list(needs))
    return *(x if needed else None for x, needed in zip(grads, needs, strict=True)), None


def _logit_gradient(logit: Any, at: Any, total: Any, target: Any, grad: Any) -> Any:
    scaled = grad[at.row] * math.exp(logit - total[at.row])
    return scaled - grad[at.row] if at.col == target[at.row] else scaled


def _run_gradients(
    grad: Tensor, input: Tensor, weight: Tensor, bias: Any, target: Tensor, total: Tensor, needs: Sequence[bool]
) -> tuple[Tensor, Tensor, Tensor]:
    """Each element of a gradient is rounded once: that of `input` is added up in float32 or wider."""
    needs_input, needs_weight, needs_bias = needs
    of_input, of_weight, of_bias = _like_gradients(grad, input, weight, bias, target, total, needs)
    of_input = torch.empty_like(of_input, dtype=_wide(input))
    multiply, grad = partial(matmul, precision=precision(input.dtype)), grad.data.contiguous()
    input, weight, bias = input.data, weight.data, bias if bias is None else bias.data
    width = _part_width(len(input), len(weight))
    for start in range(0, len(weight), width):
        part, terms = slice(start, start + width), (total, (target - start).int(), grad)
        own_bias = bias if bias is None else bias[part]
        of_logits = multiply(input, weight[part].mT, bias=own_bias, epilogue=_logit_gradient, epilogue_args=terms)
        if needs_input:
            multiply(of_logits, weight[part], of_input, beta=int(start > 0))
        if needs_weight:
            multiply(of_logits, input, of_weight[part], transpose_a=True)
        if needs_bias:
            multiply(input.new_ones(len(input)), of_logits, of_bias[part])  # PyTorch's sum takes more memory
        del of_logits  # so that the next part takes its memory
    return of_input.to(input.dtype), of_weight, of_bias


def _part_width(rows: int, classes: int) -> int:
    logits = min(max(rows * classes // PARTS, FEWEST_LOGITS), MOST_LOGITS)
    return UNIT * max(-(-logits // (max(rows, 1) * UNIT)), 1)


def _like_gradients(
    grad: Tensor, input: Tensor, weight: Tensor, bias: Any, target: Tensor, total: Tensor, needs: Sequence[bool]
) -> tuple[Tensor, ...]:
    """A gradient that is not needed is empty."""
    pairs = zip((input, weight, bias), needs, strict=True)
    return tuple(x.new_empty(x.shape) if needed else input.new_empty(0) for x, needed in pairs)


def _flops(input_shape: Any, weight_shape: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(input_shape) * weight_shape[0]


def _gradients_flops(grad_shape: Any, input_shape: Any, weight_shape: Any, *others: Any, **_: Any) -> int:
    return (1 + sum(others[-1][:2])) * _flops(input_shape, weight_shape)


_losses = define(
    "linear_cross_entropy",
    "(Tensor input, Tensor weight, Tensor? bias, Tensor target) -> (Tensor, Tensor)",
    _run,
    _like_losses,
    _backward,
    _save,
)
_gradients = define(
    "linear_cross_entropy_backward",
    "(Tensor grad, Tensor input, Tensor weight, Tensor? bias, Tensor target, Tensor total, bool[] needs) "
    "-> (Tensor, Tensor, Tensor)",
    _run_gradients,
    _like_gradients,
    partial(no_gradient.backward, "the backward pass of `linear_cross_entropy`"),
    no_gradient.save,
)
register_flop_formula(torch.ops.numbagemm.linear_cross_entropy)(_flops)
register_flop_formula(torch.ops.numbagemm.linear_cross_entropy_backward)(_gradients_flops)
