"""The epilogue of a Problem: the operations that it needs, in order, fused into whichever kernel makes the product."""

from dataclasses import dataclass
from typing import Any

from ..core import dtypes
from ..core.problem import Problem
from ..jit import device, int32, unroll
from ..tensors.indexing import Tile
from ..tensors.strided import index
from .activations import Activation
from .complex import ComplexFromReals
from .linear import AddBias, AddC, AddCarry, Alpha, Scales
from .modulo import Modulo
from .operation import Fragment, Operation, Site
from .output import Saturate, ScaleOut
from .reductions import Amax
from .user_function import UserFunction

OPERATIONS: tuple[type[Operation], ...] = (
    Modulo,
    ComplexFromReals,
    AddCarry,
    Alpha,
    Scales,
    AddC,
    AddBias,
    Activation,
    UserFunction,
    Amax,
    ScaleOut,
    Saturate,
)
PAIR = 2  # the width of a fragment of a tensor core's accumulator


@dataclass(frozen=True)
class Epilogue:
    """A thread makes `state_words` uint32 registers, and calls `start`, `step` for each fragment, and `end`."""

    input_type: Any  # what accumulators are cast to first
    width: int  # of the fragments that the kernel gives it
    operations: tuple[Any, ...]

    @classmethod
    def of(cls, problem: Problem, width: int, uses_ptx: bool = True) -> "Epilogue":
        number = problem.accumulator
        site, operations = Site(number, width, 0, uses_ptx), []
        for kind in OPERATIONS:
            if operation := kind.of(problem, site):
                operations.append(operation)
                site = Site(number, operation.output_width, site.state_at + operation.state_words, uses_ptx)
        return cls((dtypes.real(number) if problem.complex_as_real else number).type, width, tuple(operations))

    def arguments(self, problem: Problem) -> tuple[Any, ...]:
        return tuple(operation.arguments(problem) for operation in self.operations)

    @property
    def output_width(self) -> int:
        return self.operations[-1].output_width if self.operations else self.width

    @property
    def state_words(self) -> int:
        """At least one, as an array of registers cannot be empty."""
        return max(1, sum(operation.state_words for operation in self.operations))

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
    def start(self, arguments: Any, state: Any) -> None:
        for i in unroll(len(self.operations)):
            if self.operations[i].state_words:
                self.operations[i].start(arguments[i], state)

    @device
    def step(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        acc, batch, row, cols, inside = fragment
        result = Fragment(tuple(self.input_type(acc[i]) for i in unroll(self.width)), batch, row, cols, inside)
        for i in unroll(len(self.operations)):
            result = self.operations[i].step(result, arguments[i], state)
        return result

    @device
    def end(self, arguments: Any, state: Any) -> None:
        for i in unroll(len(self.operations)):
            if self.operations[i].state_words:
                self.operations[i].end(arguments[i], state)


@device
def pair(acc: tuple[Any, Any], tile: Tile, row: int, col: int, last_col: int, padded: bool) -> Fragment:
    """The Fragment of two accumulators at `row` and `col` of the result. If `padded`, they may lie outside it."""
    inside = tuple((not padded) | (int32(row) < tile.stop) & (int32(col + i) <= last_col) for i in unroll(PAIR))
    cols = tuple(index(min(int32(col + i), last_col)) if padded else col + i for i in unroll(PAIR))
    return Fragment(acc, tile.batch, index(min(int32(row), int32(tile.stop - 1))) if padded else row, cols, inside)
