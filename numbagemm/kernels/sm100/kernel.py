"""The Blackwell kernel: persistent and warp-specialised, on TMA, tcgen05 and tensor memory.

One producer thread loads tiles of `a` and `b` into shared memory, and one MMA thread starts their products. Those go to
two accumulators in turn, so eight epilogue warps store one tile while the next is multiplied. docs/blackwell.md says
how far the kernel has been checked.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...collective.tma_mainloop import TmaMainloop, TmaParams
from ...collective.tma_operands import DEPTH_BYTES
from ...epilogue.tma_store import Staging
from ...isa import barriers, clusters, conversions, tcgen05
from ...isa.descriptors import InstructionDescriptor
from ...jit import device, float32, int32, int64, registers, uint32, unroll
from ...tensors.indexing import Tile
from ...tiles.pipeline import PipelineState
from ...tiles.strips import STRIP_ROWS
from ...tiles.swizzle import SLICE_BYTES
from .pipelines import ADDRESS_BYTES, Accumulators

EPILOGUE_WARPS, PRODUCER_WARP, MMA_WARP = 8, 8, 9
LANE_SHIFT = 16  # in an address of tensor memory
ACCUMULATORS = 2
SLICES = DEPTH_BYTES // SLICE_BYTES  # in a slab
WIDEST_PART = 128  # of a strip that an epilogue warp holds at once


@dataclass(frozen=True)
class Blackwell(TmaMainloop):
    accumulators: Accumulators
    instruction: InstructionDescriptor

    name = "tcgen05"

    threads = 32 * (EPILOGUE_WARPS + 2)

    @property
    def shared_bytes(self) -> int:
        return self.accumulators.end + ADDRESS_BYTES

    @property
    def acc_type(self) -> Any:
        return int32 if self.instruction.kind == "i8" else float32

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
            self.take_registers()
            self.epilogue_warp(params, shared, base, state, rank, warp)
        else:
            self.give_registers()
            if warp == PRODUCER_WARP:
                if barriers.elect():
                    self.producer(params, shared, state, rank)
            elif warp == MMA_WARP and rank == 0 and barriers.elect():
                self.mma_warp(params, shared, base, state, state)
        self.accumulators.free(base, warp)

    @device
    def take_registers(self) -> None:
        """The epilogue warps have enough, unless they promote."""

    @device
    def give_registers(self) -> None:
        pass

    @device
    def producer(self, params: TmaParams, shared: int, state: PipelineState, rank: int) -> None:
        cluster_tile = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
            (a, b), origin = self.fetches(params, tile, rank), self.scheduler.origin(cluster_tile, tile)
            first, steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)
            for step in range(first, int32(first + steps)):
                full = self.pipeline.producer_acquire(shared, state, int32(self.slabs * (a.landing + b.landing)))
                self.load_stage(shared + state.stage * self.pipeline.stage_bytes, full, a, b, step, origin, rank, False)
                state = self.pipeline.advance(state)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        self.pipeline.producer_tail(shared, state, self.pipeline.stages)

    @device
    def mma_warp(
        self, params: TmaParams, shared: int, base: int, state: PipelineState, acc_state: PipelineState
    ) -> None:
        """Consume the stages, which `state` walks, and produce the accumulators, which `acc_state` walks."""
        cluster_tile = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, int32(0))
            steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)[1]
            state, acc_state = self.mma_tile(shared, base, state, acc_state, steps)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)

    @device
    def mma_tile(
        self, shared: int, base: int, state: PipelineState, acc_state: PipelineState, steps: int
    ) -> tuple[PipelineState, PipelineState]:
        acc = self.accumulators.producer_acquire(shared, base, acc_state)
        for step in range(steps):
            self.pipeline.consumer_wait(shared, state)
            self.mma_stage(acc, shared, state, step > 0)
            self.pipeline.consumer_release(shared, state)
            state = self.pipeline.advance(state)
        self.accumulators.producer_commit(shared, acc_state)
        return state, self.accumulators.advance(acc_state)

    @device
    def mma_stage(self, acc: int, shared: int, state: PipelineState, use_acc: bool) -> None:
        """Start the products of a stage that has landed. Unless `use_acc`, the accumulator starts afresh."""
        tcgen05.fence_after_sync()
        for slab in unroll(self.slabs):
            a, b = self.descriptors(shared, state, slab)
            for i in unroll(SLICES):
                self.mma(acc, a + i * self.a.slice_step, b + i * self.b.slice_step, True if slab + i else use_acc)

    @device
    def descriptors(self, shared: int, state: PipelineState, slab: int) -> tuple[int, int]:
        offset = uint32(state.stage * (self.pipeline.stage_bytes >> 4) + (slab * self.slab_bytes >> 4))
        return self.a.describe(shared, 0) + int64(offset), self.b.describe(shared + self.a.size, 0) + int64(offset)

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
        staging, lanes = shared + self.pipeline.size + warp * self.store.shared_bytes, int32(base + (top << LANE_SHIFT))
        self.store.start(params.store, epilogue_state)
        cluster_tile = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
            strip = Tile(int32(tile.row + top), tile.col, tile.batch, tile.stop)
            self.store.prefetch(params.store, strip)
            steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)[1]
            acc_state = self.store_strip(params, shared, staging, lanes, acc_state, strip, steps, epilogue_state)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        self.store.end(params.store, epilogue_state)

    @device
    def store_strip(
        self,
        params: TmaParams,
        shared: int,
        staging: int,
        lanes: int,
        acc_state: PipelineState,
        strip: Tile,
        steps: int,
        epilogue_state: Any,
    ) -> PipelineState:
        """Store a strip in parts that fit the registers. The accumulator is released as soon as the last is in them.

        `lanes` is the address of the warp's rows in tensor memory.
        """
        acc = registers(self.store.width * self.store.inputs // 4, self.acc_type)
        words = registers(self.store.words, uint32)
        address, col = self.accumulators.consumer_take(shared, lanes, acc_state), int32(0)
        while col < self.scheduler.tile_n:
            part = Tile(strip.row, int32(strip.col + col), strip.batch, strip.stop)
            if self.store.epilogue.is_gated:
                self.load_gated(acc, int32(address + col + col // self.b.span * self.b.span))
            else:
                tcgen05.load(acc, address + col, self.store.width // 8)
                tcgen05.wait_for_loads(acc)
            col = int32(col + self.store.width)
            if col == self.scheduler.tile_n:
                self.accumulators.consumer_release(shared, acc_state)
            self.store.convert(acc, words, epilogue_state, params.store, part)
            self.store.send(words, Staging(staging, False), params.store, part)
        return self.accumulators.advance(acc_state)

    @device
    def load_gated(self, acc: Any, address: int) -> None:
        """Each block's columns of the gate follow its columns of `b`."""
        part = registers(self.store.width // 2, self.acc_type)
        for half in unroll(2):
            tcgen05.load(part, address + half * self.b.span, self.store.width // 8)
            tcgen05.wait_for_loads(part)
            for i in range(self.store.width // 2):
                acc[half * self.store.width // 2 + i] = part[i]
