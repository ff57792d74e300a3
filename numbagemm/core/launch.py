"""What a kernel asks of a device: a launch, described without addresses so that it can be reused."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .chip import Chip
from .dtypes import DType
from .tensor_map import TensorMap


class Program(Hashable, Protocol):
    """A frozen dataclass of all that shapes a kernel's code. Its repr keys the disk cache."""

    @property
    def name(self) -> str:
        """A profiler shows the kernel as `numbagemm_<name>`. Users filter by that, so it never changes."""

    @property
    def threads(self) -> int: ...

    @property
    def main(self) -> Callable[..., None]: ...


@dataclass(frozen=True)
class Pointer:
    """The address of the call's array `name`, which the kernel indexes as a flat array."""

    name: str
    dtype: DType
    written: bool = False  # which goes without saying for what a launch updates, and its scratch


@dataclass(frozen=True)
class Array:
    """The call's array `name`, as a Numba array."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    written: bool
    codec: Any = None  # decodes and encodes the elements, if Numba cannot compute with their type


@dataclass(frozen=True)
class Mapped:
    """A tensor map of the call's array `name`."""

    name: str
    layout: TensorMap


@dataclass(frozen=True)
class Scalar:
    """The value of the call's number `name`."""

    name: str
    dtype: DType


@dataclass(frozen=True)
class Fixed:
    """A NumPy integer that is compiled in, so that each value makes another kernel."""

    value: Any


class Workspace(NamedTuple):
    """An array that one launch writes for a later one, and that lasts for one call."""

    name: str
    size: int  # in bytes
    purpose: str = ""  # of a copy


@dataclass(frozen=True)
class Launch:
    program: Program
    arguments: tuple[Any, ...]  # NumPy scalars, Fixed ones and the four placeholders, in nested tuples
    blocks: int
    cluster: int = 1
    shared_bytes: int = 0
    pdl: bool = False  # may start before the previous grid ends, as it waits for that itself
    resident: int = 1  # blocks that an SM must have registers for
    workspace: Workspace | None = None
    truncating: int = 0  # if tensor cores truncate its sums: the fewest accumulators that share the K of one
    shifts: tuple[tuple[str, int], ...] = ()  # the arrays that it starts further into, and by how many bytes
    updates: str = "out"  # the array that it writes, if it makes no scratch
    before: tuple["Launch", ...] = ()
    after: tuple["Launch", ...] = ()

    @property
    def sequence(self) -> tuple["Launch", ...]:
        """Those that have work to do, in order."""
        return tuple(launch for launch in (*self.before, self, *self.after) if launch.blocks)

    @property
    def written(self) -> set[str]:
        """The names of the arrays that it may write."""
        leaves: list[Any] = []
        map_arguments(leaves.append, self.arguments)
        marked = {leaf.name for leaf in leaves if isinstance(leaf, Pointer | Array) and leaf.written}
        return marked | {self.workspace.name if self.workspace else self.updates}


class Job(Hashable, Protocol):
    """What a call asks for, with no memory attached."""

    def launch(self, chip: Chip) -> Launch: ...

    def variants(self, chip: Chip) -> dict[Any, Self]:
        """The same work under each Config that is worth timing, its own first."""


def map_arguments(function: Callable[[Any], Any], arguments: Any) -> Any:
    """`arguments` with `function` applied to each leaf, in order."""
    if not isinstance(arguments, tuple):
        return function(arguments)
    rebuild = getattr(arguments, "_make", tuple)
    return rebuild([map_arguments(function, field) for field in arguments])


def fixed(arguments: Any) -> Any:
    """With all their NumPy integers compiled in."""
    return map_arguments(lambda leaf: Fixed(leaf) if isinstance(leaf, np.integer) else leaf, arguments)
