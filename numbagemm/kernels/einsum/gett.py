"""A product whose rows and columns each run over many axes: GETT, as Springer and Bientinesi call it.

It suits float32 and float64 contractions that are bound by memory, as those with a short K or few columns are. It moves
each tensor once, where it lies. A block looks up the offsets of its rows and columns in shared memory, and steps along
K with a tile of each operand there, while the next two wait in registers.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...core.chip import Chip
from ...core.cost import LAUNCH, OVERLAP, soft_max
from ...core.dtypes import FLOAT32, FLOAT64, DType
from ...core.launch import Launch, LaunchList
from ...isa import moves
from ...jit import device, int32, int64, pointer, registers, reinterpret, uint32, unroll
from ...tensors.indexing import divide
from ...tensors.labelled import Locating, Locator, Tensor, axes_of, axis_of
from ...tiles.products import m16n8k4
from ..fp64 import FAST_CHIPS

THREADS, WARP = 128, 32
ALIGNMENT = 16  # which lets a thread move 4 words of shared memory at once
FORMS = {FLOAT32: "b32", FLOAT64: "f64"}
PADDING = 4  # of each line in shared memory, which spreads a column over the banks
SLICE = 4  # of K, to which the last step is padded
# An SM's nanoseconds for a multiply-add of 4 bytes, to load an element and to store one; and a block's for a step.
MULTIPLY, LOAD, STORE, LATENCY = 0.0056, 0.03, 0.04, 900


class Tiling(NamedTuple):
    rows: int
    cols: int
    across: int  # the threads that lie across the tile, or on tensor cores the warps
    tensor_cores: bool = False
    depth: int = 16  # the K of one step
    resident: int = 4


SINGLES = (Tiling(256, 24, 4), Tiling(128, 48, 8), Tiling(64, 96, 16))
DOUBLES = (Tiling(128, 24, 1, True), Tiling(64, 48, 2, True), Tiling(64, 72, 1, True, resident=3))


def tilings(dtype: DType, chip: Chip) -> tuple[Tiling, ...]:
    """Where float64 has no fast tensor cores, it is too slow to be bound by memory."""
    if dtype == FLOAT64 and chip.capability in FAST_CHIPS:
        return DOUBLES
    return SINGLES if dtype == FLOAT32 and chip.runs_ptx else ()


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
    run: int = 1  # a thread takes so many adjacent lines in turn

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
        line = int32((line + later // self.run * lines) * self.run + later % self.run)
        return (line, within) if self.by_rows else (within, line)


@dataclass(frozen=True)
class Loader:
    """Brings a tile of `a`, or of the transpose of `b`, to shared memory, padded with zeros along K."""

    deal: Deal
    k_major: bool  # in shared memory
    dtype: DType

    @classmethod
    def of(cls, rows: int, tiling: Tiling, along_k: bool, dtype: DType) -> "Loader":
        """CUDA cores read 4 rows at once, so there a thread that transposes takes 4."""
        run = 4 if along_k and not rows * tiling.depth % (4 * THREADS) else 1
        return cls(Deal(rows, tiling.depth, along_k, run), along_k and tiling.tensor_cores, dtype)

    @property
    def strides(self) -> tuple[int, int]:
        return (self.deal.cols + PADDING, 1) if self.k_major else (1, self.deal.rows + PADDING)

    @property
    def size(self) -> int:
        return max(self.deal.rows * self.strides[0], self.deal.cols * self.strides[1])

    @device
    def slot(self, row: int, k: int) -> int:
        return row * self.strides[0] + k * self.strides[1]

    @device
    def fetch(self, held: Any, data: Any, offsets: Any, step: int, first: int, left: int, thread: int) -> None:
        """Load from `first` along K, of which so many are `left`."""
        start, loaded = (
            reinterpret(data, int64) + int64(first) * step * self.dtype.itemsize,
            registers(1, self.dtype.type),
        )
        at = tuple(self.address(start, offsets, step, self.deal.place(thread, i)) for i in unroll(self.deal.each))
        for i in unroll(self.deal.each):
            loaded[0] = 0
            moves.load(loaded, at[i], self.deal.place(thread, i)[1] < left, "global", FORMS[self.dtype])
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
        return (self.out.cols + 2, 1) if self.out.by_rows else (1, self.out.rows + PADDING)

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
        self.store(shared, params.out, out_rows, out_cols, (params.m - top, params.n - left), thread)

    @device
    def store(self, shared: Any, out: Any, rows: Any, cols: Any, inside: tuple[int, int], thread: int) -> None:
        """Store the tile, of which so many rows and columns lie `inside` the result."""
        places, value = tuple(self.out.place(thread, i) for i in unroll(self.out.each)), registers(1, self.number)
        height, width = int32(min(inside[0], self.out.rows)), int32(min(inside[1], self.out.cols))
        at = tuple(self.address(out, rows[places[i][0]], cols[places[i][1]]) for i in unroll(self.out.each))
        for i in unroll(self.out.each):
            row, col = places[i]
            value[0] = shared[row * self.out_strides[0] + col * self.out_strides[1]]
            moves.store(value, at[i], (row < height) & (col < width), "global", FORMS[self.a.dtype])

    @device
    def address(self, out: Any, down: int, along: int) -> int:
        shared, own = (along, down) if self.out.by_rows else (down, along)
        return reinterpret(out, int64) + int64(shared) * self.a.dtype.itemsize + int64(own) * self.a.dtype.itemsize

    @device
    def sum_tile(self, acc: Any, shared: Any, params: GettParams, a_rows: Any, b_cols: Any, thread: int) -> None:
        a, b = registers(self.a.deal.each, self.number), registers(self.b.deal.each, self.number)
        for i in unroll(self.out.each):
            acc[i] = 0
        k, ready = self.integer(0), int32(0)
        while True:  # each turn fetches a step, multiplies the one before, and deposits the step in its place
            left = int32(min(self.integer(params.k - k), self.tiling.depth))
            if left > 0:
                self.a.fetch(a, params.a, a_rows, params.a_step, k, left, thread)
                self.b.fetch(b, params.b, b_cols, params.b_step, k, left, thread)
            part = uint32(0)
            while part * SLICE < ready:
                self.multiply(acc, shared, part * SLICE, thread)
                part = uint32(part + 1)
            cuda.syncthreads()
            if left <= 0:
                break
            self.a.deposit(a, shared, 0, thread)
            self.b.deposit(b, shared, self.a.size, thread)
            cuda.syncthreads()
            k, ready = self.integer(k + self.tiling.depth), left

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
            held, row = (acc[i], acc[i + 1], acc[i + 2], acc[i + 3]), i // 4 // self.cols
            acc[i], acc[i + 1], acc[i + 2], acc[i + 3] = m16n8k4(
                a[2 * row], a[2 * row + 1], b[i // 4 % self.cols], held
            )


class Gathering(NamedTuple):
    """The step that runs the kernel. The labels of `k` are one axis of both operands."""

    a: Tensor
    b: Tensor
    target: Tensor
    batch: str
    rows: str
    cols: str
    k: str
    tiling: Tiling

    @property
    def _tiles(self) -> tuple[int, int, int]:
        count, (rows, cols) = self.target.count, self.tiling[:2]
        return count(self.batch), -(-count(self.rows) // rows), -(-count(self.cols) // cols)

    def nanoseconds(self, chip: Chip) -> float:
        a, b, out, *_, tiling = self
        (rows, cols), k, tiles = tiling[:2], out.count(self.k), math.prod(self._tiles)
        down, across = out.leading(self.rows, rows), out.leading(self.cols, cols)
        memory = a.traffic(down + self.k) + b.traffic(across + self.k) + out.traffic(down + across)
        steps, blocks = -(-k // tiling.depth), -(-tiles // chip.sm_count)
        each = rows * cols * ((k + -k % SLICE) * MULTIPLY + STORE)
        each += (rows + cols) * steps * tiling.depth * LOAD
        return LAUNCH + soft_max(OVERLAP, memory, max(blocks * each, -(-blocks // tiling.resident) * steps * LATENCY))

    def launches(self, chip: Chip) -> LaunchList:
        a, b, out, *_, tiling = self
        groups = [axes_of(labels, (a, b, out)) for labels in (self.rows, self.cols, self.batch)]
        k, (rows, cols), (count, down, across) = axis_of(self.k, (a, b)), tiling[:2], self._tiles
        locator = Locator.of([*groups, [k]], (a, b, out))
        first, second = (Loader.of(n, tiling, x.labels[:1] in self.k, x.dtype) for x, n in ((a, rows), (b, cols)))
        kind = TensorGett if tiling.tensor_cores else Gett
        program = kind(locator, tiling, first, second, Deal(rows, cols, out.labels[:1] in self.cols))
        sizes = map(locator.integer, (out.count(self.rows), out.count(self.cols), k.extent, *k.strides))
        arrays = a.pointer, b.pointer, out.pointer, *map(locator.parameters, groups)
        params, blocks = GettParams._make((*arrays, *sizes, int32(down), int32(across))), count * down * across
        return LaunchList.of(Launch(program, (params,), blocks, resident=tiling.resident, output=out.name))
