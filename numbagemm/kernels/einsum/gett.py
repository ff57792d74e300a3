"""A product whose rows and columns each run over many axes: GETT, as Springer and Bientinesi call it.

It suits float32 and float64 contractions that are bound by memory, as those with a short K or few columns are. It moves
each tensor once, where it lies. A block looks up the offsets of its rows and columns in shared memory, and steps along
K with a tile of each operand there, while the next two wait in registers.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...core.dtypes import FLOAT32, FLOAT64, DType
from ...isa import moves
from ...jit import device, divide, int32, int64, pointer, registers, reinterpret, uint32, unroll
from ...tensors.labelled import Locating
from ...tiles.warp_mma import m16n8k4

THREADS, WARP = 128, 32
ALIGNMENT = 16  # which lets a thread move 4 words of shared memory at once
FORMS = {FLOAT32: "b32", FLOAT64: "f64"}
PADDING = 4  # of each line in shared memory, which spreads a column over the banks
SLICE = 4  # of K, to which the last step is padded


class Tiling(NamedTuple):
    rows: int
    cols: int
    across: int  # the threads that lie across the tile, or in float64 the warps
    depth: int = 16  # the K of one step
    resident: int = 4


class GettParams(NamedTuple):
    a: Any
    b: Any
    out: Any
    row_axes: Any
    col_axes: Any
    batch_axes: Any
    m: int
    n: int
    k: int
    a_step: int  # the strides of K
    b_step: int
    tiles_down: int
    tiles_across: int


@dataclass(frozen=True)
class Deal:
    """Deals the elements of a tile out to the threads, such that neighbours take neighbours in memory."""

    rows: int
    cols: int
    by_rows: bool  # whether those neighbours lie in a row

    @property
    def run(self) -> int:
        """A thread takes so many adjacent lines in turn, whose offsets it then reads from shared memory at once."""
        return 1 if self.each % (4 * self.period) else 4

    @property
    def each(self) -> int:
        return self.rows * self.cols // THREADS

    @property
    def line(self) -> int:
        return self.cols if self.by_rows else self.rows

    @property
    def period(self) -> int:
        """The turns after which a thread has the same place in a line again."""
        return self.line // math.gcd(self.line, THREADS)

    @device
    def place(self, thread: int, turn: int) -> tuple[int, int]:
        """The row and column of a thread's element. The compiler shares the division among turns."""
        line, within = divide(int32(thread + turn % self.period * THREADS), int32(self.line))
        later, lines = turn // self.period, self.period * THREADS // self.line
        row = line * self.run + (later // self.run * lines * self.run + later % self.run)
        return (row, int64(within)) if self.by_rows else (int64(within), row)


@dataclass(frozen=True)
class Loader:
    """Brings a tile of `a`, or of the transpose of `b`, to shared memory, padded with zeros along K."""

    deal: Deal
    dtype: DType

    @property
    def strides(self) -> tuple[int, int]:
        """A thread on CUDA cores reads 4 rows at once. Tensor cores take either order."""
        k_major = self.deal.by_rows and self.dtype == FLOAT64
        return (self.deal.cols + PADDING, 1) if k_major else (1, self.deal.rows + PADDING)

    @property
    def size(self) -> int:
        return max(self.deal.rows * self.strides[0], self.deal.cols * self.strides[1])

    @device
    def slot(self, row: int, k: int) -> int:
        return row * self.strides[0] + k * self.strides[1]

    @device
    def fetch(self, held: Any, data: Any, offsets: Any, step: int, first: int, left: int, thread: int) -> None:
        """Load from `first` along K, of which so many are `left`."""
        start = reinterpret(data, int64) + int64(first) * step * self.dtype.itemsize
        loaded = registers(1, self.dtype.type)
        at = tuple(self.address(start, offsets, step, self.deal.place(thread, i)) for i in unroll(self.deal.each))
        for i in unroll(self.deal.each):
            loaded[0] = 0
            moves.load(loaded, at[i], int32(self.deal.place(thread, i)[1]) < left, "global", FORMS[self.dtype])
            held[i] = loaded[0]

    @device
    def address(self, start: int, offsets: Any, step: int, place: tuple[int, int]) -> int:
        """The part that a thread's elements share is added first."""
        down, along = int64(offsets[place[0]]) * self.dtype.itemsize, int64(step) * (place[1] * self.dtype.itemsize)
        return start + along + down if self.deal.by_rows else start + down + along

    @device
    def deposit(self, held: Any, shared: Any, to: int, thread: int) -> None:
        for i in unroll(self.deal.each):
            row, k = self.deal.place(thread, i)
            shared[to + self.slot(row, k)] = held[i]


@dataclass(frozen=True)
class Gett(Locating):
    """On CUDA cores. A thread has vectors of 4 rows, which lie apart so that a warp's are adjacent."""

    tiling: Tiling
    a: Loader
    b: Loader
    out: Deal
    short: bool  # whether K is one step

    name = "gett"
    threads = THREADS

    @property
    def number(self) -> Any:
        return self.a.dtype.type

    @property
    def rows(self) -> int:
        """Of a thread's accumulators."""
        return self.out.each // self.cols

    @property
    def cols(self) -> int:
        return self.tiling.cols // self.tiling.across

    @property
    def out_strides(self) -> tuple[int, int]:
        """Of the result's tile, as it passes through shared memory."""
        return (self.out.cols + 2, 1) if self.out.by_rows else (1, self.out.rows + 1)

    @property
    def shared_size(self) -> int:
        return max(self.a.size + self.b.size, self.out.rows * self.out_strides[0], self.out.cols * self.out_strides[1])

    @device
    def main(self, params: GettParams) -> None:
        shared = pointer(cuda.shared.array(self.shared_size, self.number, alignment=ALIGNMENT))
        a_rows = pointer(cuda.shared.array(self.out.rows, self.integer, alignment=ALIGNMENT))
        b_cols = pointer(cuda.shared.array(self.out.cols, self.integer, alignment=ALIGNMENT))
        out_rows = pointer(cuda.shared.array(self.out.rows, self.integer, alignment=ALIGNMENT))
        out_cols = pointer(cuda.shared.array(self.out.cols, self.integer, alignment=ALIGNMENT))
        thread = int32(cuda.threadIdx.x & THREADS - 1)  # the mask tells the compiler its range
        rest, across = divide(int32(cuda.blockIdx.x), params.tiles_across)
        matrix, down = divide(rest, params.tiles_down)
        top, left = self.integer(self.integer(down) * self.out.rows), self.integer(self.integer(across) * self.out.cols)

        start = self.locator.offsets(params.batch_axes, self.integer(matrix))
        for first in unroll(0, self.out.rows, THREADS):  # padding borrows the edge's offsets
            if first + thread < self.out.rows:
                at = self.locator.offsets(params.row_axes, self.locator.within(top + first + thread, params.m))
                a_rows[first + thread], out_rows[first + thread] = start[0] + at[0], start[2] + at[2]
        if thread < self.out.cols:
            at = self.locator.offsets(params.col_axes, self.locator.within(left + thread, params.n))
            b_cols[thread], out_cols[thread] = start[1] + at[1], at[2]
        cuda.syncthreads()

        acc = registers(self.out.each, self.number)
        self.sum_tile(acc, shared, params, a_rows, b_cols, thread)
        for i in unroll(self.out.each):
            row, col = self.place(thread, i)
            shared[row * self.out_strides[0] + col * self.out_strides[1]] = acc[i]
        cuda.syncthreads()
        to = tuple(self.offset(out_rows, out_cols, self.out.place(thread, i)) for i in unroll(self.out.each))
        for i in unroll(self.out.each):  # padding has made the edge's elements again, and stores them again
            row, col = self.out.place(thread, i)
            params.out[to[i]] = shared[row * self.out_strides[0] + col * self.out_strides[1]]

    @device
    def offset(self, rows: Any, cols: Any, place: tuple[int, int]) -> int:
        return self.integer(rows[place[0]] + cols[place[1]])

    @device
    def sum_tile(self, acc: Any, shared: Any, params: GettParams, a_rows: Any, b_cols: Any, thread: int) -> None:
        a, b = registers(self.a.deal.each, self.number), registers(self.b.deal.each, self.number)
        for i in unroll(self.out.each):
            acc[i] = 0
        if self.short:  # the accumulators then take the registers of the loads, and more blocks fit on an SM
            self.a.fetch(a, params.a, a_rows, params.a_step, 0, int32(params.k), thread)
            self.b.fetch(b, params.b, b_cols, params.b_step, 0, int32(params.k), thread)
            self.deposit(a, b, shared, thread)
            self.step(acc, shared, int32(params.k), thread)
            return
        k, ready = self.integer(0), int32(0)
        while True:  # each turn fetches a step, multiplies the one before, and deposits the step in its place
            left = int32(min(self.integer(params.k - k), self.tiling.depth))
            if left > 0:
                self.a.fetch(a, params.a, a_rows, params.a_step, k, left, thread)
                self.b.fetch(b, params.b, b_cols, params.b_step, k, left, thread)
            self.step(acc, shared, ready, thread)
            if left <= 0:
                break
            self.deposit(a, b, shared, thread)
            k, ready = self.integer(k + self.tiling.depth), left

    @device
    def step(self, acc: Any, shared: Any, length: int, thread: int) -> None:
        first = uint32(0)
        while first < length:
            self.multiply(acc, shared, first, thread)
            first = uint32(first + SLICE)
        cuda.syncthreads()

    @device
    def deposit(self, a: Any, b: Any, shared: Any, thread: int) -> None:
        self.a.deposit(a, shared, 0, thread)
        self.b.deposit(b, shared, self.a.size, thread)
        cuda.syncthreads()

    @device
    def place(self, thread: int, i: int) -> tuple[int, int]:
        """The row and column of a thread's accumulator."""
        (down, across), row = divide(thread, int32(self.tiling.across)), i // self.cols
        return row // 4 * (4 * THREADS // self.tiling.across) + down * 4 + row % 4, across * self.cols + i % self.cols

    @device
    def multiply(self, acc: Any, shared: Any, first: int, thread: int) -> None:
        for k in unroll(SLICE):
            self.add_products(acc, shared, first + k, thread)

    @device
    def add_products(self, acc: Any, shared: Any, k: int, thread: int) -> None:
        left = tuple(shared[self.a.slot(self.place(thread, i * self.cols)[0], k)] for i in unroll(self.rows))
        right = tuple(shared[self.a.size + self.b.slot(self.place(thread, i)[1], k)] for i in unroll(self.cols))
        for i in unroll(self.out.each):
            acc[i] += left[i // self.cols] * right[i % self.cols]


class TensorGett(Gett):
    """On the tensor cores of float64. `rows` and `cols` count a warp's blocks of 16 x 8."""

    @property
    def rows(self) -> int:
        return self.out.each // (4 * self.cols)

    @property
    def cols(self) -> int:
        return self.tiling.cols // (8 * self.tiling.across)

    @property
    def out_strides(self) -> tuple[int, int]:
        """Such that the blocks that a warp writes lie in different banks."""
        return (self.out.cols | 8, 1) if self.out.by_rows else (1, self.out.rows + 2)

    @device
    def corner(self, thread: int) -> tuple[int, int]:
        down, across = divide(int32(thread // WARP), int32(self.tiling.across))
        return down * (16 * self.rows), across * (8 * self.cols)

    @device
    def place(self, thread: int, i: int) -> tuple[int, int]:
        (top, left), block = self.corner(thread), i // 4
        row, col = top + block // self.cols * 16 + thread % WARP // 4, left + block % self.cols * 8 + thread % 4 * 2
        return row + i % 4 // 2 * 8, col + i % 2

    @device
    def multiply(self, acc: Any, shared: Any, first: int, thread: int) -> None:
        (top, left), line, k = self.corner(thread), thread % WARP // 4, first + thread % 4
        a = tuple(shared[self.a.slot(top + line + 8 * i, k)] for i in unroll(2 * self.rows))
        b = tuple(shared[self.a.size + self.b.slot(left + line + 8 * i, k)] for i in unroll(self.cols))
        for i in unroll(0, self.out.each, 4):
            row, col, held = 2 * (i // 4 // self.cols), i // 4 % self.cols, (acc[i], acc[i + 1], acc[i + 2], acc[i + 3])
            acc[i], acc[i + 1], acc[i + 2], acc[i + 3] = m16n8k4(a[row], a[row + 1], b[col], held)
