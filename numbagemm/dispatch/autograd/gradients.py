"""The gradients of a product, and how a call that has run is recorded in PyTorch's autograd."""

import functools
from collections.abc import Callable, Container, Mapping
from typing import Any

import torch
from torch import Tensor

from . import no_gradient


def record(inputs: Mapping[str, Any], outputs: Mapping[str, Any], updated: Container[str], derivative: Any) -> None:
    """Give the outputs an autograd history.

    Without a `derivative` the history raises in backward, so that no term is silently missed. The `updated` outputs may
    keep some of their old values.
    """
    tensors = {name: x for name, x in inputs.items() if isinstance(x, Tensor)}
    if derivative and len(tensors) == len(inputs) and not any(map(torch.is_inference, tensors.values())):
        _Product.apply(outputs["out"], derivative, *map(inputs.get, ("a", "b", "c", "bias")))
        return
    for name, out in outputs.items():
        if isinstance(out, Tensor) and (out.is_floating_point() or out.is_complex()):
            no_gradient.attach(
                out, [x for key, x in tensors.items() if key != name and x.requires_grad], name in updated
            )


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, derivative: Any, *inputs: Any) -> Tensor:
        ctx.mark_dirty(out)
        ctx.derivative = derivative
        save(ctx, inputs)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        flips, alpha, beta, precision, matmul = ctx.derivative
        multiply = functools.partial(matmul, alpha=alpha.conjugate(), precision=precision)
        a, b = (x.mT if flip and x is not None else x for x, flip in zip(ctx.saved_tensors, flips, strict=True))
        shapes, (*needs, needs_c, needs_bias) = [x and x[0] for x in ctx.operands], ctx.needs_input_grad[2:]
        flipped = [(*x[:-2], x[-1], x[-2]) if flip else x for x, flip in zip(shapes, flips, strict=False)]
        grads = operand_gradients(multiply, grad, (a, b), flipped, needs)
        return None, None, *projected(
            ctx,
            *(x.mT if flip and x is not None else x for x, flip in zip(grads, flips, strict=True)),
            (beta.conjugate() * grad).sum_to_size(shapes[2]) if needs_c else None,
            _as_matrices(grad, shapes).sum_to_size(shapes[3]) if needs_bias else None,
        )  # fmt: skip


def save(ctx: Any, inputs: tuple[Any, ...]) -> None:
    """Save what backward needs. An operand is saved only if the other operand requires a gradient."""
    a, b, *_ = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
    ctx.operands = [x is not None and (x.shape, x.is_complex()) for x in inputs]


def operand_gradients(
    multiply: Callable[..., Tensor], grad: Tensor, operands: Any, shapes: Any, needs: Any
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of `a @ b` with respect to `a` and `b`, with None for an operand that needs none."""
    (a, b), grad = operands, _as_matrices(unbroadcast(grad), shapes)
    return (
        _summed(multiply, grad, (b if b.ndim > 1 else b[:, None]).mH, shapes[0]) if needs[0] else None,
        _summed(multiply, (a if a.ndim > 1 else a[None]).mH, grad, shapes[1]) if needs[1] else None,
    )


def _as_matrices(grad: Tensor, shapes: Any) -> Tensor:
    """`grad`, with the axes restored that a vector operand leaves out of the result."""
    grad = grad if len(shapes[1]) > 1 else grad.unsqueeze(-1)
    return grad if len(shapes[0]) > 1 else grad.unsqueeze(-2)


def unbroadcast(grad: Tensor) -> Tensor:
    """`grad`, copied if it is broadcast. The gradient of a sum has strides of 0, which the fast kernels cannot load."""
    return grad.contiguous() if 0 in grad.stride()[-2:] else grad


def _summed(multiply: Callable[..., Tensor], x: Tensor, y: Tensor, shape: Any) -> Tensor:
    """`x @ y`, summed down to `shape`. The axes to sum over join K, so that no batch of products is ever made."""
    axes = max(x.ndim, y.ndim)
    x, y = (each[(None,) * (axes - each.ndim)] for each in (x, y))
    kept = ((1,) * axes + tuple(shape[:-2]))[len(shape[:-2]) + 2 :]
    if spread := tuple(axis for axis, extent in enumerate(kept) if extent == 1):
        count = len(spread)
        x = x.movedim(spread, tuple(range(-1 - count, -1))).flatten(-1 - count)
        y = y.movedim(spread, tuple(range(-2 - count, -2))).flatten(-2 - count, -2)
    return multiply(x, y).reshape(shape)


def projected(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    """`grads`, with only the real part for each real operand. Autograd itself rounds each to its operand's type."""
    pairs = zip(grads, ctx.operands, strict=False)
    return tuple(x.real if x is not None and x.is_complex() and not operand[1] else x for x, operand in pairs)
