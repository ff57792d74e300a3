"""An operand or the result as a global tile of `tiles`, with its alignment compiled in."""

from dataclasses import dataclass, replace
from typing import Any

from ...core.dtypes import DType
from ...core.problem import Operand, Problem
from ...jit import device, int32, int64, reinterpret
from ...jit.generics import Lowering, generic
from ...tensors.strided import Strided, matrix_start
from ...tiles.kinds import VECTOR_BYTES
from ...tiles.memory import Global, Window


@dataclass(frozen=True)
class Matrix:
    """A user's kernel tests an array's alignment as it runs. Ours know it, which leaves their loops no branch."""

    dtype: DType
    order: str  # that suits a shared tile of the matrix
    aligned: bool  # whether its lines in that order are made of whole, aligned vectors of 16 bytes

    @classmethod
    def of(cls, operand: Operand, rows: int, cols: int, grouped: bool = False) -> "Matrix":
        """A group may start at any row, so the columns of a `grouped` matrix are never aligned."""

        def aligned(step: int, line_stride: int, lines: int, length: int) -> bool:
            sizes = (*operand.batch_strides, line_stride if lines > 1 else 0, 0 if operand.padded else length)
            return operand.aligned and step == 1 and not any(n * operand.dtype.itemsize % VECTOR_BYTES for n in sizes)

        down, along = operand.row_stride, operand.col_stride
        by_rows, by_columns = aligned(along, down, rows, cols), not grouped and aligned(down, along, cols, rows)
        upright = by_rows or (not by_columns and abs(along) <= abs(down))
        return cls(operand.dtype, "C" if upright else "F", by_rows or by_columns)

    @property
    def transposed(self) -> "Matrix":
        return replace(self, order="F" if self.order == "C" else "C")

    @generic
    def open(self, array: Any, batch: Any, row: Any, col: Any, rows: Any, cols: Any) -> Lowering:
        """For `tiles.split`: one matrix of the batch, from `row` and `col` up to `rows` and `cols`."""
        return Lowering(self.window, Global(self.dtype, (0, 0), False, writable=True))

    @device
    def window(self, array: Strided, batch: Any, row: int, col: int, rows: int, cols: int) -> Window:
        start = matrix_start(array, batch) + row * array.row_stride + col * array.col_stride
        address = reinterpret(array.data, int64) + start * self.dtype.itemsize
        strides = array.row_stride * self.dtype.itemsize, array.col_stride * self.dtype.itemsize
        vectors = self.aligned and self.order == "F", self.aligned and self.order == "C"
        return Window(address, strides, (int32(rows - row), int32(cols - col)), vectors)


def operands(problem: Problem) -> tuple[Matrix, Matrix]:
    b = Matrix.of(problem.b, problem.k, problem.n, bool(problem.k_offsets))
    if problem.k_offsets:
        return Matrix.of(problem.a.transposed, problem.k, problem.m, grouped=True).transposed, b
    return Matrix.of(problem.a, problem.m, problem.k, bool(problem.offsets)), b


def unaligned_operands(problem: Problem) -> int:
    """How many of `a` and `b` the kernel would load one element at a time."""
    return sum(not matrix.aligned for matrix in operands(problem))
