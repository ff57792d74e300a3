"""The kernel on CUDA cores: ordinary `numba.cuda`, for any number type, stride and GPU.

A block steps along K with a tile of `a` and one of `b` in shared memory, while the next two wait in registers. Each
thread keeps 4 x 4 accumulators. If that leaves threads over, teams of them share out each step (sliced-K), and add up
at the end.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...core.dtypes import SINGLES, DType
from ...core.problem import SCALE_BLOCK
from ...epilogue.fusion import Epilogue
from ...epilogue.operation import Fragment
from ...jit import device, int32, pointer, registers, uint32, uint64, unroll
from ...jit.bridge import SIMULATING
from ...tensors.codecs import Codec
from ...tensors.indexing import even_share
from ...tensors.strided import Strided, matrix_start
from ...tensors.terms import Factor, Term
from ...tiles.pieces import promoted

SPAN = 4  # rows and columns of a thread's accumulators
ALIGNMENT = None if SIMULATING else 16  # which lets a thread read SPAN numbers of shared memory at once


class SimtParams(NamedTuple):
    a: Strided
    b: Strided  # transposed, so that both have K along their columns
    out: Strided
    batch: tuple[int, ...]
    m: int
    n: int
    k: int
    tiles: int
    epilogue: Any  # its arguments, or the ReducerParams
    block_scales: tuple[Any, Any]
    tiling: Any  # the tile scheduler's, or ()


@dataclass(frozen=True)
class Block:
    tile: int
    threads: int

    @property
    def area(self) -> int:
        """The elements of an operand's tile, of which each thread loads SPAN."""
        return self.threads * SPAN

    @property
    def depth(self) -> int:
        """The K of one step."""
        return self.area // self.tile

    @property
    def pitch(self) -> int:
        """The stride in shared memory from one k to the next. The padding keeps the transposing writes off one bank."""
        return self.tile + SPAN

    @property
    def size(self) -> int:
        return self.depth * self.pitch

    @property
    def side(self) -> int:
        """The threads along each side of a team."""
        return self.tile // SPAN

    @property
    def teams(self) -> int:
        return self.threads // self.side**2

    @device
    def seat(self, thread: int) -> int:
        """A thread's number by team, row and column. Four lanes form a square, and so share their reads in pairs."""
        return thread & ~(2 | self.side) | (thread & 2) * (self.side // 2) | (thread & self.side) // (self.side // 2)


@dataclass(frozen=True)
class TileLoader:
    """Brings an operand's tile to shared memory, converted, conjugated, scaled, transposed and padded along K.

    A thread takes SPAN neighbours in one column.
    """

    block: Block
    element: Codec
    number: DType
    scale: Factor
    conjugates: bool

    @property
    def scales(self) -> bool:
        return isinstance(self.scale, Term)

    @device
    def place(self, source: Strided, thread: int) -> tuple[int, int]:
        """This thread's first row and its column, such that the reads of a warp coalesce."""
        if abs(source.col_stride) <= abs(source.row_stride):
            return int32(thread // self.block.depth * SPAN), int32(thread % self.block.depth)
        return int32(thread % self.block.side * SPAN), int32(thread // self.block.side)

    @device
    def start(self, at: Any, source: Strided, batch: Any, row: int, col: int, last: int) -> None:
        """Point `at` to this thread's rows.

        A row past the edge borrows the last, as its accumulators are never stored.
        """
        for i in range(SPAN):
            own = min(type(last)(row + i), last)
            at[i] = matrix_start(source, batch) + own * source.row_stride + col * source.col_stride

    @device
    def fetch(self, held: Any, at: Any, source: Strided, inside: bool) -> None:
        """Load this thread's elements of a step into `held`, and move `at` on to the next step."""
        for i in unroll(SPAN):
            held[i] = source.data[at[i]] if inside else self.element.storage.type(0)
            at[i] += self.block.depth * source.col_stride

    @device
    def deposit(self, held: Any, shared: Any, to: int, scale: Any, batch: Any, place: Any, inside: bool) -> None:
        """Write `held` to shared memory.

        `place` is the thread's first row, the last row of the matrix, and the step's first k.
        """
        for i in unroll(SPAN):
            value = self.number.type(self.element.decode(held[i]))
            if self.conjugates:
                value = value.conjugate()
            if self.scales:  # noqa: SIM102  (it is folded)
                if inside:
                    value *= self.scale.read(scale, batch, min(place[0] + i, place[1]), place[2] // SCALE_BLOCK)
            shared[to + i] = value


@dataclass(frozen=True)
class Simt:
    block: Block
    integer: Any  # the type of sizes and offsets: int32, unless they need int64
    batch_axes: int
    a: TileLoader
    b: TileLoader
    logical: bool  # a product of bools is their `any` of `and`s
    epilogue: Epilogue
    out: Codec
    scheduler: Any  # the tile scheduler of groups, a triangle or a mask; or None
    splits_k: bool  # workspace split-K: whether the first axis of the batch counts parts of K

    name = "simt"

    @property
    def threads(self) -> int:
        return self.block.threads

    @property
    def unsigned(self) -> Any:
        return uint32 if self.integer is int32 else uint64

    @property
    def number(self) -> Any:
        return self.a.number.type

    @property
    def promotes(self) -> bool:
        """Whether each step's float32 accumulators start afresh.

        One long chain would lose more bits than cuBLAS does.
        """
        return self.a.number in SINGLES

    @property
    def rounds(self) -> int:
        """The rounds in which a thread's accumulators pass through 64 bytes of shared memory."""
        return self.a.number.itemsize // 4

    @property
    def shared_size(self) -> int:
        return max(2 * self.block.size, self.threads * SPAN**2 // self.rounds)

    @device
    def main(self, params: SimtParams) -> None:
        shared = pointer(cuda.shared.array(self.shared_size, self.number, alignment=ALIGNMENT))
        acc, batch = registers(SPAN**2, self.number), registers(self.batch_axes, self.integer)
        thread = cuda.threadIdx.x & self.threads - 1  # the mask tells the compiler its range
        epilogue_state = registers(self.epilogue.state_words, uint32)
        self.epilogue.start(params.epilogue, epilogue_state)
        tile = self.integer(cuda.blockIdx.x)
        while tile < params.tiles:
            top, left, stop = self.dealt(params, tile, batch) if self.scheduler else self.locate(params, tile, batch)
            if top < stop:
                self.sum_tile(acc, shared, params, batch, top, left, stop, thread)
                for first in unroll(0, SPAN, SPAN // self.rounds):
                    self.hand_over(acc, shared, first, self.block.seat(thread))
                    cuda.syncthreads()
                    self.store(shared, params, epilogue_state, batch, self.integer(top + first), left, stop, thread)
                    cuda.syncthreads()
            tile = self.integer(tile + cuda.gridDim.x)
        self.epilogue.end(params.epilogue, epilogue_state)

    @device
    def sum_tile(
        self, acc: Any, shared: Any, params: SimtParams, batch: Any, top: int, left: int, stop: int, thread: int
    ) -> None:
        a, b = registers(SPAN, self.a.element.storage.type), registers(SPAN, self.b.element.storage.type)
        a_at, b_at = registers(SPAN, self.integer), registers(SPAN, self.integer)
        (y, a_k), (x, b_k) = self.a.place(params.a, thread), self.b.place(params.b, thread)
        start, length = self.k_range(params, batch)
        self.a.start(a_at, params.a, batch, top + y, start + a_k, self.integer(stop - 1))
        self.b.start(b_at, params.b, batch, left + x, start + b_k, self.integer(params.n - 1))
        a_to, b_to = int32(a_k * self.block.pitch + y), int32(self.block.size + b_k * self.block.pitch + x)
        k = self.integer(0)
        for i in range(SPAN**2):
            acc[i] = 0
        while True:  # each turn fetches a step, multiplies the one before, and deposits the step in its place
            ahead = self.integer(length - k)
            self.a.fetch(a, a_at, params.a, a_k < ahead)
            self.b.fetch(b, b_at, params.b, b_k < ahead)
            if k:
                self.multiply(acc, shared, self.block.seat(thread))
                cuda.syncthreads()
            if ahead <= 0:
                break
            self.a.deposit(a, shared, a_to, params.block_scales[0], batch, (top + y, stop - 1, k), a_k < ahead)
            self.b.deposit(b, shared, b_to, params.block_scales[1], batch, (left + x, params.n - 1, k), b_k < ahead)
            cuda.syncthreads()
            k = self.integer(k + self.block.depth)

    @device
    def k_range(self, params: SimtParams, batch: Any) -> tuple[int, int]:
        """Where this tile's K starts, and its length."""
        if self.splits_k:
            steps = self.integer((params.k + (self.block.depth - 1)) // self.block.depth)
            first, count = even_share(batch[0], self.divide(steps, params.batch[0]))
            start = self.integer(first * self.block.depth)
            return start, self.integer(min(count * self.block.depth, params.k - start))
        elif self.scheduler and self.scheduler.groups_k:
            first = self.scheduler.numbered(params.tiling, int32(batch[2] * params.tiling.rows * params.tiling.cols))
            return self.integer(first.start), self.integer(first.stop - first.start)
        else:
            return self.integer(0), params.k

    @device
    def multiply(self, acc: Any, shared: Any, seat: int) -> None:
        """Multiply one step. A team takes as many of its K as the team has threads along a side."""
        first = seat // self.block.side**2 * self.block.side * self.block.pitch
        a = first + seat // self.block.side % self.block.side * SPAN
        b = first + seat % self.block.side * SPAN + self.block.size
        partial = registers(SPAN**2, self.number) if self.promotes else acc
        if self.promotes:
            for i in range(SPAN**2):
                partial[i] = 0
        for k in unroll(self.block.side):
            self.add_products(partial, shared, a + k * self.block.pitch, b + k * self.block.pitch)
        if self.promotes:
            for i in range(SPAN**2):
                acc[i] += partial[i]

    @device
    def add_products(self, acc: Any, shared: Any, a: int, b: int) -> None:
        left, right = tuple(shared[a + i] for i in unroll(SPAN)), tuple(shared[b + i] for i in unroll(SPAN))
        for i in unroll(SPAN**2):
            acc[i] = self.multiply_add(left[i // SPAN], right[i % SPAN], acc[i])

    @device
    def multiply_add(self, x: Any, y: Any, z: Any) -> Any:
        if self.a.number.kind == "c":  # in four instructions, where the operators would take six
            return complex(z.real + x.real * y.real - x.imag * y.imag, z.imag + x.real * y.imag + x.imag * y.real)
        else:
            return z + x * y

    @device
    def hand_over(self, acc: Any, shared: Any, first: int, seat: int) -> None:
        """Write a round's rows of this thread's accumulators to shared memory, beside those of other threads."""
        for i in range(SPAN**2 // self.rounds):
            shared[i // SPAN * self.block.area + seat * SPAN + i % SPAN] = acc[first * SPAN + i]

    @device
    def store(
        self,
        shared: Any,
        params: SimtParams,
        epilogue_state: Any,
        batch: Any,
        top: int,
        left: int,
        stop: int,
        thread: int,
    ) -> None:
        """Store a round's elements, of which neighbours go to neighbouring threads."""
        out, element = params.out, uint32(thread)
        while element < self.block.tile**2 // self.rounds:
            i, within = element // (self.block.tile * self.block.side), element % (self.block.tile * self.block.side)
            row = self.integer(top + within // self.block.tile * SPAN + i)
            col = self.integer(left + within % self.block.tile)
            if row < stop and col < params.n:
                fragment = Fragment((self.total(shared, i * self.block.area + within),), batch, row, (col,), (True,))
                value = self.out.encode(self.epilogue.step(fragment, params.epilogue, epilogue_state).values[0])
                out.data[self.integer(matrix_start(out, batch) + row * out.row_stride + col * out.col_stride)] = value
            element = uint32(element + self.threads)

    @device
    def total(self, shared: Any, first: int) -> Any:
        """The sum of the teams' accumulators for one element."""
        plain = careful = shared[first]
        lost = self.number(0)
        for team in range(1, self.block.teams):
            share = shared[first + team * (self.block.tile * self.block.side)]
            plain = self.number(plain + share)
            if self.promotes:
                careful, lost = promoted(careful, lost + share)
        if self.promotes:
            plain = careful if careful - careful == 0 else plain  # as an infinity or an overflow spoils it
        return self.number(plain != 0) if self.logical else plain

    @device
    def locate(self, params: SimtParams, tile: int, batch: Any) -> tuple[int, int, int]:
        """The tile's first row and column, and the rows of its matrix. Its coordinates in the batch go into `batch`."""
        rest, col = self.divide(tile, self.integer((params.n + (self.block.tile - 1)) // self.block.tile))
        batch_index, row = self.divide(rest, self.integer((params.m + (self.block.tile - 1)) // self.block.tile))
        for axis in unroll(self.batch_axes - 1, -1, -1):
            batch_index, batch[axis] = self.divide(batch_index, params.batch[axis])
        return self.integer(row * self.block.tile), self.integer(col * self.block.tile), params.m

    @device
    def divide(self, dividend: int, divisor: int) -> tuple[int, int]:
        """`divmod`, skipped where it is not needed, as a division is slow."""
        if dividend < divisor:
            return self.integer(0), dividend
        quotient = dividend if divisor == 1 else self.integer(self.unsigned(dividend) // self.unsigned(divisor))
        return quotient, self.integer(dividend - quotient * divisor)

    @device
    def dealt(self, params: SimtParams, tile: int, batch: Any) -> tuple[int, int, int]:
        cluster_tile, top = self.scheduler.numbered(params.tiling, int32(tile)), int32(0)
        left = stop = top
        if self.scheduler.exists(params.tiling, cluster_tile):
            top, left, (batch[0], batch[1], batch[2]), stop = self.scheduler.locate(
                params.tiling, cluster_tile, int32(0)
            )
        return self.integer(top), self.integer(left), self.integer(stop)
