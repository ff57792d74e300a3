"""The store of the TMA kernels: from accumulators, through the epilogue and shared memory, to global memory."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numba import cuda

from ..core.dtypes import DType
from ..core.launch import Mapped
from ..core.problem import Problem
from ..core.tensor_map import TMA_ALIGNMENT
from ..core.tracing import as_int32
from ..isa import barriers, moves, stmatrix, tma
from ..jit import device, float32, int32, int64, registers, reinterpret, uint32, unroll
from ..tensors.codecs import Codec, codec
from ..tensors.indexing import Tile, divide
from ..tensors.packing import Packer
from ..tensors.strided import index, matrix_start, strided
from ..tensors.tma import SECTOR, mapped, tma_fault, widest_swizzle
from .direct_store import DirectStore
from .fusion import PAIR, Epilogue, pair
from .operation import Fragment

STRIP_ROWS = 16


def suits_tma(problem: Problem) -> bool:
    """Whether TMA can store the result.

    It writes 16 bytes at a time, so it would overrun a row that ends in between.
    """
    out, m, n = problem.out, problem.m, problem.n
    return n * out.dtype.itemsize % TMA_ALIGNMENT == 0 and not tma_fault(out, problem.batch, m, n)


def suits_transposed_store(problem: Problem) -> bool:
    """Whether the columns of a 16-bit result are made of aligned vectors."""
    return problem.out.dtype.itemsize == 2 and problem.swapped and suits_tma(problem.transposed)


@dataclass(frozen=True)
class Strip:
    """Where a thread's accumulators lie in its warp's 16 rows, as runs of two."""

    width: int

    @property
    def runs(self) -> int:
        return self.width // 4

    @device
    def place(self, run: int) -> tuple[int, int]:
        lane = barriers.lane()
        return int32((lane >> 2) + 8 * (run & 1)), int32(8 * (run >> 1) + 2 * (lane & 3))


class StoreParams(NamedTuple):
    """The run-time arguments of a TmaStore."""

    map: Any  # a tensor map of the result, and a Strided of it: each is () unless it is used
    array: Any
    last_col: int
    epilogue: tuple[Any, ...]
    width: Any = ()  # of an elastic strip


class Staging(NamedTuple):
    """A warp's buffers in shared memory."""

    address: int
    ample: bool  # whether there is a free one for each chunk, so that no chunk waits for an earlier store


class Held(NamedTuple):
    """A strip whose first chunks are still in registers."""

    words: Any
    staging: Staging
    params: StoreParams
    strip: Tile
    chunks: int  # none before the first strip
    spacing: int  # the steps along K from one chunk to the next


@dataclass(frozen=True)
class TmaStore:
    """Stores one warp's strip of a tile: 16 rows by `width` columns.

    `convert` turns the accumulators into 32-bit words of the result, which frees them. `send` then passes the words on
    in chunks one swizzle wide, through `buffers` buffers in shared memory. The warp has these to itself, so it never
    waits for another.
    """

    width: int
    dtype: DType
    epilogue: Epilogue
    by_tma: bool  # else the warp empties each buffer itself, to any strides
    grouped: bool = False  # as it then does for the strip in which a group ends
    downwards: bool = False  # whether its lanes then run down the columns, which are contiguous
    buffers: int = 1
    held: int = 0  # the first chunks, which wait in registers until `send_held`
    elastic: bool = False  # whether a launch may use less than `width`. Then there is one buffer.

    transposes = False

    @classmethod
    def of(cls, problem: Problem, width: int, shared_bytes: int) -> "TmaStore":
        """The store with as many buffers as are useful and fit in `shared_bytes`."""
        if problem.out.dtype.kind == "c":
            return ComplexStore(width, problem.out.dtype, Epilogue.of(problem, PAIR), by_tma=False)
        store = cls(width, problem.out.dtype, Epilogue.of(problem, PAIR), suits_tma(problem), bool(problem.offsets))
        if not store.by_tma and suits_transposed_store(problem):
            store = TransposedStore(width, store.dtype, store.epilogue, by_tma=True)
        if store.by_tma:
            return replace(store, buffers=min(store.chunks, shared_bytes // store.chunk_bytes))
        return replace(store, downwards=problem.swapped and problem.out.row_stride == 1)

    def holding(self, registers: int) -> "TmaStore":
        """The store with as many chunks held as fit in so many spare registers."""
        return replace(self, held=min(self.chunks, registers // self.chunk_words))

    def at_width(self, width: int) -> "TmaStore":
        """The part of an elastic store that sends the held chunks, which are whole."""
        return replace(self, held=min(self.held, width // self.chunk_cols))

    def parameters(self, problem: Problem, width: int = 0) -> StoreParams:
        tensor = self.tensor_map(problem) if self.by_tma else ()
        array = strided(problem.out) if self.grouped or self.elastic or not self.by_tma else ()
        params = StoreParams(tensor, array, as_int32(problem.n - 1), self.epilogue.arguments(problem))
        return params._replace(width=as_int32(width)) if self.elastic else params

    def tensor_map(self, problem: Problem) -> Mapped:
        return mapped(problem.out, problem.batch, problem.m, problem.n, (STRIP_ROWS, self.chunk_cols))

    @property
    def run(self) -> int:
        """The neighbours that a lane copies at once. A result that suits TMA is made of aligned vectors."""
        return TMA_ALIGNMENT // self.dtype.itemsize if self.by_tma else 1

    @property
    def swath(self) -> tuple[int, int]:
        """The rows and columns that the lanes copy at once."""
        across = 32 // STRIP_ROWS if self.downwards else min(32, self.chunk_cols // self.run)
        return 32 // across, across * self.run

    @property
    def form(self) -> str:
        return "v4.b32" if self.by_tma else f"u{8 * self.dtype.itemsize}"

    @property
    def packer(self) -> Packer:
        return Packer(self.dtype)

    @property
    def codec(self) -> Codec:
        return codec(self.dtype)

    @property
    def swizzle(self) -> int:
        return widest_swizzle(self.width * self.dtype.itemsize)

    @property
    def chunk_cols(self) -> int:
        return self.swizzle // self.dtype.itemsize

    @property
    def chunks(self) -> int:
        return self.width // self.chunk_cols

    @property
    def chunk_bytes(self) -> int:
        return STRIP_ROWS * self.swizzle

    @property
    def chunk_words(self) -> int:
        """The words of a chunk that each thread holds."""
        return self.chunk_bytes // (32 * 4)

    @property
    def words(self) -> int:
        return self.chunks * self.chunk_words

    @property
    def shared_bytes(self) -> int:
        return self.buffers * self.chunk_bytes

    @property
    def stores_since(self) -> tuple[int, ...]:
        """For each turn, how many stores have surely been made since its buffer's last one."""
        spare = self.chunks % self.buffers  # these buffers both end one strip and begin the next
        return tuple((spare if turn < spare else self.buffers) - 1 for turn in range(self.chunks))

    @device
    def prefetch_map(self, params: StoreParams) -> None:
        if self.by_tma:
            tma.prefetch_map(params.map)

    @device
    def clipped(self, params: StoreParams, strip: Tile) -> StoreParams:
        """With the result's edge drawn in to that of an elastic strip."""
        if self.elastic:
            last_col = min(params.last_col, int32(strip.col + params.width - 1))
            return StoreParams(params.map, params.array, last_col, params.epilogue, params.width)
        else:
            return params

    @device
    def prefetch(self, params: StoreParams, strip: Tile) -> None:
        """Prefetch what `convert` will read. Its loads would else wait for memory, one group after another."""
        if self.epilogue.needs_coordinates:
            lane = barriers.lane()
            row = min(int32(strip.row + (lane & 15)), int32(strip.stop - 1))
            self.epilogue.prefetch(params.epilogue, strip.batch, row, min(int32(strip.col + 8 * lane), params.last_col))

    @device
    def convert(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile) -> None:
        if not self.epilogue.needs_coordinates:  # noqa: SIM114  (it is folded)
            self.convert_strip(acc, words, state, self.clipped(params, strip), strip, False)
        elif strip.row + STRIP_ROWS <= strip.stop and strip.col + self.width <= params.last_col + 1:
            self.convert_strip(acc, words, state, self.clipped(params, strip), strip, False)
        else:
            self.convert_strip(acc, words, state, self.clipped(params, strip), strip, True)

    @device
    def convert_strip(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile, padded: bool) -> None:
        lane = barriers.lane()
        first = Tile(int32(strip.row + (lane >> 2)), int32(strip.col + 2 * (lane & 3)), strip.batch, strip.stop)
        for chunk in unroll(self.chunks):
            # A branch for each chunk keeps ptxas from starting more loads than it has registers for.
            if not (self.epilogue.reads_much or padded) or strip.col + chunk * self.chunk_cols <= params.last_col:
                self.convert_chunk(acc, words, state, params, first, padded, chunk)
            else:
                self.clear_chunk(words, chunk)

    @device
    def convert_chunk(
        self, acc: Any, words: Any, state: Any, params: StoreParams, first: Tile, padded: bool, chunk: int
    ) -> None:
        for block in unroll(self.chunk_cols // 8):
            self.convert_block(acc, words, state, params, first, padded, chunk * (self.chunk_cols // 8) + block)

    @device
    def clear_chunk(self, words: Any, chunk: int) -> None:
        for word in unroll(self.chunk_words):
            words[chunk * self.chunk_words + word] = 0

    @device
    def convert_block(
        self, acc: Any, words: Any, state: Any, params: StoreParams, first: Tile, padded: bool, block: int
    ) -> None:
        """Convert eight columns, of which a thread has two in each of two rows.

        They make as many words as each has bytes.
        """
        x = self.step(acc, state, params, first, padded, 2 * block) + self.step(
            acc, state, params, first, padded, 2 * block + 1
        )
        if self.dtype.itemsize == 1:
            words[block] = self.packer.pack(x[0], x[1]) | self.packer.pack(x[2], x[3]) << 16
        elif self.dtype.itemsize == 2:
            words[2 * block], words[2 * block + 1] = self.packer.pack(x[0], x[1]), self.packer.pack(x[2], x[3])
        else:
            for i in unroll(4):
                words[4 * block + i] = reinterpret(self.codec.encode(x[i]), uint32)

    @device
    def step(self, acc: Any, state: Any, params: StoreParams, first: Tile, padded: bool, run: int) -> Any:
        """The two values of a run after the epilogue. `first` is where this thread's first accumulator lies."""
        row, col = index(first.row) + 8 * (run & 1), index(first.col) + 8 * (run >> 1)
        fragment = pair((acc[2 * run], acc[2 * run + 1]), first, row, col, params.last_col, padded)
        if self.elastic:  # past its width it is padding too, though its coordinates are real
            inside = tuple(fragment.inside[i] & (int32(col + i) <= params.last_col) for i in unroll(PAIR))
            fragment = Fragment(fragment.values, fragment.batch, fragment.row, fragment.cols, inside)
        return self.epilogue.step(fragment, params.epilogue, state).values

    @device
    def held_chunks(self, params: StoreParams) -> int:
        if self.elastic:
            return min(int32(self.held), divide(params.width, int32(self.chunk_cols))[0])
        else:
            return int32(self.held)

    @device
    def send(self, words: Any, staging: Staging, params: StoreParams, strip: Tile) -> None:
        """Send the chunks that are not held."""
        if self.elastic:
            for chunk in unroll(self.chunks):
                if chunk >= self.held_chunks(params) and chunk * self.chunk_cols < params.width:
                    if self.waits(staging):
                        tma.wait_for_stores(pending=0)
                    buffer, whole = self.buffer(staging, chunk, 0), (chunk + 1) * self.chunk_cols <= params.width
                    self.send_chunk(words, buffer, params, strip, chunk, whole)
        else:
            for turn in unroll(self.chunks - self.held):
                if self.waits(staging):
                    tma.wait_for_stores(pending=self.stores_since[turn])
                buffer = self.buffer(staging, self.held + turn, turn)
                self.send_chunk(words, buffer, params, strip, self.held + turn, True)

    @device
    def send_held(self, held: Held, start: int, stop: int) -> None:
        """Send the held chunks from `start` up to `stop`. They must all go, in order, after `send`."""
        for turn in unroll(self.chunks - self.held, self.chunks):
            chunk = turn + self.held - self.chunks
            if start <= chunk and chunk < stop:
                if self.waits(held.staging):
                    tma.wait_for_stores(pending=self.stores_since[turn])
                buffer = self.buffer(held.staging, chunk, turn)
                self.send_chunk(held.words, buffer, held.params, held.strip, chunk, True)

    @device
    def waits(self, staging: Staging) -> bool:
        """Whether this lane must wait for TMA to have read a buffer."""
        return self.by_tma and not staging.ample and barriers.elect() != 0

    @device
    def buffer(self, staging: Staging, chunk: int, turn: int) -> int:
        return int32(staging.address + (chunk if staging.ample else turn % self.buffers) * self.chunk_bytes)

    @device
    def send_chunk(self, words: Any, buffer: int, params: StoreParams, strip: Tile, chunk: int, whole: bool) -> None:
        """TMA must not store a box that reaches into another strip: past an elastic one, or past a group."""
        barriers.sync_warp()
        for word in unroll(0, self.chunk_words, 4):
            self.stage(words, chunk * self.chunk_words + word, buffer, 8 * word)
        left, params = int32(strip.col + chunk * self.chunk_cols), self.clipped(params, strip)
        if not self.by_tma:
            self.copy_out(buffer, params, strip, left)
        elif not (self.grouped or self.elastic):  # noqa: SIM114  (it is folded)
            self.start_store(buffer, params, strip, left)
        elif strip.row + STRIP_ROWS <= strip.stop if self.grouped else whole:
            self.start_store(buffer, params, strip, left)
        else:
            self.copy_out(buffer, params, strip, left)
            if barriers.elect():
                tma.skip_store()

    @device
    def start_store(self, buffer: int, params: StoreParams, strip: Tile, left: int) -> None:
        barriers.fence_async_proxy()
        barriers.sync_warp()
        if barriers.elect():
            col, row = (strip.row, left) if self.transposes else (left, strip.row)
            tma.store(buffer, params.map, col, row, strip.batch[2], strip.batch[1], strip.batch[0])

    @device
    def stage(self, words: Any, i: int, buffer: int, byte: int) -> None:
        """Write four words from each thread to a buffer.

        They make 16 rows of 32 bytes, which start at `byte` in a row.
        """
        lane = cuda.threadIdx.x & 31
        if self.dtype.itemsize == 1:
            for block in unroll(4):
                address = buffer + self.swizzled(lane >> 2, byte + 8 * block + 2 * (lane & 3))
                stmatrix.store_bytes(address, words[i + block])
                stmatrix.store_bytes(address + 8 * self.swizzle, words[i + block] >> 16)
        elif self.dtype.itemsize == 2:
            address = buffer + self.swizzled(lane & 15, byte + (lane & 16))
            stmatrix.store_four(address, words[i], words[i + 1], words[i + 2], words[i + 3])
        else:
            address = buffer + self.swizzled(lane >> 2, byte + 8 * (lane & 3))
            stmatrix.store_pair(address, words[i], words[i + 1])
            stmatrix.store_pair(address + 8 * self.swizzle, words[i + 2], words[i + 3])

    @device
    def copy_out(self, buffer: int, params: StoreParams, strip: Tile, left: int) -> None:
        barriers.sync_warp()
        out, (row, col) = params.array, divide(barriers.lane(), int32(32 // self.swath[0]))
        col = int32(col * self.run)
        first = matrix_start(out, strip.batch) + (strip.row + row) * out.row_stride + (left + col) * out.col_stride
        rows, cols = int32(strip.stop - strip.row - row), int32(params.last_col + 1 - left - col)
        for across in range(0, self.chunk_cols, self.swath[1]):
            address = reinterpret(out.data, int64) + (first + across * out.col_stride) * self.dtype.itemsize
            place = self.swizzled(row, int32((col + across) * self.dtype.itemsize))
            self.copy_down(buffer, place, address, out.row_stride, int32(rows if across < cols else 0))

    @device
    def copy_down(self, buffer: int, place: int, address: int, stride: int, rows: int) -> None:
        for down in unroll(0, STRIP_ROWS, self.swath[0]):  # the swizzle of a sum of distinct bits is their XOR
            self.copy_run(int32(buffer + int32(place ^ self.swizzled(down, 0))), address, int32(down) < rows)
            address += stride * (self.swath[0] * self.dtype.itemsize)

    @device
    def copy_run(self, source: int, address: int, wanted: bool) -> None:
        words = registers(4 if self.by_tma else 1, uint32)
        moves.load(words, source, 1, "shared", self.form)
        moves.store(words, address, wanted, "global", self.form)

    @device
    def swizzled(self, row: int, byte: int) -> int:
        offset = int32(row * self.swizzle + byte)
        return int32(offset ^ ((offset >> 3) & (self.swizzle - 16)))

    @device
    def start(self, params: StoreParams, state: Any) -> None:
        self.epilogue.start(params.epilogue, state)

    @device
    def end(self, params: StoreParams, state: Any) -> None:
        """End the epilogue, and wait for TMA: shared memory must outlive the stores that read it."""
        self.epilogue.end(params.epilogue, state)
        if self.by_tma and barriers.elect():
            tma.wait_for_stores(pending=0)


class TransposedStore(TmaStore):
    """Stores a 16-bit result whose columns are contiguous. stmatrix transposes, and a column leaves as one sector."""

    transposes = True

    def tensor_map(self, problem: Problem) -> Mapped:
        return mapped(problem.out.transposed, problem.batch, problem.n, problem.m, (self.chunk_cols, STRIP_ROWS))

    @device
    def place(self, col: int, half: int) -> int:
        """Where a vector lies among 16 columns, under the swizzle of 32 bytes."""
        return int32(SECTOR * col + TMA_ALIGNMENT * (half ^ col >> 2 & 1))

    @device
    def stage(self, words: Any, i: int, buffer: int, byte: int) -> None:
        lane = cuda.threadIdx.x & 31
        address = buffer + STRIP_ROWS * byte + self.place(lane & 7 | lane >> 1 & 8, lane >> 3 & 1)
        stmatrix.store_four_transposed(address, words[i], words[i + 1], words[i + 2], words[i + 3])

    @device
    def copy_out(self, buffer: int, params: StoreParams, strip: Tile, left: int) -> None:
        barriers.sync_warp()
        out, (col, half) = params.array, divide(barriers.lane(), int32(2))
        row, source = int32(strip.row + 8 * half), int32(buffer + self.place(col, half))
        first = matrix_start(out, strip.batch) + row + (left + col) * out.col_stride
        cols = int32(params.last_col + 1 - left - col if row < strip.stop else 0)
        for across in unroll(0, self.chunk_cols, 16):
            address = reinterpret(out.data, int64) + (first + across * out.col_stride) * 2
            self.copy_run(int32(source + across * SECTOR), address, int32(across) < cols)


class ComplexStore(TmaStore):
    """Stores complex elements straight from the registers, as their products take so much longer than their stores."""

    def holding(self, registers: int) -> TmaStore:
        return self

    @property
    def direct(self) -> DirectStore:
        return DirectStore(Strip(self.width), float32, self.epilogue, self.codec)

    @device
    def prefetch(self, params: StoreParams, strip: Tile) -> None:
        pass

    @device
    def convert(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile) -> None:
        self.direct.store(acc, params.array, strip, self.clipped(params, strip).last_col, params.epilogue, state)
        barriers.sync_warp()

    @device
    def send(self, words: Any, staging: Staging, params: StoreParams, strip: Tile) -> None:
        pass
