"""The Blackwell kernel: persistent and warp-specialised, on TMA, tcgen05 and tensor memory.

One thread streams tiles of `a` and `b` through shared memory, and another starts their products. The sums go to two
accumulators in turn, so eight warps store one tile while the next is multiplied. docs/blackwell.md says how far it
has been checked.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...isa import barriers, clusters, conversions, tcgen05
from ...isa.descriptors import InstructionDescriptor
from ...jit import device, float32, int32, int64, registers, uint32, unroll
from ...parts.operands import DEPTH_BYTES, SLICE_BYTES
from ...parts.pipeline import Slot
from ...parts.scheduler import Tile
from ...parts.store import STRIP_ROWS
from ...parts.streaming import Streaming, Work
from .rings import ADDRESS_BYTES, Accumulators

EPILOGUE_WARPS, LOAD_WARP = 8, 8  # and the last warp multiplies
LANE_SHIFT = 16  # in an address of tensor memory


@dataclass(frozen=True)
class Blackwell(Streaming):
    accumulators: Accumulators
    instruction: InstructionDescriptor

    name = "tcgen05"

    threads = 32 * (EPILOGUE_WARPS + 2)

    @property
    def shared_bytes(self) -> int:
        return self.accumulators.end + ADDRESS_BYTES

    @device
    def main(self, work: Work) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = barriers.uniform(cuda.threadIdx.x >> 5)
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == LOAD_WARP and barriers.elect():
            self.a.prefetch_maps(work.a)
            self.b.prefetch_maps(work.b)
        self.accumulators.init(shared)
        slot = self.pipeline.open(shared)
        base = self.accumulators.allocate(shared, warp)
        # Only now: a block of the next grid could else take this SM's tensor memory, and then wait for this grid.
        clusters.admit_next_grid()
        clusters.wait_for_previous_grid()
        if warp < EPILOGUE_WARPS:
            self.finish(work, shared, base, slot, rank, warp)
        elif warp == LOAD_WARP:
            if barriers.elect():
                self.load(work, shared, slot, rank)
        elif rank == 0 and barriers.elect():
            self.multiply(work, shared, base, slot, slot)
        self.accumulators.free(base, warp)

    @device
    def multiply(self, work: Work, shared: int, base: int, slot: Slot, turn: Slot) -> None:
        """`slot` walks the stages, and `turn` the accumulators."""
        patch = self.scheduler.first(work.tiling)
        while self.scheduler.exists(work.tiling, patch):
            sums = self.accumulators.acquire(shared, base, turn)
            for step in range(work.steps):
                self.pipeline.wait(shared, slot)
                self.start_products(sums, shared, slot, step > 0)
                self.pipeline.release(shared, slot)
                slot = self.pipeline.advance(slot)
            self.accumulators.commit(shared, turn)
            turn, patch = self.accumulators.advance(turn), self.scheduler.after(work.tiling, patch)

    @device
    def start_products(self, sums: int, shared: int, slot: Slot, keep: bool) -> None:
        """Start on a stage that has landed. Unless `keep`, the sums start afresh."""
        tcgen05.fence_after_sync()
        for slab in unroll(self.slabs):
            offset = uint32(slot.stage * (self.pipeline.stage_bytes >> 4) + (slab * self.slab_bytes >> 4))
            a, b = self.a.describe(shared, 0) + int64(offset), self.b.describe(shared + self.a.size, 0) + int64(offset)
            for i in unroll(DEPTH_BYTES // SLICE_BYTES):
                self.start_slice(sums, a + i * self.a.slice_step, b + i * self.b.slice_step, True if slab + i else keep)

    @device
    def start_slice(self, sums: int, a: int, b: int, keep: bool) -> None:
        tcgen05.multiply(sums, a, b, self.instruction.bits, keep, self.instruction.kind, self.scheduler.cluster)

    @device
    def finish(self, work: Work, shared: int, base: int, turn: Slot, rank: int, warp: int) -> None:
        """A warp stores a strip of each tile. Warps w and w + 4 share the 32 rows that they can reach."""
        top, peak = int32(32 * (warp & 3) + STRIP_ROWS * (warp >> 2)), registers(1, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        self.store.epilogue.open(peak)
        patch = self.scheduler.first(work.tiling)
        while self.scheduler.exists(work.tiling, patch):
            tile = self.scheduler.locate(work.tiling, patch, rank)
            strip = Tile(int32(tile.row + top), tile.col, tile.stack, tile.stop)
            self.store.prefetch(work.target, strip)
            address = self.accumulators.take(shared, base, turn) + (top << LANE_SHIFT)
            self.store_strip(work, shared, staging, turn, address, strip, peak)
            turn, patch = self.accumulators.advance(turn), self.scheduler.after(work.tiling, patch)
        self.store.epilogue.close(peak, work.target.terms)
        self.store.close()

    @device
    def store_strip(
        self, work: Work, shared: int, staging: int, turn: Slot, address: int, strip: Tile, peak: Any
    ) -> None:
        """In parts that fit the registers. The accumulator is released as soon as the last is in them."""
        sums, words = registers(self.store.width // 2, float32), registers(self.store.words, uint32)
        col = int32(0)
        while col < self.accumulators.width:
            part = Tile(strip.row, int32(strip.col + col), strip.stack, strip.stop)
            tcgen05.load(sums, address + col, self.store.width // 8)
            tcgen05.wait_for_loads(sums)
            col = int32(col + self.store.width)
            if col == self.accumulators.width:
                self.accumulators.release(shared, turn)
            self.store.convert(sums, words, peak, work.target, part)
            self.store.send(words, staging, work.target, part)
