"""The Hopper kernel: persistent and warp-specialised, on TMA and wgmma.

In each block, one producer thread loads tiles of `a` and `b` through a pipeline in shared memory. One consumer
warpgroup for each 64 rows of the tile multiplies them, and stores each tile during the mainloop of the next.
"""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...collective.cluster_split_k import ClusterSplitK
from ...collective.tma_mainloop import TmaMainloop, TmaParams
from ...epilogue.tma_store import Held, Staging
from ...isa import barriers, clusters, conversions
from ...jit import device, divide, int32, registers, uint32, unroll
from ...tiles.kinds import WARPGROUP_WARPS
from ...tiles.pipeline import PipelineState, advanced
from ...tiles.strips import STRIP_ROWS
from ...tiles.warp_roles import Role, roles, warp_index
from ...tiles.warpgroup_mma import WARPGROUP_ROWS
from .mainloop import Strips, WarpTile, Work, bands_of

PRODUCER_REGISTERS = 40
CONSUMER_REGISTERS = {2: 232, 3: 152}  # by the count of consumer warpgroups: what the producer's leave
OTHER_REGISTERS = 40  # that a consumer needs besides its accumulators


def spare_registers(tile_m: int, tile_n: int) -> int:
    return CONSUMER_REGISTERS[max(tile_m // WARPGROUP_ROWS, 2)] - OTHER_REGISTERS - tile_n // 2


@functools.cache
def _roles(consumers: int) -> tuple[Role, ...]:
    registers = (PRODUCER_REGISTERS, CONSUMER_REGISTERS[consumers]) if consumers > 1 else None
    return roles((1, consumers * WARPGROUP_WARPS), registers)


class HopperParams(NamedTuple):
    """The parameters that only this kernel has."""

    spacing: int  # the steps from one held chunk of a store to the next
    prefetched: int  # the first steps, which are brought into L2 while the previous grid ends
    stages: int  # at the width of an elastic tile
    stage_bytes: int


@dataclass(frozen=True)
class Hopper(TmaMainloop):
    mainloop: Any  # a Mainloop, or those of an elastic tile
    split_k: Any  # a ClusterSplitK, or a NoSplitK
    dependency: Any  # a GridDependency

    name = "wgmma"

    @property
    def bands(self) -> int:
        return bands_of(self.a)

    @property
    def consumers(self) -> int:
        """The warpgroups that multiply."""
        return self.bands

    @property
    def roles(self) -> tuple[Role, ...]:
        """The producer and the consumers."""
        return _roles(self.consumers)

    @property
    def threads(self) -> int:
        return self.roles[0].block_threads

    @property
    def shared_bytes(self) -> int:
        return self.split_k.end

    @property
    def splits_k(self) -> bool:
        return isinstance(self.split_k, ClusterSplitK)

    @property
    def borrows_stages(self) -> bool:
        """Whether the last tile's chunks would wait for their buffers, and its bands each fit a stage."""
        store = self.store
        waits = store.by_tma and not store.grouped and store.buffers < store.chunks
        return waits and store.dtype.itemsize <= 2 and self.pipeline.stages >= self.bands * (1 + self.b.elastic)

    @property
    def keeps_a(self) -> bool:
        """Whether `a` may stay resident. If it is multicast, its loads are what keeps the cluster's blocks in step."""
        return self.scheduler.keeps_rows and self.a.sharers == 1

    @property
    def strips(self) -> Strips:
        return Strips(self.scheduler)

    @device
    def main(self, params: TmaParams) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = warp_index()
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == 1 and barriers.elect():
            self.a.prefetch_maps(params.a)
            self.b.prefetch_maps(params.b)
            self.store.prefetch_map(params.store)
        state = self.pipeline.open(shared)
        self.split_k.open(shared, params.tiling)
        # With PDL, all this overlaps the end of the previous grid. Each role waits for that before it touches an array.
        if self.scheduler.reads_offsets:
            clusters.grid_dependency_wait()  # the offsets are an array
        elif warp == 1 and barriers.elect():
            self.prefetch(params, rank, params.hopper.prefetched)
        if warp < WARPGROUP_WARPS:
            self.roles[0].trade_registers()
            if warp == 0 and barriers.elect():
                self.producer(params, shared, state, rank)
        else:
            self.roles[1].trade_registers()
            epilogue_state = registers(self.store.epilogue.state_words, uint32)
            self.store.start(params.store, epilogue_state)
            self.dependency.before_stores()
            self.consumer(params, shared, state, rank, int32(warp - WARPGROUP_WARPS), epilogue_state)
            self.store.end(params.store, epilogue_state)

    @device
    def producer(self, params: TmaParams, shared: int, state: PipelineState, rank: int) -> None:
        stages, stage_bytes = self.ring(params)
        cluster_tile, waited = self.scheduler.first(params.tiling), False
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
            (a, b), origin = self.fetches(params, tile, rank), self.scheduler.origin(cluster_tile, tile)
            first, steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)
            if not waited:  # as late as can be
                self.dependency.before_loads()
                waited = True
            for step in range(first, int32(first + steps)):
                has_a = self.is_resident(params, cluster_tile, step) if self.keeps_a else False
                full = self.pipeline.producer_acquire(shared, state, int32((0 if has_a else a.landing) + b.landing))
                self.load_stage(shared + state.stage * stage_bytes, full, a, b, step, origin, rank, has_a)
                state = advanced(state, stages)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        clusters.launch_dependents()  # any sooner, the next grid would scatter over idle SMs and prefetch too early
        self.pipeline.producer_tail(shared, state, stages)
        self.dependency.after_loads()

    @device
    def is_resident(self, params: TmaParams, cluster_tile: Any, step: int) -> bool:
        """With a short K, each lap of the stages has the same steps. So `a` is loaded only in a run's first lap."""
        in_step = divide(int32(self.pipeline.stages), params.steps)[1] == 0
        return in_step & (int32(cluster_tile.done * params.steps + step) >= self.pipeline.stages)

    @device
    def consumer(
        self, params: TmaParams, shared: int, state: PipelineState, rank: int, warp: int, epilogue_state: Any
    ) -> None:
        acc, words = registers(self.b.extent // 2, self.mainloop.acc_type), registers(self.store.words, uint32)
        tiling, width, spacing = params.tiling, self.scheduler.width(params.tiling), params.hopper.spacing
        staging = own = self.staging(shared, warp)
        cluster_tile = self.scheduler.first(tiling)
        strip = self.strips.at(WarpTile(tiling, cluster_tile, rank, warp))
        finished, chunks = strip, int32(0)  # `words` holds so many chunks of that strip
        while self.scheduler.exists(tiling, cluster_tile):
            following = WarpTile(tiling, self.scheduler.after(tiling, cluster_tile), rank, warp)
            if self.store.grouped:  # noqa: SIM102  (it is folded)
                if strip.row - warp % WARPGROUP_WARPS * STRIP_ROWS >= strip.stop:
                    # The group ends above this warpgroup, whose products would only cost power.
                    state = self.pipeline.skip(shared, state, params.steps)
                    cluster_tile, strip = following.cluster_tile, self.strips.at(following)
                    continue
            self.store.prefetch(params.store, strip)
            steps = self.scheduler.k_range(tiling, cluster_tile, strip, params.steps)[1]
            work = Work(self.first_row(warp), width, steps)
            held = Held(words, own, params.store, finished, chunks, spacing)
            finished, chunks = strip, self.store.held_chunks(params.store)
            state, strip = self.mainloop.multiply(acc, shared, state, work, held, following)
            if not self.split_k.reduce(acc, shared, tiling, cluster_tile, warp, width):
                return
            self.store.convert(acc, words, epilogue_state, params.store, finished)
            if self.borrows_stages and not self.scheduler.exists(tiling, following.cluster_tile):
                staging = self.borrowed(params, shared, state, cluster_tile, warp)
            self.store.send(words, staging, params.store, finished)
            cluster_tile = following.cluster_tile
        self.store.send_held(Held(words, staging, params.store, finished, chunks, spacing), int32(0), chunks)

    @device
    def first_row(self, warp: int) -> int:
        """Of the tile, for this warp's warpgroup."""
        return int32(warp // WARPGROUP_WARPS * WARPGROUP_ROWS)

    @device
    def ring(self, params: TmaParams) -> tuple[int, int]:
        """The count of stages, and their size."""
        if self.b.elastic:
            return params.hopper.stages, params.hopper.stage_bytes
        else:
            return int32(self.pipeline.stages), int32(self.pipeline.stage_bytes)

    @device
    def staging(self, shared: int, warp: int) -> Staging:
        """The warp's own store buffers."""
        return Staging(int32(shared + self.pipeline.barriers_at - (warp + 1) * self.store.shared_bytes), False)

    @device
    def borrowed(self, params: TmaParams, shared: int, state: PipelineState, cluster_tile: Any, warp: int) -> Staging:
        """Nothing hides the store of a block's last tile. So each band of it takes a stage, from `state` on.

        The strip of a shared tile takes the memory in which its shares landed.
        """
        if self.splits_k:  # noqa: SIM102  (it is folded)
            if self.split_k.is_shared(params.tiling, cluster_tile):
                return Staging(self.split_k.landing(shared, params.tiling, warp), True)
        stages, stage_bytes = self.ring(params)
        for band in unroll(1, self.bands):
            if warp >= band * WARPGROUP_WARPS:
                state = advanced(state, stages)
        self.pipeline.wait_until_empty(shared, state)
        width = self.scheduler.width(params.tiling)
        chunks = divide(int32(width + self.store.chunk_cols - 1), int32(self.store.chunk_cols))[0]
        offset = (warp & WARPGROUP_WARPS - 1) * chunks * self.store.chunk_bytes
        return Staging(int32(shared + state.stage * stage_bytes + offset), True)
