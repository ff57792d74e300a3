"""A warpgroup's wgmmas along K, for a tile of one width or for an elastic one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...collective.tile_scheduler import TileScheduler, Tiling
from ...collective.tma_operands import DEPTH_BYTES, OperandTile
from ...core.dtypes import DType
from ...epilogue.tma_store import Held, TmaStore
from ...isa import moves, wgmma
from ...jit import device, int32, int64, uint32, unroll
from ...tensors.indexing import Tile
from ...tiles.pipeline import PipelineState, TmaPipeline
from ...tiles.strips import STRIP_ROWS
from ...tiles.swizzle import SLICE_BYTES
from ...tiles.warpgroup_mma import WARPGROUP_ROWS, Mma

SLICES = DEPTH_BYTES // SLICE_BYTES  # in a stage


def bands_of(a: OperandTile) -> int:
    """Of 64 rows, which is the height of a wgmma."""
    return a.extent // WARPGROUP_ROWS


class Work(NamedTuple):
    """A warpgroup's part of a tile."""

    row: int  # its first, within the tile
    width: int
    steps: int


class WarpTile(NamedTuple):
    """A warp's place in a cluster tile."""

    tiling: Tiling
    cluster_tile: Any
    rank: int
    warp: int


@dataclass(frozen=True)
class Strips:
    scheduler: TileScheduler

    @device
    def at(self, place: WarpTile) -> Tile:
        """The 16 rows that a warp stores. The slow divisions that find them are skipped past the last tile."""
        if not self.scheduler.exists(place.tiling, place.cluster_tile):
            return Tile(int32(0), int32(0), (int32(0), int32(0), int32(0)), int32(0))
        tile = self.scheduler.locate(place.tiling, place.cluster_tile, place.rank)
        return Tile(int32(tile.row + place.warp * STRIP_ROWS), tile.col, tile.batch, tile.stop)


@dataclass(frozen=True)
class Mainloop:
    """Multiplies some bands of 64 rows by `width` columns, and meanwhile sends what is `held` of the tile before.

    `accs` has registers for each band.
    """

    a: OperandTile
    b: OperandTile
    pipeline: TmaPipeline
    store: TmaStore
    strips: Strips
    dtypes: tuple[DType, DType]
    width: int
    bands: int = 1

    @property
    def mma(self) -> Mma:
        return Mma(self.dtypes, self.width, (self.a.k_major, self.b.k_major))

    @property
    def acc_type(self) -> Any:
        return self.mma.acc_dtype.type

    @device
    def multiply(self, acc: Any, shared: int, state: PipelineState, work: Work, held: Held, following: WarpTile) -> Any:
        """All of one band. Gives the next stage, and the `following` strip, which it finds under the last products."""
        state, strip = self.run((acc,), shared, state, work, held), self.strips.at(following)
        self.finish((acc,))
        self.pipeline.consumer_release(shared, state)
        return self.pipeline.advance(state), strip

    @device
    def run(self, accs: Any, shared: int, state: PipelineState, work: Work, held: Any) -> PipelineState:
        """Gives the last stage, whose products may still run. The caller must `finish` them, and then release it."""
        self.pipeline.consumer_wait(shared, state)
        self.start_bands(accs, shared, state, work.row, 0)
        step, sent = int32(1), int32(0)
        while step < work.steps:
            state = self.next_stage(accs, shared, state, work.row)
            if self.store.held:  # noqa: SIM102  (it is folded)
                if sent < held.chunks and step >= int32(sent * held.spacing):
                    self.store.send_held(held, sent, int32(sent + 1))
                    sent = int32(sent + 1)
            step = moves.opaque(step + 1)
        if self.store.held:  # noqa: SIM102
            if sent < held.chunks:
                self.store.send_held(held, sent, held.chunks)
        return state

    @device
    def next_stage(self, accs: Any, shared: int, state: PipelineState, row: int) -> PipelineState:
        """Finish this stage and start the next, in the order that keeps the tensor cores busy."""
        following = self.pipeline.advance(state)
        if self.pipeline.stages == 1:
            self.finish(accs)
            self.pipeline.consumer_release(shared, state)
        self.pipeline.consumer_wait(shared, following)
        self.start_bands(accs, shared, following, row, 1)
        if self.pipeline.stages > 1:
            for i in unroll(self.bands):
                wgmma.wait(accs[i], pending=1)
            self.pipeline.consumer_release(shared, state)
        return following

    @device
    def finish(self, accs: Any) -> None:
        for i in unroll(self.bands):
            wgmma.wait(accs[i], pending=0)

    @device
    def start_bands(self, accs: Any, shared: int, state: PipelineState, row: int, use_acc: int) -> None:
        wgmma.fence()
        for i in unroll(self.bands):
            a, b = self.descriptors(shared, state, int32(row + i * WARPGROUP_ROWS), 0)
            self.start_slices(accs[i], a, b, use_acc)
        wgmma.commit()

    @device
    def descriptors(self, shared: int, state: PipelineState, row: int, col: int) -> tuple[int, int]:
        stage = int64(uint32(state.stage * (self.pipeline.stage_bytes >> 4)))  # descriptors count in 16 bytes
        return self.a.describe(shared, row) + stage, self.b.describe(shared + self.a.size, col) + stage

    @device
    def start_slices(self, acc: Any, a: int, b: int, use_acc: int) -> None:
        """Unless `use_acc`, `acc` starts afresh."""
        for i in unroll(SLICES):
            self.mma.start(acc, a + i * self.a.slice_step, b + i * self.b.slice_step, 1 if i else use_acc)
