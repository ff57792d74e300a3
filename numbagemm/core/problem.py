"""A product as the kernels see it: sizes, strides and types, with no memory attached."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .dtypes import FP8, PTX_BYTES, PTX_TYPES, SINGLES, DType

BATCH_AXES = 3  # what a tensor map has room for
SCALE_BLOCK = 128  # of K that a block scale covers


@dataclass(frozen=True)
class Operand:
    """A stack of matrices. Strides count elements, and are 0 along an axis that is broadcast."""

    name: str  # the argument that it came from
    dtype: DType
    batch_strides: tuple[int, ...]
    row_stride: int
    col_stride: int
    aligned: bool = True  # whether it starts on a 16-byte boundary

    @property
    def by_columns(self) -> bool:
        return self.row_stride == 1 != self.col_stride

    @property
    def transposed(self) -> "Operand":
        return replace(self, row_stride=self.col_stride, col_stride=self.row_stride)


class Scale(NamedTuple):
    """Factors of `a`, or of the transpose of `b`. It has a row for each `span` rows, and a column for each block."""

    array: Operand
    span: int  # 1 or SCALE_BLOCK

    @property
    def blocked(self) -> bool:
        """Whether it varies along K, and so cannot wait for the epilogue."""
        return self.array.col_stride != 0


class Extra(NamedTuple):
    """An array that reaches the epilogue whole, or with no shape a number."""

    name: str
    dtype: DType
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()  # in bytes
    writable: bool = False


@dataclass(frozen=True)
class EpilogueSpec:
    """What becomes of the sum of a product and its other terms."""

    function: Any = None  # the name of an activation, or a user's function
    takes_place: bool = False  # whether that is passed `at` and the extras
    extras: tuple[Extra, ...] = ()
    amax: bool = False
    scale_out: Extra | None = None
    passed: tuple[Extra, ...] = ()  # the values that a user's function captures, and that are not compiled in


class Fold(NamedTuple):
    """How a stack's last axis became part of one matrix."""

    into: str  # the caller's "rows" or "columns"
    length: int  # of those in each matrix
    matrices: int


@dataclass(frozen=True)
class Problem:
    """`out = alpha * a @ b + beta * c + bias` for each matrix of a stack, `a` being m x k and `b` k x n.

    With `offsets`, the stack's last axis counts groups, and each makes only its own rows of one `out`.
    """

    batch: tuple[int, ...]  # at least STACK_AXES long
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Operand
    accumulator: DType  # what the epilogue computes in
    c: Operand | None = None
    bias: Operand | None = None
    scaled: bool = False  # whether alpha may differ from 1
    scale_a: Scale | None = None
    scale_b: Scale | None = None
    epilogue: EpilogueSpec = EpilogueSpec()
    fast: bool = False  # whether FP8 sums may stay in the tensor cores, and float32 be rounded to TF32
    offsets: Operand | None = None  # as a column
    zeroes_gaps: bool = False  # whether rows of no group must be set to zero
    swapped: bool = False  # whether its rows are the caller's columns
    fold: Fold | None = None
    complex_as_real: bool = False  # whether `a` and `b` are real, and `m` and `n` twice those of a complex `out`
    carry: Operand | None = None  # the sums over earlier chunks of K, which are added first

    def __str__(self) -> str:
        if self.offsets:
            return f"({self.m}, {self.k}) in {self.batch_count} groups @ ({self.k}, {self.n})"
        return f"{self.batch_count} x ({self.m}, {self.k}) @ ({self.k}, {self.n})"

    @property
    def batch_count(self) -> int:
        return math.prod(self.batch)

    @property
    def in_bytes(self) -> bool:
        """Whether tensor cores would take its operands as 8-bit types."""
        return self.a.dtype in PTX_BYTES

    @property
    def in_halves(self) -> bool:
        """Whether they would take them as the 16-bit floats that they are."""
        return self.a.dtype in PTX_TYPES

    @property
    def in_pieces(self) -> bool:
        """Whether they would take each number as three bfloat16 ones."""
        return self.a.dtype in SINGLES and not self.fast

    @property
    def in_tf32(self) -> bool:
        return self.a.dtype in SINGLES and self.fast

    @property
    def is_complex(self) -> bool:
        return self.a.dtype.kind == "c"

    @property
    def is_wide(self) -> bool:
        """Whether its numbers are too wide for any tensor core to take as they are: float32, or complex."""
        return self.a.dtype in SINGLES or self.is_complex

    @property
    def blocked(self) -> bool:
        return any(scale and scale.blocked for scale in (self.scale_a, self.scale_b))

    @property
    def promotes(self) -> bool:
        """Whether tensor cores must hand over their sums after each block of K."""
        return self.blocked or (self.a.dtype in FP8 and not self.fast)

    @property
    def truncates(self) -> bool:
        """Whether tensor cores would hold float sums to the end of K. They round each addition toward zero."""
        return self.in_halves or self.in_tf32 or (self.a.dtype in FP8 and not self.promotes)

    @property
    def evened(self) -> "Problem":
        """With groups of equal size, as a stack. It serves to estimate the work."""
        return replace(self, m=-(-self.m // max(self.batch_count, 1)), offsets=None) if self.offsets else self

    @property
    def transposed(self) -> "Problem":
        """The same work, as `out.T = b.T @ a.T`. Groups have no such form."""
        c, bias, carry = (x and x.transposed for x in (self.c, self.bias, self.carry))
        flipped = replace(self, m=self.n, n=self.m, a=self.b.transposed, b=self.a.transposed, out=self.out.transposed)
        flipped = replace(flipped, c=c, bias=bias, carry=carry, scale_a=self.scale_b, scale_b=self.scale_a)
        return replace(flipped, swapped=not self.swapped)
