"""`torch.autocast` for our operators. As for PyTorch's own, a weight is cast once in each region."""

import weakref
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


class _Casts(dict[tuple[int, Any, bool], tuple[Tensor, int, Tensor]]):
    """A weight, its version and its cast; by the weight's id, the cast's type, and whether gradients were on."""


_casts: Callable[[], _Casts | None] = weakref.ref(_Casts())


def autocast(x: Tensor) -> Tensor:
    place = "cuda" if x.is_cuda else "cpu"
    if not (torch.is_autocast_enabled(place) and x.is_floating_point() and x.dtype != torch.float64):
        return x
    dtype = torch.get_autocast_dtype(place)
    if torch.compiler.is_compiling() or type(x) not in (Tensor, torch.nn.Parameter) or not _is_weight(x):
        return x.to(dtype)
    # The cache is in no variable here, as a traceback would then keep it beyond its region.
    found = _casts_of_region(x).get(key := (id(x), dtype, torch.is_grad_enabled()))
    if not found or found[1] != x._version:
        _casts_of_region(x)[key] = found = x, x._version, x.to(dtype)
    return found[2]


def _is_weight(x: Tensor) -> bool:
    """Whether PyTorch would keep the cast of `x`, and we can."""
    leaf = x.dtype == torch.float32 and x.requires_grad and x.is_leaf and not x._is_view()
    apart = torch.is_inference_mode_enabled() or torch._C._are_functorch_transforms_active()
    return bool(leaf and torch.is_autocast_cache_enabled() and not apart)


def _casts_of_region(x: Tensor) -> _Casts:
    """A cache that lasts as long as PyTorch's own, which Python cannot reach.

    It belongs to an empty weight, which PyTorch casts, and so keeps until the outermost region ends.
    """
    global _casts
    if (casts := _casts()) is None:
        with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction(), torch.enable_grad():
            owner, nothing = (torch.empty((0,) * axes, device=x.device, dtype=x.dtype) for axes in (2, 3))
            torch.addbmm(owner.requires_grad_(), nothing, nothing)  # it saves nothing, which a checkpoint would count
        owner.casts = casts = _Casts()
        _casts = weakref.ref(casts)
    return casts
