"""How a call that has run is recorded in PyTorch's autograd."""

from collections.abc import Callable, Container, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...planning.einsum.equations import Equation
from . import grouped, no_gradient
from .contraction import Contraction
from .gradients import as_matrices, conjugated, operand_gradients, projected, save, transposed


def record(inputs: Mapping[str, Any], outputs: Mapping[str, Any], updated: Container[str], derivative: Any) -> None:
    """Give the outputs an autograd history.

    Without a `derivative` the history raises in backward, so that no term is silently missed. The `updated` outputs may
    keep some of their old values.
    """
    tensors = {name: x for name, x in inputs.items() if isinstance(x, Tensor)}
    offsets = inputs.get("offsets", inputs.get("k_offsets"))
    all_tensors = len(tensors) + isinstance(offsets, np.ndarray) == len(inputs)
    if derivative and all_tensors and not any(map(torch.is_inference, tensors.values())):
        a, b, c, bias = map(inputs.get, ("a", "b", "c", "bias"))
        if isinstance(derivative[0], Equation):
            Contraction.apply(outputs["out"], derivative, *inputs.values())
        elif offsets is None:
            _Product.apply(outputs["out"], derivative, a, b, c, bias)
        else:
            _GroupedProduct.apply(outputs["out"], derivative, a, b, bias, offsets)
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
        flips, conjugates, alpha, beta, *_ = ctx.derivative
        products = [_product(ctx.derivative, alpha, conjugate) for conjugate in conjugates]
        a, b = conjugated(transposed(ctx.saved_tensors, flips), conjugates)
        shapes, (*needs, needs_c, needs_bias) = [x and x[0] for x in ctx.operands], ctx.needs_input_grad[2:]
        flipped = [(*x[:-2], x[-1], x[-2]) if flip else x for x, flip in zip(shapes, flips, strict=False)]
        grads = operand_gradients(products, grad, (a, b), flipped, needs)
        return None, None, *projected(
            ctx,
            *transposed(grads, flips),
            (beta.conjugate() * grad).sum_to_size(shapes[2]) if needs_c else None,
            as_matrices(grad, shapes).sum_to_size(shapes[3]) if needs_bias else None,
        )  # fmt: skip


class _GroupedProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, derivative: Any, a: Tensor, b: Tensor, bias: Any, offsets: Any) -> Tensor:
        ctx.mark_dirty(out)
        ctx.derivative = derivative
        if isinstance(offsets, np.ndarray):  # which may change before backward, unseen by autograd
            offsets = torch.from_numpy(np.array(offsets, np.int64))
        grouped.save(ctx, a, b, bias, offsets, derivative.transposes)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        _, conjugates, alpha, *_ = derivative = ctx.derivative
        products = [*(_product(derivative, alpha, conjugate) for conjugate in conjugates), _product(derivative, 1.0)]
        return None, None, *grouped.gradients(ctx, grad, ctx.needs_input_grad[2:5], products, conjugates), None


def _product(derivative: Any, alpha: Any, conjugate: bool = False) -> Callable[..., Tensor]:
    """What makes the gradient of an array that the call scaled by `alpha`.

    If the call took the array's conjugate, so must the gradient: each of its factors is then conjugated, lazily.
    """

    def multiply(x: Tensor, y: Tensor, *groups_and_type: Any) -> Tensor:
        factors = (x.conj(), y.conj(), alpha) if conjugate else (x, y, alpha.conjugate())
        return derivative.multiply(*factors, derivative.precision, *groups_and_type)

    return multiply
