"""`split`: an array or a tile as a grid of smaller tiles."""

import operator
from dataclasses import dataclass, replace
from typing import Any

from ..jit import device
from ..jit.generics import Kind, Lowering, Mismatch, Plain, attribute, generic, overloads
from ..jit.literals import Folded
from .kinds import BLOCK, Tile, integer, number_type, require
from .memory import Global, Memory, Shared, window_of


@dataclass(frozen=True)
class Iterator(Kind):
    """The result of `split`. Its value at run time is that of the tile or array that was split."""

    whole: Memory
    piece: Memory

    def __str__(self) -> str:
        return f"an iterator, of which each [row, column] is {self.piece}"

    @device
    def count(self, x: Any) -> tuple[int, int]:
        if self.whole.shape[0]:
            return self.whole.shape[0] // self.piece.shape[0], self.whole.shape[1] // self.piece.shape[1]
        else:
            return -(-x.extents[0] // self.piece.shape[0]), -(-x.extents[1] // self.piece.shape[1])


@device
def _of_matrix(source: Any) -> Any:
    return window_of(source)


@device
def _of_row(source: Any) -> Any:
    return window_of(source[None, :])


@device
def _of_column(source: Any) -> Any:
    return window_of(source[:, None])


@generic
def split(source: Any, rows: Folded, cols: Folded) -> Lowering:
    """An iterator whose `[i, j]` is the `rows` x `cols` tile in row i and column j of `source`.

    `source` is a 2-D array, or a global or shared tile. A 1-D array is one row, or one column if `cols` is 1.
    """
    shape = integer("tiles.split", "rows", rows), integer("tiles.split", "cols", cols)
    opening = None
    if isinstance(source, Plain) and source.ndim in (1, 2):
        if source.ndim == 1 and 1 not in shape:
            raise Mismatch(
                f"tiles.split: source is {source}, for tiles of {shape[0]} x {shape[1]}; "
                "make rows or cols 1, which broadcasts, or pad it with zeros by passing `source[None, :]`"
            )
        opening = _of_matrix if source.ndim == 2 else _of_column if shape[1] == 1 else _of_row
        source = Global(number_type("tiles.split", "source", source, source.dtype), (0, 0), False, source.writable)
    require("tiles.split", "source", source, Memory, "a 1-D or 2-D array, or a global or shared tile")
    vectors = () if isinstance(source, Shared) else (1,)
    for name, length, whole in zip(("rows", "cols"), shape, source.shape, strict=True):
        if length < 1 or (length % BLOCK and length not in vectors):
            or_one = ", or 1" if vectors else ""
            raise Mismatch(f"tiles.split: {name} is {length}; pass a multiple of {BLOCK}{or_one}")
        if whole % length:
            raise Mismatch(f"tiles.split: {name} is {length}, which does not divide {source}; pass a divisor")
    return Lowering(opening, Iterator(source, replace(source, shape=shape)))


def _item(x: Any, index: Any) -> Lowering:
    require("indexing", "the value", x, Iterator, "it to `tiles.split` first, if it is in global or shared memory")
    literals = getattr(index, "constant", None)
    if not isinstance(literals, tuple) or len(literals) != 2:
        raise Mismatch(f"the index of a tile iterator is {index}; use two integers, as in `[row, column]`")
    complaint = ""
    for literal, whole, piece in zip(literals, x.whole.shape, x.piece.shape, strict=True):
        if literal and (literal < 0 or 0 < whole <= literal * piece):
            wanted = f"0 to {whole // piece - 1}" if whole else "0 or more"
            complaint = f"the index of a tile iterator is {literal}; use {wanted}"
    return Lowering(x.piece.piece, x.piece, late_complaint=complaint)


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
    return Lowering(x.count if isinstance(x, Iterator) else _Constant(x.shape).get)


@attribute
def T(x: Any) -> Lowering:
    return Lowering(None, require(".T", "the value", x, Tile, "one tile of it").transposed)
