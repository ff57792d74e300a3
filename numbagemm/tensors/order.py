"""How a matrix lies in memory, for kernels that compile its order and its alignment in."""

from typing import NamedTuple, Self

from ..core.problem import Operand, Problem
from ..core.tensor_map import TMA_ALIGNMENT


class Order(NamedTuple):
    """A matrix's *lines* run along the axis with the shorter stride."""

    by_rows: bool  # whether the lines are rows
    contiguous: bool  # whether the elements of a line are adjacent, in an array that starts on 16 bytes
    # The bytes on which every line starts and ends: 16, 4 for a narrower type, or else an element's. A complex array
    # that starts off 16 bytes may be aligned to no more than its parts.
    alignment: int

    @classmethod
    def of(cls, x: Operand, rows: int, cols: int) -> Self:
        by_rows = bool(abs(x.col_stride) <= abs(x.row_stride) if rows > 1 and cols > 1 else cols > 1)
        y, lines, length = (x, rows, cols) if by_rows else (x.transposed, cols, rows)
        pitches, size = (*y.batch_strides, y.row_stride * (lines > 1)), x.dtype.itemsize
        contiguous = bool(x.aligned and y.col_stride == 1 and all(pitch >= 0 for pitch in pitches))
        ends = [size * count for count in (*pitches, length)]
        units = (unit for unit in (TMA_ALIGNMENT, 4) if unit > size and not sum([end % unit for end in ends]))
        least = size // 2 if x.dtype.kind == "c" and not x.aligned else size
        return cls(by_rows, contiguous, next(units, size) if contiguous else least)


def orders(problem: Problem) -> tuple[Order, Order]:
    """Those of `a` and of the transpose of `b`. Their lines run along K if they are rows."""
    return Order.of(problem.a, problem.m, problem.k), Order.of(problem.b.transposed, problem.n, problem.k)


def are_aligned(problem: Problem) -> bool:
    """Whether all the lines of both operands are whole vectors."""
    return all(order.alignment == TMA_ALIGNMENT for order in orders(problem))
