"""The arrays besides `a` and `b` that enter a product: `c`, the bias and the scales."""

from dataclasses import dataclass
from typing import Any

from ..core.dtypes import DType
from ..core.problem import SCALE_BLOCK, Operand, Problem, Scale
from ..isa import moves
from ..jit import device, int64, reinterpret, unroll
from .codecs import Codec, codec
from .strided import Strided, strided


@dataclass(frozen=True)
class Term:
    """Reads one such array. Strides of 0 and 1 are compiled in, so that a thread loads each value once, and cheaply."""

    codec: Codec
    number: DType  # what it is read as
    batch_axes: int
    row_stride: int | None = None
    col_stride: int | None = None
    span: int = 1  # rows of the product for each of its own

    @classmethod
    def of(cls, operand: Operand, number: DType, span: int = 1) -> "Term":
        rows, cols = (stride if stride in (0, 1) else None for stride in (operand.row_stride, operand.col_stride))
        return cls(codec(operand.dtype), number, len(operand.batch_strides), rows, cols, span)

    @property
    def shift(self) -> int:
        return self.span.bit_length() - 1

    @property
    def uniform(self) -> bool:
        """Whether the rows of a block share a value."""
        return self.row_stride == 0 or self.span == SCALE_BLOCK

    @device
    def offset(self, array: Strided, batch: Any, row: int, col: int) -> int:
        offset = (row >> self.shift) * (array.row_stride if self.row_stride is None else self.row_stride)
        for axis in unroll(self.batch_axes):  # a loop, inlined for each element, would take seconds to compile
            offset += batch[axis] * array.batch_strides[axis]
        return offset + col * (array.col_stride if self.col_stride is None else self.col_stride)

    @device
    def read(self, array: Strided, batch: Any, row: int, col: int) -> Any:
        return self.number.type(self.codec.decode(array.data[self.offset(array, batch, row, col)]))

    @device
    def prefetch(self, array: Strided, batch: Any, row: int, col: int) -> None:
        moves.prefetch(
            reinterpret(array.data, int64) + self.offset(array, batch, row, col) * self.codec.storage.itemsize
        )


@dataclass(frozen=True)
class One:
    """Stands in for a scale that is absent, or that applies elsewhere. To multiply by it takes no instruction."""

    number: DType

    uniform = True

    @device
    def read(self, array: Any, batch: Any, row: int, col: int) -> Any:
        return self.number.type(1)

    @device
    def prefetch(self, array: Any, batch: Any, row: int, col: int) -> None:
        pass


Factor = Term | One


def factor(scale: Scale | None, number: DType, blocked: bool) -> Factor:
    """The reader of a scale. A mainloop asks for the scales that are `blocked`, and the epilogue for the rest."""
    return Term.of(scale.array, number, scale.span) if scale and scale.blocked == blocked else One(number)


def argument(array: Operand | Scale | None) -> Any:
    """The array as a Strided, or () if it is absent."""
    return strided(array.array if isinstance(array, Scale) else array) if array else ()


def block_factors(problem: Problem, number: DType) -> tuple[Factor, Factor]:
    """The factors of `a` and of `b` that a mainloop applies."""
    return factor(problem.scale_a, number, blocked=True), factor(problem.scale_b, number, blocked=True)


def block_scales(problem: Problem) -> tuple[Any, ...]:
    """The arguments for a mainloop's factors of `a` and of `b`, and of any gate."""
    scales = problem.scale_a, problem.scale_b, *([problem.gate.scale] if problem.gate else [])
    return tuple([argument(scale) if scale and scale.blocked else () for scale in scales])
