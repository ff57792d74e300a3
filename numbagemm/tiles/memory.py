"""Tiles in global and shared memory: where each element lies, and whether it may be touched."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..jit import device, int32, int64, uint32, uint64
from .kinds import BLOCK, VECTOR_BYTES, Tile
from .swizzle import Boxes

BANK_BYTES = 128  # all the banks of shared memory, side by side


class Window(NamedTuple):
    """A global tile at run time, with its axes in the order that they had in the array."""

    address: int
    strides: tuple[int, int]  # in bytes
    extents: tuple[int, int]  # the rows and columns of the tile that lie inside the array
    vectors: tuple[bool, bool]  # whether the lines along this axis are made of whole, aligned runs of 16 bytes


@dataclass(frozen=True)
class Global(Tile):
    """A tile in global memory, whose order in memory is that of its strides. A whole matrix has the shape (0, 0)."""

    writable: bool

    space, is_async = "global", False

    def __str__(self) -> str:
        transposed = " (transposed)" if self.column_major else ""
        read_only = "" if self.writable else " (read-only)"
        return f"a {self.size} global tile{transposed}{read_only}"

    @device
    def address(self, tile: Window, row: int, col: int, contiguous: bool) -> int:
        step = self.dtype.itemsize if contiguous else tile.strides[self.axes[1]]
        return tile.address + row * tile.strides[self.axes[0]] + col * step

    @device
    def holds(self, tile: Window, row: int, col: int) -> bool:
        return (row < tile.extents[self.axes[0]]) & (col < tile.extents[self.axes[1]])

    @device
    def has_vectors(self, tile: Window) -> bool:
        return tile.vectors[self.axes[1]]

    @device
    def piece(self, x: Window, index: Any) -> Window:
        """The tile at `index`, when the larger tile `x` is split into tiles of this shape."""
        first, second = int64(index[self.axes[0]]), int64(index[self.axes[1]])
        first, second = first * self.upright.shape[0], second * self.upright.shape[1]
        extents = (
            _inside(first, self.upright.shape[0], x.extents[0]),
            _inside(second, self.upright.shape[1], x.extents[1]),
        )
        return Window(x.address + first * x.strides[0] + second * x.strides[1], x.strides, extents, x.vectors)


@device
def _inside(start: int, size: int, extent: int) -> int:
    """How much of a piece lies inside the whole. Only a whole array may need 64 bits for its extent."""
    integer = type(extent)
    return int32(min(integer(extent - start), integer(size)) if uint64(start) < uint64(extent) else 0)


@device
def window_of(array: Any) -> Window:
    address, (rows, cols), (down, across) = int64(array.ctypes.data), array.shape, array.strides
    by_columns = (down == array.itemsize) & ((address | across | rows * down) & (VECTOR_BYTES - 1) == 0)
    by_rows = (across == array.itemsize) & ((address | down | cols * across) & (VECTOR_BYTES - 1) == 0)
    return Window(address, (down, across), (rows, cols), (by_columns, by_rows))


class Corner(NamedTuple):
    """A shared tile at run time."""

    line: int  # the address of the first of its rows, or of its columns if it is column-major
    byte: int  # the tile's offset within each of those lines


@dataclass(frozen=True)
class Shared(Tile):
    """A swizzled tile in shared memory, whose lines (rows, or columns if it is column-major) lie `pitch` bytes apart.

    In each line, the elements of whole blocks swap places by the line's number, so that the 8 lines of a block never
    meet in a bank.
    """

    pitch: int
    threads: int

    space = "shared"
    is_async = False  # whether TMA or wgmma may read it, for which a write needs a proxy fence

    def __str__(self) -> str:
        line = self.pitch // self.dtype.itemsize
        cut = f" (cut from lines of {line})" if line > self.upright.shape[1] else ""
        return f"a {self.size} {self.order} shared tile{cut}"

    @property
    def swizzle(self) -> int:
        return math.gcd(self.pitch, BANK_BYTES)

    @device
    def address(self, tile: Corner, row: int, col: int, contiguous: bool) -> int:
        line, byte = (col, row) if self.column_major else (row, col)
        byte = tile.byte + byte * self.dtype.itemsize
        swap = ((line & (BLOCK - 1)) * self.swizzle >> 7) * self.block_length * self.dtype.itemsize
        if self.dtype.itemsize == 8:  # in a read across lines, half a warp takes 32 bytes of every other line
            swap ^= (line & 6) << 4
        within = (byte ^ swap) & (self.swizzle - 1)
        return uint32(tile.line + within + line * self.pitch + (byte & -self.swizzle))

    @device
    def holds(self, tile: Corner, row: int, col: int) -> bool:
        return True

    @device
    def has_vectors(self, tile: Corner) -> bool:
        return not self.column_major

    @device
    def piece(self, x: Corner, index: Any) -> Corner:
        line, byte = int64(index[self.axes[0]]), int64(index[self.axes[1]])
        return Corner(
            int32(x.line + line * (self.upright.shape[0] * self.pitch)),
            int32(x.byte + byte * (self.upright.shape[1] * self.dtype.itemsize)),
        )


@dataclass(frozen=True)
class Swizzled(Shared):
    """A shared tile in TMA's Boxes, or a piece of one. Its `pitch` is that of a box."""

    lines: int  # of a box

    is_async = True

    def __str__(self) -> str:
        return f"a {self.size} {self.order} TMA tile"

    @property
    def boxes(self) -> Boxes:
        return Boxes(self.lines, self.pitch, self.dtype.itemsize)

    @property
    def line_bytes(self) -> int:
        return self.upright.shape[1] * self.dtype.itemsize

    @device
    def start(self, tile: Corner) -> int:
        return int32(tile.line + self.boxes.offset(0, tile.byte))

    @device
    def address(self, tile: Corner, row: int, col: int, contiguous: bool) -> int:
        line, byte = (col, row) if self.column_major else (row, col)
        return uint32(tile.line + self.boxes.offset(line, tile.byte + byte * self.dtype.itemsize))


Memory = Global | Shared
