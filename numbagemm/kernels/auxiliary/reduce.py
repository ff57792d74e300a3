"""The reduction of workspace split-K: it adds up the partial products in a fixed order, and applies the epilogue.

Of a symmetric result it adds up only the lower triangle, and stores each element of that twice.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numba import cuda

from ...core.chip import Chip
from ...core.cost import H100_BYTE, LAUNCH, Estimate, byte_time
from ...core.dtypes import SINGLES, DType
from ...core.launch import Launch, Pointer
from ...core.problem import Operand, Problem
from ...core.tracing import as_int32, where
from ...epilogue.direct_store import ElementParams, ElementStore
from ...isa import clusters
from ...jit import device, divide, int32, int64, registers, unroll
from ...tensors.arithmetic import two_sum
from ...tensors.indexing import batch_coordinates
from ...tiles.kinds import ALL_LANES
from .mirror import mirrored

THREADS, THREADS_IN_SM = 256, 512
IN_FLIGHT = 16  # loads of a thread
SPAN = 4  # elements of a thread, in a result that is too large to give each its own at once
# Nanoseconds, fitted on an H100 with PDL: for the launch, and to store and add each element of a partial product.
REDUCTION, PARTIAL = 3280, 0.0041


class ReduceParams(NamedTuple):
    partials: Any
    parts: int
    sharers: int  # lanes that add up one element, as there may be hundreds of parts of a small result
    width: int  # the threads along a row. If that is less than its length, each has SPAN elements, so far apart.
    out: ElementParams


@dataclass(frozen=True)
class Sums:
    """A thread's sums of `count` elements of one row, which lie `params.width` apart."""

    store: ElementStore
    number: DType
    symmetric: bool
    hermitian: bool
    count: int

    @property
    def compensates(self) -> bool:
        """Whether to carry what each addition loses. float64 would be as exact, but on most GPUs far slower."""
        return self.number in SINGLES

    @device
    def make(self, params: ReduceParams, place: Any, first: int, sharer: int, inside: bool) -> None:
        """`first` is the index of the first element, and `place` its coordinates."""
        batch, row, col = place
        cols = tuple(int32(col + i * params.width) for i in unroll(self.count))
        wanted = tuple(inside & (cols[i] <= (row if self.symmetric else params.out.n - 1)) for i in unroll(self.count))
        plain, careful = registers(self.count, self.number.type), registers(self.count, self.number.type)
        lost = registers(self.count, self.number.type)
        for i in unroll(self.count):
            plain[i] = careful[i] = lost[i] = 0
        for part in range(sharer, params.parts, int32(IN_FLIGHT // self.count * params.sharers)):
            each = tuple(self.part(params, part, first, i, wanted[i % self.count]) for i in unroll(IN_FLIGHT))
            for i in unroll(IN_FLIGHT):
                self.add(plain, careful, lost, i % self.count, each[i])
        for i in unroll(self.count):
            total = self.among_sharers(plain[i], careful[i], lost[i], params.sharers if self.count == 1 else int32(1))
            if wanted[i] and sharer == 0:
                self.write(total, params.out, batch, row, cols[i])

    @device
    def part(self, params: ReduceParams, part: int, first: int, i: int, wanted: bool) -> Any:
        part, element = int32(part + i // self.count * params.sharers), int32(first + i % self.count * params.width)
        inside = wanted & (part < params.parts)
        return params.partials[int64(part) * params.out.size + element] if inside else self.number.type(0)

    @device
    def add(self, plain: Any, careful: Any, lost: Any, i: int, x: Any) -> None:
        plain[i] += x
        if self.compensates:
            careful[i], error = two_sum(careful[i], x)
            lost[i] += error

    @device
    def among_sharers(self, plain: Any, careful: Any, lost: Any, sharers: int) -> Any:
        lanes = divide(int32(32), sharers)[0]
        while lanes < 32:
            plain = self.number.type(plain + self.shuffled(plain, lanes))
            if self.compensates:
                careful, error = two_sum(careful, self.shuffled(careful, lanes))
                lost = lost + self.shuffled(lost, lanes) + error
            lanes = int32(2 * lanes)
        if self.compensates:
            plain = careful + lost if lost - lost == 0 else plain  # as an infinity or an overflow spoils it
        return plain

    @device
    def shuffled(self, x: Any, lanes: int) -> Any:
        if self.number.kind == "c":
            real, imaginary = cuda.shfl_xor_sync(ALL_LANES, x.real, lanes), cuda.shfl_xor_sync(ALL_LANES, x.imag, lanes)
            return self.number.type(complex(real, imaginary))
        else:
            return cuda.shfl_xor_sync(ALL_LANES, x, lanes)

    @device
    def write(self, total: Any, out: ElementParams, batch: Any, row: int, col: int) -> None:
        if self.symmetric:
            self.store.store(mirrored(total, row == col) if self.hermitian else total, out, batch, col, row)
        if not self.symmetric or row != col:
            self.store.store(total, out, batch, row, col)


@dataclass(frozen=True)
class Reduce:
    one: Sums
    pdl: bool  # whether it starts while the products end

    name = "split"

    threads = THREADS

    @property
    def several(self) -> Sums:
        return replace(self.one, count=SPAN)

    @device
    def main(self, params: ReduceParams) -> None:
        out, (warp, lane) = params.out, divide(int32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), int32(32))
        lanes = divide(int32(32), params.sharers)[0]
        sharer, lane = divide(lane, lanes)
        rows, col = divide(int32(warp * lanes + lane), params.width)
        matrix, row = divide(rows, out.m)
        place, first = (batch_coordinates(matrix, out.batch), row, col), int32(rows * out.n + col)
        if self.pdl:
            clusters.launch_dependents()
            clusters.grid_dependency_wait()
        if params.width < out.n:
            self.several.make(params, place, first, sharer, first < out.size)
        else:
            self.one.make(params, place, first, sharer, first < out.size)


class Reduction(NamedTuple):
    """The Step that makes the result of `problem` from so many `parts`."""

    problem: Problem
    partials: Operand
    parts: int
    pdl: bool
    workspace: None = None

    @property
    def size(self) -> int:
        return self.problem.batch_count * self.problem.m * self.problem.n

    def estimate(self, chip: Chip) -> Estimate:
        """Without PDL it counts a launch more, which errs toward fewer splits, as each also costs the host."""
        size = self.size / 2 if self.problem.triangle else self.size
        partial = PARTIAL * (byte_time(chip) / H100_BYTE)
        return Estimate(REDUCTION + partial * self.parts * size + (0 if self.pdl else LAUNCH))

    def launch(self, chip: Chip) -> Launch:
        store, size, sharers, number = ElementStore.of(self.problem), self.size, 1, self.partials.dtype
        for half in 1, 2, 4, 8, 16:
            pays = (half * IN_FLIGHT < self.parts) & (2 * half * size <= chip.sm_count * THREADS_IN_SM)
            sharers = where(pays, 2 * half, sharers)
        partials, out = Pointer(self.partials.name, number), store.parameters(self.problem)
        n = self.problem.n
        width = where((size > chip.sm_count * THREADS_IN_SM) & (n >= SPAN * 8), -(-n // SPAN), n)
        params = ReduceParams(partials, as_int32(self.parts), as_int32(sharers), as_int32(width), out)
        program = Reduce(Sums(store, number, self.problem.symmetric, self.problem.hermitian, 1), self.pdl)
        threads = self.problem.batch_count * self.problem.m * width * sharers
        return Launch(program, (params,), -(-threads // THREADS), pdl=self.pdl, output=self.problem.out.name)
