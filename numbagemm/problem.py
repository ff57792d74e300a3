"""A product as the kernels see it: sizes, strides and types, with no memory attached."""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple

from . import dtypes
from .dtypes import DType

STACK_AXES = 3  # what a tensor map has room for
# The KiB of shared memory that a block may have, by capability, from the CUDA programming guide. Other chips have 99.
SHARED_KIBIBYTES = {(7, 5): 64, (8, 0): 163, (8, 7): 163, (9, 0): 227, (10, 0): 227, (10, 3): 227}


@dataclass(frozen=True)
class Operand:
    """A stack of matrices. Strides count elements, and are 0 along an axis that is broadcast."""

    name: str  # the argument that it came from
    dtype: DType
    stack_strides: tuple[int, ...]
    row_stride: int
    col_stride: int
    aligned: bool = True  # whether it starts on a 16-byte boundary

    @property
    def transposed(self) -> "Operand":
        return replace(self, row_stride=self.col_stride, col_stride=self.row_stride)


@dataclass(frozen=True)
class Problem:
    """`out = alpha * a @ b + beta * c` for each matrix of a stack, `a` being m x k and `b` k x n."""

    stack: tuple[int, ...]  # at least STACK_AXES long
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Operand
    c: Operand | None = None
    scaled: bool = False  # whether alpha may differ from 1

    def __str__(self) -> str:
        return f"{self.batches} x ({self.m}, {self.k}) @ ({self.k}, {self.n})"

    @property
    def batches(self) -> int:
        return math.prod(self.stack)

    @property
    def accumulator(self) -> DType:
        return dtypes.accumulator(self.a.dtype, self.b.dtype, self.out.dtype)

    @property
    def transposed(self) -> "Problem":
        """The same work, as `out.T = b.T @ a.T`."""
        a, b, out, c = self.b.transposed, self.a.transposed, self.out.transposed, self.c and self.c.transposed
        return replace(self, m=self.n, n=self.m, a=a, b=b, out=out, c=c)


class Chip(NamedTuple):
    """What planning needs to know of a GPU."""

    name: str
    capability: tuple[int, int]
    sm_count: int
    runs_ptx: bool = True

    @property
    def arch(self) -> str:
        major, minor = self.capability
        return f"sm_{major}{minor}{'a' if major in (9, 10) else ''}"

    @property
    def shared_bytes(self) -> int:
        return SHARED_KIBIBYTES.get(self.capability, 99) * 1024
