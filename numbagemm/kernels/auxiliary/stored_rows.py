"""Reduces the rows of a product that lies in a workspace, as a GEMM kernel does those of its accumulators."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...collective.pdl import with_pdl_on
from ...collective.run_scheduler import RunScheduler
from ...collective.tile_scheduler import Persistent, Tiling
from ...core.chip import Chip
from ...core.cost import LAUNCH, Estimate, byte_time
from ...core.launch import Launch, Workspace
from ...core.problem import Problem
from ...epilogue.reductions.reducer import Reducer, ReducerParams
from ...jit import device, int32, registers, unroll
from ...tensors.indexing import Tile
from ...tensors.strided import Strided, index, strided
from ...tiles.kinds import WARP
from ...tiles.strips import STRIP_ROWS

WARPS, WIDTH = 4, 32
HEIGHT = WARPS * STRIP_ROWS
RESIDENT = 8  # blocks on an SM


class StoredRowsParams(NamedTuple):
    product: Strided
    tiling: Tiling
    reducer: ReducerParams


@dataclass(frozen=True)
class StoredRows:
    scheduler: RunScheduler
    reducer: Reducer

    name = "rows"
    threads = WARPS * WARP

    @device
    def compute(self, params: StoredRowsParams, handle: Any) -> None:
        tile = self.scheduler.locate(params.tiling, handle, int32(0))
        strip = Tile(int32(tile.row + (cuda.threadIdx.x >> 5) * STRIP_ROWS), *tile[1:])
        acc, product = registers(WIDTH // 2, self.reducer.epilogue.input_type), params.product
        for i in unroll(WIDTH // 2):
            row, col = self.reducer.place(i)
            row, col = min(int32(strip.row + row), strip.stop - 1), min(int32(strip.col + col), params.reducer.last_col)
            acc[i] = product.data[index(row) * product.row_stride + col]
        self.reducer.reduce(acc, params.reducer, strip)


class ReduceStoredRows(NamedTuple):
    """The Step. Its problem is one matrix with no epilogue, whose `out` holds the product."""

    problem: Problem
    workspace: Workspace

    def estimate(self, chip: Chip) -> Estimate:
        return Estimate(LAUNCH + byte_time(chip) * self.problem.m * self.problem.n * self.problem.out.dtype.itemsize)

    def launch(self, chip: Chip) -> Launch:
        problem, scheduler = self.problem, RunScheduler(HEIGHT, WIDTH, 1, 1)
        program, tiling = StoredRows(scheduler, Reducer.of(problem, WIDTH)), scheduler.tiling(problem, chip.sm_count)
        params = StoredRowsParams(strided(problem.out), tiling, program.reducer.parameters(problem))
        launch = Launch(Persistent(program, scheduler), (params,), tiling.cluster_tiles, output=self.workspace.name)
        return with_pdl_on(launch, chip)
