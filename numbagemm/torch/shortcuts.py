"""Products of plain tensors below autograd, for the least host time: one key leads from the tensors to their script.

A caller tries `repeat`. Only if that gives None does it check its arguments, and call `multiply`.
"""

from collections.abc import Callable, Collection, Hashable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch._C._dynamo import eval_frame

from ..core.bounded import Bounded
from ..dispatch import dispatcher
from ..dispatch.dispatcher import SHORTCUTS
from ..dispatch.products import ONE, product_for
from ..dispatch.route import Shortcut
from ..runtime import builds
from ..runtime.devices import EMULATED
from .precision import SINGLES, precision
from .reading import reader

_current_stream: Any = getattr(torch._C, "_cuda_getCurrentRawStream", None)  # which a build for CPUs lacks
_emulated = EMULATED.get
_VARIED = SINGLES | {torch.complex128}
_PENDING: Bounded[Hashable, Collection[str]] = Bounded(4096)  # the builds that each call has left to the workers
_read: Callable[..., bytes | None] = lambda *_: None  # noqa: E731  (until a first product has compiled the host code)


def repeat(
    form: Hashable,
    tensors: tuple[Tensor, ...],
    numbers: Mapping[str, Any] | None = None,
    out: Tensor | None = None,
    new: Shortcut | None = None,
) -> Any:
    """The result of a call like one that `multiply` has served; or None, with nothing written.

    Args:
        form: All else that tells this call from another, but for the values of its `numbers`.
        tensors: Those of `out`, `a`, `b` and `c` that there are, in that order.
        new: Serves this call, and those like it from now on.
    """
    addresses: list[int] = []
    last = tensors[-1]
    dtype, device = last.dtype, last.get_device()
    # Only complex tensors can be lazily conjugated, and `multiply` keeps no shortcut for a mix with real ones.
    variant = dtype in _VARIED and (precision(dtype), dtype.is_complex and tuple([x.is_conj() for x in tensors]))
    key = form, _read(tensors, addresses), device >= 0 and _current_stream(device), _emulated(), variant
    shortcut = SHORTCUTS.add(key, new) if new and key[1] else SHORTCUTS.get(key)
    return shortcut and shortcut(addresses, numbers, out)


def multiply(
    form: Hashable,
    a: Tensor,
    b: Tensor,
    out: Tensor | None = None,
    c: Tensor | None = None,
    numbers: Mapping[str, Any] | None = None,
    *,
    c_is_bias: bool = False,
    transpose_b: bool = False,
    activation: str | None = None,
    out_dtype: Any = None,
    may_round: bool = True,
) -> Tensor:
    """`matmul`, with PyTorch's precision. `numbers` has both `alpha` and `beta`, or is None if they are 1."""
    global _read
    # Autograd has seen the call already. It knows nothing of `data`, so `matmul` records nothing.
    given = [x if x is None else x.data for x in (out, a, b, c if c is None else c.resolve_conj())]
    tensors, (into, a, b, c) = tuple(x for x in given if x is not None), given
    alpha, beta, more = numbers["alpha"] if numbers else ONE, numbers and numbers["beta"], {}
    if c_is_bias and c is not None:
        more, c, beta = {"bias": c[..., :1, :] if c.ndim > 1 else c}, None, None
    # The key has the precision of the last tensor's type.
    rounding = precision(a.dtype) if may_round and a.dtype == b.dtype == tensors[-1].dtype else "full"

    def run(kernel: str | None = None, **how: Any) -> Any:
        product = product_for(False, transpose_b, out_dtype, kernel, None, rounding, False, False)
        return product.run(a, b, into, c, alpha, beta, None, more, activation, **how)

    call = builds.is_deferring() and (form, rounding, *((x.shape, x.stride(), x.dtype) for x in tensors))
    builds.raise_while_pending(_PENDING.get(call, ()))  # which spares planning it again
    try:
        result, stream = None, _current_stream(a.get_device()) if a.is_cuda else 0
        if len({x.is_complex() for x in tensors}) == 1 and (new := run(dispatch=partial(dispatcher.shortcut, stream))):
            _read = reader()
            result = repeat(form, tensors, numbers, into, new)
        if result is None:
            result = run()
    except builds.Pending as pending:
        _PENDING.add(call, *pending.args)
        raise
    except MemoryError:  # for the copies of the operands, which PyTorch's own kernel would not have made
        result = run("simt")
    return result if out is None else out


def unseen_by_dynamo(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keep `torch.compile` from tracing a kernel that the dispatcher calls. `compiler.disable` would slow each call."""
    skip = eval_frame._FrameAction.SKIP
    eval_frame.set_code_exec_strategy(function.__code__, eval_frame._FrameExecStrategy(skip, skip))
    return function
