"""What a call asks of a device: launches and workspaces, described without addresses so that they can be reused."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from .chip import Chip
from .dtypes import DType
from .tensor_map import TensorMap
from .tracing import Size, pinned

WORKSPACE_ALIGNMENT = 256
LARGEST_GRID = 2**31 - 1, 65535, 65535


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
class Wrapper:
    """The base of a Program that runs another."""

    program: Any

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def threads(self) -> int:
        return int(self.program.threads)


@dataclass(frozen=True)
class Pointer:
    """An address `offset` bytes into the array or workspace `name`, from which the kernel indexes a flat array."""

    name: str
    dtype: DType
    written: bool = False  # which goes without saying for the launch's `output`
    offset: int = 0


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
    """A tensor map that starts `offset` bytes into the array or workspace `name`."""

    name: str
    layout: TensorMap
    offset: int = 0
    written: bool = False  # as for a Pointer


@dataclass(frozen=True)
class Scalar:
    """The value of the call's number `name`."""

    name: str
    dtype: DType


GRID = Scalar("grid", np.dtype("V12"))  # three uint32


@dataclass(frozen=True)
class Fixed:
    """A NumPy integer that is compiled in, so that each value makes another kernel."""

    value: Any


@dataclass(frozen=True)
class Launch:
    program: Program
    arguments: tuple[Any, ...]  # NumPy scalars, Fixed ones and the four placeholders, in nested tuples
    blocks: int
    cluster: int = 1
    shared_bytes: int = 0
    pdl: bool = False  # programmatic dependent launch: the grid may start early, and waits for the previous one itself
    resident: int = 1  # the blocks that an SM must have registers for
    output: str = "out"  # the array or workspace that the launch makes
    companion: "Launch | None" = None  # which makes another part of that at the same time, on other SMs
    joins: bool = False  # whether it is a companion, which starts only once the launch before it has done its waiting
    has_grid: bool = False  # whether the call's number GRID stands in for `blocks`

    @property
    def written(self) -> set[str]:
        """The names of the arrays and workspaces that the launch may write."""
        leaves: list[Any] = []
        map_arguments(leaves.append, self.arguments)
        return {self.output} | {x.name for x in leaves if isinstance(x, Pointer | Array | Mapped) and x.written}


class Workspace(NamedTuple):
    """Device memory that one launch writes for a later one, and that lasts for one call."""

    name: str
    size: int  # in bytes
    purpose: str = ""  # of a copy of an operand, as a plan prints it. Other workspaces have none.


def room(workspaces: Iterable[Workspace]) -> int:
    """The bytes of one allocation that holds them all."""
    return sum([size + -size % WORKSPACE_ALIGNMENT for _, size, _ in workspaces])


def largest(workspaces: Iterable[Workspace]) -> tuple[Workspace, ...]:
    """The largest of each name, for launches that use them in turn."""
    return tuple({workspace.name: workspace for workspace in sorted(workspaces)}.values())


class LaunchList(NamedTuple):
    """All that a call runs, in order."""

    launches: tuple[Launch, ...]
    workspaces: tuple[Workspace, ...] = ()

    @classmethod
    def of(cls, *launches: Launch, workspaces: Iterable[Workspace] = ()) -> "LaunchList":
        """Lists each companion after its launch, and leaves out the launches that have no blocks."""
        pairs = ((x, x.companion and replace(x.companion, output=x.output)) for x in launches)
        return cls(tuple(x for pair in pairs for x in pair if x and x.blocks), tuple(workspaces))


class Job(Hashable, Protocol):
    """What a call asks for, with no memory attached."""

    def launches(self, chip: Chip) -> LaunchList: ...

    def variants(self, chip: Chip) -> dict[Any, Self]:
        """The same work under each Config that is worth timing, the job's own first."""


def map_arguments(function: Callable[[Any], Any], arguments: Any) -> Any:
    """`arguments` with `function` applied to each leaf, in order."""
    if not isinstance(arguments, tuple):
        return function(arguments)
    rebuild = getattr(arguments, "_make", tuple)
    return rebuild([map_arguments(function, field) for field in arguments])


def fixed(arguments: Any) -> Any:
    """`arguments` with all their integers compiled in."""

    def fix(leaf: Any) -> Any:
        if type(leaf) is Size:
            return Fixed(leaf.dtype.type(pinned(leaf)))
        return Fixed(leaf) if isinstance(leaf, np.integer) else leaf

    return map_arguments(fix, arguments)
