"""What lies around the main loop of a kernel that is built from `tiles`: its arrays, and the epilogue."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from numba import cuda

from ... import tiles
from ...core.chip import Chip
from ...core.dtypes import FLOAT16, INT8, PTX_BYTES, DType
from ...core.launch import Launch, Program
from ...core.problem import Operand, Problem
from ...epilogue.direct_store import DirectStore
from ...epilogue.fusion import PAIR, Epilogue
from ...jit import device, int32, int64, registers, reinterpret, uint32, unroll
from ...jit.generics import Lowering, generic
from ...tensors.codecs import codec
from ...tensors.indexing import Tile, divide
from ...tensors.strided import Strided, index, matrix_start, strided
from ...tensors.terms import block_scales
from ...tiles.kinds import TYPES, VECTOR_BYTES
from ...tiles.memory import Global, Window
from ...tiles.products import Bytes, Tf32
from .. import group_scheduler, pieces, repack
from ..tile_scheduler import TileScheduler, Tiling
from .config import Blocking

TF32 = "tf32"


class MmaParams(NamedTuple):
    a: Strided
    b: Strided
    out: Strided
    n: int
    k: int
    depth: int  # of a part, if K is split
    tiling: Tiling
    epilogue: tuple[Any, ...]
    block_scales: tuple[Any, Any]
    originals: Any  # of operands that are in pieces, or ()


@dataclass(frozen=True)
class Matrix:
    """An operand, whose alignment is known when it is compiled. That of a user's array is tested as it runs."""

    dtype: DType
    order: str  # that suits a shared tile of it
    aligned: bool  # whether its lines in that order are made of whole, aligned runs of 16 bytes

    @classmethod
    def of(cls, operand: Operand, rows: int, cols: int, grouped: bool = False) -> "Matrix":
        """A group may start at any row, so the columns of a `grouped` matrix are never aligned."""

        def aligned(x: Operand, lines: int, length: int) -> bool:
            sizes = (*x.batch_strides, x.row_stride * (lines > 1), length)
            return x.aligned and x.col_stride == 1 and not any(size * x.dtype.itemsize % VECTOR_BYTES for size in sizes)

        by_rows, by_columns = aligned(operand, rows, cols), not grouped and aligned(operand.transposed, cols, rows)
        upright = by_rows or (not by_columns and abs(operand.col_stride) <= abs(operand.row_stride))
        return cls(operand.dtype, "C" if upright else "F", by_rows or by_columns)

    @generic
    def open(self, array: Any, batch: Any, row: Any, col: Any, rows: Any, cols: Any) -> Lowering:
        """For `tiles.split`: one `rows` x `cols` matrix of the stack, from `row` and `col` on."""
        return Lowering(self.window, Global(self.dtype, (0, 0), False, writable=True))

    @device
    def window(self, array: Strided, batch: Any, row: int, col: int, rows: int, cols: int) -> Window:
        start = matrix_start(array, batch) + row * array.row_stride + col * array.col_stride
        address = reinterpret(array.data, int64) + start * self.dtype.itemsize
        strides = array.row_stride * self.dtype.itemsize, array.col_stride * self.dtype.itemsize
        vectors = self.aligned and self.order == "F", self.aligned and self.order == "C"
        return Window(address, strides, (int32(rows - row), int32(cols - col)), vectors)


@dataclass(frozen=True)
class Frame:
    """Each tile of the result has a block, or a share of one."""

    config: Blocking
    scheduler: TileScheduler
    a: Matrix
    b: Matrix
    out: Matrix
    epilogue: Epilogue
    split: bool  # whether the first stack axis counts parts of K
    types: tuple[str, ...]  # of 8-bit or TF32 operands, which are moved as if they were 16-bit ones

    @classmethod
    def of(cls, problem: Problem, config: Blocking, split: bool = False) -> "Frame":
        inputs = (problem.a.dtype, problem.b.dtype) if problem.in_bytes or problem.in_tf32 else ()
        types = tuple(PTX_BYTES.get(dtype, TF32) for dtype in inputs)
        problem, _ = _as_moved(problem)
        m, n, k, grouped = problem.m, problem.n, problem.k, bool(problem.offsets)
        matrices = (
            Matrix.of(problem.a, m, k, grouped),
            Matrix.of(problem.b, k, n),
            Matrix.of(problem.out, m, n, grouped),
        )
        scheduler = group_scheduler.scheduler(problem, config.tile_m, config.tile_n)
        return cls(config, scheduler, *matrices, Epilogue.of(problem, PAIR), split, types)

    @property
    def threads(self) -> int:
        return self.config.acc.warps.threads

    @property
    def sums_integers(self) -> bool:
        """Their bits are then kept in a float32 tile."""
        return PTX_BYTES[INT8] in self.types

    @property
    def scatters(self) -> bool:
        """Whether the result is of a type that tiles lack, so that elements are stored one by one."""
        return self.out.dtype not in TYPES

    @property
    def direct(self) -> DirectStore:
        acc_type = int32 if self.sums_integers else self.config.accumulator.type
        return DirectStore(self.config.acc._kind, acc_type, self.epilogue, codec(self.out.dtype))

    def launch(self, program: Any, problem: Problem, chip: Chip, depth: int = 0) -> Launch:
        if self.config.shared_bytes > chip.shared_bytes:
            raise ValueError(
                f"config={self.config} needs {self.config.shared_bytes} bytes of shared memory, and {chip.arch} has "
                f"{chip.shared_bytes}; use a smaller one"
            )
        originals, truncating = pieces.originals(problem) if problem.in_pieces else (), int(problem.truncates)
        problem, before = _as_moved(problem)
        m, n, k = problem.m, problem.n, problem.k
        a, b, out = _strided(problem.a, m, k), _strided(problem.b, k, n), _strided(problem.out, m, n)
        tiling = self.scheduler.tiling(problem, chip.sm_count)
        params = MmaParams(
            a,
            b,
            out,
            int32(n),
            int32(k),
            int32(depth),
            tiling,
            self.epilogue.arguments(problem),
            block_scales(problem),
            originals,
        )
        blocks = -(-int(tiling.cluster_tiles) // self.config.tiles_in_block)
        guarded: Program = Guarded(self, program) if problem.offsets or self.config.tiles_in_block > 1 else program
        shared_bytes = self.config.shared_bytes
        return Launch(guarded, (params,), blocks, shared_bytes=shared_bytes, truncating=truncating, before=before)

    @device
    def cluster_tile(self, params: MmaParams) -> Any:
        """That of this thread's tile."""
        number = int32(cuda.blockIdx.x)
        if self.config.tiles_in_block > 1:
            number = int32(number * self.config.tiles_in_block + divide(cuda.threadIdx.x, self.threads)[0])
        return self.scheduler.numbered(params.tiling, number)

    @device
    def open(self, params: MmaParams) -> tuple[Tile, Any, Any, Any]:
        """This block's tile; iterators along K of its rows of `a` and its columns of `b`; and its part of `out`."""
        tile = self.scheduler.locate(params.tiling, self.cluster_tile(params), int32(0))
        k = min(params.depth, int32(params.k - tile.batch[0] * params.depth)) if self.split else params.k
        a = self.a.open(params.a, tile.batch, tile.row, int32(0), tile.stop, k)
        b = self.b.open(params.b, tile.batch, int32(0), tile.col, k, params.n)
        out = self.out.open(params.out, tile.batch, tile.row, tile.col, tile.stop, params.n)
        return (
            tile,
            tiles.split(a, self.config.tile_m, self.config.tile_k),
            tiles.split(b, self.config.tile_k, self.config.tile_n),
            tiles.split(out, self.config.tile_m, self.config.tile_n)[0, 0],
        )

    @property
    def gemm(self) -> Any:
        return self.gemm_of_types if self.types else tiles.gemm

    @generic
    def gemm_of_types(self, a: Any, b: Any, c: Any) -> Lowering:
        product = Tf32(a, b.upright, c) if TF32 in self.types else Bytes(a, b.upright, c, self.types)
        return Lowering(product.added_to, c)

    @device
    def store(self, acc: Any, params: MmaParams, tile: Tile, out: Any) -> None:
        """Apply the epilogue, and store straight from registers."""
        if self.scatters:
            self.scatter(acc, params, tile)
        else:
            tiles.store(self.result(acc, params, tile), out)

    @device
    def result(self, acc: Any, params: MmaParams, tile: Tile) -> Any:
        """The accumulator tile after the epilogue, in the type of the result."""
        if self.sums_integers or self.epilogue.operations:
            acc = self.fuse(acc, params, tile)
        return tiles.cast(acc, self.out.dtype.type)

    @generic
    def fuse(self, acc: Any, params: Any, tile: Any) -> Lowering:
        return Lowering(self.fuse_registers, acc)

    @device
    def fuse_registers(self, acc: Any, params: MmaParams, tile: Tile, out: Any) -> None:
        state, last_col = registers(self.epilogue.state_words, uint32), int32(params.n - 1)
        self.epilogue.start(params.epilogue, state)
        for run in unroll(self.direct.layout.runs):
            first, second = self.direct.step(acc, run, tile, last_col, params.epilogue, state).values
            self.config.acc._kind.put(out, run, first, second)
        self.epilogue.end(params.epilogue, state)

    @generic
    def scatter(self, acc: Any, params: Any, tile: Any) -> Lowering:
        return Lowering(self.scatter_registers)

    @device
    def scatter_registers(self, acc: Any, params: MmaParams, tile: Tile) -> None:
        state = registers(self.epilogue.state_words, uint32)
        self.epilogue.start(params.epilogue, state)
        self.direct.store(acc, params.out, tile, int32(params.n - 1), params.epilogue, state)
        self.epilogue.end(params.epilogue, state)

    @device
    def number(self, total: Any) -> Any:
        return reinterpret(total, int32) if self.sums_integers else total


@device
def place(params: MmaParams, tile: Tile, row: int, col: int) -> tuple[int, int]:
    """In the result, from one in the tile. Padding borrows a place at the edge: with no branch, loads overlap."""
    row, col = min(int32(tile.row + row), int32(tile.stop - 1)), min(int32(tile.col + col), int32(params.n - 1))
    return index(row), index(col)


@dataclass(frozen=True)
class Guarded:
    """For a grid that may have room for more tiles than there are."""

    frame: Frame
    program: Any

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def threads(self) -> int:
        return self.frame.threads * self.frame.config.tiles_in_block

    @device
    def main(self, params: MmaParams) -> None:
        if self.frame.scheduler.exists(params.tiling, self.frame.cluster_tile(params)):
            self.program.main(params)


def _strided(x: Operand, rows: int, cols: int) -> Strided:
    """A single line may have any stride, and the padding after it must be aligned even though it is never read."""
    return strided(replace(x, row_stride=x.row_stride * (rows > 1), col_stride=x.col_stride * (cols > 1)))


def _as_moved(problem: Problem) -> tuple[Problem, tuple[Launch, ...]]:
    """As it is repacked, with 8-bit and TF32 operands counted in 16 bits; and the launches that repack it."""
    as_halves = problem.in_bytes or problem.in_tf32
    problem, before = repack.repacked(problem, multiple=VECTOR_BYTES)
    if not as_halves:
        return problem, before
    size = problem.a.dtype.itemsize
    a, b = (
        Operand(x.name, FLOAT16, tuple(stride * size // 2 for stride in x.batch_strides), x.row_stride * size // 2, 1)
        for x in (problem.a, problem.b.transposed)
    )
    return replace(problem, a=a, b=b.transposed, k=problem.k * size // 2), before
