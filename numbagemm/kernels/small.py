"""Stacks of small float64 matrices, which are bound by memory. Nothing goes through shared memory.

A warp multiplies a matrix on its tensor core, or if that would be mostly padding, a thread makes one element.
The sizes and strides of a matrix are compiled in, as working out addresses would take longer than the loads.
"""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from numba import cuda

from ..dtypes import FLOAT64, DType
from ..jit import device, int32
from ..launch import Launch, fixed
from ..parts import frame
from ..parts.blocking import Blocking
from ..parts.elements import Strided, matrix_start, strided
from ..parts.requirements import require
from ..parts.result import Elements, Result
from ..problem import Chip, Problem
from ..tiles.kinds import BLOCK
from .register_tile import InRegisters

THREADS = 128
LARGEST, DEEPEST, LARGEST_CUBE = 64, 128, 48  # past these, operands are reused enough to pay for a pipeline
FEWEST = 4  # matrices for each SM. A shorter stack is not worth a kernel of its own.
TINY = 4  # the most rows and columns at which plain multiply-adds win
WIDEST_TILE = 32
MOST_ELEMENTS = 2**31 - THREADS


@dataclass(frozen=True)
class ByWarp(Blocking):
    """Each warp of a block has a tile of its own."""

    warps: tuple[int, int] = field(default=(1, 1), init=False, repr=False)

    accumulator: ClassVar[DType] = FLOAT64
    tiles_in_block: ClassVar[int] = THREADS // 32

    def __post_init__(self) -> None:
        for name in "tile_m", "tile_n", "tile_k":
            require(self, name, range(BLOCK, WIDEST_TILE + 1, BLOCK), "8, 16, 24 or 32")

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        around = frame.Frame.of(problem, self)
        launch = around.launch(InRegisters(around, *self.operands(FLOAT64, self.tile_k)), problem, chip)
        (work,) = launch.arguments
        tiling = fixed(work.tiling)._replace(patches=work.tiling.patches, stack=work.tiling.stack)
        return replace(launch, arguments=(fixed(work)._replace(tiling=tiling),))


@dataclass(frozen=True)
class ByThread:
    """Each thread makes one element, with plain multiply-adds."""

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        if max(size := problem.batches * problem.m * problem.n, problem.k) > MOST_ELEMENTS:
            raise ValueError(f"config={self} counts elements in 32 bits, and {problem} has too many; leave it out")
        result = Result.of(problem)
        inputs, out = (strided(problem.a), strided(problem.b), int32(problem.k)), result.arguments(problem)
        arguments = *fixed(inputs), fixed(out)._replace(size=out.size, stack=out.stack)
        return Launch(Threads(result), arguments, -(-size // THREADS))


@dataclass(frozen=True)
class Threads:
    result: Result

    threads = THREADS

    @device
    def main(self, a: Strided, b: Strided, k: int, out: Elements) -> None:
        element, total = int32(cuda.blockIdx.x * THREADS + cuda.threadIdx.x), 0.0
        if element < out.size:
            stack, row, col = self.result.locate(out, element)
            a_start, b_start = matrix_start(a, stack) + row * a.row_stride, matrix_start(b, stack) + col * b.col_stride
            for i in range(k):
                total += a.data[a_start + i * a.col_stride] * b.data[b_start + i * b.row_stride]
            self.result.store(total, out, stack, row, col)


def choose(problem: Problem, chip: Chip) -> tuple[ByWarp | ByThread, str] | None:
    m, n, k = problem.m, problem.n, problem.k
    if problem.is_complex or max(m, n) > LARGEST or k > DEEPEST or problem.batches < FEWEST * chip.sm_count:
        return None
    if min(m, n, k) > LARGEST_CUBE and n % 2 == k % 2 == 0:  # whose rows a pipeline copies in vectors
        return None
    if max(m, n) <= TINY and problem.batches * m * n <= MOST_ELEMENTS:
        return ByThread(), "the matrices are too small for a tensor core, so a thread makes each element"
    rows = 2 * BLOCK if 2 * BLOCK < m <= WIDEST_TILE else _tile(m)  # two warps of a block then share `b` in L1
    return ByWarp(rows, _tile(n), _tile(k)), "the matrices are small, so each warp has a tile of its own"


def _tile(size: int) -> int:
    """The smallest that covers `size` with as few tiles as the widest would."""
    blocks = -(-max(size, 1) // BLOCK)
    return -(-blocks // -(-blocks * BLOCK // WIDEST_TILE)) * BLOCK
