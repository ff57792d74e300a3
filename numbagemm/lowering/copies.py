"""The layout of a copy of an operand, which conversion, pieces and repacking share."""

import math
from dataclasses import replace
from typing import NamedTuple

from ..collective.interface import OperandNeeds
from ..core.dtypes import DType
from ..core.launch import Workspace
from ..core.problem import Operand
from ..core.tensor_map import TMA_ALIGNMENT
from ..core.tracing import most, where
from ..kernels.auxiliary.repack import Copy, Repack
from ..tensors.tma import L2_LINE, tma_fault

MOST_GROWTH = 2  # of an operand, from its padding and its pieces


class Lines(NamedTuple):
    """An operand as `rows` rows of `length` elements in each matrix. Its copy has those rows contiguous."""

    operand: Operand
    batch: tuple[int, ...]
    rows: int
    length: int

    @property
    def transposed(self) -> "Lines":
        return Lines(self.operand.transposed, self.batch, self.length, self.rows)

    @property
    def lie_across(self) -> bool:
        """Whether the operand's columns are closer to contiguous than its rows."""
        return self.length == 1 or (abs(self.operand.row_stride) < abs(self.operand.col_stride) and self.rows > 1)

    def are_aligned(self, whole_vectors: bool) -> bool:
        x = self.operand
        ragged = whole_vectors and not x.padded and self.length * x.dtype.itemsize % TMA_ALIGNMENT
        return not (ragged or x.interleaved or tma_fault(x, self.batch, self.rows, self.length))


def copied(
    lines: Lines, program: Repack, needs: OperandNeeds, purpose: str, dtype: DType, length: int
) -> tuple[Operand, Copy]:
    """The copy that `program` makes of `lines`, whose rows have `length` elements of `dtype`; and the step."""
    x, size = lines.operand, most(length, 1) * dtype.itemsize
    in_l2_lines = (size > L2_LINE) & (size + -size % L2_LINE <= MOST_GROWTH * lines.length * x.dtype.itemsize)
    pitch = size + -size % where(in_l2_lines, L2_LINE, TMA_ALIGNMENT)

    batch = tuple(extent if stride else 1 for extent, stride in zip(lines.batch, x.batch_strides, strict=True))
    name = f"{x.name} {program.verb}"
    copy = Operand.row_major(name, dtype, batch, lines.rows, pitch // dtype.itemsize)
    copy = replace(copy, padded=True, conjugated=x.conjugated)  # no program conjugates, so the product still must
    workspace = Workspace(name, math.prod(batch) * lines.rows * pitch, purpose)
    return copy, Copy(program, x, batch, lines.rows, lines.length, pitch, workspace, needs.pdl)
