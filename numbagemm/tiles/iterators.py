"""`split`: an array or a tile as a grid of smaller tiles."""

import operator
from dataclasses import dataclass, replace
from typing import Any

from ..core.dtypes import FP8, DType
from ..jit import device, unroll
from ..jit.generics import Kind, Lowering, Mismatch, Plain, attribute, generic, overloads
from ..jit.literals import Folded
from .fragments import Fragments
from .kinds import BLOCK, Tile, integer, named_type, number_type, require
from .memory import Global, Memory, window_of


class Grid(Kind):
    """A value whose items are tiles, and whose `.shape` counts them."""

    def item(self, index: Any) -> Lowering:
        raise NotImplementedError

    def count(self, x: Any) -> Any:
        raise NotImplementedError


def literals_of(index: Any, length: int) -> tuple[int | None, ...] | None:
    """For an index of `length` integers, each one that is a literal. For any other index, None."""
    literals = getattr(index, "constant", None)
    return literals if isinstance(literals, tuple) and len(literals) == length else None


@dataclass(frozen=True)
class Iterator(Grid):
    """The result of `split`. Its value at run time is that of the tile or array that was split."""

    whole: Memory
    piece: Memory

    def __str__(self) -> str:
        return f"an iterator, of which each [row, column] is {self.piece}"

    def item(self, index: Any) -> Lowering:
        if (literals := literals_of(index, 2)) is None:
            raise Mismatch(f"the index of a tile iterator is {index}; use two integers, as in `[row, column]`")
        return Lowering(self.piece.piece, self.piece, late_complaint=self.complaint(literals))

    def complaint(self, literals: tuple[int | None, ...]) -> str:
        for literal, whole, piece in zip(literals, self.whole.shape, self.piece.shape, strict=True):
            if literal and (literal < 0 or 0 < whole <= literal * piece):
                wanted = f"0 to {whole // piece - 1}" if whole else "0 or more"
                return f"the index of a tile iterator is {literal}; use {wanted}"
        return ""

    @device
    def count(self, x: Any) -> tuple[int, int]:
        if self.whole.shape[0]:
            return self.whole.shape[0] // self.piece.shape[0], self.whole.shape[1] // self.piece.shape[1]
        else:
            return -(-x.extents[0] // self.piece.shape[0]), -(-x.extents[1] // self.piece.shape[1])


@dataclass(frozen=True)
class RegisterIterator(Iterator):
    """The pieces of a register tile, along axes that no warps share out. Its value is that of the tile."""

    whole: Any
    piece: Any

    @classmethod
    def of_tile(cls, x: Fragments, shape: tuple[int, int]) -> "RegisterIterator":
        for name, length, whole, spread in zip(("rows", "cols"), shape, x.shape, x.spreads, strict=True):
            if spread.parts > 1 and length != whole:
                raise Mismatch(f"tiles.split: {name} is {length}, and warps share out those of {x}; pass {whole}")
        return cls(x, replace(x, shape=shape))

    @property
    def words(self) -> int:
        return int(self.whole.words)

    @property
    def word(self) -> Any:
        return self.whole.word

    def item(self, index: Any) -> Lowering:
        literals: Any = literals_of(index, 2)
        if literals is None or None in literals:
            raise Mismatch("the index of a register tile's piece is not two literals; write out each, as in `[0, 1]`")
        whole, piece, complaint = self.whole.upright, self.piece.upright, self.complaint(literals)
        down, across = (0, 0) if complaint else (literals[axis] for axis in self.whole.axes)
        first = down * piece.down * whole.across + across * piece.across
        runs = (first + row * whole.across + col for row in range(piece.down) for col in range(piece.across))
        words = tuple(run * piece.run_words + i for run in runs for i in range(piece.run_words))
        return Lowering(_Selection(words).select, self.piece, late_complaint=complaint)


@dataclass(frozen=True)
class _Selection:
    words: tuple[int, ...]

    @device
    def select(self, x: Any, out: Any) -> None:
        for i in unroll(len(self.words)):
            out[i] = x[self.words[i]]


@dataclass(frozen=True)
class _Opening:
    ndim: int
    is_column: bool
    is_coded: bool

    @device
    def window(self, source: Any) -> Any:
        array = source.bits if self.is_coded else source
        return window_of(array if self.ndim == 2 else array[:, None] if self.is_column else array[None, :])


@generic
def split(source: Any, rows: Folded, cols: Folded, dtype: Folded = None) -> Lowering:
    """An iterator whose `[i, j]` is the `rows` x `cols` tile in row i and column j of `source`.

    `source` is a 2-D array, or a tile. A 1-D array is one row, or one column if `cols` is 1. Numba cannot pass an
    array of FP8 to a `cuda.jit` kernel, so an array of uint8 is read as the 8-bit `dtype`, if that is given.
    """
    shape = integer("tiles.split", "rows", rows), integer("tiles.split", "cols", cols)
    opening = None
    if isinstance(source, Plain) and source.ndim in (1, 2):
        if source.ndim == 1 and 1 not in shape:
            raise Mismatch(
                f"tiles.split: source is {source}, for tiles of {shape[0]} x {shape[1]}; "
                "make rows or cols 1, which broadcasts, or pad it with zeros by passing `source[None, :]`"
            )
        opening = _Opening(source.ndim, shape[1] == 1, source.dtype in [x.name for x in FP8]).window
        source = Global(_element_type(source, dtype), (0, 0), False, source.writable)
    elif dtype is not None:
        raise Mismatch(
            f"tiles.split: dtype is {dtype}, and source is {source}; leave it out, but for an array of uint8"
        )
    require("tiles.split", "source", source, Memory | Fragments, "a 1-D or 2-D array, or a tile")
    vectors, blocks = ((1,), (BLOCK, BLOCK)) if isinstance(source, Global) else ((), source.block_shape)
    for name, length, whole, block in zip(("rows", "cols"), shape, source.shape, blocks, strict=True):
        if length < 1 or (length % block and length not in vectors):
            or_one = ", or 1" if vectors else ""
            raise Mismatch(f"tiles.split: {name} is {length}; pass a multiple of {block}{or_one}")
        if whole % length:
            raise Mismatch(f"tiles.split: {name} is {length}, which does not divide {source}; pass a divisor")
    if isinstance(source, Fragments):
        return Lowering(None, RegisterIterator.of_tile(source, shape))
    return Lowering(opening, Iterator(source, replace(source, shape=shape)))


def _element_type(array: Plain, dtype: Any) -> DType:
    if dtype is None:
        return number_type("tiles.split", "source", array, array.dtype)
    if array.dtype != "uint8" or (named := named_type("tiles.split", dtype)).itemsize > 1:
        raise Mismatch(
            f"tiles.split: dtype is {dtype}, and source is {array}; only uint8 is read as another 8-bit type"
        )
    return named


def _item(x: Any, index: Any) -> Lowering:
    wanted = "it to `tiles.split` first"
    return require("indexing", "the value", x, Grid, wanted).item(index)


def _assignment(x: Any, index: Any, value: Any) -> Lowering:
    raise Mismatch("a tile cannot be assigned to; use `tiles.store(value, tiles_of_array[row, column])`")


overloads(operator.getitem, _item)
overloads(operator.setitem, _assignment)


@dataclass(frozen=True)
class _Constant:
    value: tuple[int, int]

    @device
    def get(self) -> tuple[int, int]:
        return self.value


@attribute
def shape(x: Any) -> Lowering:
    if isinstance(x, Grid):
        return Lowering(x.count)
    return Lowering(_Constant(require(".shape", "the value", x, Tile, "a tile").shape).get)


@attribute
def T(x: Any) -> Lowering:
    return Lowering(None, require(".T", "the value", x, Tile, "one tile of it").transposed)
