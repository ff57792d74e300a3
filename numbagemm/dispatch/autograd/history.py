"""How a call that has run is recorded in PyTorch's autograd."""

import functools
from collections.abc import Container, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...planning.einsum.equations import Equation
from . import grouped, no_gradient
from .contraction import Contraction
from .gradients import as_matrices, operand_gradients, projected, save, transposed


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
        flips, alpha, beta, precision, matmul = ctx.derivative
        multiply = functools.partial(matmul, alpha=alpha.conjugate(), precision=precision)
        a, b = transposed(ctx.saved_tensors, flips)
        shapes, (*needs, needs_c, needs_bias) = [x and x[0] for x in ctx.operands], ctx.needs_input_grad[2:]
        flipped = [(*x[:-2], x[-1], x[-2]) if flip else x for x, flip in zip(shapes, flips, strict=False)]
        grads = operand_gradients(multiply, grad, (a, b), flipped, needs)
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
        _, alpha, _, precision, product = ctx.derivative

        def multiply(a: Tensor, b: Tensor, offsets: Tensor, out_dtype: Any, alpha: Any = 1.0) -> Tensor:
            return product(a, b, alpha, precision, offsets, out_dtype)

        scaled = functools.partial(multiply, alpha=alpha.conjugate())
        return None, None, *grouped.gradients(ctx, grad, ctx.needs_input_grad[2:5], scaled, multiply), None
