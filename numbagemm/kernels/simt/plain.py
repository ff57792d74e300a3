"""The plain kernel: ordinary `numba.cuda`, for any number type, stride and GPU.

A block steps along K with a tile of `a` and one of `b` in shared memory, while the next two wait in registers. Each
thread keeps 4 x 4 sums. If that leaves threads over, teams of them share out each step, and add up at the end.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...dtypes import SINGLES, DType
from ...jit import device, int32, pointer, registers, uint32, uint64, unroll
from ...jit.bridge import SIMULATING
from ...parts.elements import Codec, Strided, matrix_start
from ...parts.epilogue import Epilogue, Terms
from ...parts.pieces import promoted
from ...parts.terms import Factor, Term
from ...problem import SCALE_BLOCK

SPAN = 4  # rows and columns of a thread's sums
ALIGNMENT = None if SIMULATING else 16  # which lets a thread read SPAN numbers of shared memory at once


class Work(NamedTuple):
    a: Strided
    b: Strided  # transposed, so that both have K along their columns
    out: Strided
    stack: tuple[int, ...]
    m: int
    n: int
    k: int
    part_depth: int  # if K is split along the first stack axis, or else 0
    tiles: int
    terms: Terms
    groups: Any  # their Tiling, or ()


@dataclass(frozen=True)
class Block:
    tile: int
    threads: int

    @property
    def area(self) -> int:
        """Of an operand's tile, of which each thread loads SPAN elements."""
        return self.threads * SPAN

    @property
    def depth(self) -> int:
        """Of a step along K."""
        return self.area // self.tile

    @property
    def pitch(self) -> int:
        """In shared memory, from one k to the next. The padding keeps the transposing writes off one bank."""
        return self.tile + SPAN

    @property
    def size(self) -> int:
        return self.depth * self.pitch

    @property
    def side(self) -> int:
        """Threads along each side of a team."""
        return self.tile // SPAN

    @property
    def teams(self) -> int:
        return self.threads // self.side**2

    @device
    def seat(self, thread: int) -> int:
        """Its number by team, row and column. Four lanes form a square, and so share their reads in pairs."""
        return thread & ~(2 | self.side) | (thread & 2) * (self.side // 2) | (thread & self.side) // (self.side // 2)


@dataclass(frozen=True)
class Loader:
    """Brings an operand's tile to shared memory, converted, scaled, transposed and padded with zeros along K.

    A thread takes SPAN neighbours in one column.
    """

    block: Block
    element: Codec
    number: DType
    scale: Factor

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
    def start(self, at: Any, source: Strided, stack: Any, row: int, col: int, last: int) -> None:
        """Point `at` to its rows. One past the edge borrows the last, as its sums are never stored."""
        for i in range(SPAN):
            own = min(type(last)(row + i), last)
            at[i] = matrix_start(source, stack) + own * source.row_stride + col * source.col_stride

    @device
    def fetch(self, held: Any, at: Any, source: Strided, inside: bool) -> None:
        """And move `at` on to the next step."""
        for i in unroll(SPAN):
            held[i] = source.data[at[i]] if inside else self.element.storage.type(0)
            at[i] += self.block.depth * source.col_stride

    @device
    def deposit(self, held: Any, shared: Any, to: int, scale: Any, stack: Any, place: Any, inside: bool) -> None:
        """`place` is its first row, the last of the matrix, and the step's first k."""
        for i in unroll(SPAN):
            value = self.number.type(self.element.decode(held[i]))
            if self.scales:  # noqa: SIM102  (it is folded)
                if inside:
                    value *= self.scale.read(scale, stack, min(place[0] + i, place[1]), place[2] // SCALE_BLOCK)
            shared[to + i] = value


@dataclass(frozen=True)
class Plain:
    block: Block
    integer: Any  # the type of sizes and offsets: int32, unless they need int64
    stack_axes: int
    a: Loader
    b: Loader
    logical: bool  # a product of bools is their `any` of `and`s
    epilogue: Epilogue
    out: Codec
    groups: Any  # a GroupScheduler, or None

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
        """Each step's float32 sums start afresh. One long chain would lose more bits than cuBLAS does."""
        return self.a.number in SINGLES

    @property
    def rounds(self) -> int:
        """In which a thread's sums pass through 64 bytes of shared memory."""
        return self.a.number.itemsize // 4

    @property
    def shared_size(self) -> int:
        return max(2 * self.block.size, self.threads * SPAN**2 // self.rounds)

    @device
    def main(self, work: Work) -> None:
        shared = pointer(cuda.shared.array(self.shared_size, self.number, alignment=ALIGNMENT))
        sums, stack = registers(SPAN**2, self.number), registers(self.stack_axes, self.integer)
        thread, peak = cuda.threadIdx.x & self.threads - 1, registers(1, uint32)  # the mask tells its range
        self.epilogue.open(peak)
        tile = self.integer(cuda.blockIdx.x)
        while tile < work.tiles:
            top, left, stop = self.in_group(work, tile, stack) if self.groups else self.locate(work, tile, stack)
            if top < stop:
                self.sum_tile(sums, shared, work, stack, top, left, stop, thread)
                for first in unroll(0, SPAN, SPAN // self.rounds):
                    self.hand_over(sums, shared, first, self.block.seat(thread))
                    cuda.syncthreads()
                    self.store(shared, work, peak, stack, self.integer(top + first), left, stop, thread)
                    cuda.syncthreads()
            tile = self.integer(tile + cuda.gridDim.x)
        self.epilogue.close(peak, work.terms)

    @device
    def sum_tile(
        self, sums: Any, shared: Any, work: Work, stack: Any, top: int, left: int, stop: int, thread: int
    ) -> None:
        a, b = registers(SPAN, self.a.element.storage.type), registers(SPAN, self.b.element.storage.type)
        a_at, b_at = registers(SPAN, self.integer), registers(SPAN, self.integer)
        (y, a_k), (x, b_k) = self.a.place(work.a, thread), self.b.place(work.b, thread)
        self.a.start(a_at, work.a, stack, top + y, a_k, self.integer(stop - 1))
        self.b.start(b_at, work.b, stack, left + x, b_k, self.integer(work.n - 1))
        a_to, b_to = int32(a_k * self.block.pitch + y), int32(self.block.size + b_k * self.block.pitch + x)
        length = min(work.part_depth, self.integer(work.k - stack[0] * work.part_depth)) if work.part_depth else work.k
        k = self.integer(0)
        for i in range(SPAN**2):
            sums[i] = 0
        while True:  # each turn fetches a step, multiplies the one before, and deposits the step in its place
            ahead = self.integer(length - k)
            self.a.fetch(a, a_at, work.a, a_k < ahead)
            self.b.fetch(b, b_at, work.b, b_k < ahead)
            if k:
                self.multiply(sums, shared, self.block.seat(thread))
                cuda.syncthreads()
            if ahead <= 0:
                break
            self.a.deposit(a, shared, a_to, work.terms.scale_a, stack, (top + y, stop - 1, k), a_k < ahead)
            self.b.deposit(b, shared, b_to, work.terms.scale_b, stack, (left + x, work.n - 1, k), b_k < ahead)
            cuda.syncthreads()
            k = self.integer(k + self.block.depth)

    @device
    def multiply(self, sums: Any, shared: Any, seat: int) -> None:
        """A team takes as many of K as it has threads along a side."""
        first = seat // self.block.side**2 * self.block.side * self.block.pitch
        a = first + seat // self.block.side % self.block.side * SPAN
        b = first + seat % self.block.side * SPAN + self.block.size
        partial = registers(SPAN**2, self.number) if self.promotes else sums
        if self.promotes:
            for i in range(SPAN**2):
                partial[i] = 0
        for k in unroll(self.block.side):
            self.add_products(partial, shared, a + k * self.block.pitch, b + k * self.block.pitch)
        if self.promotes:
            for i in range(SPAN**2):
                sums[i] += partial[i]

    @device
    def add_products(self, sums: Any, shared: Any, a: int, b: int) -> None:
        left, right = tuple(shared[a + i] for i in unroll(SPAN)), tuple(shared[b + i] for i in unroll(SPAN))
        for i in unroll(SPAN**2):
            sums[i] = self.multiply_add(left[i // SPAN], right[i % SPAN], sums[i])

    @device
    def multiply_add(self, x: Any, y: Any, z: Any) -> Any:
        if self.a.number.kind == "c":  # in four instructions, where the operators would take six
            return complex(z.real + x.real * y.real - x.imag * y.imag, z.imag + x.real * y.imag + x.imag * y.real)
        else:
            return z + x * y

    @device
    def hand_over(self, sums: Any, shared: Any, first: int, seat: int) -> None:
        """A round's rows of this thread's sums, each beside the same row of the other threads."""
        for i in range(SPAN**2 // self.rounds):
            shared[i // SPAN * self.block.area + seat * SPAN + i % SPAN] = sums[first * SPAN + i]

    @device
    def store(
        self, shared: Any, work: Work, peak: Any, stack: Any, top: int, left: int, stop: int, thread: int
    ) -> None:
        """A round's elements, of which neighbours go to neighbouring threads."""
        out, element = work.out, uint32(thread)
        while element < self.block.tile**2 // self.rounds:
            i, within = element // (self.block.tile * self.block.side), element % (self.block.tile * self.block.side)
            row = self.integer(top + within // self.block.tile * SPAN + i)
            col = self.integer(left + within % self.block.tile)
            if row < stop and col < work.n:
                total = self.total(shared, i * self.block.area + within)
                value = self.out.encode(self.epilogue.apply(total, work.terms, peak, stack, row, col, True))
                out.data[self.integer(matrix_start(out, stack) + row * out.row_stride + col * out.col_stride)] = value
            element = uint32(element + self.threads)

    @device
    def total(self, shared: Any, first: int) -> Any:
        """Of the teams' sums for one element."""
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
    def locate(self, work: Work, tile: int, stack: Any) -> tuple[int, int, int]:
        """The tile's first row and column, and the rows of its matrix. Its place in the stack goes into `stack`."""
        rest, col = self.divide(tile, self.integer((work.n + (self.block.tile - 1)) // self.block.tile))
        batch, row = self.divide(rest, self.integer((work.m + (self.block.tile - 1)) // self.block.tile))
        for axis in unroll(self.stack_axes - 1, -1, -1):
            batch, stack[axis] = self.divide(batch, work.stack[axis])
        return self.integer(row * self.block.tile), self.integer(col * self.block.tile), work.m

    @device
    def divide(self, dividend: int, divisor: int) -> tuple[int, int]:
        """A division is slow, and mostly not needed."""
        if dividend < divisor:
            return self.integer(0), dividend
        quotient = dividend if divisor == 1 else self.integer(self.unsigned(dividend) // self.unsigned(divisor))
        return quotient, self.integer(dividend - quotient * divisor)

    @device
    def in_group(self, work: Work, tile: int, stack: Any) -> tuple[int, int, int]:
        patch, top = self.groups.numbered(work.groups, int32(tile)), int32(0)
        left = stop = top
        if self.groups.exists(work.groups, patch):
            top, left, (stack[0], stack[1], stack[2]), stop = self.groups.locate(work.groups, patch, int32(0))
        return self.integer(top), self.integer(left), self.integer(stop)
