"""A warp's product of one slice of K, from staged tiles: on the 16-bit tensor cores, or on the float64 ones.

Both instructions take an operand as blocks of 8 rows, each in two halves of the slice, and give 16 x 8 accumulators.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from numba import cuda

from ...core import dtypes
from ...core.dtypes import BFLOAT16, FLOAT32, FLOAT64
from ...isa import ldmatrix, moves
from ...jit import device, float64, int32, registers, uint32, unroll
from ...tensors.instructions import m16n8k8_doubles, m16n8k16_halves
from .loads import StagedTile

BLOCK = 8  # rows


@dataclass(frozen=True)
class Fragments:
    """A warp's `rows` rows of a staged tile, in registers, in the order in which instructions take them."""

    tile: StagedTile
    rows: int
    is_a: bool
    conjugated: bool

    depth: ClassVar[int]  # of a slice

    @property
    def parts(self) -> int:
        """A complex number has a real part and an imaginary one."""
        return 2 if self.tile.dtype.kind == "c" else 1

    @property
    def count(self) -> int:
        return 2 * self.parts * self.rows // BLOCK

    @property
    def apart(self) -> bool:
        """Whether each part of a number is a row of its own, in a lane of its own, as in a complex `b`."""
        return self.parts == 2 and not self.is_a

    @property
    def together(self) -> int:
        """The parts that a lane loads at once."""
        return 1 if self.apart else self.parts

    @device
    def corner(self, i: int) -> tuple[int, int]:
        """The row and K of the `i`-th half of a block. A real `a` goes two blocks at a time, downwards first."""
        block, half = (i >> 2 << 1 | i & 1, i >> 1 & 1) if self.is_a and self.parts == 1 else (i >> 1, i & 1)
        return int32(block * (BLOCK >> self.apart)), int32(half * (self.depth // 2))

    @device
    def address(self, tile: int, own: tuple[int, int], i: int, k: int) -> tuple[int, int]:
        """Of a half of a block in the slice at `k`, for the lane at `own`: as an address, and a constant to add."""
        row, half = self.corner(i)
        line, place = (row, k + half) if self.tile.k_major else (k + half, row)
        own_line, own_place = own if self.tile.k_major else (own[1], own[0])
        byte = place * self.tile.itemsize
        swizzled = self.tile.offset(own_line, own_place * self.tile.itemsize + (byte & self.tile.swizzle - 1))
        return int32(tile + swizzled), int32(line * self.tile.pitch + (byte & -self.tile.swizzle))


class HalfFragments(Fragments):
    number, depth = uint32, 16

    @property
    def how(self) -> str:
        return "" if self.tile.k_major else ".trans"

    @device
    def own(self, row: int, k: int, lane: int) -> tuple[int, int]:
        """The row and K at which a lane of the warp at `row` and `k` starts. It gives ldmatrix one line."""
        down, along = self.corner(lane >> 3)
        if self.tile.k_major:
            return int32(row + down + (lane & 7)), int32(k + along)
        else:
            return int32(row + down), int32(k + along + (lane & 7))

    @device
    def load(self, fragments: Any, tile: int, own: tuple[int, int], k: int) -> None:
        four = registers(4, uint32)
        for i in unroll(0, self.count, 4):
            address, offset = self.address(tile, own, i, k)
            ldmatrix.load(four, address, offset, 4, self.how)
            fragments[i], fragments[i + 1], fragments[i + 2], fragments[i + 3] = four[0], four[1], four[2], four[3]


class DoubleFragments(Fragments):
    """Of float32, float64 or either complex type. Each number is widened as it is loaded."""

    number, depth = float64, 8

    @property
    def stored(self) -> Any:
        return dtypes.real(self.tile.dtype).type

    @property
    def part_bytes(self) -> int:
        return self.tile.itemsize // self.parts

    @property
    def form(self) -> str:
        return f"{'v2.' * (self.together - 1)}f{8 * self.part_bytes}"

    @device
    def own(self, row: int, k: int, lane: int) -> tuple[int, int]:
        return int32(row + (lane >> 2 + self.apart)), int32(k + (lane & 3))

    @device
    def load(self, fragments: Any, tile: int, own: tuple[int, int], k: int) -> None:
        if self.apart:
            tile = int32(tile + (cuda.threadIdx.x >> 2 & 1) * self.part_bytes)
        for i in unroll(self.count // self.together):
            self.load_one(fragments, tile, own, i, k)

    @device
    def load_one(self, fragments: Any, tile: int, own: tuple[int, int], i: int, k: int) -> None:
        numbers, (address, offset) = registers(self.together, self.stored), self.address(tile, own, i, k)
        moves.load_shared(numbers, address, offset, self.form)
        for part in unroll(self.together):
            fragments[self.together * i + part] = numbers[part]


@dataclass(frozen=True)
class WarpProduct:
    """`b` is complex only if `a` is.

    The 16 rows of an instruction are then the real and the imaginary parts of 8 rows, and its 8 columns those of 4
    complex columns, in turn. So a thread has all the sums of an element, and combines them only at the end.
    """

    a: Any
    b: Any

    @property
    def dtype(self) -> dtypes.DType:
        return FLOAT32 if self.a.tile.itemsize == 2 else FLOAT64

    @property
    def across(self) -> int:
        """The instructions' tiles along a row."""
        return int(self.b.count // 2)

    @property
    def tiles(self) -> int:
        return int(self.a.count // 4 * self.across)

    @device
    def multiply(self, acc: Any, a: Any, b: Any) -> None:
        """Add the product of the fragments of one slice."""
        for i in unroll(self.tiles):
            self.mma(acc, 4 * i, a, 4 * (i // self.across), b, 2 * (i % self.across))

    @device
    def mma(self, acc: Any, to: int, a: Any, i: int, b: Any, j: int) -> None:
        left, sums = (a[i], a[i + 1], a[i + 2], a[i + 3]), (acc[to], acc[to + 1], acc[to + 2], acc[to + 3])
        if self.dtype == FLOAT64:
            sums = m16n8k8_doubles(left, (b[j], b[j + 1]), sums)
        else:
            sums = m16n8k16_halves(left, (b[j], b[j + 1]), sums, self.a.tile.dtype == BFLOAT16)
        acc[to], acc[to + 1], acc[to + 2], acc[to + 3] = sums

    @device
    def element(self, acc: Any, i: int, col: int) -> tuple[float, float]:
        """The parts of a complex element of the tile at `i`. With a real `b`, a thread has two such columns."""
        left, right = -1.0 if self.a.conjugated else 1.0, -1.0 if self.b.conjugated else 1.0
        if self.b.parts == 1:
            return acc[i + col], left * acc[i + col + 2]
        else:
            return acc[i] - left * right * acc[i + 3], right * acc[i + 1] + left * acc[i + 2]
