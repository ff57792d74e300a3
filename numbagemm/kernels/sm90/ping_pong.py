"""Ping-pong: two warpgroups take turns at the tensor cores, and each does its other work in between."""

from typing import Any

from ...collective.tma_mainloop import TmaParams
from ...jit import device, int32, registers, uint32, unroll
from ...tensors.indexing import Tile
from ...tiles.kinds import WARPGROUP_WARPS
from ...tiles.pipeline import PipelineState
from ...tiles.warp_roles import Turns
from ...tiles.warpgroup_mma import WARPGROUP_ROWS
from .kernel import Hopper
from .mainloop import WarpTile, Work


class PingPong(Hopper):
    """The warpgroups take the block's tiles in turn, and each has its epilogue during the other's mainloop."""

    consumers = 2
    turns = Turns(True)

    @device
    def consumer(
        self, params: TmaParams, shared: int, state: PipelineState, rank: int, warp: int, epilogue_state: Any
    ) -> None:
        accs = tuple(registers(self.b.extent // 2, self.mainloop.acc_type) for _ in unroll(self.bands))
        words, width = registers(self.store.words, uint32), self.scheduler.width(params.tiling)
        staging = self.staging(shared, warp)
        cluster_tile = self.scheduler.first(params.tiling)
        if warp >= WARPGROUP_WARPS:
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
            state = self.pipeline.ahead(state, params.steps)
        self.turns.open(warp)
        while self.scheduler.exists(params.tiling, cluster_tile):
            top = self.strips.at(WarpTile(params.tiling, cluster_tile, rank, int32(warp & WARPGROUP_WARPS - 1)))
            strips = tuple(Tile(int32(top.row + i * WARPGROUP_ROWS), *top[1:]) for i in unroll(self.bands))
            theirs = self.scheduler.after(params.tiling, cluster_tile)

            for i in unroll(self.bands):
                self.store.prefetch(params.store, strips[i])
            self.turns.take(warp)
            state = self.mainloop.run(accs, shared, state, Work(int32(0), width, params.steps), ())
            if self.scheduler.exists(params.tiling, theirs):
                self.turns.give(warp)

            self.mainloop.finish(accs)
            self.pipeline.consumer_release(shared, state)
            for i in unroll(self.bands):
                self.store.convert(accs[i], words, epilogue_state, params.store, strips[i])
                if self.borrows_stages and not self.scheduler.exists(params.tiling, theirs):
                    band_warp = int32(i * WARPGROUP_WARPS + (warp & WARPGROUP_WARPS - 1))
                    staging = self.borrowed(params, shared, self.pipeline.advance(state), cluster_tile, band_warp)
                self.store.send(words, staging, params.store, strips[i])
            cluster_tile = self.scheduler.after(params.tiling, theirs)
            state = self.pipeline.ahead(state, int32(params.steps + 1))
