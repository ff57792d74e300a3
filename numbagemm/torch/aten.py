"""Kernels for PyTorch's own products, to its rules.

A call that breaks a rule goes to PyTorch's kernel, which raises. So does one with an empty operand, which needs no
product.
"""

import contextlib
from typing import Any

import torch
from torch import Tensor
from torch._prims_common.wrappers import _maybe_resize_out
from torch.utils._python_dispatch import _disable_current_modes

from ..planning.shapes import broadcasts
from ..runtime import builds
from ..runtime.devices import EMULATED
from .shortcuts import multiply, repeat, unseen_by_dynamo

# The axes of each operand. The second table's operators add a tensor, which comes first, and have a form in place.
PRODUCTS = {"mm": (2, 2), "bmm": (3, 3), "mv": (2, 1), "dot": (1, 1)}
SUMS = {"addmm": (2, 2), "baddbmm": (3, 3), "addmv": (2, 1)}
HALVES = (torch.float16, torch.bfloat16)
TYPES = (*HALVES, torch.float32, torch.float64, torch.complex64, torch.complex128)


def overloads(place: str) -> list[str]:
    """The names, such as "addmm.out", of the forms for which this PyTorch has a kernel at the dispatch key `place`."""
    existing = set(torch._C._dispatch_get_all_op_names())
    names = [name + form for name in PRODUCTS | SUMS for form in ("", "_", ".out", ".dtype", ".dtype_out")]
    has_kernel = torch._C._dispatch_has_computed_kernel_for_dispatch_key
    return [name for name in names if f"aten::{name}" in existing and has_kernel(f"aten::{name}", place)]


class Override:
    """Stands in for the kernel that an overload now has for the dispatch key `place`."""

    def __init__(self, overload: str, place: str, wait: bool) -> None:
        name = overload.partition(".")[0]
        self._in_place, self._axes = name.endswith("_"), (PRODUCTS | SUMS)[name.rstrip("_")]
        self._form, self._waiting = overload, contextlib.nullcontext if wait else builds.without_waiting
        self._original = torch.library.get_kernel(f"aten::{overload}", place)
        self._keys = torch.DispatchKeySet(getattr(torch.DispatchKey, place))
        self._ours = self._product if name in PRODUCTS else self._sum
        self.kernel = self._on_host if place == "CPU" else self._ours

    @unseen_by_dynamo
    def _on_host(self, *arguments: Any, **keywords: Any) -> Tensor:
        return (self._ours if EMULATED.get() else self._theirs)(*arguments, **keywords)

    def _theirs(self, *arguments: Any, **keywords: Any) -> Tensor:
        # Under a mode, an earlier Python kernel is looked up by its name, which now leads back to ours.
        with _disable_current_modes() if torch._C._len_torch_dispatch_stack() else contextlib.nullcontext():
            return self._original.call_boxed(self._keys, *arguments, **keywords)

    @unseen_by_dynamo
    def _product(self, a: Tensor, b: Tensor, *out_dtype: Any, **keywords: Any) -> Tensor:
        form, out = (self._form, out_dtype), keywords.get("out")
        if (result := repeat(form, (a, b) if out is None else (out, a, b), None, out)) is None:
            result = self._checked(form, a, b, out, None, None, *out_dtype)
        return self._theirs(a, b, *out_dtype, **keywords) if result is None else result

    @unseen_by_dynamo
    def _sum(self, c: Tensor, a: Tensor, b: Tensor, *out_dtype: Any, **keywords: Any) -> Tensor:
        alpha, beta = keywords.get("alpha", 1), keywords.get("beta", 1)
        numbers = None if alpha == beta == 1 else {"alpha": alpha, "beta": beta}
        form = self._form, out_dtype, bool(numbers) and (alpha == 0, alpha == 1, not alpha.imag, beta == 0, beta == 1)
        out = c if self._in_place else keywords.get("out")
        if (result := repeat(form, (a, b, c) if out is None else (out, a, b, c), numbers, out)) is None:
            result = self._checked(form, a, b, out, c, numbers, *out_dtype)
        return self._theirs(c, a, b, *out_dtype, **keywords) if result is None else result

    def _checked(self, form: Any, a: Tensor, b: Tensor, out: Any, c: Any, numbers: Any, dtype: Any = None) -> Any:
        """The result, or None for a call that is left to PyTorch's kernel."""
        dtype, (alpha, beta) = dtype or a.dtype, numbers.values() if numbers else (1, 1)
        if not _multiplies(a, b, self._axes, dtype) or ((alpha.imag or beta.imag) and not dtype.is_complex):
            return None
        shape = (*a.shape[:-1], *b.shape[1:][-1:])
        if c is not None and not (c.device == a.device and c.dtype in (a.dtype, dtype) and broadcasts(c.shape, shape)):
            return None
        if out is not None and (out.device != a.device or out.dtype != dtype):
            return None
        if out is not None and out.shape != shape:
            if self._in_place:
                return None
            _maybe_resize_out(out, shape)  # with PyTorch's warning
        if out is not None and (out.is_conj() or _repeats_elements(out)):  # which `copy_` mends, or refuses
            result = self._checked(None, a, b, None, c, numbers, dtype)
            return None if result is None else out.copy_(result)
        if alpha == 0:  # a BLAS then reads neither operand
            a, b = a[..., :0], b.narrow(max(b.ndim - 2, 0), 0, 0)
        matrices = b.ndim > 1  # PyTorch never rounds a product with a vector to TF32
        is_bias = matrices and beta == 1 and c is not None and _is_bias(c, shape, out)
        with self._waiting(), contextlib.suppress(builds.Pending):
            return multiply(form, a, b, out, c, numbers, c_is_bias=is_bias, out_dtype=dtype, may_round=matrices)
        return None


def _multiplies(a: Tensor, b: Tensor, axes: tuple[int, int], dtype: torch.dtype) -> bool:
    """Whether these operands keep PyTorch's rules, and have elements to multiply."""
    return (
        (a.ndim, b.ndim) == axes
        and (*a.shape[:-2], a.shape[-1]) == (*b.shape[:-2], b.shape[-2:][0])
        and a.device == b.device
        and a.dtype == b.dtype in TYPES
        and (dtype == a.dtype or (a.dtype in HALVES and dtype == torch.float32))
        and all(x.numel() and not x._is_zerotensor() for x in (a, b))
    )


def _repeats_elements(x: Tensor) -> bool:
    return any(extent > 1 and not stride for extent, stride in zip(x.shape, x.stride(), strict=True))


def _is_bias(c: Tensor, shape: tuple[int, ...], out: Tensor | None) -> bool:
    """Whether all the rows of `c` are one, which a kernel then loads only once."""
    one_row = c.shape[-1:] == shape[-1:] and (c.ndim == 1 or c.shape[-2] == 1 or c.stride(-2) == 0)
    return one_row and (out is None or out.data_ptr() != c.data_ptr())
