"""What the operators share: how they take a tensor, and how they are registered."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad


def operand(name: str, x: Tensor) -> Tensor:
    """The operand `x`, checked, and cast as `torch.autocast` would cast it."""
    if not isinstance(x, Tensor):
        raise TypeError(f"{name} is a {type(x).__name__}; pass a tensor, or use `numbagemm.matmul`")
    if forward_ad.unpack_dual(x).tangent is not None:  # PyTorch would take the result's tangent to be zero
        raise NotImplementedError(f"{name} has a forward-mode tangent, which numbagemm lacks; use backward mode")
    place = "cuda" if x.is_cuda else "cpu"
    if torch.is_autocast_enabled(place) and x.is_floating_point() and x.dtype != torch.float64:
        return x.to(torch.get_autocast_dtype(place))
    return x


def define(name: str, schema: str, run: Any, blank: Any, backward: Any = None, save: Any = None) -> None:
    """Register an operator. `torch.library.custom_op` is avoided: it would more than double a call's host time."""
    torch.library.define(name, schema, tags=torch.Tag.pt2_compliant_tag)
    torch.library.register_kernel(name, ("cuda", "cpu"), run)
    torch.library.register_fake(name, blank)
    if backward:
        torch.library.register_autograd(name, backward, setup_context=save)
