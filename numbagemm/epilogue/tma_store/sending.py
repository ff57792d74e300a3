"""The second half of the store: from words of the result, through shared memory, to global memory."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core.launch import Mapped
from ...core.problem import Problem
from ...core.tensor_map import TMA_ALIGNMENT
from ...core.tracing import as_int32
from ...isa import barriers, moves, tma
from ...jit import device, divide, int32, int64, registers, reinterpret, uint32, unroll
from ...tensors.indexing import Tile
from ...tensors.strided import matrix_start, strided
from ...tensors.tma import mapped
from ...tiles.strips import STRIP_ROWS, StripStore
from ...tiles.swizzle import swizzled_offset
from .converting import Converter, StoreParams


class Staging(NamedTuple):
    """A warp's buffers in shared memory."""

    address: int
    per_chunk: bool  # whether there is a free one for each chunk, so that no chunk waits for an earlier store


class Held(NamedTuple):
    """A strip whose first chunks are still in registers."""

    words: Any
    staging: Staging
    params: StoreParams
    strip: Tile
    chunks: int  # none before the first strip
    spacing: int  # the steps along K from one chunk to the next


@dataclass(frozen=True)
class Turn:
    """A chunk's turn at the buffers."""

    buffer: int
    stores_since: int  # that have surely been made since that buffer's last one
    chunk_bytes: int
    by_tma: bool

    @device
    def take(self, staging: Staging, chunk: int) -> int:
        """The buffer's address, once TMA has read what it held."""
        if self.by_tma and not staging.per_chunk and barriers.elect():
            tma.wait_for_stores(pending=self.stores_since)
        return int32(staging.address + (chunk if staging.per_chunk else self.buffer) * self.chunk_bytes)


@dataclass(frozen=True)
class TmaStore(Converter):
    """Sends the chunks on through `buffers` buffers in shared memory. An elastic store has only one.

    The warp has these to itself, so it never waits for another.
    """

    by_tma: bool  # else the warp empties each buffer itself, to any strides
    grouped: bool = False  # as it then does for the strip in which a group ends
    downwards: bool = False  # whether its lanes then run down the columns, which are contiguous
    buffers: int = 1
    held: int = 0  # the first chunks, which wait in registers until `send_held`

    transposes = False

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
    def strip_store(self) -> StripStore:
        return StripStore(self.dtype.itemsize, self.swizzle)

    @property
    def shared_bytes(self) -> int:
        return self.buffers * self.chunk_bytes

    @property
    def turns(self) -> tuple[Turn, ...]:
        spare = self.chunks % self.buffers  # these buffers both end one strip and begin the next
        return tuple(
            Turn(i % self.buffers, (spare if i < spare else self.buffers) - 1, self.chunk_bytes, self.by_tma)
            for i in range(self.chunks)
        )

    @device
    def prefetch_map(self, params: StoreParams) -> None:
        if self.by_tma:
            tma.prefetch_map(params.map)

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
                    buffer, whole = self.turns[0].take(staging, chunk), (chunk + 1) * self.chunk_cols <= params.width
                    self.send_chunk(words, buffer, params, strip, chunk, whole)
        else:
            for chunk in unroll(self.held, self.chunks):
                self.send_chunk(words, self.turns[chunk - self.held].take(staging, chunk), params, strip, chunk, True)

    @device
    def send_held(self, held: Held, start: int, stop: int) -> None:
        """Send the held chunks from `start` up to `stop`. They must all go, in order, after `send`."""
        for chunk in unroll(self.held):
            if start <= chunk and chunk < stop:
                buffer = self.turns[chunk + self.chunks - self.held].take(held.staging, chunk)
                self.send_chunk(held.words, buffer, held.params, held.strip, chunk, True)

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
                tma.commit_stores()  # an empty group keeps the count of `wait_for_stores` right

    @device
    def start_store(self, buffer: int, params: StoreParams, strip: Tile, left: int) -> None:
        barriers.fence_async_proxy()
        barriers.sync_warp()
        if barriers.elect():
            col, row = (strip.row, left) if self.transposes else (left, strip.row)
            tma.start_store(buffer, params.map, col, row, strip.batch[2], strip.batch[1], strip.batch[0])
            tma.commit_stores()

    @device
    def stage(self, words: Any, i: int, buffer: int, byte: int) -> None:
        self.strip_store.store(words, i, buffer, byte)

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
        return swizzled_offset(row, byte, self.swizzle)

    @device
    def start(self, params: StoreParams, state: Any) -> None:
        self.epilogue.start(params.epilogue, state)

    @device
    def end(self, params: StoreParams, state: Any) -> None:
        """End the epilogue, and wait for TMA: shared memory must outlive the stores that read it."""
        self.epilogue.end(params.epilogue, state)
        if self.by_tma and barriers.elect():
            tma.wait_for_stores(pending=0)


class Unstaged(TmaStore):
    """The base of a store whose `convert` does all the work, and leaves nothing to send."""

    def holding(self, registers: int) -> TmaStore:
        return self

    @device
    def send(self, words: Any, staging: Staging, params: StoreParams, strip: Tile) -> None:
        pass
