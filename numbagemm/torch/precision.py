"""PyTorch's setting for float32 products, as a `precision` of `matmul`."""

import ctypes
from typing import Any

import torch

from .reading import LIBRARY

SINGLES = frozenset((torch.float32, torch.complex64))

# PyTorch's linear algebra turns TF32 off around its own products, with a guard that Python cannot otherwise see.
_GUARD = "_ZN2at11NoTF32Guard19should_disable_tf32Ev"  # as Linux names it
_is_guarded: Any = getattr(LIBRARY, _GUARD, lambda: False)
_is_guarded.restype = ctypes.c_bool
_setting = getattr(torch._C, "_get_fp32_precision_getter", None)  # from PyTorch 2.9, where `allow_tf32` may raise


def precision(dtype: torch.dtype) -> str:
    """It is "fast" if PyTorch would now round this type to TF32, and else "full"."""
    if dtype not in SINGLES:
        return "full"
    allowed = _setting("cuda", "matmul") == "tf32" if _setting else torch.backends.cuda.matmul.allow_tf32
    return "fast" if allowed and not _is_guarded() else "full"
