"""What lies around the main loop of a kernel that is built from `tiles`: its arrays, and the epilogue."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from .. import tiles
from ..dtypes import DType
from ..jit import device, int32, int64, reinterpret
from ..jit.generics import Lowering, generic
from ..launch import Launch, Program
from ..problem import Chip, Operand, Problem
from ..tiles.kinds import VECTOR_BYTES
from ..tiles.memory import Global, Window
from .blocking import Blocking
from .elements import Strided, matrix_start, strided
from .epilogue import Epilogue, Terms
from .scheduler import Tile, Tiling, divide


class Work(NamedTuple):
    a: Strided
    b: Strided
    out: Strided
    m: int
    n: int
    k: int
    depth: int  # of a part, if K is split
    tiling: Tiling
    terms: Terms


@dataclass(frozen=True)
class Matrix:
    """An operand, whose alignment is known when it is compiled. That of a user's array is tested as it runs."""

    dtype: DType
    order: str  # that suits a shared tile of it
    aligned: bool  # whether its lines in that order are made of whole, aligned runs of 16 bytes

    @classmethod
    def of(cls, operand: Operand, rows: int, cols: int) -> "Matrix":
        def aligned(x: Operand, lines: int, length: int) -> bool:
            sizes = (*x.stack_strides, x.row_stride * (lines > 1), length)
            return x.aligned and x.col_stride == 1 and not any(size * x.dtype.itemsize % VECTOR_BYTES for size in sizes)

        by_rows, by_columns = aligned(operand, rows, cols), aligned(operand.transposed, cols, rows)
        upright = by_rows or (not by_columns and abs(operand.col_stride) <= abs(operand.row_stride))
        return cls(operand.dtype, "C" if upright else "F", by_rows or by_columns)

    @generic
    def open(self, array: Any, stack: Any, row: Any, col: Any, rows: Any, cols: Any) -> Lowering:
        """For `tiles.split`: one `rows` x `cols` matrix of the stack, from `row` and `col` on."""
        return Lowering(self.window, Global(self.dtype, (0, 0), False, writable=True))

    @device
    def window(self, array: Strided, stack: Any, row: int, col: int, rows: int, cols: int) -> Window:
        start = matrix_start(array, stack) + row * array.row_stride + col * array.col_stride
        address = reinterpret(array.data, int64) + start * self.dtype.itemsize
        strides = array.row_stride * self.dtype.itemsize, array.col_stride * self.dtype.itemsize
        vectors = self.aligned and self.order == "F", self.aligned and self.order == "C"
        return Window(address, strides, (int32(rows - row), int32(cols - col)), vectors)


@dataclass(frozen=True)
class Frame:
    """Each tile of the result has a block, or a share of one."""

    config: Blocking
    a: Matrix
    b: Matrix
    out: Matrix
    epilogue: Epilogue
    split: bool  # whether the first stack axis counts parts of K

    @classmethod
    def of(cls, problem: Problem, config: Blocking, split: bool = False) -> "Frame":
        m, n, k = problem.m, problem.n, problem.k
        matrices = Matrix.of(problem.a, m, k), Matrix.of(problem.b, k, n), Matrix.of(problem.out, m, n)
        return cls(config, *matrices, Epilogue.of(problem), split)

    @property
    def threads(self) -> int:
        return self.config.sums.warps.threads

    def launch(self, program: Program, problem: Problem, chip: Chip, depth: int = 0) -> Launch:
        if self.config.shared_bytes > chip.shared_bytes:
            raise ValueError(
                f"config={self.config} needs {self.config.shared_bytes} bytes of shared memory, and {chip.arch} has "
                f"{chip.shared_bytes}; use a smaller one"
            )
        a, b, out = map(strided, (problem.a, problem.b, problem.out))
        m, n, k = map(int32, (problem.m, problem.n, problem.k))
        tiling = self.config.scheduler.tiling(problem, chip.sm_count)
        work = Work(a, b, out, m, n, k, int32(depth), tiling, self.epilogue.terms(problem))
        blocks = -(-int(tiling.patches) // self.config.tiles_in_block)
        return Launch(program, (work,), blocks, shared_bytes=self.config.shared_bytes)

    @device
    def patch(self) -> int:
        """The number of this thread's tile."""
        if self.config.tiles_in_block == 1:
            return int32(cuda.blockIdx.x)
        else:
            return int32(cuda.blockIdx.x * self.config.tiles_in_block + divide(cuda.threadIdx.x, self.threads)[0])

    @device
    def open(self, work: Work) -> tuple[Tile, Any, Any, Any]:
        """This block's tile; iterators along K of its rows of `a` and its columns of `b`; and its part of `out`."""
        tile = self.config.scheduler.locate(work.tiling, self.patch(), int32(0))
        k = min(work.depth, int32(work.k - tile.stack[0] * work.depth)) if self.split else work.k
        a = self.a.open(work.a, tile.stack, tile.row, int32(0), work.m, k)
        b = self.b.open(work.b, tile.stack, int32(0), tile.col, k, work.n)
        out = self.out.open(work.out, tile.stack, tile.row, tile.col, work.m, work.n)
        return (
            tile,
            tiles.split(a, self.config.tile_m, self.config.tile_k),
            tiles.split(b, self.config.tile_k, self.config.tile_n),
            tiles.split(out, self.config.tile_m, self.config.tile_n)[0, 0],
        )

    @device
    def finish(self, sums: Any, work: Work, tile: Tile) -> Any:
        """The sums after the epilogue, in the type of the result."""
        if self.epilogue.scaled:
            sums = tiles.map(self.finish_one, sums, tiles.indices(sums, 0), tiles.indices(sums, 1), work, tile)
        return tiles.cast(sums, self.out.dtype.type)

    @device
    def finish_one(self, x: Any, row: int, col: int, work: Work, tile: Tile) -> Any:
        # Padding borrows a position at the edge: with no branch, the loads of `c` overlap.
        row, col = min(int32(tile.row + row), int32(work.m - 1)), min(int32(tile.col + col), int32(work.n - 1))
        return self.epilogue.apply(x, work.terms, tile.stack, row, col)
