"""Repacking: an operand that the kernel cannot load, or not in vectors, is copied to aligned rows first."""

from dataclasses import replace

import numpy as np

from ..collective.interface import OperandNeeds
from ..core.cost import Steps
from ..core.problem import Operand, Problem
from ..kernels.auxiliary.repack import Floats, Narrow, Realign, Repack
from ..tensors.order import Order
from ..tensors.strided import Rows
from .copies import Lines, copied

WORD = np.dtype(np.uint32)


def repack(problem: Problem, needs: OperandNeeds) -> tuple[Problem, Steps]:
    if not needs.tensor_cores:
        return problem, ()
    # A group starts at any row, and a vector only on 16 bytes. So contiguous lines must not cross the groups.
    a_lines = Lines(problem.a, problem.batch, problem.m, problem.k)
    b_lines = Lines(problem.b.transposed, problem.batch, problem.n, problem.k)
    if problem.k_offsets:
        (a, first), (b, second) = (_repacked(x.transposed, needs, keep_rows=True) for x in (a_lines, b_lines))
        a = a.transposed
    else:
        (a, first), (b, second) = _repacked(a_lines, needs, bool(problem.offsets)), _repacked(b_lines, needs, False)
        b = b.transposed
    return replace(problem, a=a, b=b) if first or second else problem, first + second


def _repacked(lines: Lines, needs: OperandNeeds, keep_rows: bool) -> tuple[Operand, Steps]:
    """The operand with the rows of `lines` contiguous. Unless `keep_rows`, its columns will do in 16 and 64 bits."""
    x = lines.operand
    transposable = x.dtype.itemsize in (2, 8) and not x.interleaved
    any_order = transposable and not keep_rows
    if not x.interleaved and (
        0 in (*lines.batch, lines.rows, lines.length)
        or (transposable and not needs.aligned)
        or lines.are_aligned(needs.whole_vectors)
        or (any_order and lines.transposed.are_aligned(needs.whole_vectors))
    ):
        return x, ()
    across = any_order and lines.lie_across
    lines = lines.transposed if across else lines
    purpose = "to be real" if x.interleaved else "to be aligned" if transposable else "to be K-major"
    copy, step = copied(lines, _program(lines), needs, purpose, x.dtype, lines.length)
    return copy.transposed if across else copy, (step,)


def _program(lines: Lines) -> Repack:
    x = lines.operand
    if x.dtype.itemsize > 2:
        return Floats(x.dtype, Rows(x.interleaved))
    if x.dtype.itemsize == 2:
        order = Order.of(x, lines.rows, lines.length)
        return Realign(WORD) if order.by_rows and order.contiguous else Narrow(WORD, 2)
    transposes = abs(x.row_stride) < abs(x.col_stride) and lines.rows > 1
    x, _, _, length = lines.transposed if transposes else lines
    by_words = x.aligned and x.col_stride == 1 and not any(n % 4 for n in (*x.batch_strides, x.row_stride, length))
    return Narrow(WORD, 1, transposes, by_words)
