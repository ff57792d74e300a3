"""Register tiles: which thread holds which element.

Each warp has a rectangle of the tile, cut into blocks of 8 x 8. In each block of a row-major tile,
lane l holds a run of two elements: columns 2 * (l % 4) and the next, of row l // 4. That is how
tensor cores take `a` and hold the accumulator, and its transpose is how they take `b`. Along an axis of
length 1, every lane and warp holds the same elements.

In an 8-bit tile a block has 16 columns and a run four elements, again as tensor cores take them. As its lanes then hold
other columns than those of a wider tile, only `cast` reads its elements.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ..core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, INT8, PTX_BYTES, PTX_TYPES
from ..isa import conversions, fp8
from ..jit import device, float32, int32, reinterpret, target_chip, uint32
from .kinds import AXES, BLOCK, QUAD, WARP, Tile, thread_among


class Spread(NamedTuple):
    """How one axis is cut into equal `parts` among warps: warp w holds part w // step % parts."""

    parts: int = 1
    step: int = 1

    def crosses(self, other: "Spread") -> bool:
        """Whether each part of this axis meets each part of `other` in some warp."""
        inner, outer = sorted((self, other), key=lambda spread: spread.step)
        return 1 in (self.parts, other.parts) or outer.step == inner.parts * inner.step


@dataclass(frozen=True)
class Fragments(Tile):
    spreads: tuple[Spread, Spread]
    threads: int

    def __str__(self) -> str:
        rows, cols = (spread.parts for spread in self.spreads)
        return f"a {self.size} {self.order} register tile (in {rows} x {cols} parts for {self.threads} threads)"

    @property
    def transposed(self) -> Self:
        return replace(super().transposed, spreads=self.spreads[::-1])

    def collapsed(self, axis: int) -> Self:
        """This tile with a length of 1 along `axis`."""
        if axis:
            return self.transposed.collapsed(0).transposed
        return replace(self, shape=(1, self.shape[1]), spreads=(Spread(), self.spreads[1]))

    @property
    def own(self) -> tuple[int, int]:
        """The shape of one warp's part."""
        return self.shape[0] // self.spreads[0].parts, self.shape[1] // self.spreads[1].parts

    @property
    def fault(self) -> str | None:
        """What to change, if the warps' parts are not made of whole blocks."""
        vectors = self.dtype.itemsize > 1
        for name, length, spread, block in zip(AXES, self.shape, self.spreads, self.block_shape, strict=True):
            if length % (block * spread.parts) and not (vectors and length == 1):
                return (
                    f"give {spread.parts} warp(s) whole blocks of {block} {name} each: "
                    f"use a multiple of {block * spread.parts} {name}{', or 1' * vectors}"
                )
        return None

    @property
    def down(self) -> int:
        """The number of rows of 8 x 8 blocks in one warp's part."""
        return -(-self.own[0] // self.block_shape[0])

    @property
    def across(self) -> int:
        return -(-self.own[1] // self.block_shape[1])

    @property
    def runs(self) -> int:
        """The number of runs that each thread holds. Runs are numbered along the rows of blocks."""
        return self.down * self.across

    @property
    def run_length(self) -> int:
        return min(self.upright.shape[1], self.block_length // QUAD)

    @property
    def run_words(self) -> int:
        return self.words_for(self.run_length)

    @property
    def words(self) -> int:
        return self.runs * self.run_words

    @device
    def parts(self) -> tuple[int, int]:
        """The row and column, in the grid of parts, of the part that this warp holds."""
        warp = thread_among(self.threads) >> 5
        row = uint32(warp) // uint32(self.spreads[0].step) % uint32(self.spreads[0].parts)
        col = uint32(warp) // uint32(self.spreads[1].step) % uint32(self.spreads[1].parts)
        return int32(row), int32(col)

    @device
    def place(self, run: int) -> tuple[int, int]:
        """The row and column where one of this thread's runs starts."""
        (row, col), lane = self.parts(), thread_among(WARP)
        row = row * self.own[0] + (lane >> 2) + run // self.across * BLOCK
        col = col * self.own[1] + self.block_length // QUAD * (lane & 3) + run % self.across * self.block_length
        return int32(row if self.shape[0] > 1 else 0), int32(col if self.shape[1] > 1 else 0)

    @device
    def leads(self) -> bool:
        """Whether this warp stores its part. Of the warps that reuse a part, only the first stores it."""
        if self.spreads[0].parts * self.spreads[1].parts * WARP == self.threads:
            return True
        row, col = self.parts()
        return thread_among(self.threads) >> 5 == row * self.spreads[0].step + col * self.spreads[1].step

    @device
    def get(self, words: Any, row: int, col: int) -> Any:
        """One of this thread's elements, widened to 32 bits or more.

        `row` and `col` count only the thread's own rows and columns. An axis of length 1 broadcasts.
        """
        col = col if self.shape[1] > 1 else 0
        run = (row if self.shape[0] > 1 else 0) * self.across + (col >> 1)
        # Each arm has its own cast: on Python 3.11, Numba would join a uint64 and an int64 as float64.
        if self.dtype == FLOAT16:
            return conversions.widen_half(uint32(words[run] >> 16) if col & 1 else uint32(words[run] & 0xFFFF))
        elif self.dtype == BFLOAT16:
            return reinterpret(uint32(words[run] & 0xFFFF0000) if col & 1 else uint32(words[run] << 16), float32)
        else:
            return reinterpret(words[run * self.run_words + (col & 1)], self.dtype.type)

    @device
    def put(self, words: Any, run: int, first: Any, second: Any) -> None:
        """Round the two elements of a run to the tile's type, and write them to `words`."""
        if self.dtype.itemsize >= 4:
            words[run * self.run_words + self.run_words - 1] = reinterpret(self.dtype.type(second), self.word)
            words[run * self.run_words] = reinterpret(self.dtype.type(first), self.word)
        elif self.dtype.itemsize == 1:  # the two make half a run, and are repeated
            words[run] = self.two_bytes(first, second) * 0x10001
        elif self.dtype == FLOAT16 and target_chip() < 80:
            words[run] = conversions.pack_halves(float32(first), float32(second))
        else:
            words[run] = conversions.pack(float32(first), float32(second), type=PTX_TYPES[self.dtype])

    @device
    def two_bytes(self, first: Any, second: Any) -> int:
        if self.dtype == INT8:
            return uint32(int32(first) & 0xFF | (int32(second) & 0xFF) << 8)
        else:
            return uint32(fp8.pack(float32(first), float32(second), PTX_BYTES[self.dtype]))

    @property
    def widened(self) -> Self:
        """This tile in the type that arithmetic on it gives: float32, or float64 if it has 64 bits."""
        return replace(self, dtype=FLOAT64 if self.dtype.itemsize == 8 else FLOAT32)
