"""The gradients of a product, which plain calls and the operators share."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor


def save(ctx: Any, inputs: tuple[Any, ...], *also: Tensor) -> None:
    """Save what backward needs. An operand is saved only if the other operand requires a gradient."""
    a, b, *_ = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None, *also)
    ctx.operands = [x is not None and (x.shape, x.is_complex()) for x in inputs]


def operand_gradients(
    products: Sequence[Callable[..., Tensor]], grad: Tensor, operands: Any, shapes: Any, needs: Any
) -> tuple[Tensor | None, Tensor | None]:
    """The gradients of `a @ b` with respect to `a` and `b`, each by its own of the `products`, or None if unneeded."""
    (a, b), grad = operands, as_matrices(unbroadcast(grad), shapes)
    return (
        _summed(products[0], grad, (b if b.ndim > 1 else b[:, None]).mH, shapes[0]) if needs[0] else None,
        _summed(products[1], (a if a.ndim > 1 else a[None]).mH, grad, shapes[1]) if needs[1] else None,
    )


def transposed(pair: Any, flips: tuple[bool, bool]) -> list[Any]:
    """The two tensors, either of which may be None, with the last two axes swapped where `flips` says."""
    return [x.mT if flip and x is not None else x for x, flip in zip(pair, flips, strict=True)]


def conjugated(pair: Any, conjugates: tuple[bool, bool]) -> list[Any]:
    """The two tensors, either of which may be None, as lazy conjugates where `conjugates` says."""
    return [x.conj() if wanted and x is not None else x for x, wanted in zip(pair, conjugates, strict=True)]


def as_matrices(grad: Tensor, shapes: Any) -> Tensor:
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
