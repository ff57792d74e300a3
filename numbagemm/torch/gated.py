"""`gated_linear` as a PyTorch operator: SwiGLU and its kin in one kernel."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from ..api.matmul import matmul
from .definitions import define, is_tracked, operand
from .dense import ACTIVATIONS, check_activation, check_linear, like_linear, linear, through
from .precision import precision


def gated_linear(input: Tensor, weight: Tensor, gate: Tensor, activation: str | None = "silu") -> Tensor:
    """`activation(input @ gate.T) * (input @ weight.T)` in one kernel.

    If backward will need the two products, they are made apart.

    Args:
        input: Of shape (..., K).
        weight, gate: Both of shape (N, K). They may be halves of one tensor.
        activation: "silu" for SwiGLU, "gelu" or "gelu_tanh" for GEGLU, "relu", or None.
    """
    input, weight, gate = tensors = operand("input", input), operand("weight", weight), operand("gate", gate)
    check_activation(activation)
    if not input.is_floating_point():
        raise TypeError(f"input is {input.dtype}, and a gate is for real floats; use `numbagemm.matmul`")
    if (gate.shape, gate.dtype) != (weight.shape, weight.dtype):
        raise ValueError(
            f"gate is {gate.dtype} of shape {tuple(gate.shape)}, and weight is {weight.dtype} of shape "
            f"{tuple(weight.shape)}; pass two tensors of one type and shape"
        )
    return (_apart if is_tracked(tensors) else _gated_linear)(input, weight, gate, activation)


def _apart(input: Tensor, weight: Tensor, gate: Tensor, activation: str | None) -> Tensor:
    gates = linear(input, gate)
    return (ACTIVATIONS[activation](gates) if activation else gates) * linear(input, weight)


def _run(input: Tensor, weight: Tensor, gate: Tensor, activation: str | None) -> Tensor:
    check_linear(input, weight, None)
    options: dict[str, Any] = {"transpose_b": True, "epilogue": activation, "precision": precision(input.dtype)}
    return matmul(input.data, weight.data, gate=gate.data, **options)


def _like_result(input: Tensor, weight: Tensor, gate: Tensor, activation: str | None) -> Tensor:
    return like_linear(input, weight, None)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:3])
    ctx.activation = inputs[3]


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    """`gated_linear` did not foresee backward, as under `vmap` or in an exported program."""
    return *through(partial(_apart, activation=ctx.activation), ctx.saved_tensors, grad), None


def _flops(input_shape: Any, *_: Any, out_shape: Any, **__: Any) -> int:
    return 4 * math.prod(out_shape) * input_shape[-1]


_gated_linear = define(
    "gated_linear",
    "(Tensor input, Tensor weight, Tensor gate, str? activation) -> Tensor",
    _run,
    _like_result,
    _backward,
    _save,
)
register_flop_formula(torch.ops.numbagemm.gated_linear)(_flops)
