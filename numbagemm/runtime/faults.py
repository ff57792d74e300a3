"""How an exception in a user's function reaches Python: its kernel stores a code, and goes on."""

import ctypes
import functools
from collections.abc import Iterable, Iterator

from ..core import dtypes
from ..core.views import View
from ..jit.guests import Raise, class_name
from .device import Device

WATCHED: list[ctypes.c_int32] = []  # a word of host memory for each device, for the kernels that no call waits for
_raises: dict[int, Raise] = {}


def expect(raises: Iterable[Raise]) -> None:
    _raises.update({each.code: each for each in raises})


@functools.cache
def shared_word(device: Device) -> View:
    WATCHED.append(word := device.shared_word())
    return View(ctypes.addressof(word), (), (), dtypes.INT32, device.ordinal)


def check() -> None:
    """Raise the exception whose code a kernel has stored in a device's word, if there is one."""
    for word in WATCHED:
        if code := word.value:
            word.value = 0
            raise_for(code, "an epilogue, in this call or in an earlier call or graph")


def raise_for(code: int, source: str = "the epilogue") -> None:
    if not code:
        return
    kind, message, place = _raises.get(code, Raise("", "", ""))
    found = {class_name(each): each for each in _family(BaseException)}.get(kind, RuntimeError)
    arguments = (message,) if message else ()
    error = found.__new__(found, *arguments)  # the class's `__init__` may want other arguments
    error.add_note(f"It was raised by {source}, whose result is incomplete.\n  {place}".rstrip())
    raise error


def _family(kind: type[BaseException]) -> Iterator[type[BaseException]]:
    yield kind
    for child in kind.__subclasses__():
        yield from _family(child)
