"""From tensor-core fragments to the result: the epilogue, shared memory, then global memory."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numba import cuda

from ..dtypes import PTX_TYPES, DType
from ..isa import barriers, conversions, stmatrix, tma
from ..isa.descriptors import TMA_ALIGNMENT
from ..jit import device, float32, int32, reinterpret, uint32, unroll
from ..problem import Problem
from .elements import matrix_start, strided
from .epilogue import Epilogue, Terms
from .operands import mapped, tma_fault, widest_swizzle
from .scheduler import Tile

STRIP_ROWS = 16


def suits_tma(problem: Problem) -> bool:
    """TMA writes 16 bytes at a time, so it would overrun a row that ends in between."""
    out, m, n = problem.out, problem.m, problem.n
    return n * out.dtype.itemsize % TMA_ALIGNMENT == 0 and not tma_fault(out, problem.stack, m, n)


class Target(NamedTuple):
    """A Store's run-time arguments."""

    out: Any  # a tensor map, or a Strided
    last_row: int
    last_col: int
    terms: Terms


@dataclass(frozen=True)
class Store:
    """Stores one warp's strip of a tile: 16 rows by `width` columns.

    `convert` turns the sums into 32-bit words of the result, which frees the accumulators. `send`
    then passes the words on in chunks one swizzle wide, through `buffers` buffers in shared memory.
    The warp has these to itself, so it never waits for another.
    """

    width: int
    dtype: DType
    epilogue: Epilogue
    by_tma: bool  # else the warp empties each buffer itself, to any strides
    buffers: int = 1

    @classmethod
    def of(cls, problem: Problem, width: int, shared_bytes: int) -> "Store":
        """With as many buffers as are useful and fit in `shared_bytes`."""
        store = cls(width, problem.out.dtype, Epilogue.of(problem), suits_tma(problem))
        return replace(store, buffers=min(store.chunks, shared_bytes // store.chunk_bytes)) if store.by_tma else store

    def argument(self, problem: Problem) -> Target:
        out, m, n = problem.out, problem.m, problem.n
        where = mapped(out, problem.stack, m, n, (STRIP_ROWS, self.chunk_cols)) if self.by_tma else strided(out)
        return Target(where, int32(m - 1), int32(n - 1), self.epilogue.terms(problem))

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
        """In each thread."""
        return self.chunk_bytes // (32 * 4)

    @property
    def words(self) -> int:
        return self.chunks * self.chunk_words

    @property
    def shared_bytes(self) -> int:
        return self.buffers * self.chunk_bytes

    @property
    def stores_since(self) -> tuple[int, ...]:
        """For each chunk, how many stores have surely been made since its buffer's last one."""
        spare = self.chunks % self.buffers  # these buffers both end one strip and begin the next
        return tuple((spare if chunk < spare else self.buffers) - 1 for chunk in range(self.chunks))

    @device
    def convert(self, sums: Any, words: Any, target: Target, strip: Tile) -> None:
        lane = barriers.lane()
        first = Tile(int32(strip.row + (lane >> 2)), int32(strip.col + 2 * (lane & 3)), strip.stack)
        for chunk in unroll(self.chunks):
            if self.epilogue.c is None or strip.col + chunk * self.chunk_cols <= target.last_col:
                self.convert_chunk(sums, words, target, first, chunk)
            else:
                self.clear_chunk(words, chunk)

    @device
    def convert_chunk(self, sums: Any, words: Any, target: Target, first: Tile, chunk: int) -> None:
        for word in unroll(self.chunk_words):
            self.convert_word(sums, words, target, first, chunk * self.chunk_words + word)

    @device
    def clear_chunk(self, words: Any, chunk: int) -> None:
        for word in unroll(self.chunk_words):
            words[chunk * self.chunk_words + word] = 0

    @device
    def convert_word(self, sums: Any, words: Any, target: Target, first: Tile, i: int) -> None:
        if self.dtype.itemsize == 2:
            x, y = self.finish(sums, target, first, 2 * i), self.finish(sums, target, first, 2 * i + 1)
            words[i] = conversions.pack(x, y, type=PTX_TYPES[self.dtype])
        else:
            words[i] = reinterpret(self.finish(sums, target, first, i), uint32)

    @device
    def finish(self, sums: Any, target: Target, first: Tile, i: int) -> Any:
        """Sum `i` after the epilogue, `first` being the position of this thread's sum 0."""
        # Padding borrows a position at the edge: with no branch, a chunk's loads of `c` overlap.
        row = min(int32(first.row + 8 * (i >> 1 & 1)), target.last_row)
        col = min(int32(first.col + 8 * (i >> 2) + (i & 1)), target.last_col)
        return self.epilogue.apply(sums[i], target.terms, first.stack, row, col)

    @device
    def send(self, words: Any, staging: int, target: Target, strip: Tile, start: int, stop: int) -> None:
        """Send the chunks from `start` up to `stop`. A strip's chunks must all go, and in order."""
        for chunk in unroll(self.chunks):
            if start <= chunk and chunk < stop:
                if self.by_tma and barriers.elect():
                    tma.wait_for_stores(pending=self.stores_since[chunk])
                self.send_chunk(words, staging + chunk % self.buffers * self.chunk_bytes, target, strip, chunk)

    @device
    def send_chunk(self, words: Any, buffer: int, target: Target, strip: Tile, chunk: int) -> None:
        barriers.sync_warp()
        for word in unroll(0, self.chunk_words, 4):
            self.stage(words, chunk * self.chunk_words + word, buffer, 8 * word)
        left = int32(strip.col + chunk * self.chunk_cols)
        if self.by_tma:
            barriers.fence_async_proxy()
            barriers.sync_warp()
            if barriers.elect():
                tma.store(buffer, target.out, left, strip.row, strip.stack[2], strip.stack[1], strip.stack[0])
        else:
            barriers.sync_warp()
            self.copy_out(buffer, target, strip, left)

    @device
    def stage(self, words: Any, i: int, buffer: int, byte: int) -> None:
        """Four words from each thread make 16 rows of 32 bytes, which start at `byte` in a row."""
        lane = cuda.threadIdx.x & 31
        if self.dtype.itemsize == 2:
            address = buffer + self.swizzled(lane & 15, byte + (lane & 16))
            stmatrix.store_four(address, words[i], words[i + 1], words[i + 2], words[i + 3])
        else:
            address = buffer + self.swizzled(lane >> 2, byte + 8 * (lane & 3))
            stmatrix.store_pair(address, words[i], words[i + 1])
            stmatrix.store_pair(address + 8 * self.swizzle, words[i + 2], words[i + 3])

    @device
    def copy_out(self, buffer: int, target: Target, strip: Tile, left: int) -> None:
        out, at = target.out, barriers.lane()
        corner = matrix_start(out, strip.stack) + strip.row * out.row_stride + left * out.col_stride
        while at < min(STRIP_ROWS, target.last_row + 1 - strip.row) * self.chunk_cols:
            row, col = at // self.chunk_cols, at % self.chunk_cols
            if left + col <= target.last_col:
                bits = stmatrix.load(buffer + self.swizzled(row, col * self.dtype.itemsize), 8 * self.dtype.itemsize)
                value = bits if self.dtype.itemsize == 2 else reinterpret(bits, float32)
                out.data[corner + row * out.row_stride + col * out.col_stride] = value
            at += 32

    @device
    def swizzled(self, row: int, byte: int) -> int:
        offset = int32(row * self.swizzle + byte)
        return int32(offset ^ ((offset >> 3) & (self.swizzle - 16)))

    @device
    def close(self) -> None:
        """Shared memory must outlive the stores that read it."""
        if self.by_tma and barriers.elect():
            tma.wait_for_stores(pending=0)
