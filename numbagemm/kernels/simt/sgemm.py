"""The SGEMM on CUDA cores, for large float32 and complex64 products.

A thread keeps 8 x 8 floats of the result, and reads four vectors of shared memory for each 64 multiply-adds. While it
multiplies one k, it reads the next; the next step waits in registers, and then goes to the other of two stages.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...collective.tile_scheduler import TileScheduler, Tiling
from ...epilogue.direct_store import ElementStore
from ...isa import barriers, conversions, moves
from ...jit import device, divide, float32, int32, int64, registers, uint32, unroll
from ...tensors.indexing import Tile
from ...tensors.strided import Strided, matrix_start
from ...tiles.kinds import VECTOR_BYTES, WARP, thread_among
from .staging import FORMS, WORD, Staging

SPAN = 8  # the rows of a thread's accumulators, and the floats in each
LANES_DOWN, LANES_ACROSS = 4, 8
WARP_ROWS, WARP_FLOATS = SPAN * LANES_DOWN, SPAN * LANES_ACROSS
VECTOR = VECTOR_BYTES // WORD
GATHERED_ROWS = WARP_ROWS // 2  # that a warp passes through shared memory at once
GATHERED_BYTES = GATHERED_ROWS * WARP_FLOATS * WORD


class SgemmParams(NamedTuple):
    a: Strided
    b: Strided  # transposed, so that both have K along their columns
    out: Strided
    n: int
    k: int
    chain: int  # the steps from one promotion to the next
    tiling: Tiling
    epilogue: Any  # its arguments, or the ReducerParams


@device
def clear(words: Any, count: int) -> None:
    for i in range(count):
        words[i] = 0


@dataclass(frozen=True)
class Sgemm:
    scheduler: TileScheduler
    a: Staging
    b: Staging
    store: ElementStore

    name = "simt"

    @property
    def threads(self) -> int:
        return self.a.threads

    @property
    def parts(self) -> int:
        return self.a.parts

    @property
    def depth(self) -> int:
        return self.a.depth

    @property
    def run(self) -> int:
        """The adjacent rows, or columns, that a thread has. Those of its neighbours follow."""
        return VECTOR // self.parts

    @property
    def stage_bytes(self) -> int:
        return self.a.size + self.b.size

    @device
    def main(self, params: SgemmParams) -> None:
        handle = self.scheduler.first(params.tiling)
        if self.scheduler.exists(params.tiling, handle):
            self.compute(params, handle)

    @device
    def compute(self, params: SgemmParams, handle: Any) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=VECTOR_BYTES).ctypes.data)
        tile, acc = self.scheduler.locate(params.tiling, handle, int32(0)), registers(SPAN**2, float32)
        start, stop = self.scheduler.k_bounds(params.tiling, handle, tile, params.k, int32(self.depth))
        self.mainloop(acc, params, int32(shared), tile, start, stop)
        cuda.syncthreads()
        self.epilogue(acc, params, int32(shared), tile)

    @device
    def warp_corner(self) -> tuple[int, int]:
        down, across = divide(thread_among(self.threads) >> 5, int32(self.b.extent * self.parts // WARP_FLOATS))
        return int32(down * WARP_ROWS), int32(across * (WARP_FLOATS // self.parts))

    @device
    def lane_corner(self) -> tuple[int, int]:
        """Four lanes form a square, and so share their reads in pairs, which halves the time of each."""
        lane = thread_among(WARP)
        return int32((lane & 1 | lane >> 3 & 2) * self.run), int32((lane >> 1 & 7) * self.run)

    @device
    def mainloop(self, acc: Any, params: SgemmParams, shared: int, tile: Tile, start: int, stop: int) -> None:
        a, b, partial = registers(self.a.words, float32), registers(self.b.words, float32), registers(SPAN**2, float32)
        a_at, b_at = registers(self.a.down, int64), registers(self.b.down, int64)
        left, right = registers(2 * SPAN * self.parts, float32), registers(2 * SPAN, float32)
        clear(a, self.a.words)
        clear(b, self.b.words)
        clear(left, 2 * SPAN * self.parts)
        clear(right, 2 * SPAN)
        clear(acc, SPAN**2)
        clear(partial, SPAN**2)
        (y, a_k), (x, b_k) = self.a.place(thread_among(self.threads)), self.b.place(thread_among(self.threads))
        a_to = int32(shared + a_k * self.a.pitch + y * self.a.itemsize)
        b_to = int32(shared + self.a.size + b_k * self.b.pitch + x * self.b.itemsize)
        (top, first), (row, col) = self.warp_corner(), self.lane_corner()
        a_from = int32(shared + (top + row) * self.a.itemsize)
        b_from = int32(shared + self.a.size + (first + col) * self.b.itemsize)

        # The first step begins with zeros, so that all the others are whole. An empty group has only those.
        steps = max(divide(int32(stop - start + (self.depth - 1)), int32(self.depth))[0], int32(1))
        k, stage = int32(stop - steps * self.depth), int32(self.stage_bytes)
        self.a.start(a_at, params.a, tile.batch, int32(tile.row + y), int32(k + a_k), tile.stop)
        self.b.start(b_at, params.b, tile.batch, int32(tile.col + x), int32(k + b_k), params.n)
        self.a.fetch(a, a_at, params.a, int32(start - k - a_k))
        self.b.fetch(b, b_at, params.b, int32(start - k - b_k))
        self.pass_on(a, b, a_at, b_at, params, a_to, b_to, steps > 1)
        while steps > 0:
            end = max(int32(steps - params.chain), int32(0))
            while True:
                steps, stage = int32(steps - 1), int32(stage ^ self.stage_bytes)
                cuda.syncthreads()
                # Each k is multiplied while the next is read. Before the first come zeros.
                for i in unroll(self.depth):
                    self.read(left, right, int32(a_from + stage), int32(b_from + stage), i)
                    if i == self.depth // 2:  # far from both barriers, so that neither waits for it
                        other = int32(stage ^ self.stage_bytes)
                        self.pass_on(a, b, a_at, b_at, params, int32(a_to + other), int32(b_to + other), steps > 1)
                    self.multiply(partial, left, right, ~i & 1)
                if steps == end:
                    break
            for i in range(SPAN**2):  # one long chain of sums would lose more bits than cuBLAS does
                acc[i], partial[i] = acc[i] + partial[i], 0
        self.multiply(acc, left, right, 1)

    @device
    def pass_on(
        self, a: Any, b: Any, a_at: Any, b_at: Any, params: SgemmParams, a_to: int, b_to: int, more: bool
    ) -> None:
        """Write the step that waits in registers to its stage, and start to load the next if there are `more`."""
        self.a.deposit(a, a_to)
        self.b.deposit(b, b_to)
        self.a.fetch(a, a_at, params.a, int32(0 if more else self.depth))
        self.b.fetch(b, b_at, params.b, int32(0 if more else self.depth))

    @device
    def read(self, left: Any, right: Any, a: int, b: int, k: int) -> None:
        """Read this thread's rows and columns at `k` of a stage, into the half of the registers that `k` picks."""
        for i in unroll(SPAN * self.parts // VECTOR):
            first = (k & 1) * SPAN * self.parts + i * VECTOR
            self.read_vector(left, first, a, k * self.a.pitch + i * LANES_DOWN * VECTOR_BYTES)
        for i in unroll(SPAN // VECTOR):
            self.read_vector(right, (k & 1) * SPAN + i * VECTOR, b, k * self.b.pitch + i * LANES_ACROSS * VECTOR_BYTES)

    @device
    def read_vector(self, target: Any, first: int, address: int, offset: int) -> None:
        words = registers(VECTOR, float32)
        moves.load_shared(words, address, offset, FORMS[VECTOR])
        for i in unroll(VECTOR):
            target[first + i] = words[i]

    @device
    def multiply(self, acc: Any, left: Any, right: Any, half: int) -> None:
        for row in unroll(SPAN):
            self.multiply_row(acc, left, right, row, half)

    @device
    def multiply_row(self, acc: Any, left: Any, right: Any, row: int, half: int) -> None:
        """Along one row and back along the next, so that successive instructions always share an operand."""
        x, first = (half * SPAN + row) * self.parts, half * SPAN
        for i in unroll(SPAN):
            col = SPAN - 1 - i if row & 1 else i
            acc[row * SPAN + col] += left[x] * right[first + col]
        for i in unroll(SPAN * (self.parts - 1)):
            col = i if row & 1 else SPAN - 1 - i
            acc[row * SPAN + col] += (left[x + 1] if col & 1 else -left[x + 1]) * right[first + (col ^ 1)]

    @device
    def epilogue(self, acc: Any, params: SgemmParams, shared: int, tile: Tile) -> None:
        """Each warp passes its accumulators through shared memory, so that a short loop can store whole rows."""
        state, (top, first) = registers(self.store.epilogue.state_words, uint32), self.warp_corner()
        own = int32(shared + (thread_among(self.threads) >> 5) * GATHERED_BYTES)
        self.store.epilogue.start(params.epilogue, state)
        for half in unroll(2):
            self.gather(acc, own, half)
            barriers.sync_warp()
            row, col = int32(tile.row + top + half * GATHERED_ROWS), int32(tile.col + first + thread_among(WARP))
            self.store_rows(params, state, int32(own + thread_among(WARP) * self.a.itemsize), tile, row, col)
            barriers.sync_warp()
        self.store.epilogue.end(params.epilogue, state)

    @device
    def gather(self, acc: Any, own: int, half: int) -> None:
        (row, col), words = self.lane_corner(), registers(VECTOR, float32)
        address = int32(own + (row * WARP_FLOATS + col * self.parts) * WORD)
        for i in unroll(SPAN // 2):
            for j in unroll(SPAN // VECTOR):
                for word in unroll(VECTOR):
                    words[word] = acc[(half * (SPAN // 2) + i) * SPAN + j * VECTOR + word]
                floats = (
                    i // self.run * self.run * LANES_DOWN + i % self.run
                ) * WARP_FLOATS + j * LANES_ACROSS * VECTOR
                moves.store_shared(words, address, floats * WORD, FORMS[VECTOR])

    @device
    def store_rows(self, params: SgemmParams, state: Any, address: int, tile: Tile, top: int, first: int) -> None:
        out, words = params.out, registers(self.parts, float32)
        for row in range(top, int32(min(top + GATHERED_ROWS, tile.stop))):
            for i in unroll(0, WARP_FLOATS // self.parts, WARP):
                moves.load_shared(words, address, i * WORD, FORMS[self.parts])
                col = int32(first + i)
                if col < params.n:
                    total = complex(words[0], words[1]) if self.parts > 1 else words[0]
                    value = self.store.encoded(total, tile.batch, row, col, True, params.epilogue, state)
                    out.data[matrix_start(out, tile.batch) + row * out.row_stride + col * out.col_stride] = value
            address = int32(address + WARP_FLOATS * WORD)
