"""The backward pass of an operator that has no gradient.

`torch.compile` traces backward along with forward, whether or not it will run. So the error comes from an operator of
its own, which traces as if it gave a gradient, and raises only when it runs.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from .definitions import define


def save(ctx: Any, inputs: tuple[Any, ...], output: Any = None) -> None:
    """Keep the shapes and types of the inputs, and none of their memory."""
    ctx.blanks = [(x.shape, x.dtype) if isinstance(x, Tensor) and x.requires_grad else None for x in inputs]


def backward(operator: str, ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
    return tuple(blank and _no_gradient(grads, *blank, operator) for blank in ctx.blanks)


def _refuse(grads: list[Tensor], shape: list[int], dtype: torch.dtype, operator: str) -> NoReturn:
    raise RuntimeError(
        f"{operator} has no gradient, and backward has reached it; detach its inputs, call it under "
        "`torch.no_grad()`, or give it a gradient in a `torch.autograd.Function`"
    )


def _like_gradient(grads: list[Tensor], shape: list[int], dtype: torch.dtype, operator: str) -> Tensor:
    return grads[0].new_empty(shape, dtype=dtype)


_no_gradient = define(
    "no_gradient",
    "(Tensor[] grads, SymInt[] shape, ScalarType dtype, str operator) -> Tensor",
    _refuse,
    _like_gradient,
)
