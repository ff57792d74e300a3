"""`enable` and `disable`, which register our kernels for PyTorch's own products, and remove them."""

import collections
import contextlib
import threading
import warnings

import torch

from ..api.emulate import ON_ENTRY
from ..core.checks import flag
from ..runtime.devices import EMULATED
from .aten import Override, overloads

_lock = threading.RLock()
_requests: dict[object, bool] = {}  # the `wait` of each `enable` that has not been undone
_libraries: dict[tuple[str, bool], torch.library.Library] = {}  # that hold our kernels, by dispatch key and `wait`
# PyTorch frees a kernel as it is removed, though another thread may be waiting for the GIL in it. A handle keeps it.
_recent: collections.deque[object] = collections.deque(maxlen=2048)


def enable(wait: bool = True) -> contextlib.AbstractContextManager[object]:
    """Run PyTorch's own `mm`, `addmm`, `bmm`, `baddbmm`, `mv`, `addmv` and `dot` on our kernels.

    It acts at once, on CUDA tensors in every thread. In a `with` statement, it is undone at the end.

    Args:
        wait: Whether a call waits for its kernel to be compiled. If not, PyTorch's own kernel serves until then.
    """
    wait = flag("wait", wait)
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"enable needs PyTorch 2.9 or later, and this is {torch.__version__}; upgrade it")
    with _lock:
        _requests[request := object()] = wait
        _update()
    undoing = contextlib.ExitStack()
    undoing.callback(_withdraw, request)
    return undoing


def disable() -> None:
    """Give PyTorch its own kernels back."""
    _withdraw(*_requests)


def _withdraw(*requests: object) -> None:
    with _lock:
        for request in requests:
            _requests.pop(request, None)
        _update()


def _update() -> None:
    """Register the kernels that the latest request asks for, and remove any others."""
    with _lock:
        wait = next(reversed(_requests.values()), None)
        for key in [key for key in _libraries if key[1] != wait]:
            _libraries.pop(key)._destroy()
        # Only `emulate` brings in the host, whose products would else pay for a call into Python.
        for place, wanted in ("CUDA", torch.backends.cuda.is_built()), ("CPU", EMULATED.get()):
            if wanted and wait is not None and (place, wait) not in _libraries:
                _libraries[place, wait] = _registered(place, wait)


def _registered(place: str, wait: bool) -> torch.library.Library:
    library = torch.library.Library("aten", "IMPL")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
        for overload in overloads(place):
            library.impl(overload, Override(overload, place, wait).kernel, place, allow_override=True)
            _recent.append(torch.library.get_kernel(f"aten::{overload}", place))
    return library


ON_ENTRY.append(_update)
