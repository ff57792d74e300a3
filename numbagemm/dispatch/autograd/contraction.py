"""The gradients of `einsum`. Each is the contraction of the result's gradient with the other operands."""

from typing import Any

import torch
from torch import Tensor

from ...planning.einsum.equations import Equation


class Contraction(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, derivative: Any, *operands: Tensor) -> Tensor:
        """An operand is saved only if another requires a gradient."""
        ctx.mark_dirty(out)
        ctx.derivative, ctx.operands = derivative, [(x.shape, x.is_complex()) for x in operands]
        tracked = sum(x.requires_grad for x in operands)
        ctx.save_for_backward(*(x if tracked > x.requires_grad else None for x in operands))
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        needs, saved = ctx.needs_input_grad[2:], ctx.saved_tensors
        return None, None, *(_gradient(ctx, grad, saved, i) if needed else None for i, needed in enumerate(needs))


def _gradient(ctx: Any, grad: Tensor, saved: Any, place: int) -> Tensor:
    ((inputs, output, quoted), contract), (shape, is_complex) = ctx.derivative, ctx.operands[place]
    own, terms = inputs[place], (output, *inputs[:place], *inputs[place + 1 :])
    extents = {label: extent for label, extent in zip(own, shape, strict=True) if extent != 1}
    kept = "".join([label for label in extents if any(label in term for term in terms)])
    others = [x.conj() for i, x in enumerate(saved) if i != place]
    sums = contract(Equation(terms, kept, quoted), (grad, *others))
    sums = sums if is_complex else sums.real
    sums = sums[tuple([slice(None) if label in kept else None for label in extents])].expand(tuple(extents.values()))
    if len(set(own)) == len(own):
        return sums.reshape(shape)
    whole = sums.new_zeros(shape)  # of which only a diagonal was read
    strides = [sum(step for x, step in zip(own, whole.stride(), strict=True) if x == label) for label in extents]
    whole.as_strided(sums.shape, strides).copy_(sums)
    return whole
