"""What a call needs of an array library."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

from ...core.dtypes import DType
from ...core.views import View
from ..device import Device

Reading = tuple[Hashable, tuple[tuple[int, ...], ...], list[int]]
"""The arrays' kinds (types, ranks, alignments, streams, any capture); each one's shape and strides; the addresses."""
Allocator = Callable[[tuple[int, ...], tuple[int, ...], int, Any], tuple[Any, int]]
"""From a shape, strides, a size in bytes and the stream's owner to a new array and its address."""


class NotViewable(TypeError):
    """The object is not an array, or is one that `Library.settled` must rewrite first."""


class Library:
    count_writes: Callable[[Any], None] | None = None  # tells the library of each array that a call writes
    counts_elements = False  # whether the strides of its Readings and Allocators count elements, and not bytes
    keeps_its_stream = False  # whether a new array keeps its stream alive

    def settled(self, name: str, array: Any, written: bool) -> Any:
        """`array`, or an equal one that `view` can describe. Raises if the call cannot use it."""
        return array

    def view(self, array: Any) -> View:
        raise NotViewable

    def read(self, arrays: Sequence[Any]) -> Reading:
        """All that a call depends on of these arrays, which are of this library, as quickly as can be.

        That is most of what a product costs the host. It may raise TypeError or RuntimeError.
        """
        raise NotViewable

    def is_tracked(self, array: Any) -> bool:
        """Whether autograd must record a call that takes `array`. The answer is part of its kind."""
        return False

    def is_lazy_conjugate(self, array: Any) -> bool:
        """Whether the array's memory holds the conjugates of its numbers. The answer is part of its kind."""
        return False

    def stream_owner(self, array: Any) -> Any:
        """The object that must stay alive for the stream in the array's view to stay valid."""
        return None

    def empty(self, layout: View, device: Device, stream: int, stream_owner: Any) -> tuple[Any, int]:
        """A new array for use on `stream`, and its address."""
        strides = tuple(stride // (layout.dtype.itemsize if self.counts_elements else 1) for stride in layout.strides)
        return self.allocator(layout.dtype, device, stream)(layout.shape, strides, layout.span[1], stream_owner)

    def allocator(self, dtype: DType, device: Device, stream: int) -> Allocator:
        """It holds while the library's current stream is the same."""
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
