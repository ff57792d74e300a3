"""How the operators take scales and types, and the type of their result."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core import dtypes
from .definitions import checked


def scale(name: str, value: Any, like: Tensor) -> Tensor | None:
    """The scale as a tensor. A number is written to the device, with no wait."""
    if not isinstance(value, (int, float, np.integer, np.floating)):
        return optional(name, value)
    if torch.compiler.is_compiling():  # which would compile `new_full` anew for each value
        return like.new_ones((), dtype=torch.float64) * value
    return like.new_full((), value, dtype=torch.float64)


def optional(name: str, x: Tensor | None) -> Tensor | None:
    return None if x is None else checked(name, x)


def element_type(name: str, dtype: Any) -> Any:
    if dtype is not None and not isinstance(dtype, torch.dtype):
        raise TypeError(f"{name}={dtype!r} is not a type of PyTorch's; pass a `torch.dtype`")
    return dtype


def result_type(a: Tensor, b: Tensor, out_dtype: torch.dtype | None, *terms: Any) -> torch.dtype:
    """That of `numbagemm.matmul`. `terms` are its scales and activation, any of which makes integers floats."""
    fractional = any(term is not None for term in terms)
    default = dtypes.default_result(dtypes.checked("a", a.dtype), dtypes.checked("b", b.dtype), fractional)
    return out_dtype or getattr(torch, default.name)
