"""A product as planning, lowering and the kernels see it: sizes, strides and types, with no memory attached."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from .dtypes import DOUBLES, FP8, PTX_BYTES, PTX_TYPES, SINGLES, DType
from .tracing import most
from .views import dense

BATCH_AXES = 3  # that a tensor map has room for
SCALE_BLOCK = 128  # the length of K that a block scale covers
LONGEST_CHAIN = 2**16  # of K that one accumulator of a tensor core may sum
FEW_ELEMENTS, DEEP = 512 * 512, 1024  # a result, and a K, with which only split-K fills a chip
MASK_TILE = 128  # the rows and columns of the result that a flag of a mask covers


@dataclass(frozen=True)
class Operand:
    """A batch of matrices. Strides count elements, and are 0 along an axis that is broadcast."""

    name: str  # of the call's array or the workspace that holds it
    dtype: DType
    batch_strides: tuple[int, ...]
    row_stride: int
    col_stride: int
    aligned: bool = True  # whether it starts on a 16-byte boundary
    offset: int = 0  # the bytes from the start of the named array to its own
    padded: bool = False  # whether zeros fill each contiguous line up to 16 bytes, as in a copy
    interleaved: bool = False  # whether its rows (for `b`, columns) are real and imaginary parts in turn
    conjugated: bool = False  # whether the product takes the conjugates of the complex numbers that it holds

    @classmethod
    def row_major(cls, name: str, dtype: DType, batch: tuple[int, ...], rows: int, cols: int) -> "Operand":
        """The operand that fills a new workspace. An axis of `batch` with one matrix is broadcast."""
        *steps, row_stride, _ = (stride // dtype.itemsize for stride in dense((*batch, rows, cols), dtype).strides)
        batch_strides = tuple(step if extent > 1 else 0 for extent, step in zip(batch, steps, strict=True))
        return cls(name, dtype, batch_strides, row_stride, 1)

    @property
    def by_columns(self) -> bool:
        return bool(self.row_stride == 1 != self.col_stride)

    @property
    def transposed(self) -> "Operand":
        return replace(self, row_stride=self.col_stride, col_stride=self.row_stride)


class Scale(NamedTuple):
    """Factors of `a`, or of the transpose of `b`. The array has a row for each `span` rows, and a column for each
    block of K."""

    array: Operand
    span: int  # 1 or SCALE_BLOCK

    @property
    def blocked(self) -> bool:
        """Whether the scale varies along K, and so cannot wait for the epilogue."""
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
    """What the epilogue does after the linear combination."""

    function: Any = None  # the name of an activation, or a user's function
    takes_place: bool = False  # whether the user's function is passed `at` and the extras
    extras: tuple[Extra, ...] = ()
    amax: bool = False
    scale_out: Extra | None = None
    passed: tuple[Extra, ...] = ()  # the values that the user's function captures, and that are not compiled in
    times_c: bool = False  # whether `c` is a gate that was stored, and so multiplies

    @property
    def is_heavy(self) -> bool:
        """Whether it may take many instructions for each element."""
        return self.function not in (None, "relu")


class Gate(NamedTuple):
    """A second `b`. The epilogue's function takes the product with this one, and multiplies the product with `b`."""

    b: Operand
    scale: Scale | None


class RowReduction(NamedTuple):
    """Reduces each row of the product to so many `entries`, which are the columns of `values` and `indices`."""

    op: str
    entries: int
    length: int  # of the caller's rows
    batch: tuple[int, ...]  # as the results count it
    values: Operand | None
    indices: Operand | None
    weights: Operand | None  # with a row for each column of the product

    # What the passes of `lowering` have done to it.
    origin: tuple[int, int, int] = (0, 0, 0)  # of a panel: its first matrix, row and column
    partials: Operand | None = None  # with a column for each run and sharer
    run_length: int = 0  # the columns that one block reduces
    sharers: int = 1  # the warps side by side in a cluster tile

    @property
    def channels(self) -> int:
        """The sums that are made side by side, one for each column of the weights."""
        return self.entries if self.weights else 1


class Fold(NamedTuple):
    """How the last axis of a batch became part of one matrix."""

    into: str  # the caller's "rows" or "columns"
    length: int  # the rows or columns of each matrix
    matrices: int


class Originals(NamedTuple):
    """The float32 operands from which pieces were made, with K along the rows of both."""

    a: Operand
    b: Operand
    k: int
    flags: tuple["Flags", "Flags"]


class Flags(NamedTuple):
    """A byte for each block that made pieces, which tells whether the block met a number that is too large for them."""

    name: str  # of the workspace
    offset: int
    size: int


@dataclass(frozen=True)
class Problem:
    """`out = alpha * a @ b + beta * c + bias` for each matrix of a batch, `a` being m x k and `b` k x n.

    With `offsets`, the last axis of the batch counts groups, and each group makes only its own rows of one `out`.
    With `k_offsets` it counts groups too, and each makes a matrix of its own from its part of the K of `a` and `b`.
    With a `reduction`, nothing is stored in `out`, which only gives the product's type.
    """

    batch: tuple[int, ...]  # at least BATCH_AXES long
    m: int
    n: int
    k: int
    a: Operand
    b: Operand
    out: Operand
    accumulator: DType  # the type that the epilogue computes in
    c: Operand | None = None
    bias: Operand | None = None
    scaled: bool = False  # whether alpha may differ from 1
    scale_a: Scale | None = None
    scale_b: Scale | None = None
    epilogue: EpilogueSpec = EpilogueSpec()
    fast: bool = False  # whether FP8 may accumulate in the tensor cores, and float32 be rounded to TF32
    offsets: Operand | None = None  # as a column
    k_offsets: Operand | None = None  # as a column
    zeroes_gaps: bool = False  # whether rows of no group must be set to zero
    symmetric: bool = False  # whether the caller's `b` is `a` transposed, and the epilogue keeps the result symmetric
    gate: Gate | None = None  # which stays as the caller has it if the problem is transposed
    reduction: RowReduction | None = None

    # What the passes of `lowering` have done to it.
    alpha: str = "alpha"  # the name of the call's number that scales the product
    fold: Fold | None = None
    origin: tuple[int, ...] = ()  # of a panel whose epilogue takes `at`: its first matrix, row and column
    swapped: bool = False  # its rows are the caller's columns
    complex_as_real: bool = False  # `a` and `b` are real, and `m` and `n` are twice those of the complex `out`
    pieces: Originals | None = None  # `a` and `b` are the bfloat16 pieces of these
    k_parts: int = 1  # workspace split-K: the first axis of the batch counts parts, which share out K
    carry: Operand | None = None  # the product of the earlier chunks of K, which the epilogue adds first
    triangle: bool = False  # only the tiles that touch the lower triangle of `out` are computed
    moduli: tuple[int, ...] = ()  # `a`, `b` and `out` are residues, with one of these for each place along batch axis 1
    unless: Operand | None = None  # a flag on the device, which if set calls the product off
    mask: Operand | None = None  # a flag on the device for each tile, which is computed only if that is set

    def __hash__(self) -> int:
        """Planning looks a Problem up once for each Config, so the hash is kept."""
        if "_hash" not in (fields := vars(self)):
            fields["_hash"] = hash(tuple(fields.values()))
        return fields["_hash"]

    def __str__(self) -> str:
        if self.offsets:
            return f"({self.m}, {self.k}) in {self.batch_count} groups @ ({self.k}, {self.n})"
        if self.k_offsets:
            return f"({self.m}, {self.k}) @ ({self.k}, {self.n}) in {self.batch_count} groups along K"
        return f"{self.batch_count} x ({self.m}, {self.k}) @ ({self.k}, {self.n})"

    @property
    def batch_count(self) -> int:
        return math.prod(self.batch)

    @property
    def groups(self) -> Operand | None:
        """The offsets of the groups, of either kind."""
        return self.offsets or self.k_offsets

    @property
    def mean_m(self) -> int:
        """The rows of an average group, or else `m`. It serves to estimate the work."""
        return -(-self.m // most(self.batch_count, 1)) if self.offsets else self.m

    @property
    def mean_k(self) -> int:
        """The K of an average group, or else `k`."""
        return -(-self.k // most(self.batch_count, 1)) if self.k_offsets else self.k

    def tiles(self, tile_m: int, tile_n: int) -> int:
        """The tiles of that size that the whole batch needs, if every group has `mean_m` rows."""
        if self.triangle:
            return self.batch_count * triangle_tiles(self.n, tile_m, tile_n)
        return self.batch_count * -(-self.mean_m // tile_m) * -(-self.n // tile_n)

    @property
    def hermitian(self) -> bool:
        return self.symmetric and self.a.conjugated != self.b.conjugated

    @property
    def out_shape(self) -> tuple[int, int]:
        return (self.m // 2, self.n // 2) if self.complex_as_real else (self.m, self.n)

    @property
    def input_bytes(self) -> int:
        """The bytes of `a` and `b` for one matrix of the batch."""
        return self.mean_k * (self.mean_m * self.a.dtype.itemsize + self.n * self.b.dtype.itemsize)

    @property
    def written_bytes(self) -> int:
        """For each element of the product."""
        return 0 if self.reduction else self.out.dtype.itemsize

    @property
    def moved_bytes(self) -> float:
        """Those of `a`, `b` and the result in the whole batch, without any partial products."""
        rows, cols = self.out_shape
        stored = (self.mean_m if self.offsets else rows) * cols * self.written_bytes if self.k_parts == 1 else 0
        return self.batch_count // self.k_parts * (self.input_bytes + stored)

    @property
    def in_bytes(self) -> bool:
        """Whether the operands are of an 8-bit type that tensor cores take."""
        return self.a.dtype in PTX_BYTES

    @property
    def in_halves(self) -> bool:
        return self.a.dtype in PTX_TYPES

    @property
    def in_doubles(self) -> bool:
        """Whether both operands are float64, or both complex128."""
        return self.a.dtype in DOUBLES and self.a.dtype == self.b.dtype

    @property
    def in_tf32(self) -> bool:
        return self.a.dtype in SINGLES and self.fast

    @property
    def needs_pieces(self) -> bool:
        """Whether tensor cores must take each number as three bfloat16 pieces."""
        return self.a.dtype in SINGLES and not self.fast

    @property
    def is_complex(self) -> bool:
        return self.a.dtype.kind == "c"

    @property
    def is_wide(self) -> bool:
        """Whether the operands are float32 or complex, which no tensor core takes as they are."""
        return self.a.dtype in SINGLES or self.is_complex

    @property
    def blocked(self) -> bool:
        return bool((self.scale_a and self.scale_a.blocked) or (self.scale_b and self.scale_b.blocked))

    @property
    def promotes(self) -> bool:
        """Whether the tensor cores' accumulators must be added to float32 ones after each block of K."""
        return self.blocked or (not self.fast and self.a.dtype in FP8)

    @property
    def truncates(self) -> bool:
        """Whether tensor cores would keep float accumulators to the end of K. They round each addition toward zero."""
        return self.in_halves or self.in_tf32 or (self.a.dtype in FP8 and not self.promotes)

    @property
    def fuses_reduction(self) -> bool:
        """Whether the product is reduced as it is made. One whose K must be split, or with a gate, is stored first."""
        if not self.reduction or self.gate or self.k > LONGEST_CHAIN:
            return False
        return not (self.batch_count * self.m * self.n <= FEW_ELEMENTS) & (self.k >= DEEP)

    @property
    def fuses_gate(self) -> bool:
        """Whether one launch may make both products of a gate."""
        return bool(self.gate and not (self.is_complex or self.needs_pieces) and self.k <= LONGEST_CHAIN)

    @property
    def factors(self) -> tuple["Problem", "Problem"]:
        """Of a problem with a gate: the product with the gate, up to its function; and the product with `b`."""
        assert self.gate
        spec, plain = self.epilogue, replace(self, gate=None)
        function = replace(spec, amax=False, scale_out=None)
        gate = replace(plain, b=self.gate.b, scale_b=self.gate.scale, alpha="gate_alpha", epilogue=function)
        return gate, replace(plain, epilogue=EpilogueSpec(amax=spec.amax, scale_out=spec.scale_out))

    @property
    def transposed(self) -> "Problem":
        """The same work, as `out.T = b.T @ a.T`. Groups of rows have no such form."""
        return replace(
            self,
            m=self.n,
            n=self.m,
            a=self.b.transposed,
            b=self.a.transposed,
            out=self.out.transposed,
            c=self.c and self.c.transposed,
            bias=self.bias and self.bias.transposed,
            mask=self.mask and self.mask.transposed,
            scale_a=self.scale_b,
            scale_b=self.scale_a,
            swapped=not self.swapped,
        )

    def without_epilogue(self, out: Operand) -> "Problem":
        """The bare product, stored in `out`. It keeps the block scales, which belong to the mainloop.

        It need not be symmetric, as only the step that stores the result sees to that.
        """
        scale_a, scale_b = (scale if scale and scale.blocked else None for scale in (self.scale_a, self.scale_b))
        bare = replace(self, out=out, c=None, bias=None, scaled=False, epilogue=EpilogueSpec(), carry=None)
        return replace(bare, scale_a=scale_a, scale_b=scale_b, symmetric=False, gate=None, reduction=None)


def triangle_tiles(side: int, height: int, width: int) -> int:
    """How many tiles of `height` x `width` touch the lower triangle of a matrix of `side` x `side`.

    Column `j` of tiles lacks its first `j * width // height`. Taken a period apart, those are arithmetic series.
    """
    rows, cols, period = -(-side // height), -(-side // width), height // math.gcd(height, width)
    tiles, rise = rows * cols, period * width // height
    for j in range(period):
        count = (cols - j + period - 1) // period
        tiles -= count * (j * width // height) + rise * (count * (count - 1) // 2)
    return tiles
