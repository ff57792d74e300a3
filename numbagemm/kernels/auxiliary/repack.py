"""The kernels that copy an operand: to repack it, to cut it into pieces, or to convert its type.

A block reads a tile in the order that it has in memory, and writes it from shared memory along the rows of the copy.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

from numba import cuda

from ...collective.pdl import with_pdl
from ...core.chip import Chip
from ...core.cost import LAUNCH, PDL_LAUNCH, Estimate, byte_time, clock_slowdown
from ...core.dtypes import BFLOAT16, FLOAT16, INT8, DType
from ...core.launch import Launch, Pointer, Workspace
from ...core.problem import Flags, Operand
from ...core.tracing import as_int32
from ...isa import conversions, moves
from ...jit import device, divide, float32, int32, int64, pointer, registers, reinterpret, uint32, unroll
from ...tensors.codecs import Codec
from ...tensors.indexing import batch_coordinates
from ...tensors.loads import LOAD_16, LOAD_32, Load
from ...tensors.strided import Rows, Strided, matrix_start, strided
from ...tiles import pieces
from ...tiles.pieces import PIECES, SLICE

SIDE, WORDS = 128, 32  # of a tile: its rows, and the words in each. A word is four bytes, or one wider number.
LINES = 16  # words that each thread reads
VECTORS = 2  # that each thread of `Realign` writes
BLOCK, WIDE_BLOCK = 456, 680  # an SM's nanoseconds for each block, and if its words have 8 bytes or more, on an H100


class RepackParams(NamedTuple):
    source: Strided
    target: Any
    batch: tuple[int, ...]
    rows: int
    k: int
    words: int  # in a row of the target, which ends in zeros
    first_block: int  # those before it make another copy


@dataclass(frozen=True)
class Repack:
    unit: DType  # of a word

    name = "repack"

    threads = WORDS * SIDE // LINES
    written: ClassVar[int] = WORDS  # words of the target, for each row of a tile
    verb: ClassVar[str] = "repacked"  # which names the copy

    def as_read(self, source: Operand) -> Operand:
        return source

    def blocks(self, matrices: int, rows: int, words: int) -> int:
        return matrices * -(-rows // SIDE) * -(-words // self.written)

    @device
    def main(self, params: RepackParams) -> None:
        shared = pointer(cuda.shared.array(SIDE * (WORDS + 1), self.unit.type))
        matrix, down, across = self.locate(params)
        warp, lane = divide(int32(cuda.threadIdx.x), int32(WORDS))
        top, start = int32(down * SIDE), matrix_start(params.source, batch_coordinates(matrix, params.batch))
        self.gather(shared, params, start, top, across, warp, lane)
        cuda.syncthreads()
        line, left = int32(warp * LINES), int32(across * self.written)
        at = (int64(matrix) * params.rows + top + line) * params.words + left
        self.write(shared, params, at, line, lane, int32(params.rows - top - line), int32(params.words - left))

    @device
    def locate(self, params: RepackParams) -> tuple[int, int, int]:
        """This block's matrix, and the number of its tile down that and across it."""
        tiles_across = divide(int32(params.words + (self.written - 1)), int32(self.written))[0]
        rest, across = divide(int32(cuda.blockIdx.x - params.first_block), tiles_across)
        matrix, down = divide(rest, divide(int32(params.rows + (SIDE - 1)), int32(SIDE))[0])
        return matrix, down, across

    def gather(
        self, shared: Any, params: RepackParams, start: int, top: int, across: int, warp: int, lane: int
    ) -> None:
        raise NotImplementedError

    @device
    def slot(self, row: int, word: int) -> int:
        return uint32(row * (WORDS + 1) + word)

    @device
    def write(self, shared: Any, params: RepackParams, at: int, line: int, lane: int, rows: int, words: int) -> None:
        """Write a warp's LINES rows, from `at` in the target. Only so many `rows` and `words` lie inside it."""
        rows = rows if lane < words else int32(0)
        for i in unroll(LINES):
            if i < rows:
                params.target[at + lane + i * params.words] = shared[self.slot(line + i, lane)]


@dataclass(frozen=True)
class Narrow(Repack):
    """Moves numbers of 1 or 2 bytes unchanged. The source's rows are the lines that it has in memory."""

    size: int
    transposes: bool = False  # whether the lines cross K, which only bytes need undone
    by_words: bool = False  # whether they are made of whole, aligned ones

    def as_read(self, source: Operand) -> Operand:
        """The source with one type for each size, so that one kernel serves them all."""
        return replace(source.transposed if self.transposes else source, dtype=INT8 if self.size == 1 else BFLOAT16)

    @property
    def loading(self) -> Load:
        return Load("b32" if self.by_words else f"u{8 * self.size}")

    @device
    def gather(
        self, shared: Any, params: RepackParams, start: int, top: int, across: int, warp: int, lane: int
    ) -> None:
        start = reinterpret(params.source.data, int64) + start * self.size
        left, line, place = int32(across * (SIDE // self.size)), int32(warp * LINES), int32(4 // self.size * lane)
        if self.transposes:
            words = self.read(params.source, start, int32(left + line), int32(top + place), params.k, params.rows)
            for i in unroll(LINES):
                word = column(words[i & -4], words[(i & -4) + 1], words[(i & -4) + 2], words[(i & -4) + 3], i % 4)
                shared[self.slot(place + i % 4, warp * (LINES // 4) + i // 4)] = word
        else:
            words = self.read(params.source, start, int32(top + line), int32(left + place), params.rows, params.k)
            for i in unroll(LINES):
                shared[self.slot(line + i, lane)] = words[i]

    @device
    def slot(self, row: int, word: int) -> int:
        """A word's place in shared memory, such that neither a row nor every fourth row of a column meets itself in a
        bank.
        """
        return uint32(row * WORDS + (word ^ row >> 2))

    @device
    def read(self, source: Strided, start: int, line: int, place: int, lines: int, length: int) -> Any:
        """A word from each of LINES lines. Past the edges they are zeros."""
        start += (line * source.row_stride + place * source.col_stride) * self.size
        lines, length = int32(lines - line), int32(length - place)
        return tuple(
            self.word(start + i * self.size * source.row_stride, source.col_stride, length if i < lines else int32(0))
            for i in unroll(LINES)
        )

    @device
    def word(self, address: int, stride: int, length: int) -> int:
        word = uint32(0)
        for i in unroll(1 if self.by_words else 4 // self.size):
            loaded = self.loading.or_zero(address + i * self.size * stride, i < length)
            word = uint32(word | uint32(loaded << 8 * self.size * i))
        return word


class Realign(Repack):
    """Moves contiguous lines of 2-byte numbers, of an array that starts on 16 bytes, through registers."""

    def as_read(self, source: Operand) -> Operand:
        return replace(source, dtype=BFLOAT16)

    def blocks(self, matrices: int, rows: int, words: int) -> int:
        return matrices * -(-rows * (words // 4) // (VECTORS * self.threads))

    @device
    def main(self, params: RepackParams) -> None:
        across = int32(params.words >> 2)
        count = int32(params.rows * across)
        blocks = divide(int32(count + (VECTORS * self.threads - 1)), int32(VECTORS * self.threads))[0]
        matrix, block = divide(int32(cuda.blockIdx.x - params.first_block), blocks)
        first, source = int32(block * (VECTORS * self.threads) + cuda.threadIdx.x), params.source
        start = reinterpret(source.data, int64) + 2 * matrix_start(source, batch_coordinates(matrix, params.batch))
        loaded = tuple(self.load(params, start, int32(first + i * self.threads), across) for i in unroll(VECTORS))
        target, words = reinterpret(params.target, int64) + 16 * (int64(matrix) * count + first), registers(4, uint32)
        for i in unroll(VECTORS):
            words[0], words[1], words[2], words[3] = self.vector(loaded[i][0], loaded[i][1], loaded[i][2], loaded[i][3])
            moves.store(words, target + 16 * i * self.threads, first + i * self.threads < count, "global", "v4.b32")

    @device
    def load(self, params: RepackParams, start: int, number: int, across: int) -> Any:
        """The aligned words that cover a vector of the copy. Half of one may end the line, and zeros follow that."""
        row, place = divide(number, across)
        address = start + 2 * row * params.source.row_stride + 16 * place
        skew = int32(address & 2)
        left = int32(min(params.k - 8 * place, 8) if row < params.rows else 0)
        end = int32(2 * left + skew if left > 0 else 0)
        words = tuple(LOAD_32.or_zero(address - skew + 4 * i, 4 * i + 4 <= end) for i in unroll(4))
        return words, LOAD_16.or_zero(address - skew + (end - 2), end & 2), end, skew

    @device
    def vector(self, words: Any, half: int, end: int, skew: int) -> Any:
        five = tuple(half if end >> 2 == i else words[i] if i < 4 else uint32(0) for i in unroll(5))
        return tuple(moves.funnel_shift(five[i], five[i + 1], skew << 3) for i in unroll(4))


@device
def column(a: int, b: int, c: int, d: int, i: int) -> int:
    """Byte `i` of each of four words."""
    a, b, c, d = int64(a) >> 8 * i, int64(b) >> 8 * i, int64(c) >> 8 * i, int64(d) >> 8 * i
    return uint32(a & 0xFF | (b & 0xFF) << 8 | (c & 0xFF) << 16 | d << 24)


@dataclass(frozen=True)
class Floats(Repack):
    rows: Rows

    @device
    def gather(
        self, shared: Any, params: RepackParams, start: int, top: int, across: int, warp: int, lane: int
    ) -> None:
        source, left, numbers = params.source, int32(across * WORDS), registers(LINES, self.unit.type)
        if abs(source.row_stride) < abs(source.col_stride) and params.rows > 1:
            (k, row), down, along = divide(int32(cuda.threadIdx.x), int32(SIDE)), int32(0), int32(self.threads // SIDE)
        else:
            row, k, down, along = warp, lane, int32(self.threads // WORDS), int32(0)
        start += self.rows.start(source, top + row) + (left + k) * source.col_stride
        step = self.rows.start(source, down) + along * source.col_stride
        rows, length = int32(params.rows - top - row), int32(params.k - left - k)
        for i in unroll(LINES):
            numbers[i] = self.read(source, start + i * step, int32(rows - i * down), int32(length - i * along))
        for i in range(LINES):
            shared[uint32(self.slot(row, k) + i * self.slot(down, along))] = numbers[i]

    @device
    def read(self, source: Strided, at: int, rows: int, length: int) -> Any:
        return source.data[at] if min(rows, length) > 0 else self.unit.type(0)


class Pieces(Floats):
    """The pieces are followed by their Flags."""

    written = PIECES * WORDS // 2

    @device
    def write(self, shared: Any, params: RepackParams, at: int, line: int, lane: int, rows: int, words: int) -> None:
        """Write a warp's rows as pieces. A lane takes half a slice, which makes a vector of each piece."""
        too_large = False
        for row in unroll(0, LINES, 8):
            too_large |= self.write_half(shared, params, at, line, row + (lane >> 2), lane & 3, rows, words)
        flag, end = registers(1, uint32), int64(params.rows) * params.words * 4
        for axis in range(len(params.batch)):
            end *= params.batch[axis]
        flag[0] = cuda.syncthreads_or(int32(too_large))
        address = reinterpret(params.target, int64) + end + (cuda.blockIdx.x - params.first_block)
        moves.store(flag, address, cuda.threadIdx.x == 0, "global", "u8")

    @device
    def write_half(
        self, shared: Any, params: RepackParams, at: int, line: int, row: int, half: int, rows: int, words: int
    ) -> bool:
        """Tells whether any of the numbers is too large. A NaN is not, as pieces make of it what they should."""
        first, word = self.slot(line + row, half * 8), (half >> 1) * (PIECES * SLICE // 2) + (half & 1) * 4
        numbers = tuple(shared[first + i] for i in unroll(8))
        pairs = tuple(pieces.split(numbers[i], numbers[i + 1]) for i in unroll(0, 8, 2))
        address, vector = reinterpret(params.target, int64) + 4 * (at + row * params.words + word), registers(4, uint32)
        for piece in unroll(PIECES):
            vector[0], vector[1], vector[2], vector[3] = tuple(pairs[i][piece] for i in unroll(4))
            inside = (row < rows) & (word + piece * SLICE // 2 < words)
            moves.store(vector, address + piece * SLICE * 2, inside, "global", "v4.b32")
        too_large, largest = False, pieces.largest(params.k)
        for i in unroll(8):
            too_large |= abs(numbers[i]) > largest
        return too_large


@dataclass(frozen=True)
class Convert(Repack):
    """Widens each element to `dtype`. The source's rows are its lines in memory, so nothing needs shared memory."""

    source: Codec
    dtype: DType

    verb = "converted"

    @device
    def main(self, params: RepackParams) -> None:
        (matrix, down, across), source = self.locate(params), params.source
        warp, lane = divide(int32(cuda.threadIdx.x), int32(WORDS))
        row, col = int32(down * SIDE + warp * LINES), int32(across * WORDS + lane)
        start = matrix_start(source, batch_coordinates(matrix, params.batch))
        start += row * source.row_stride + col * source.col_stride
        rows = int32(params.rows - row)
        stored = tuple(
            self.read(source, start + i * source.row_stride, (i < rows) & (col < params.k)) for i in unroll(LINES)
        )
        at = (int64(matrix) * params.rows + row) * params.words + col
        for i in unroll(LINES):
            if (i < rows) & (col < params.words):
                params.target[at + i * params.words] = self.widened(self.source.decode(stored[i]))

    @device
    def read(self, source: Strided, at: int, inside: bool) -> Any:
        return source.data[at] if inside else self.source.storage.type(0)

    @device
    def widened(self, x: Any) -> Any:
        if self.dtype == FLOAT16:
            return self.unit.type(conversions.pack_halves(float32(x), float32(0)))
        elif self.dtype == BFLOAT16:  # which holds `x` exactly, so its low bits are zeros
            return self.unit.type(reinterpret(float32(x), uint32) >> 16)
        else:
            return self.unit.type(x)


class Copy(NamedTuple):
    """The Step that copies `rows` rows of `k` elements, for each matrix of `batch`, to rows `pitch` bytes apart."""

    program: Repack
    source: Operand
    batch: tuple[int, ...]
    rows: int
    k: int
    pitch: int
    workspace: Workspace
    pdl: bool

    @property
    def words(self) -> int:
        return self.pitch // self.program.unit.itemsize

    @property
    def blocks(self) -> int:
        return self.program.blocks(math.prod(self.batch), self.rows, self.words)

    @property
    def flags(self) -> Flags:
        return Flags(self.workspace.name, math.prod(self.batch) * self.rows * self.pitch, self.blocks)

    def estimate(self, chip: Chip) -> Estimate:
        block = (BLOCK if self.program.unit.itemsize < 8 else WIDE_BLOCK) * clock_slowdown(chip)
        launch = PDL_LAUNCH if self.pdl else LAUNCH
        return Estimate(launch + self.blocks * block / chip.sm_count + 2 * self.workspace.size * byte_time(chip))

    def launch(self, chip: Chip) -> Launch:
        source, target = strided(self.program.as_read(self.source)), Pointer(self.workspace.name, self.program.unit)
        sizes = tuple(map(as_int32, self.batch)), as_int32(self.rows), as_int32(self.k), as_int32(self.words)
        params = RepackParams(source, target, *sizes, first_block=as_int32(0))
        launch = Launch(self.program, (params,), self.blocks, output=target.name)
        return with_pdl(launch) if self.pdl else launch
