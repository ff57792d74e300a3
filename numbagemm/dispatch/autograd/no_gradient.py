"""An autograd history that raises in backward, for a tensor written by a call that has no gradient.

A program may never call backward. So attaching the history must not fail where PyTorch forbids a write in place, and
the history must not grow in a loop.
"""

import gc
import itertools
from typing import Any, NoReturn

import torch
from torch import Tensor
from torch._C._autograd import CreationMeta, _get_creation_meta
from torch.utils.weak import WeakIdKeyDictionary

NO_GRADIENT = (
    "numbagemm has a gradient only for a new result on tensors: of `einsum` or `tensordot`, or of `matmul` or "
    "`grouped_matmul` with transposes, conjugates, `alpha` and `bias`, and in `matmul` with `beta` and `c`. This one "
    "depends on another call; compose it from those and PyTorch's own operators, or make that call under "
    "`torch.no_grad()`"
)
_written = WeakIdKeyDictionary()  # for each buffer, the parts that were written since its history was last cut


def attach(out: Tensor, sources: list[Tensor], updated: bool) -> None:
    """Make a backward pass through `out` raise.

    `sources` are the inputs that require a gradient. If `updated`, `out` may keep some of its old values.
    """
    if out.is_inference():
        _forbid(*sources)
        return
    base = _base(out)
    if not base.requires_grad or _is_restricted(out):
        _free_views(base)
    if leaves := [x for x in (base, out) if x.is_leaf and x.requires_grad]:
        if any(_base(x) is not base for x in sources):
            _forbid(*leaves)
    elif sources or base.requires_grad:
        if all(_base(x) is not base for x in sources):
            sources = sources + _cut_history(out, base, updated)
        _Refusal.apply(base, *sources)


def _base(x: Tensor) -> Tensor:
    return x if x._base is None else x._base


def _is_restricted(x: Tensor) -> bool:
    """Whether `x` is a view, such as `chunk` makes, that raises when it is used after its base gets a new history."""
    is_leaf = x.requires_grad != _base(x).requires_grad
    return x._base is not None and not is_leaf and _get_creation_meta(x) != CreationMeta.DEFAULT


def _free_views(base: Tensor) -> None:
    """Make the restricted views of `base` ordinary. PyTorch counts views; only the garbage collector can find them."""
    objects = itertools.chain.from_iterable(map(gc.get_objects, range(3)))  # the youngest first
    views = (x for x in objects if issubclass(type(x), Tensor) and x._base is base)
    for view in filter(_is_restricted, list(itertools.islice(views, base._use_count() - 1))):
        torch._C._swap_tensor_impl(view, view._view_func_unsafe(base))  # the same elements, as an ordinary view


def _cut_history(out: Tensor, base: Tensor, updated: bool) -> list[Tensor]:
    """Detach a buffer that is written again, whose history would otherwise keep the activations of every step.

    Returns the leaves on which the buffer still depends.
    """
    if out is base and not updated:
        base.detach_()
        return []
    parts, part = _written.setdefault(base, set()), (out.storage_offset(), out.shape, out.stride())
    leaves = []
    if part in parts:
        leaves = _leaves(base.grad_fn)
        parts.clear()
        base.detach_()
    parts.add(part)
    return leaves


def _leaves(node: Any) -> list[Tensor]:
    seen, pending = {node, None}, [node] if node else []
    for each in pending:
        pending += (found := {x for x, _ in each.next_functions} - seen)
        seen |= found
    return [each.variable for each in pending if hasattr(each, "variable")]


def _forbid(*tensors: Tensor) -> None:
    for x in tensors:
        if _no_gradient not in (x._backward_hooks or {}).values():
            x.register_hook(_no_gradient)


@torch.utils.hooks.unserializable_hook  # type: ignore[untyped-decorator]
def _no_gradient(*_: Any) -> NoReturn:
    raise RuntimeError(NO_GRADIENT)


class _Refusal(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, out: Tensor, *_: Tensor) -> Tensor:
        ctx.mark_dirty(out)
        return out

    backward = staticmethod(_no_gradient)
