"""`enable` and `disable`, which register our kernels for PyTorch's own products, and remove them."""

import contextlib
import threading
import warnings

import torch

from ..api.emulate import ON_ENTRY
from ..core.checks import flag
from ..runtime.devices import EMULATED
from .aten import Override, overloads

_lock = threading.RLock()
_libraries: dict[str, torch.library.Library] = {}  # that hold our kernels, by dispatch key
_wait: bool | None = None  # as `enable` was given it, or None if we are disabled


def enable(wait: bool = True) -> contextlib.AbstractContextManager[object]:
    """Run PyTorch's own `mm`, `addmm`, `bmm`, `baddbmm`, `mv`, `addmv` and `dot` on our kernels.

    It acts at once, on CUDA tensors in every thread. In a `with` statement, it is undone at the end.

    Args:
        wait: Whether a call waits for its kernel to be compiled. If not, PyTorch's own kernel serves until then.
    """
    wait = flag("wait", wait)
    if not hasattr(torch.library, "get_kernel"):
        raise RuntimeError(f"enable needs PyTorch 2.9 or later, and this is {torch.__version__}; upgrade it")
    undoing = contextlib.ExitStack()
    undoing.callback(_set, _set(wait))
    return undoing


def disable() -> None:
    """Give PyTorch its own kernels back."""
    _set(None)


def _set(wait: bool | None) -> bool | None:
    """Gives the setting that it replaces."""
    global _wait
    with _lock:
        before, _wait = _wait, wait
        while wait != before and _libraries:
            _libraries.popitem()[1]._destroy()
        if torch.backends.cuda.is_built():
            _register("CUDA")
        if EMULATED.get():
            _register("CPU")
        return before


def _register(place: str) -> None:
    with _lock:
        if _wait is None or place in _libraries:
            return
        library = _libraries[place] = torch.library.Library("aten", "IMPL")
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "(?s).*Overriding a previously registered kernel")
            for overload in overloads(place):
                library.impl(overload, Override(overload, place, _wait).kernel, place, allow_override=True)


ON_ENTRY.append(lambda: _register("CPU"))  # no sooner, as products on the host would pay for a call into Python
