"""A matrix times a few vectors, on CUDA cores. It reads each element of the matrix once, straight into a register."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...core.dtypes import DType
from ...epilogue.direct_store import ElementStore
from ...isa import clusters
from ...jit import device, divide, int32, pointer, registers, uint32, unroll
from ...tensors.arithmetic import Arithmetic
from ...tensors.indexing import batch_coordinates, even_share
from ...tensors.strided import Strided, matrix_start

THREADS = 256
K_UNIT = 64  # a part of K starts at a multiple of this, and so on a sector


class GemvParams(NamedTuple):
    a: Strided
    b: Strided  # with K along its rows
    out: Strided
    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    tiles: int  # down one matrix
    sets: int  # of `cols` vectors
    down: int  # the threads of a block along the rows of `a`
    along: int  # and along K
    k_major: int  # whether adjacent threads lie along K
    epilogue: tuple[Any, ...]


@dataclass(frozen=True)
class Gemv:
    """A thread sums `rows` rows by `cols` vectors over its share of K. The block then adds the shares as a tree."""

    rows: int
    cols: int
    depth: int  # the elements of each row that a thread has in flight
    # How many of those are neighbours, if K is contiguous. They are loaded one by one, but a warp's first load then
    # asks L2 for whole lines.
    run: int
    arithmetic: Arithmetic
    splits_k: bool  # whether the first axis of the batch counts parts of K
    store: ElementStore
    pdl: bool

    name = "gemv"
    threads = THREADS

    @property
    def number(self) -> DType:
        return self.arithmetic.number

    @property
    def count(self) -> int:
        return self.rows * self.cols

    @device
    def main(self, params: GemvParams) -> None:
        if self.pdl:
            clusters.launch_dependents()
        shared = pointer(cuda.shared.array(self.count * THREADS, self.number.type))
        rest, vectors = divide(int32(cuda.blockIdx.x), params.sets)
        (matrix, tile), col = divide(rest, params.tiles), int32(vectors * self.cols)
        batch, thread = batch_coordinates(matrix, params.batch), int32(cuda.threadIdx.x)
        slow, fast = divide(thread, params.along if params.k_major else params.down)
        row, share = (slow, fast) if params.k_major else (fast, slow)
        row = int32(tile * self.rows * params.down + row)

        acc = registers(self.count, self.number.type)
        self.multiply(acc, params, batch, row, col, int32(share * self.run) if params.k_major else share)
        half, apart = int32(params.along >> 1), int32(1) if params.k_major else params.down
        while half:
            if half <= share < 2 * half:
                for i in range(self.count):
                    shared[uint32(i * THREADS + thread)] = acc[i]
            cuda.syncthreads()
            if share < half:
                for i in range(self.count):
                    acc[i] += shared[uint32(i * THREADS + thread + half * apart)]
            half = int32(half >> 1)
        if share == 0:
            self.write(acc, params, batch, row, col)

    @device
    def multiply(self, acc: Any, params: GemvParams, batch: Any, row: int, col: int, own: int) -> None:
        """Rows and vectors past the edge repeat the last one, so that only the last step along K needs tests."""
        k, left, a, b = own, params.k, params.a, params.b
        if self.splits_k:
            first, count = even_share(batch[0], divide(divide(int32(left + K_UNIT - 1), K_UNIT)[0], params.batch[0]))
            k, left = int32(first * K_UNIT + own), min(int32(count * K_UNIT), int32(left - first * K_UNIT))
        starts = matrix_start(a, batch) + k * a.col_stride, matrix_start(b, batch) + k * b.col_stride
        rows = tuple(
            starts[0] + min(int32(row + i * params.down), int32(params.m - 1)) * a.row_stride for i in unroll(self.rows)
        )
        cols = tuple(starts[1] + min(int32(col + j), int32(params.n - 1)) * b.row_stride for j in unroll(self.cols))
        for i in range(self.count):
            acc[i] = 0
        if self.pdl:
            clusters.grid_dependency_wait()
        depth = int32(self.depth * params.along)
        while left >= depth:
            self.step(acc, params, rows, cols, depth, True)
            rows = tuple(rows[i] + depth * a.col_stride for i in unroll(self.rows))
            cols, left = tuple(cols[j] + depth * b.col_stride for j in unroll(self.cols)), int32(left - depth)
        if own < left:
            self.step(acc, params, rows, cols, int32(left - own), False)

    @device
    def step(self, acc: Any, params: GemvParams, rows: Any, cols: Any, left: int, whole: bool) -> None:
        near = int32(1) if params.k_major else params.along
        ks = tuple(int32((i - i % self.run) * params.along + i % self.run * near) for i in unroll(self.depth))
        loaded = tuple(
            self.load(params.a, params.b, rows, cols, ks[i], whole or ks[i] < left) for i in unroll(self.depth)
        )
        sums = registers(self.count, self.number.type)  # made apart, which keeps float32's error low
        for i in range(self.count):
            sums[i] = 0
        for i in unroll(self.depth):
            self.add_products(sums, loaded[i])
        for i in range(self.count):
            acc[i] += sums[i]

    @device
    def load(self, a: Strided, b: Strided, rows: Any, cols: Any, k: int, inside: bool) -> Any:
        a_at, b_at = k * a.col_stride, k * b.col_stride
        left = tuple(
            a.data[rows[i] + a_at] if inside else self.arithmetic.a.codec.storage.type(0) for i in unroll(self.rows)
        )
        return left, tuple(
            b.data[cols[j] + b_at] if inside else self.arithmetic.b.codec.storage.type(0) for j in unroll(self.cols)
        )

    @device
    def add_products(self, sums: Any, loaded: Any) -> None:
        left = tuple(self.arithmetic.a.value(loaded[0][i]) for i in unroll(self.rows))
        right = tuple(self.arithmetic.b.value(loaded[1][j]) for j in unroll(self.cols))
        for i in unroll(self.count):
            sums[i] = self.arithmetic.multiply_add(left[i // self.cols], right[i % self.cols], sums[i])

    @device
    def write(self, acc: Any, params: GemvParams, batch: Any, top: int, left: int) -> None:
        state, out = registers(self.store.epilogue.state_words, uint32), params.out
        self.store.epilogue.start(params.epilogue, state)
        for i in range(self.count):  # registers take no run-time index, so the accumulators rotate instead
            row, col = int32(top + i // self.cols * params.down), int32(left + i % self.cols)
            if row < params.m and col < params.n:
                at = matrix_start(out, batch) + row * out.row_stride + col * out.col_stride
                out.data[at] = self.store.encoded(acc[0], batch, row, col, True, params.epilogue, state)
            for j in unroll(1, self.count):
                acc[j - 1] = acc[j]
        self.store.epilogue.end(params.epilogue, state)
