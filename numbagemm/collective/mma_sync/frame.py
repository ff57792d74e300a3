"""What lies around the mainloop of a kernel that is built from `tiles`: its tile, its arrays and its epilogue."""

from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from ... import tiles
from ...core.chip import Chip
from ...core.dtypes import FLOAT16, FLOAT32, INT8, INT32, PTX_BYTES, DType
from ...core.launch import Launch
from ...core.problem import Operand, Problem
from ...core.tracing import as_int32
from ...epilogue.byte_store import ByteStore
from ...epilogue.direct_store import DirectStore
from ...epilogue.fusion import PAIR, Epilogue
from ...epilogue.reductions.reducer import Reducer
from ...jit import device, divide, float32, int32, registers, reinterpret, uint32, unroll
from ...jit.generics import Lowering, generic
from ...tensors.codecs import codec
from ...tensors.indexing import Tile
from ...tensors.packing import Packer
from ...tensors.strided import Strided, index, strided
from ...tensors.terms import block_scales
from ...tiles.kinds import BLOCK, FLOATS, QUAD
from ...tiles.strips import STRIP_ROWS
from ...tiles.warp_mma import Bytes, Tf32
from ..group_scheduler import scheduler_for
from ..tile_scheduler import Persistent, TileScheduler
from .config import Blocking
from .matrix import Matrix, operands
from .params import MmaParams
from .wrappers import GateFirst, Guarded, OneTile

TF32 = "tf32"


@dataclass(frozen=True)
class Frame:
    """A kernel calls `open` before its mainloop and `store` after it. Each tile has a block, or a warp of one."""

    config: Blocking
    scheduler: TileScheduler
    a: Matrix
    b: Matrix
    out: Matrix
    epilogue: Epilogue
    types: tuple[str, ...]  # of 8-bit or TF32 operands, which are moved as if they were 16-bit ones
    dtype: DType  # of the result. Tiles lack int32, so `out` then moves its bits as float32.
    reducer: Any  # a Reducer, or None

    @classmethod
    def of(cls, problem: Problem, config: Blocking) -> "Frame":
        inputs = (problem.a.dtype, problem.b.dtype) if problem.in_bytes or problem.in_tf32 else ()
        types = tuple(PTX_BYTES.get(dtype, TF32) for dtype in inputs)
        out = Matrix.of(problem.out, problem.m, problem.n, bool(problem.offsets))
        out = replace(out, dtype=FLOAT32) if out.dtype == INT32 else out
        scheduler, epilogue = scheduler_for(problem, config.tile_m, config.tile_n), Epilogue.of(problem, PAIR)
        config = replace(config, repack=False) if config.repack else config  # the same kernel serves both
        reducer = Reducer.of(problem, config.tile_n) if problem.reduction else None
        return cls(config, scheduler, *operands(_as_moved(problem)), out, epilogue, types, problem.out.dtype, reducer)

    @property
    def threads(self) -> int:
        return self.config.acc.warps.threads

    @property
    def sums_integers(self) -> bool:
        """Whether the accumulators are int32. Their bits are then kept in a float32 tile."""
        return PTX_BYTES[INT8] in self.types

    @property
    def scatters(self) -> bool:
        """Whether the result is of a type that tiles lack, so that `direct` stores it."""
        return self.out.dtype not in FLOATS

    @property
    def direct(self) -> DirectStore:
        acc_type = int32 if self.sums_integers else self.config.accumulator.type
        layout = self.config.acc._kind
        parts = layout, acc_type, self.epilogue, codec(self.dtype)
        if self.dtype.itemsize == 1 and self.out.aligned and self.out.order == "C" and layout.across % QUAD == 0:
            return ByteStore(*parts, Packer(self.dtype))
        return DirectStore(*parts)

    def launch(self, program: Any, problem: Problem, chip: Chip) -> Launch:
        moved, tiling = _as_moved(problem), self.scheduler.tiling(problem, chip.sm_count)
        m, n, k = moved.m, moved.n, moved.k
        arrays = _strided(moved.a, m, k), _strided(moved.b, k, n), _strided(moved.out, m, n)
        epilogue = self.reducer.parameters(problem) if self.reducer else self.epilogue.arguments(problem)
        params = MmaParams(*arrays, as_int32(n), as_int32(k), tiling, epilogue, block_scales(problem))
        if problem.gate:
            gate = _strided(_as_moved(problem.factors[0]).b, k, n)
            program, params = GateFirst(program, self), params._replace(stash=gate)
        if problem.reduction:
            program = Persistent(OneTile(program), self.scheduler)
        if problem.offsets or self.config.tiles_in_block > 1:
            program = Guarded(program, self)
        blocks = -(-tiling.cluster_tiles // self.config.tiles_in_block)
        return Launch(program, (params,), blocks, shared_bytes=self.config.shared_bytes)

    @device
    def k_range(self, params: MmaParams, tile: Tile) -> tuple[int, int]:
        """Where this tile's K starts and stops, as the tile scheduler deals it."""
        return self.scheduler.k_bounds(
            params.tiling, self.cluster_tile(params), tile, params.k, int32(self.config.tile_k)
        )

    @device
    def cluster_tile(self, params: MmaParams) -> Any:
        """The scheduler's handle of this thread's tile."""
        if self.reducer:
            return params.handle
        else:
            number = int32(cuda.blockIdx.x)
            if self.config.tiles_in_block > 1:
                number = int32(number * self.config.tiles_in_block + divide(cuda.threadIdx.x, self.threads)[0])
            return self.scheduler.numbered(params.tiling, number)

    @device
    def open(self, params: MmaParams) -> tuple[Tile, Any, Any, Any]:
        """This block's tile; iterators along K of its rows of `a` and its columns of `b`; and its part of `out`."""
        tile = self.scheduler.locate(params.tiling, self.cluster_tile(params), int32(0))
        start, stop = self.k_range(params, tile)
        a = self.a.open(params.a, tile.batch, tile.row, start, tile.stop, stop)
        b = self.b.open(params.b, tile.batch, start, tile.col, stop, params.n)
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
        if self.reducer:
            self.reduce(acc, params, tile)
        elif self.stashes(acc, params):
            pass
        elif self.scatters:
            self.scatter(acc, params, tile)
        else:
            tiles.store(self.result(acc, params, tile), out)

    @device
    def result(self, acc: Any, params: MmaParams, tile: Tile) -> Any:
        """The accumulator tile after the epilogue, in the type of the result."""
        if self.sums_integers or self.epilogue.operations or self.dtype == INT32:
            acc = self.fuse(acc, params, tile)
        return tiles.cast(acc, self.out.dtype.type)

    @generic
    def fuse(self, acc: Any, params: Any, tile: Any) -> Lowering:
        return Lowering(self.fuse_registers, acc)

    @device
    def fuse_registers(self, acc: Any, params: MmaParams, tile: Tile, out: Any) -> None:
        state, last_col = registers(self.epilogue.state_words, uint32), int32(params.n - 1)
        self.epilogue.start(params.epilogue, state)
        inputs = (acc, params.stash.words) if self.epilogue.is_gated else acc
        for run in unroll(self.direct.layout.runs):
            first, second = self.direct.step(inputs, run, tile, last_col, params.epilogue, state).values
            self.config.acc._kind.put(out, run, self.as_stored(first), self.as_stored(second))
        self.epilogue.end(params.epilogue, state)

    @device
    def as_stored(self, value: Any) -> Any:
        return reinterpret(self.direct.codec.encode(value), float32) if self.dtype == INT32 else value

    @generic
    def scatter(self, acc: Any, params: Any, tile: Any) -> Lowering:
        return Lowering(self.scatter_registers)

    @device
    def scatter_registers(self, acc: Any, params: MmaParams, tile: Tile) -> None:
        state = registers(self.epilogue.state_words, uint32)
        self.epilogue.start(params.epilogue, state)
        inputs = (acc, params.stash.words) if self.epilogue.is_gated else acc
        self.direct.store(inputs, params.out, tile, int32(params.n - 1), params.epilogue, state)
        self.epilogue.end(params.epilogue, state)

    @generic
    def reduce(self, acc: Any, params: Any, tile: Any) -> Lowering:
        return Lowering(self.reduce_registers)

    @device
    def reduce_registers(self, acc: Any, params: MmaParams, tile: Tile) -> None:
        """A warp's part of the tile is a few strips, one below the other."""
        (down, across), own = self.config.acc._kind.parts(), self.config.acc._kind.own
        for top in unroll(0, self.config.acc._kind.own[0], STRIP_ROWS):
            strip = Tile(int32(tile.row + down * own[0] + top), int32(tile.col + across * own[1]), *tile[2:])
            self.reduce_strip(acc, top // BLOCK * self.config.acc._kind.across, params, strip)

    @device
    def reduce_strip(self, acc: Any, first_run: int, params: MmaParams, strip: Tile) -> None:
        ordered = registers(self.reducer.width // 2, self.direct.acc_type)
        for i in unroll(self.reducer.width // 4):
            run = first_run + (i % 2 * self.config.acc._kind.across + i // 2)
            ordered[PAIR * i], ordered[PAIR * i + 1] = self.direct.run(acc, run)
        self.reducer.reduce(ordered, params.epilogue, strip)

    @device
    def stashes(self, acc: Any, params: MmaParams) -> bool:
        """Whether these are the accumulators of a gate, which it has then put away."""
        if self.epilogue.is_gated:
            if not params.stash.is_filled:
                self.stash(acc, params)
            return not params.stash.is_filled
        else:
            return False

    @generic
    def stash(self, acc: Any, params: Any) -> Lowering:
        return Lowering(self.stash_registers)

    @device
    def stash_registers(self, acc: Any, params: MmaParams) -> None:
        for i in range(self.config.acc._kind.words):
            params.stash.words[i] = acc[i]

    @device
    def number(self, total: Any) -> Any:
        return reinterpret(total, int32) if self.sums_integers else total


@device
def place(params: MmaParams, tile: Tile, row: int, col: int) -> tuple[int, int]:
    """The coordinates in the result of a place in the tile.

    Padding borrows the edge's, so that loads need no branch.
    """
    row, col = min(int32(tile.row + row), int32(tile.stop - 1)), min(int32(tile.col + col), int32(params.n - 1))
    return index(row), index(col)


def _strided(x: Operand, rows: int, cols: int) -> Strided:
    """The operand as an argument. A single line gets a stride of 0, as the unread padding after it must be aligned."""
    return strided(replace(x, row_stride=x.row_stride * (rows > 1), col_stride=x.col_stride * (cols > 1)))


def _as_moved(problem: Problem) -> Problem:
    """The problem with 8-bit and TF32 operands counted in 16 bits. Lowering has made those K-major and padded."""
    if not (problem.in_bytes or problem.in_tf32):
        return problem
    size = problem.a.dtype.itemsize

    def in_halves(x: Operand) -> Operand:
        batch_strides = tuple(stride * size // 2 for stride in x.batch_strides)
        return replace(x, dtype=FLOAT16, batch_strides=batch_strides, row_stride=x.row_stride * size // 2)

    return replace(
        problem, a=in_halves(problem.a), b=in_halves(problem.b.transposed).transposed, k=-(-problem.k * size // 2)
    )
