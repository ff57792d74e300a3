"""`matmul` and `linear` as PyTorch operators, for autograd and `torch.compile`. Nothing else imports this module."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from . import dtypes, product
from .runtime.devices import EMULATED

__all__ = ["linear", "matmul"]


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """`a @ b`, as `numbagemm.matmul` computes it. Its gradients are computed in the same way."""
    return torch.ops.numbagemm.matmul(_operand("a", a), _operand("b", b))


def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`input @ weight.T + bias` in one kernel, in place of `torch.nn.functional.linear`.

    Args:
        input: Of shape (..., K).
        weight: Of shape (N, K).
        bias: Of shape (N,).
    """
    tensors = _operand("input", input), _operand("weight", weight), None if bias is None else _operand("bias", bias)
    return torch.ops.numbagemm.linear(*tensors)


def _operand(name: str, x: Tensor) -> Tensor:
    """Checked, and cast as `torch.autocast` would."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}; pass a tensor, or use `numbagemm.matmul`")
    if forward_ad.unpack_dual(x).tangent is not None:  # which PyTorch would take to be zero
        raise NotImplementedError(f"{name} has a forward-mode tangent, which numbagemm lacks; use backward mode")
    place = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(place) and x.is_floating_point() and x.dtype != torch.float64:
        return x.to(torch.get_autocast_dtype(place))
    return x


def _multiply(a: Tensor, b: Tensor, bias: Tensor | None = None, transpose_b: bool = False) -> Tensor:
    with torch.no_grad():
        if a.is_cuda or not EMULATED.get():
            return product.matmul(a, b, bias=bias, transpose_b=transpose_b)
        out = _like_product(a, b.mT if transpose_b else b)
        product.matmul(*map(_array, (a, b, out)), bias=_array(bias), transpose_b=transpose_b)
        return out


def _array(x: Tensor | None) -> Any:
    """A tensor on the host, for the emulator. Neither library knows the other's bfloat16 or FP8."""
    if x is None:
        return None
    x = x.resolve_conj().resolve_neg()
    bits = x if x.itemsize > 2 else x.view(torch.int16 if x.itemsize == 2 else torch.int8)
    return bits.numpy().view(dtypes.checked("a tensor", x.dtype))


def _linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_linear(input, weight, bias)
    return _multiply(input, weight, bias, transpose_b=True)


def _check_linear(input: Tensor, weight: Tensor, bias: Tensor | None) -> None:
    if weight.ndim != 2 or not input.ndim or input.shape[-1] != weight.shape[1]:
        shapes = f"input has shape {tuple(input.shape)} and weight has shape {tuple(weight.shape)}"
        raise ValueError(f"{shapes}; pass (..., K) and (N, K)")
    if bias is not None and bias.shape != weight.shape[:1]:
        raise ValueError(f"bias has shape {tuple(bias.shape)}; pass ({weight.shape[0]},), one for each row of weight")


def _like_product(a: Tensor, b: Tensor) -> Tensor:
    """A blank result. Sizes may be symbols, which the shape rules of `planning` cannot take."""
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-2:][0]:
        raise ValueError(
            f"a has shape {tuple(a.shape)} and b has shape {tuple(b.shape)}; pass (..., K) and (..., K, N)"
        )
    shape = (*torch.broadcast_shapes(a.shape[:-2], b.shape[:-2]), *a.shape[-2:-1], *b.shape[1:][-1:])
    dtype = dtypes.default_result(dtypes.checked("a", a.dtype), dtypes.checked("b", b.dtype))
    return a.new_empty(shape, dtype=getattr(torch, dtype.name))


def _like_linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    _check_linear(input, weight, bias)
    return _like_product(input, weight.mT)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    """Each operand is needed only for the other's gradient."""
    a, b, *_ = inputs
    ctx.save_for_backward(a if b.requires_grad else None, b if a.requires_grad else None)
    ctx.operands = [x is not None and (x.shape, x.is_complex()) for x in inputs]


def _matmul_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (a, b), ((a_shape, _), (b_shape, _)) = ctx.saved_tensors, ctx.operands
    grad, grad_a, grad_b = _unbroadcast(grad), None, None
    grad = grad if len(b_shape) > 1 else grad.unsqueeze(-1)  # a vector becomes a matrix
    grad = grad if len(a_shape) > 1 else grad.unsqueeze(-2)
    if ctx.needs_input_grad[0]:
        grad_a = _summed(grad, (b if b.ndim > 1 else b[:, None]).mH, a_shape)
    if ctx.needs_input_grad[1]:
        grad_b = _summed((a if a.ndim > 1 else a[None]).mH, grad, b_shape)
    return _projected(ctx, grad_a, grad_b)


def _linear_backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    (input, weight), needs = ctx.saved_tensors, (*ctx.needs_input_grad, False)
    grad = _unbroadcast(grad)
    rows = _rows(grad)
    return _projected(
        ctx,
        torch.ops.numbagemm.matmul(grad, weight.conj()) if needs[0] else None,
        torch.ops.numbagemm.matmul(rows.mT, _rows(input).conj()) if needs[1] else None,
        rows.sum(0) if needs[2] else None,
    )


def _rows(x: Tensor) -> Tensor:
    return x[None].flatten(0, -2)


def _unbroadcast(grad: Tensor) -> Tensor:
    """That of a sum is one number with strides of 0, which the fast kernels cannot load."""
    return grad.contiguous() if 0 in grad.stride()[-2:] else grad


def _summed(x: Tensor, y: Tensor, shape: Any) -> Tensor:
    """`x @ y`, summed down to `shape`. The axes to sum over join K, so that no stack of products is ever made."""
    axes = max(x.ndim, y.ndim)
    x, y = (each[(None,) * (axes - each.ndim)] for each in (x, y))
    kept = ((1,) * axes + tuple(shape[:-2]))[len(shape[:-2]) + 2 :]
    if spread := tuple(axis for axis, extent in enumerate(kept) if extent == 1):
        count = len(spread)
        x = x.movedim(spread, tuple(range(-1 - count, -1))).flatten(-1 - count)
        y = y.movedim(spread, tuple(range(-2 - count, -2))).flatten(-2 - count, -2)
    return torch.ops.numbagemm.matmul(x, y).reshape(shape)


def _projected(ctx: Any, *grads: Tensor | None) -> tuple[Tensor | None, ...]:
    """A real operand has a real gradient. Autograd itself rounds it to the operand's type."""
    pairs = zip(grads, ctx.operands, strict=False)
    return tuple(x.real if x is not None and x.is_complex() and not operand[1] else x for x, operand in pairs)


def _define(name: str, schema: str, run: Any, blank: Any, backward: Any) -> None:
    """`torch.library.custom_op` would do this, and cost each call more than the rest of it does."""
    torch.library.define(name, schema, tags=torch.Tag.pt2_compliant_tag)
    torch.library.register_kernel(name, ("cuda", "cpu"), run)
    torch.library.register_fake(name, blank)
    torch.library.register_autograd(name, backward, setup_context=_save)


_define("numbagemm::matmul", "(Tensor a, Tensor b) -> Tensor", _multiply, _like_product, _matmul_backward)
_define(
    "numbagemm::linear",
    "(Tensor input, Tensor weight, Tensor? bias) -> Tensor",
    _linear,
    _like_linear,
    _linear_backward,
)
