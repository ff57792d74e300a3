"""The plain kernel: ordinary `numba.cuda`, for any number type, stride and GPU.

A block steps along K with a tile of `a` and one of `b` in shared memory, and each of its 16 x 16
threads keeps a small square of sums in registers.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from .. import dtypes
from ..jit import device, int32, int64, registers, uint32, unroll
from ..launch import Launch
from ..parts.elements import Codec, Strided, codec, matrix_start, strided
from ..parts.epilogue import Epilogue, Terms
from ..parts.groups import GroupScheduler
from ..parts.requirements import DEEPEST_INT8
from ..parts.terms import Factor, Term, factor
from ..problem import SCALE_BLOCK, Chip, Problem

SIDE = 16  # threads along each side of a block
DEPTH = 16  # of K in shared memory
MAX_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class Config:
    tile: int = 64  # rows and columns of the result that a block computes

    def __post_init__(self) -> None:
        if self.tile not in (16, 32, 64):
            raise ValueError(f"tile={self.tile!r} is not one of simt's; use 16, 32 or 64")


CONFIGS = (Config(),)


class Work(NamedTuple):
    a: Strided
    b: Strided  # transposed, so that both have K along their columns
    out: Strided
    stack: tuple[int, ...]
    m: int
    n: int
    k: int
    tiles: int
    terms: Terms
    groups: Any  # their Tiling, or ()


@dataclass(frozen=True)
class Loader:
    """Copies `tile` rows by DEPTH columns to shared memory, converted, scaled, transposed and zero-padded."""

    tile: int
    element: Codec
    accumulator: dtypes.DType
    scale: Factor

    @property
    def scales(self) -> bool:
        return isinstance(self.scale, Term)

    @device
    def load(self, shared: Any, source: Strided, scale: Any, stack: Any, corner: Any, stop: Any, thread: int) -> None:
        """`corner` is the tile's first row and column, and `stop` the first of each past the matrix."""
        along_rows = abs(source.col_stride) <= abs(source.row_stride)  # keeps the reads coalesced
        start = matrix_start(source, stack) + corner[0] * source.row_stride + corner[1] * source.col_stride
        for i in unroll(0, self.tile * DEPTH, SIDE * SIDE):
            at = thread + i
            row, col = (at // DEPTH, at % DEPTH) if along_rows else (at % self.tile, at // self.tile)
            value = self.accumulator.type(0)
            if row < stop[0] - corner[0] and col < stop[1] - corner[1]:
                stored = source.data[start + row * source.row_stride + col * source.col_stride]
                value = self.accumulator.type(self.element.decode(stored))
                if self.scales:
                    value *= self.scale.read(scale, stack, corner[0] + row, corner[1] // SCALE_BLOCK)
            shared[col, row] = value


@dataclass(frozen=True)
class Plain:
    tile: int
    stack_axes: int
    a: Loader
    b: Loader
    logical: bool  # a product of bools is their `any` of `and`s
    epilogue: Epilogue
    out: Codec
    groups: Any  # a GroupScheduler, or None

    threads = SIDE * SIDE

    @property
    def span(self) -> int:
        """A thread has `span` x `span` sums, SIDE rows and columns apart."""
        return self.tile // SIDE

    @property
    def number(self) -> Any:
        return self.a.accumulator.type

    @device
    def main(self, work: Work) -> None:
        # The padding keeps the transposing writes off one bank.
        a = cuda.shared.array((DEPTH, self.tile + 1), self.number)
        b = cuda.shared.array((DEPTH, self.tile + 1), self.number)
        sums, stack = registers(self.span**2, self.number), registers(self.stack_axes, int64)
        thread, peak = cuda.threadIdx.x, registers(1, uint32)
        self.epilogue.open(peak)
        y, x = thread // SIDE, thread % SIDE
        for tile in range(int64(cuda.blockIdx.x), work.tiles, cuda.gridDim.x):
            top, left, stop = self.in_group(work, tile, stack) if self.groups else self.locate(work, tile, stack)
            for i in unroll(self.span**2):
                sums[i] = self.number(0)
            for k in range(0, work.k if top < stop else 0, DEPTH):
                self.a.load(a, work.a, work.terms.scale_a, stack, (top, k), (stop, work.k), thread)
                self.b.load(b, work.b, work.terms.scale_b, stack, (left, k), (work.n, work.k), thread)
                cuda.syncthreads()
                for depth in range(DEPTH):
                    for i in unroll(self.span**2):
                        sums[i] += a[depth, y + i // self.span * SIDE] * b[depth, x + i % self.span * SIDE]
                cuda.syncthreads()
            for i in unroll(self.span**2):
                self.store(work, sums[i], peak, stack, top + y, left + x, stop, i)
        self.epilogue.close(peak, work.terms)

    @device
    def locate(self, work: Work, tile: int, stack: Any) -> tuple[int, int, int]:
        """The tile's first row and column, and the rows of its matrix. Its place in the stack goes into `stack`."""
        down, across = (work.m + self.tile - 1) // self.tile, (work.n + self.tile - 1) // self.tile
        batch = tile // (down * across)
        for axis in unroll(self.stack_axes - 1, -1, -1):
            batch, stack[axis] = batch // work.stack[axis], batch % work.stack[axis]
        return tile // across % down * self.tile, tile % across * self.tile, work.m

    @device
    def in_group(self, work: Work, tile: int, stack: Any) -> tuple[int, int, int]:
        patch = self.groups.numbered(work.groups, int32(tile))
        if not self.groups.exists(work.groups, patch):
            return 0, 0, 0
        top, left, (stack[0], stack[1], stack[2]), stop = self.groups.locate(work.groups, patch, int32(0))
        return int64(top), int64(left), int64(stop)

    @device
    def store(self, work: Work, total: Any, peak: Any, stack: Any, row: int, col: int, stop: int, i: int) -> None:
        """Sum `i` of a thread whose first is at `row` and `col`."""
        row, col = row + i // self.span * SIDE, col + i % self.span * SIDE
        if row >= stop or col >= work.n:
            return
        if self.logical:
            total = self.number(total != 0)
        out, value = work.out, self.epilogue.apply(total, work.terms, peak, stack, row, col, True)
        out.data[matrix_start(out, stack) + row * out.row_stride + col * out.col_stride] = self.out.encode(value)


def refusal(problem: Problem, chip: Chip) -> str | None:
    return None


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    return CONFIGS[0], "it takes any type and stride"


def _sum_type(problem: Problem) -> dtypes.DType:
    """Short integers are summed exactly and real numbers as such, whatever the epilogue then makes of them."""
    short = all(x.dtype.kind in "biu" and x.dtype.itemsize <= 2 for x in (problem.a, problem.b))
    if not short or problem.accumulator.kind == "i" or problem.blocked:
        real = "c" not in (problem.a.dtype.kind, problem.b.dtype.kind)
        return problem.accumulator.type().real.dtype if real else problem.accumulator
    return (
        dtypes.INT32
        if problem.a.dtype == problem.b.dtype == dtypes.INT8 and problem.k <= DEEPEST_INT8
        else dtypes.INT64
    )


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    a, b, epilogue = problem.a, problem.b, Epilogue.of(problem, uses_ptx=False)
    number, groups = _sum_type(problem), GroupScheduler(config.tile, config.tile, 1, 1) if problem.offsets else None
    program = Plain(
        config.tile,
        len(problem.stack),
        Loader(config.tile, codec(a.dtype), number, factor(problem.scale_a, number, blocked=True)),
        Loader(config.tile, codec(b.dtype), number, factor(problem.scale_b, number, blocked=True)),
        a.dtype.kind == b.dtype.kind == "b",
        epilogue,
        codec(problem.out.dtype),
        groups,
    )
    tiling: Any = groups.tiling(problem, chip.sm_count) if groups else ()
    down, across = -(-problem.m // config.tile), -(-problem.n // config.tile)
    tiles = int(tiling.patches) if groups else problem.batches * down * across
    work = Work(
        strided(a),
        strided(b.transposed),
        strided(problem.out),
        tuple(map(int64, problem.stack)),
        int64(problem.m),
        int64(problem.n),
        int64(problem.k),
        int64(tiles),
        epilogue.terms(problem),
        tiling,
    )
    return Launch(program, (work,), blocks=min(tiles, MAX_BLOCKS))
