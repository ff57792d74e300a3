"""What the TMA warp-specialised mainloops of Hopper and Blackwell share: their parameters, loads and launch."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..core.chip import Chip
from ..core.launch import Launch
from ..core.problem import Problem
from ..core.tracing import as_int32, least
from ..epilogue.tma_store import StoreParams, TmaStore
from ..jit import device, divide, int32, unroll
from ..tensors.indexing import Tile
from ..tensors.terms import block_scales
from ..tiles.pipeline import TmaPipeline
from .interface import OperandNeeds
from .requirements import tensor_core_refusal
from .tile_scheduler import TileScheduler, Tiling
from .tma_operands import Fetch, GatedTile, OperandParams, OperandTile

OPERANDS = OperandNeeds(aligned=True, stores="tma", pdl=True)


def refusal(problem: Problem, chip: Chip) -> str | None:
    if reason := tensor_core_refusal(problem, chip):
        return reason
    for operand, extent in (problem.a, problem.m), (problem.b, problem.n):
        if 0 in (*problem.batch, extent, problem.k):
            return f"TMA cannot address {operand.name}: it has an axis of length 0"
    return None


class TmaParams(NamedTuple):
    a: OperandParams
    b: OperandParams
    store: StoreParams
    block_scales: tuple[Any, ...]
    tiling: Tiling
    steps: int  # along K, a stage each; for groups along K, those of an average one
    hopper: Any = ()  # a HopperParams


@dataclass(frozen=True)
class TmaMainloop:
    """The base of both kernels. Shared memory holds the stages, then each warp's store buffers, then the barriers.

    A stage has one slab or more, each a tile of `a` and one of `b`.
    """

    scheduler: TileScheduler
    a: OperandTile
    b: OperandTile
    pipeline: TmaPipeline
    store: TmaStore

    @property
    def slab_bytes(self) -> int:
        return self.a.size + self.b.size

    @property
    def slabs(self) -> int:
        return max(self.pipeline.stage_bytes // self.slab_bytes, 1)  # an elastic stage may be smaller

    @property
    def depth(self) -> int:
        return self.slabs * self.a.depth

    def parameters(self, problem: Problem, chip: Chip, width: int = 0) -> TmaParams:
        """`width` is that of an elastic tile."""
        tiling = self.scheduler.tiling(problem, chip.sm_count, width)
        a, b, batch, k = problem.a, problem.b.transposed, problem.batch, problem.k
        if problem.k_offsets:  # matrix `i` of this batch is the operand from `i` on, along K
            a, b, batch = *(replace(x, batch_strides=(0, 0, x.col_stride)) for x in (a, b)), (1, 1, k)
        few_cols = (tiling.cols <= 2) & (tiling.rows > 2)
        few_rows = (tiling.rows <= 2) & (tiling.cols > 2) | bool(problem.offsets)
        of_b: Any
        if isinstance(self.b, GatedTile) and problem.gate:
            of_b = tuple(self.b.half.source(x, batch, problem.n, k, few_rows) for x in (b, problem.gate.b.transposed))
        else:
            of_b = self.b.source(b, batch, problem.n, k, few_rows, width)
        sources = self.a.source(a, batch, problem.m, k, few_cols), of_b
        steps = -(-problem.mean_k // self.depth)
        steps += -steps % self.scheduler.k_granule
        store = self.store.parameters(problem, width)
        return TmaParams(*sources, store, block_scales(problem), tiling, as_int32(steps))

    @device
    def fetches(self, params: TmaParams, tile: Tile, rank: int) -> tuple[Fetch, Fetch]:
        col = int32(tile.col + rank * self.b.span) if self.b.paired else tile.col
        return self.a.fetch(params.a, tile.row, rank), self.b.fetch(params.b, col, rank)

    @device
    def prefetch(self, params: TmaParams, rank: int, count: int) -> None:
        """Bring the first `count` steps into L2, while the previous grid ends.

        Requests for a line that is on its way are slow, so the tiles that need one take the steps in turn.
        """
        cluster_tile = self.scheduler.first(params.tiling)
        tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
        first, steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)
        stop = int32(first + min(steps, count))
        down = divide(tile.row, int32(self.scheduler.tile_m * self.scheduler.cluster_m))[0]
        across = divide(tile.col, int32(self.scheduler.width(params.tiling) * self.scheduler.cluster_n))[0]
        a, b = self.fetches(params, tile, rank)
        self.a.prefetch(a, tile.batch, rank, int32(first + across), stop, params.tiling.cols)
        self.b.prefetch(b, tile.batch, rank, int32(first + down), stop, params.tiling.rows)

    @device
    def load_stage(
        self, stage: int, full: int, a: Fetch, b: Fetch, step: int, origin: Any, rank: int, has_a: bool
    ) -> None:
        """`has_a` says that the stage still holds its tile of `a`."""
        batch, start = origin
        for slab in unroll(self.slabs):
            to = stage + slab * self.slab_bytes
            k = start + step * self.depth + slab * self.a.depth
            if not has_a:
                self.a.load(to, full, a, k, batch, rank)
            self.b.load(to + self.a.size, full, b, k, batch, rank)


def launch(kernel: Any, params: TmaParams, slots: int, persistent: bool) -> Launch:
    """`slots` are the blocks that run at once."""
    cluster, tiles = kernel.scheduler.cluster, params.tiling.cluster_tiles
    clusters = least(tiles, slots // cluster) if persistent else tiles
    return Launch(kernel, (params,), clusters * cluster, cluster, kernel.shared_bytes, pdl=True)
