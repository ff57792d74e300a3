"""The epilogue of a Problem: the operations that it needs, in order, fused into whichever kernel makes the product."""

from dataclasses import dataclass
from typing import Any

from ..core import dtypes
from ..core.problem import Problem
from ..jit import device, int32, unroll
from ..tensors.indexing import Tile
from ..tensors.strided import index
from .activations import Activation
from .amax import Amax
from .complex import ComplexFromReals
from .gate import Gated
from .linear import AddBias, AddC, AddCarry, Alpha, Scales
from .modulo import Modulo
from .operation import Chain, Fragment, Operation, Site, chain
from .output import Saturate, ScaleOut
from .user_function import UserFunction

LAST = Amax, ScaleOut, Saturate  # which also follow a gate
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
    *LAST,
)
PAIR = 2  # the width of a fragment of a tensor core's accumulator


@dataclass(frozen=True)
class Epilogue(Chain):
    """A thread makes `state_words` uint32 registers, and calls `start`, `step` for each fragment, and `end`."""

    input_type: Any  # what accumulators are cast to first
    width: int  # of the fragments that the kernel gives it

    @classmethod
    def of(cls, problem: Problem, width: int, uses_ptx: bool = True) -> "Epilogue":
        number = problem.accumulator
        operations = chain((Gated, *LAST) if problem.gate else OPERATIONS, problem, Site(number, width, 0, uses_ptx))
        return cls(operations, (dtypes.real(number) if problem.complex_as_real else number).type, width)

    @property
    def is_gated(self) -> bool:
        """Whether a fragment brings the gate's accumulators after its own."""
        return any(isinstance(operation, Gated) for operation in self.operations)

    @property
    def output_width(self) -> int:
        return self.operations[-1].output_width if self.operations else self.width

    @property
    def state_words(self) -> int:
        """At least one, as an array of registers cannot be empty."""
        return max(1, sum(operation.state_words for operation in self.operations))

    @device
    def start(self, arguments: Any, state: Any) -> None:
        for i in unroll(len(self.operations)):
            if self.operations[i].state_words:
                self.operations[i].start(arguments[i], state)

    @device
    def step(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        acc, batch, row, cols, inside = fragment
        values = tuple(self.input_type(acc[i]) for i in unroll(self.width * (1 + self.is_gated)))
        return self.through(Fragment(values, batch, row, cols, inside), arguments, state)

    @device
    def end(self, arguments: Any, state: Any) -> None:
        for i in unroll(len(self.operations)):
            if self.operations[i].state_words:
                self.operations[i].end(arguments[i], state)


@device
def pair(acc: tuple[Any, ...], tile: Tile, row: int, col: int, last_col: int, padded: bool) -> Fragment:
    """The Fragment of two accumulators at `row` and `col` of the result. If `padded`, they may lie outside it."""
    inside = tuple((not padded) | (int32(row) < tile.stop) & (int32(col + i) <= last_col) for i in unroll(PAIR))
    cols = tuple(index(min(int32(col + i), last_col)) if padded else col + i for i in unroll(PAIR))
    return Fragment(acc, tile.batch, index(min(int32(row), int32(tile.stop - 1))) if padded else row, cols, inside)
