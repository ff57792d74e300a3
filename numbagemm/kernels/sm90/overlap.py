"""The consumers of a product that is reduced. With a short K, the reduction takes as long as the products."""

from typing import Any

from ...collective.tma_mainloop import TmaParams
from ...jit import device, int32, registers
from ...tiles.pipeline import PipelineState
from ...tiles.warp_roles import Turns
from .kernel import Hopper
from .mainloop import WarpTile, Work


class Overlapping(Hopper):
    """The two warpgroups take turns to multiply their 64 rows of a tile, and each reduces during the other's turn.

    Both read the same stages, so they take turns only if those hold the whole of K.
    """

    turns = Turns(True)

    @device
    def consumer(
        self, params: TmaParams, shared: int, state: PipelineState, rank: int, warp: int, epilogue_state: Any
    ) -> None:
        acc, in_turns = registers(self.b.extent // 2, self.mainloop.acc_type), params.steps <= self.pipeline.stages
        work = Work(self.first_row(warp), int32(self.b.extent), params.steps)
        cluster_tile = self.scheduler.first(params.tiling)
        if in_turns:
            self.turns.open(warp)
        while self.scheduler.exists(params.tiling, cluster_tile):
            strip = self.strips.at(WarpTile(params.tiling, cluster_tile, rank, warp))
            self.store.prefetch(params.store, strip)
            if in_turns:
                self.turns.take(warp)
            state = self.mainloop.run((acc,), shared, state, work, ())
            if in_turns:
                self.turns.give(warp)

            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
            self.mainloop.finish((acc,))
            self.pipeline.consumer_release(shared, state)
            state = self.pipeline.advance(state)
            self.store.convert(acc, (), epilogue_state, params.store, strip)
        if in_turns:
            self.turns.close(warp)
