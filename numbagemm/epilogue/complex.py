"""Complex products as real ones.

Each row of `a`, and each column of `b`, becomes two: its real parts, then its imaginary ones. A 2 x 2 square of the
real product then holds the four sums of one complex element. No number is stored twice, and no main loop knows of it.
"""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from numba import cuda

from ..core import dtypes
from ..core.problem import Operand
from ..jit import device, int32, reinterpret, unroll
from ..tensors.indexing import Tile
from ..tensors.strided import Strided, index, matrix_start
from ..tiles.kinds import ALL_LANES
from .fusion import Epilogue, Terms

ROW_LANES = 4  # that hold one row of a block of sums


def in_real_units(operand: Operand) -> Operand:
    """With the type and strides of its real parts."""
    if operand.dtype.kind != "c":
        return operand
    *batch, rows, cols = (2 * stride for stride in (*operand.batch_strides, operand.row_stride, operand.col_stride))
    return replace(
        operand, dtype=dtypes.real(operand.dtype), batch_strides=tuple(batch), row_stride=rows, col_stride=cols
    )


@dataclass(frozen=True)
class Rows:
    """Finds the real rows of `a`, or of the transpose of `b`, in a Strided that is in real units."""

    doubled: bool

    @device
    def start(self, array: Strided, row: int) -> int:
        return (row >> 1) * array.row_stride + (row & 1) if self.doubled else row * array.row_stride


class Runs(Protocol):
    """A thread's sums, as runs of two neighbours in a row."""

    @property
    def runs(self) -> int: ...
    def place(self, run: int) -> tuple[int, int]: ...


@dataclass(frozen=True)
class Combiner:
    """Makes complex elements of a tile of real sums, applies the epilogue and stores them."""

    layout: Runs
    epilogue: Epilogue

    @property
    def real(self) -> Any:
        return dtypes.real(self.epilogue.accumulator).type

    @device
    def store(self, acc: Any, amax: Any, array: Strided, terms: Terms, tile: Tile, n: int) -> None:
        for run in unroll(self.layout.runs):
            self.store_run(acc, amax, array, terms, tile, n, run)

    @device
    def store_run(self, acc: Any, amax: Any, array: Strided, terms: Terms, tile: Tile, n: int, run: int) -> None:
        """The lanes of even rows have what `a`'s real parts made, and fetch the rest from the row below."""
        upper = tuple(reinterpret(acc[2 * run + i], self.real) for i in unroll(2))
        lower = tuple(cuda.shfl_xor_sync(ALL_LANES, upper[i], ROW_LANES) for i in unroll(2))
        row, col = self.layout.place(run)
        row, col = int32(tile.row + row), int32(tile.col + col)
        if (row & 1 == 0) & (row < tile.stop) & (col < n):
            row, col, total = index(row >> 1), index(col >> 1), complex(upper[0] - lower[1], upper[1] + lower[0])
            value = self.epilogue.apply(total, terms, amax, tile.batch, row, col, True)
            array.data[matrix_start(array, tile.batch) + row * array.row_stride + col * array.col_stride] = value
