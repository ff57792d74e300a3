"""What a call needs of the place where it runs: a GPU, the emulator or Numba's simulator."""

import ctypes
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol, Self

from ..core.chip import Chip
from ..core.launch import Launch
from ..core.problem import Problem
from ..core.views import View
from .drivers import Driver


class Allocation(Protocol):
    """Memory that lasts until `free` is called, or this object is collected."""

    @property
    def address(self) -> int: ...

    def free(self) -> None: ...


class Bound(Protocol):
    """A kernel with its arrays, numbers and stream."""

    def run(self) -> None: ...


class Kernel(Protocol):
    """A Launch, compiled and loaded on one device."""

    launch: Launch

    @property
    def registers(self) -> int: ...

    def bind(self, views: Mapping[str, View], scalars: Mapping[str, Any], stream: int) -> Bound: ...


class Function(NamedTuple):
    """A kernel's code on one device. It serves every Launch with the same `compiler.identity`."""

    handle: int
    parameters_at: int | None  # their place in the constant bank, or None if they lie end to end with no alignment
    owner: object = None  # which must outlive the use of `handle`


class Clock(Protocol):
    """Times work on a stream of its own, which waits for no other."""

    stream: int

    def timer(self, work: Callable[[], None]) -> Callable[[], float]:
        """Record what `work` queues on the stream. The function returned replays that work, and gives its seconds."""


class Device(ABC):
    """A place where calls run. Use its methods inside `with device:`.

    The default methods suit a device that has no context and no streams.
    """

    chip: Chip
    ordinal: int
    reaches_host = False  # whether the device uses NumPy arrays in place
    target: Any = None  # what the compiler makes for it, if anything: "cubin" or "ptx". It then runs scripts.
    driver: Driver  # of a device that has a target
    checks_bounds = False  # whether a launch must tell it where each array lies

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return None

    def admit(self, problem: Problem) -> None:
        """Raise if the product is more than this device can do."""
        return None

    def admit_points(self, name: str, shape: tuple[int, ...]) -> None:
        """Raise if the array `name` has more elements than this device can work on."""
        return None

    def announce(self) -> None:
        """Tell the user anything that they should know of this device, just before a product runs."""
        return None

    @abstractmethod
    def load(self, launch: Launch) -> Kernel: ...

    def function(self, launch: Launch) -> Function:
        raise NotImplementedError

    def has_function(self, launch: Launch) -> bool:
        """Whether `function` would need no compiled code."""
        return False

    def registers(self, launch: Launch) -> int:
        raise NotImplementedError

    @abstractmethod
    def allocate(self, size: int, stream: int) -> Allocation:
        """New memory, which is allocated and later freed in the order of `stream`."""

    def allocate_result(self, size: int, stream: int, stream_owner: object) -> Allocation:
        """New memory for a result, which outlasts the call. It needs no `with device:`."""
        return self.allocate(size, stream)

    def reclaim(self) -> None:
        """Make the memory of dropped results available now."""
        return None

    def shared_word(self) -> ctypes.c_int32:
        """A word of host memory that kernels can write, set to zero."""
        return ctypes.c_int32()

    def receive(self, source: int, size: int, stream: int) -> Allocation:
        """A device copy of host memory, for use on `stream`. Outside a graph, the host may then change the source."""
        memory = self.allocate(size, stream)
        self.copy(memory.address, source, size, stream)
        return memory

    @abstractmethod
    def copy(self, target: int, source: int, size: int, stream: int) -> None:
        """Copy `size` bytes in the order of `stream`. Either address may be on the host."""

    @abstractmethod
    def clear(self, address: int, size: int, stream: int) -> None:
        """Set these bytes to zero."""

    @abstractmethod
    def upload(self, array: Any) -> Any:
        """A copy of a contiguous NumPy array, as the kind of array that this device's users have."""

    def synchronize(self, stream: int) -> None:
        return None

    def clock(self) -> AbstractContextManager[Clock]:
        raise RuntimeError(f"{self.chip.name} has no model of time; tune on a GPU")

    def order(self, first: int, second: int, fork: bool = False) -> bool:
        """Make later work on `second` wait for `first`, and tell if that took an event. See `streams.order`."""
        return False

    def capturing(self, stream: int) -> bool:
        return False

    def owns(self, stream: int) -> bool:
        return True

    def hold(self, owner: object, stream: int) -> None:
        """Keep `owner` alive for the work that is on `stream`."""
        return None

    def keeper(self, stream: int) -> Callable[[object], bool]:
        """A function that does what `hold` does, more cheaply, for the arrays of many calls.

        Amid a capture the function keeps nothing, and returns False.
        """
        return lambda _: True


def require_shared(dynamic: int, static: int, chip: Chip) -> None:
    if static + dynamic > chip.shared_bytes:
        raise ValueError(
            f"shared_bytes={dynamic} and the kernel's own {static} are more than the {chip.shared_bytes} that a block "
            f"has on {chip.arch}; ask for less"
        )
