"""What the Hopper and Blackwell kernels share: persistent blocks, in which one thread streams tiles through TMA."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.chip import Chip
from ..core.launch import Launch
from ..core.problem import Problem
from ..epilogue.tma_store import StoreParams, TmaStore, suits_tma
from ..jit import device, int32, unroll
from ..tensors.indexing import Tile, divide
from ..tensors.terms import block_scales
from ..tensors.tma import tma_fault
from . import repack
from .pdl import with_pdl
from .pipeline import Pipeline
from .requirements import tensor_core_refusal
from .tile_scheduler import TileScheduler, Tiling
from .tma_operands import Fetch, OperandParams, OperandTile

PREFETCHED_BYTES = 128 * 1024  # of a block's first stages, which memory delivers in about the time of a launch


def refusal(problem: Problem, chip: Chip) -> str | None:
    if reason := tensor_core_refusal(problem, chip):
        return reason
    if problem.k * problem.batch_count:  # else the fault is the caller's array's
        problem, _ = prepared(problem)
    a, b, batch = problem.a, problem.b, problem.batch
    for operand, rows, cols in (a, problem.m, problem.k), (b, problem.k, problem.n):
        by_rows, by_cols = tma_fault(operand, batch, rows, cols), tma_fault(operand.transposed, batch, cols, rows)
        if by_rows and by_cols:
            return f"TMA cannot address {operand.name}: {by_rows if operand.col_stride == 1 else by_cols}"
    return None


def oriented(problem: Problem) -> Problem:
    """Stores run along rows, so a column-major result is computed as its transpose."""
    by_columns = suits_tma(problem.transposed) or problem.out.by_columns
    return problem.transposed if by_columns and not suits_tma(problem) and not problem.offsets else problem


@functools.lru_cache(maxsize=16)
def prepared(problem: Problem, swap: bool = False) -> tuple[Problem, tuple[Launch, ...]]:
    """The problem as it is computed, and the launches that repack its operands."""
    problem = oriented(problem).transposed if swap else oriented(problem)
    problem, before = repack.realigned(problem) if problem.in_halves else repack.repacked(problem)
    return problem, tuple(map(with_pdl, before))


class TmaParams(NamedTuple):
    a: OperandParams
    b: OperandParams
    store: StoreParams
    tiling: Tiling
    steps: int  # along K, a stage each
    block_scales: tuple[Any, Any]
    spacing: Any = ()  # steps from one chunk of a store to the next, in a kernel that defers them
    originals: Any = ()  # of operands that are in pieces


@dataclass(frozen=True)
class TmaMainloop:
    """Shared memory holds the stages, then each warp's store buffers, then the barriers.

    A stage has one slab or more, each a tile of `a` and one of `b`.
    """

    scheduler: TileScheduler
    a: OperandTile
    b: OperandTile
    pipeline: Pipeline
    store: TmaStore

    @property
    def slab_bytes(self) -> int:
        return self.a.size + self.b.size

    @property
    def slabs(self) -> int:
        return self.pipeline.stage_bytes // self.slab_bytes

    @property
    def depth(self) -> int:
        return self.slabs * self.a.depth

    def parameters(self, problem: Problem, chip: Chip) -> TmaParams:
        tiling = self.scheduler.tiling(problem, chip.sm_count)
        a, b, batch, k = problem.a, problem.b.transposed, problem.batch, problem.k
        few_cols, few_rows = tiling.cols <= 2 < tiling.rows, tiling.rows <= 2 < tiling.cols or bool(problem.offsets)
        sources = self.a.source(a, batch, problem.m, k, few_cols), self.b.source(b, batch, problem.n, k, few_rows)
        return TmaParams(
            *sources, self.store.parameters(problem), tiling, int32(-(-k // self.depth)), block_scales(problem)
        )

    @device
    def fetches(self, params: TmaParams, tile: Tile, rank: int) -> tuple[Fetch, Fetch]:
        col = int32(tile.col + rank * self.b.extent) if self.b.paired else tile.col
        return self.a.fetch(params.a, tile.row, rank), self.b.fetch(params.b, col, rank)

    @device
    def prefetch(self, params: TmaParams, rank: int) -> None:
        """The first stages, into L2, while the previous grid ends.

        Requests for a line that is on its way are slow, so the tiles that need one take the steps in turn.
        """
        cluster_tile = self.scheduler.first(params.tiling)
        tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
        first, steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)
        stop = int32(first + min(steps, PREFETCHED_BYTES // self.pipeline.stage_bytes))
        down = divide(tile.row, int32(self.scheduler.tile_m * self.scheduler.cluster_m))[0]
        across = divide(tile.col, int32(self.scheduler.tile_n * self.scheduler.cluster_n))[0]
        a, b = self.fetches(params, tile, rank)
        self.a.prefetch(a, tile.batch, rank, int32(first + across), stop, params.tiling.cols)
        self.b.prefetch(b, tile.batch, rank, int32(first + down), stop, params.tiling.rows)

    @device
    def load_stage(
        self, shared: int, stage: int, full: int, a: Fetch, b: Fetch, step: int, batch: Any, rank: int
    ) -> None:
        for slab in unroll(self.slabs):
            to = shared + stage * self.pipeline.stage_bytes + slab * self.slab_bytes
            k = step * self.depth + slab * self.a.depth
            self.a.load(to, full, a, k, batch, rank)
            self.b.load(to + self.a.size, full, b, k, batch, rank)


def launch(
    kernel: Any, problem: Problem, chip: Chip, persistent: bool, before: tuple[Launch, ...], originals: Any = ()
) -> Launch:
    params, cluster = kernel.parameters(problem, chip)._replace(originals=originals), kernel.scheduler.cluster
    clusters = min(params.tiling.cluster_tiles, chip.sm_count // cluster) if persistent else params.tiling.cluster_tiles
    return Launch(kernel, (params,), int(clusters) * cluster, cluster, kernel.shared_bytes, pdl=True, before=before)
