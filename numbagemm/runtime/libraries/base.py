"""What a call needs of an array library."""

from collections.abc import Callable, Hashable
from typing import Any

from ...core.views import View
from ..device import Device
from ..streams import capturing_stream


class NotViewable(TypeError):
    """The object is not an array, or is one that `Library.settled` must rewrite first."""


class Library:
    count_writes: Callable[[Any], None] | None = None  # tells the library of each array that a call writes

    def settled(self, name: str, array: Any, written: bool) -> Any:
        """`array`, or an equal one that `view` can describe. Raises if the call cannot use it."""
        return array

    def view(self, array: Any) -> View:
        raise NotViewable

    def key(self, array: Any) -> Hashable:
        """A key that is as quick to make as can be, and equal only for arrays with equal views.

        Making the key may raise TypeError or RuntimeError.
        """
        raise NotViewable

    def keys(self, a: Any, b: Any, out: Any) -> Hashable:
        """One key for three arrays of this library, and for any capture in progress.

        Making this key is most of what a repeated product costs the host.
        """
        return self.key(a), self.key(b), self.key(out), capturing_stream()

    def is_tracked(self, array: Any) -> bool:
        """Whether autograd must record a call that takes `array`. The answer is part of the array's key."""
        return False

    def stream_owner(self, array: Any) -> Any:
        """The object that must stay alive for the stream in the array's view to stay valid."""
        return None

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        """A new array for use on `stream`, and its address."""
        raise NotImplementedError

    def finished(self, result: Any, model: Any) -> Any:
        """The object that a call returns for an array from `empty`, once the work that fills the array is queued."""
        return result

    def wait_for(self, device: Device, stream: int) -> None:
        """Make the library's later work wait for `stream`, if its views cannot name the library's own stream."""

    def release(self) -> None:
        """Give back the device memory that the library keeps for later."""


def read_only(name: str) -> ValueError:
    return ValueError(f"{name} is read-only; pass a writable array")
