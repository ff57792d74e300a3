"""What a kernel asks of a device: a launch, described without addresses so that it can be reused."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np

from .dtypes import DType
from .isa.descriptors import TensorMap
from .problem import Chip

SCRATCH = "scratch"  # the name of an array that lasts for one call


class Program(Hashable, Protocol):
    """A frozen dataclass of all that shapes a kernel's code. Its repr keys the disk cache."""

    @property
    def threads(self) -> int: ...

    @property
    def main(self) -> Callable[..., None]: ...


@dataclass(frozen=True)
class Pointer:
    """The address of the call's array `name`, which the kernel indexes as a flat array."""

    name: str
    dtype: DType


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


@dataclass(frozen=True)
class Launch:
    program: Program
    arguments: tuple[Any, ...]  # NumPy scalars, Fixed ones and the three placeholders, in nested tuples
    blocks: int
    cluster: int = 1
    shared_bytes: int = 0
    early: bool = False  # may start before the previous grid ends, as it waits for that itself
    resident: int = 1  # blocks that an SM must have registers for
    scratch_bytes: int = 0
    then: "Launch | None" = None  # reads the scratch memory that this one wrote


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
