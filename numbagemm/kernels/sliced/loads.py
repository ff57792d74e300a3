"""Copies tiles of `a` and `b` of any strides and alignment to shared memory, with cp.async."""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ...core.dtypes import DType
from ...core.tracing import bit_ceil
from ...isa import barriers, cp_async, moves
from ...jit import device, divide, int32, int64, registers, reinterpret, uint32, unroll
from ...tensors.loads import LOAD_16
from ...tensors.strided import Strided, index, matrix_start
from ...tiles.kinds import VECTOR_BYTES

BANKS = 128  # bytes


class Cursor(NamedTuple):
    """What one thread needs to copy its share of each stage."""

    source: int  # the address of its first unit, at the start of K
    line_stride: int  # in bytes
    element_stride: int
    line: int  # of that unit, in the tile
    place: int  # the bytes of the line that come before that unit
    skew: int  # the bytes by which its lines start after an aligned vector
    rows: int  # of the tile that lie inside the operand
    tail: int  # the address of the vector in which the operand ends, if it does not fill it


@dataclass(frozen=True)
class StagedTile:
    """`rows` rows of `a`, or columns of `b`, by `depth` of K. Its lines are those of the operand, swizzled.

    A thread copies *units* as long as the lines' alignment. cp.async cannot copy 2 bytes, so a line that is aligned
    to no more is copied as the vectors that cover it, and then realigned. The last of them lands after the tile.
    The operand's *tail* is loaded by elements, as compute-sanitizer takes a copy of part of a vector for all of it.

    Zeros follow the end of K. Rows past the operand's edge are not copied, as they reach no result that is stored.
    """

    dtype: DType
    rows: int
    depth: int
    k_major: bool
    alignment: int
    threads: int
    prefetches: bool = False  # whether `copy` only brings the units into L2

    @property
    def prefetching(self) -> Self:
        return replace(self, prefetches=True)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def realigns(self) -> bool:
        return self.alignment == 2

    @property
    def unit(self) -> int:
        return VECTOR_BYTES if self.realigns else self.alignment

    @property
    def lines(self) -> int:
        return self.rows if self.k_major else self.depth

    @property
    def pitch(self) -> int:
        return (self.depth if self.k_major else self.rows) * self.itemsize

    @property
    def size(self) -> int:
        return self.lines * (self.pitch + VECTOR_BYTES * self.realigns)

    @property
    def width(self) -> int:
        """The bytes that a warp reads from each of the lines that share a pass through the banks."""
        return VECTOR_BYTES if self.itemsize == 2 else 4 * self.itemsize if self.k_major else 32

    @property
    def swizzle(self) -> int:
        """The bytes of a line within which the swizzle moves them. Padding would slow cp.async."""
        return math.gcd(self.pitch, BANKS)

    @property
    def lanes(self) -> int:
        """The threads that share a line. All the lines of one thread have the same swizzle and skew."""
        most = self.threads * self.width // BANKS
        return min(bit_ceil(self.pitch // self.unit), most, 32 if self.realigns else most)

    @property
    def span(self) -> int:
        """The bytes of a line that its threads copy at once."""
        return self.lanes * self.unit

    @property
    def at_once(self) -> int:
        """The lines that the block copies at once."""
        return self.threads // self.lanes

    @property
    def passes(self) -> int:
        return -(-self.lines // self.at_once)

    @property
    def spans(self) -> int:
        return -(-self.pitch // self.span)

    @property
    def cache(self) -> str:
        return "cg" if self.unit == VECTOR_BYTES else "ca"

    @device
    def offset(self, line: int, byte: int) -> int:
        """Where that byte of that line lies in the tile."""
        turn = uint32(line) // (BANKS // self.swizzle) * self.width & (self.swizzle - 1)
        return int32(line * self.pitch + (byte ^ turn))

    @device
    def open(self, array: Strided, batch: Any, row: int, stop: int, k: int, tail: int, thread: int) -> Cursor:
        """A thread's Cursor for the tile at `row` and `k` of a matrix with `stop` rows. `tail` is an offset."""
        line, lane = divide(thread, int32(self.lanes))
        line_stride = (array.row_stride if self.k_major else array.col_stride) * self.itemsize
        step = 1 if self.unit > self.itemsize else array.col_stride if self.k_major else array.row_stride
        start = matrix_start(array, batch) + index(row) * array.row_stride + index(k) * array.col_stride
        part = lane * self.unit & (self.itemsize - 1) if self.unit < self.itemsize else 0  # of a complex number
        along = (lane * self.unit - part) * step + part
        data = reinterpret(array.data, int64)
        source = data + start * self.itemsize + line * line_stride + along
        skew = int32(source & (VECTOR_BYTES - 1) if self.realigns else 0)
        rows = min(int32(stop - row), int32(self.rows))
        return Cursor(source - skew, line_stride, step, line, int32(lane * self.unit), skew, rows, data + tail)

    @device
    def stage(self, cursor: Cursor, k: int, k_left: int) -> tuple[int, int, int]:
        """For the stage that begins `k` along K, from where `k_left` remain: the address of this thread's first unit,
        and the lines and the bytes of a line that exist from there on."""
        along = cursor.element_stride * self.itemsize if self.k_major else cursor.line_stride
        source, depth = cursor.source + index(k) * along, min(k_left, int32(self.depth))
        lines = int32((cursor.rows if self.k_major else depth) - cursor.line)
        length = int32((depth if self.k_major else cursor.rows) * self.itemsize + cursor.skew - cursor.place)
        return source, lines, length

    @device
    def copy(self, cursor: Cursor, tile: int, k: int, k_left: int, share: int, shares: int) -> None:
        """Start one of so many shares of a stage."""
        source, lines, length = self.stage(cursor, k, k_left)
        for i in unroll(self.passes * self.spans):
            if i * shares // (self.passes * self.spans) == share:
                line, place = i // self.spans * self.at_once, i % self.spans * self.span
                target = tile + self.offset(cursor.line, cursor.place + place % self.swizzle)
                offset, inside = line * self.pitch + place - place % self.swizzle, cursor.place + place < self.pitch
                self.copy_unit(cursor, target, offset, source, line, place, lines, length, inside)
        if self.realigns:  # noqa: SIM102  (it is folded)
            if share == shares - 1:
                target = tile + self.lines * self.pitch + cursor.line * VECTOR_BYTES
                for line in unroll(0, self.lines, self.at_once):
                    first = cursor.place == 0
                    self.copy_unit(cursor, target, line * VECTOR_BYTES, source, line, self.pitch, lines, length, first)

    @device
    def load_tail(self, cursor: Cursor, tile: int, k: int, k_left: int) -> None:
        """Load the vectors that `copy` left out. It waits for memory, so it comes after the stage's copies."""
        if not self.realigns:
            return
        source, lines, length = self.stage(cursor, k, k_left)
        line = int32((lines - 1) & -self.at_once)  # this thread's last
        place = cursor.tail - source - line * cursor.line_stride
        while line >= 0 and place <= self.pitch - cursor.place:  # short lines may share the tail
            if 0 <= place < length and int32(place) & (self.span - 1) == 0:
                target = int32(tile + self.vector(int32(cursor.line + line), int32(cursor.place + place)))
                self.load_elements(target, cursor.tail, int32(length - place))
            line, place = int32(line - self.at_once), place + self.at_once * cursor.line_stride

    @device
    def vector(self, line: int, byte: int) -> int:
        """Where a vector that covers a line lands."""
        return self.offset(line, byte) if byte < self.pitch else int32(self.lines * self.pitch + line * VECTOR_BYTES)

    @device
    def load_elements(self, target: int, source: int, length: int) -> None:
        """Fill a vector with `length` bytes, and then zeros."""
        words = registers(4, uint32)
        halves = tuple(LOAD_16.or_zero(source + 2 * i, 2 * i < length) for i in unroll(VECTOR_BYTES // 2))
        for i in unroll(4):
            words[i] = halves[2 * i] | halves[2 * i + 1] << 16
        moves.store_shared(words, target, 0, "v4.b32")

    @device
    def copy_unit(
        self,
        cursor: Cursor,
        target: int,
        offset: int,
        source: int,
        line: int,
        place: int,
        lines: int,
        length: int,
        wanted: bool,
    ) -> None:
        """Copy the unit that is `line` and `place` past this thread's first, past which `lines` and `length` exist."""
        source += line * cursor.line_stride + place * cursor.element_stride
        exists = line < lines, place < length
        if self.k_major:
            read, wanted = exists[1], wanted & exists[0]
        else:
            read, wanted = exists[0], wanted & exists[1] & (self.at_once <= self.lines or cursor.line < self.lines)
        if self.prefetches:
            if wanted & read:
                moves.prefetch(source)
        elif self.realigns:
            wanted &= not read or source != cursor.tail
            cp_async.copy_part(target, offset, source, min(int32(length - place), VECTOR_BYTES) if read else 0, wanted)
        else:
            cp_async.copy_unit(target, offset, source, read, wanted, self.unit, self.cache)

    @device
    def realign(self, cursor: Cursor, tile: int) -> None:
        """Move each line that this warp has copied back by its skew, once the warp's copies have landed."""
        if self.realigns:
            barriers.sync_warp()
            for place in unroll(0, self.pitch, self.span):
                self.realign_span(cursor, tile, int32(cursor.place + place))

    @device
    def realign_span(self, cursor: Cursor, tile: int, place: int) -> None:
        lines = int32((cursor.rows if self.k_major else self.lines) - cursor.line) if place < self.pitch else int32(0)
        own, following = (tile + self.offset(cursor.line, place), tile + self.offset(cursor.line, place + VECTOR_BYTES))
        pitch = self.pitch
        if place + VECTOR_BYTES == self.pitch:
            following, pitch = tile + self.lines * self.pitch + cursor.line * VECTOR_BYTES, VECTOR_BYTES
        vectors = tuple(
            self.shifted(int32(own + line * self.pitch), int32(following + line * pitch), cursor.skew, line < lines)
            for line in unroll(0, self.lines, self.at_once)
        )
        barriers.sync_warp()
        words = registers(4, uint32)
        for line in unroll(0, self.lines, self.at_once):
            words[0], words[1], words[2], words[3] = vectors[line // self.at_once]
            moves.store(words, int32(own + line * self.pitch), line < lines, "shared", "v4.b32")

    @device
    def shifted(self, own: int, following: int, skew: int, wanted: bool) -> Any:
        """The 16 bytes that start `skew` into two vectors. Registers take no run-time index, so it selects."""
        low, high = registers(4, uint32), registers(4, uint32)
        for i in unroll(4):
            low[i] = high[i] = 0  # left undefined, each would wait for the load before
        moves.load(low, own, wanted, "shared", "v4.b32")
        moves.load(high, following, wanted, "shared", "v4.b32")
        eight = tuple(low[i] if i < 4 else high[i - 4] for i in unroll(8))
        six = tuple(eight[i + 2] if skew & 8 else eight[i] for i in unroll(6))
        five = tuple(six[i + 1] if skew & 4 else six[i] for i in unroll(5))
        return tuple(moves.funnel_shift(five[i], five[i + 1], skew << 3) for i in unroll(4))
