"""What an epilogue is made of: operations on fragments, each with a start, a step, an end and a state of its own."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

from ..core.dtypes import DType
from ..core.problem import Problem
from ..jit import device, unroll


class Fragment(NamedTuple):
    """Adjacent elements of one row of the result, which one thread holds.

    The coordinates always lie in the result, so loads need no branch. An element of a tile's padding borrows the
    coordinates of the edge, and is not `inside`.
    """

    values: tuple[Any, ...]
    batch: Any
    row: int
    cols: tuple[int, ...]
    inside: tuple[bool, ...]


class Site(NamedTuple):
    """Where an operation stands in its epilogue."""

    number: DType  # the type that the epilogue computes in
    width: int  # of the fragments that reach the operation
    state_at: int  # the operation's first word in the epilogue's state
    uses_ptx: bool  # False in a kernel that must also run in Numba's simulator


@dataclass(frozen=True)
class Operation:
    """One thread calls `start` once, `step` for each of its fragments, and `end` once.

    `arguments` is what the method of that name gave on the host. `state` is the thread's uint32 registers, of which
    the operation owns `state_words` from `site.state_at` on. An operation with no state needs no `start` or `end`.
    """

    site: Site

    state_words: ClassVar[int] = 0
    needs_coordinates: ClassVar[bool] = False  # whether it matters where an element is, or whether it is padding
    reads_much: ClassVar[bool] = False  # whether each element may need a load of its own
    prefetches: ClassVar[bool] = False  # whether it has a `prefetch(arguments, batch, row, col)`

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        """The operation as the problem needs it, or None if the problem does not."""
        raise NotImplementedError

    def arguments(self, problem: Problem) -> Any:
        return ()

    @property
    def number(self) -> Any:
        return self.site.number.type

    @property
    def output_width(self) -> int:
        return self.site.width

    def start(self, arguments: Any, state: Any) -> None:
        raise NotImplementedError

    def step(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        raise NotImplementedError

    def end(self, arguments: Any, state: Any) -> None:
        raise NotImplementedError


class Elementwise(Operation):
    """An operation that has no state, and makes each element from that element alone."""

    @device
    def step(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        x, batch, row, cols, inside = fragment
        values = tuple(
            self.number(self.apply(x[i], arguments, batch, row, cols[i], inside[i])) for i in unroll(self.site.width)
        )
        return Fragment(values, batch, row, cols, inside)

    def apply(self, x: Any, arguments: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        raise NotImplementedError


@dataclass(frozen=True)
class Chain:
    """Operations in a row. Its `arguments` has an item for each."""

    operations: tuple[Any, ...]

    def arguments(self, problem: Problem) -> tuple[Any, ...]:
        return tuple(operation.arguments(problem) for operation in self.operations)

    @property
    def needs_coordinates(self) -> bool:
        return any(operation.needs_coordinates for operation in self.operations)

    @property
    def reads_much(self) -> bool:
        return any(operation.reads_much for operation in self.operations)

    @device
    def prefetch(self, arguments: Any, batch: Any, row: int, col: int) -> None:
        """Bring into the caches what the operations will read of their vectors at these coordinates."""
        for i in unroll(len(self.operations)):
            if self.operations[i].prefetches:
                self.operations[i].prefetch(arguments[i], batch, row, col)

    @device
    def through(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        for i in unroll(len(self.operations)):
            fragment = self.operations[i].step(fragment, arguments[i], state)
        return fragment


def chain(kinds: Iterable[type[Operation]], problem: Problem, site: Site) -> tuple[Operation, ...]:
    """The operations of these kinds that the problem needs, of which the first stands at `site`."""
    operations = []
    for kind in kinds:
        if operation := kind.of(problem, site):
            operations.append(operation)
            site = site._replace(width=operation.output_width, state_at=site.state_at + operation.state_words)
    return tuple(operations)
