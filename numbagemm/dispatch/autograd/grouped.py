"""The gradients of a grouped product, which plain calls and the operators share.

The groups cut the rows of `a` if `b` is a stack, and K if `b` is one matrix. The gradients of either kind of product
are made of the two kinds, so they are differentiable in turn.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .gradients import conjugated, projected, transposed, unbroadcast
from .gradients import save as save_operands

Multiply = Callable[[Tensor, Tensor, Tensor, Any], Tensor]
"""`(a, b, offsets, out_dtype)` gives a grouped product of either kind."""


def save(ctx: Any, a: Tensor, b: Tensor, bias: Tensor | None, offsets: Tensor, flips: tuple[bool, bool]) -> None:
    save_operands(ctx, (a, b, bias), offsets)
    ctx.flips, ctx.b_by_columns = flips, bool(b.stride(-1 if flips[1] else -2) == 1)


def gradients(
    ctx: Any,
    grad: Tensor,
    needs: Sequence[bool],
    products: Sequence[Multiply],
    conjugates: tuple[bool, bool] = (False, False),
) -> tuple[Tensor | None, ...]:
    """Those of `a`, `b` and the bias, each made by its own of the `products`."""
    (*operands, offsets), (for_a, for_b, for_bias) = ctx.saved_tensors, products
    a, b = conjugated(transposed(operands, ctx.flips), conjugates)
    grad, offsets = unbroadcast(grad), offsets.to(grad.device)
    grad_a = grad_b = None
    if needs[0]:
        grad_a = for_a(grad, b.mH, offsets, None) if b.ndim == 3 else for_a(b.conj(), grad.mT, offsets, None).mT
    if needs[1] and grad.ndim == 2 and ctx.b_by_columns:  # autograd would copy a gradient that lies unlike its weight
        grad_b = for_b(grad.mT, a.conj(), offsets, None).mT
    elif needs[1]:
        grad_b = for_b(a.mH, grad, offsets, None)
    grad_bias = _bias_gradient(grad, offsets, ctx.operands[2][0], for_bias) if needs[2] else None
    return projected(ctx, *transposed((grad_a, grad_b), ctx.flips), grad_bias)


def _bias_gradient(grad: Tensor, offsets: Tensor, shape: Any, multiply: Multiply) -> Tensor:
    rows, wide = grad.shape[0], torch.promote_types(grad.dtype, torch.float32)
    if len(shape) < 2 or shape[-2] == 1:  # a product with ones adds up the rows of each group
        return multiply(grad.new_ones(rows, 1).mT, grad, offsets, wide).sum_to_size(shape)
    # Each row has a bias. The offsets are held in order, as the kernels hold them.
    bounds, row = offsets.long().cummax(0).values[:, None, None], torch.arange(rows, device=grad.device)[:, None]
    return torch.where((bounds[:-1] <= row) & (row < bounds[1:]), grad.sum(1, True, dtype=wide), 0).sum_to_size(shape)
