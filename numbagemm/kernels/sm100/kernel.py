"""The Blackwell kernel: persistent and warp-specialised, on TMA, tcgen05 and tensor memory.

One producer thread loads tiles of `a` and `b` into shared memory, and one MMA thread starts their products. Those go to
two accumulators in turn, so eight epilogue warps store one tile while the next is multiplied. docs/blackwell.md says
how far the kernel has been checked.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...collective.pipeline import PipelineState
from ...collective.tma_mainloop import TmaMainloop, TmaParams
from ...collective.tma_operands import DEPTH_BYTES, SLICE_BYTES
from ...epilogue.tma_store import STRIP_ROWS
from ...isa import barriers, clusters, conversions, tcgen05
from ...isa.descriptors import InstructionDescriptor
from ...jit import device, float32, int32, int64, registers, uint32, unroll
from ...tensors.indexing import Tile
from .pipelines import ADDRESS_BYTES, Accumulators

EPILOGUE_WARPS, PRODUCER_WARP = 8, 8  # and the last warp is the MMA warp
LANE_SHIFT = 16  # in an address of tensor memory


@dataclass(frozen=True)
class Blackwell(TmaMainloop):
    accumulators: Accumulators
    instruction: InstructionDescriptor

    name = "tcgen05"

    threads = 32 * (EPILOGUE_WARPS + 2)

    @property
    def shared_bytes(self) -> int:
        return self.accumulators.end + ADDRESS_BYTES

    @device
    def main(self, params: TmaParams) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = barriers.uniform(cuda.threadIdx.x >> 5)
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == PRODUCER_WARP and barriers.elect():
            self.a.prefetch_maps(params.a)
            self.b.prefetch_maps(params.b)
        self.accumulators.init(shared)
        state = self.pipeline.open(shared)
        base = self.accumulators.allocate(shared, warp)
        # Only now: a block of the next grid could else take this SM's tensor memory, and then wait for this grid.
        clusters.launch_dependents()
        clusters.grid_dependency_wait()
        if warp < EPILOGUE_WARPS:
            self.epilogue_warp(params, shared, base, state, rank, warp)
        elif warp == PRODUCER_WARP:
            if barriers.elect():
                self.producer(params, shared, state, rank)
        elif rank == 0 and barriers.elect():
            self.mma_warp(params, shared, base, state, state)
        self.accumulators.free(base, warp)

    @device
    def producer(self, params: TmaParams, shared: int, state: PipelineState, rank: int) -> None:
        cluster_tile = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
            (a, b), origin = self.fetches(params, tile, rank), self.scheduler.origin(cluster_tile, tile)
            first, steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)
            for step in range(first, int32(first + steps)):
                full = self.pipeline.producer_acquire(shared, state, int32(self.slabs * (a.landing + b.landing)))
                self.load_stage(shared, state.stage, full, a, b, step, origin, rank)
                state = self.pipeline.advance(state)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        self.pipeline.producer_tail(shared, state)

    @device
    def mma_warp(
        self, params: TmaParams, shared: int, base: int, state: PipelineState, acc_state: PipelineState
    ) -> None:
        """Consume the stages, which `state` walks, and produce the accumulators, which `acc_state` walks."""
        cluster_tile = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, cluster_tile):
            acc = self.accumulators.producer_acquire(shared, base, acc_state)
            tile = self.scheduler.locate(params.tiling, cluster_tile, int32(0))
            for step in range(self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)[1]):
                self.pipeline.consumer_wait(shared, state)
                self.mma_stage(acc, shared, state, step > 0)
                self.pipeline.consumer_release(shared, state)
                state = self.pipeline.advance(state)
            self.accumulators.producer_commit(shared, acc_state)
            acc_state = self.accumulators.advance(acc_state)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)

    @device
    def mma_stage(self, acc: int, shared: int, state: PipelineState, use_acc: bool) -> None:
        """Start the products of a stage that has landed. Unless `use_acc`, the accumulator starts afresh."""
        tcgen05.fence_after_sync()
        for slab in unroll(self.slabs):
            offset = uint32(state.stage * (self.pipeline.stage_bytes >> 4) + (slab * self.slab_bytes >> 4))
            a, b = self.a.describe(shared, 0) + int64(offset), self.b.describe(shared + self.a.size, 0) + int64(offset)
            for i in unroll(DEPTH_BYTES // SLICE_BYTES):
                self.mma(acc, a + i * self.a.slice_step, b + i * self.b.slice_step, True if slab + i else use_acc)

    @device
    def mma(self, acc: int, a: int, b: int, use_acc: bool) -> None:
        tcgen05.mma(acc, a, b, self.instruction.bits, use_acc, self.instruction.kind, self.scheduler.cluster)

    @device
    def epilogue_warp(
        self, params: TmaParams, shared: int, base: int, acc_state: PipelineState, rank: int, warp: int
    ) -> None:
        """Each warp stores a strip of each tile. Warps w and w + 4 share the 32 rows that they can reach."""
        top, epilogue_state = (
            int32(32 * (warp & 3) + STRIP_ROWS * (warp >> 2)),
            registers(self.store.epilogue.state_words, uint32),
        )
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        self.store.start(params.store, epilogue_state)
        cluster_tile = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
            strip = Tile(int32(tile.row + top), tile.col, tile.batch, tile.stop)
            self.store.prefetch(params.store, strip)
            address = self.accumulators.consumer_take(shared, base, acc_state) + (top << LANE_SHIFT)
            self.store_strip(params, shared, staging, acc_state, address, strip, epilogue_state)
            acc_state = self.accumulators.advance(acc_state)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        self.store.end(params.store, epilogue_state)

    @device
    def store_strip(
        self,
        params: TmaParams,
        shared: int,
        staging: int,
        acc_state: PipelineState,
        address: int,
        strip: Tile,
        epilogue_state: Any,
    ) -> None:
        """Store a strip in parts that fit the registers. The accumulator is released as soon as the last is in them."""
        acc, words = registers(self.store.width // 2, float32), registers(self.store.words, uint32)
        col = int32(0)
        while col < self.accumulators.width:
            part = Tile(strip.row, int32(strip.col + col), strip.batch, strip.stop)
            tcgen05.load(acc, address + col, self.store.width // 8)
            tcgen05.wait_for_loads(acc)
            col = int32(col + self.store.width)
            if col == self.accumulators.width:
                self.accumulators.consumer_release(shared, acc_state)
            self.store.convert(acc, words, epilogue_state, params.store, part)
            self.store.send(words, staging, params.store, part)
