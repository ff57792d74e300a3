"""The Hopper kernel: persistent and warp-specialised, on TMA and wgmma.

In each block, one thread streams tiles of `a` and `b` through a pipeline in shared memory. One
warpgroup for each 64 rows of the tile multiplies them, and stores each tile during the next.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...dtypes import FLOAT32, FP8, INT8, PTX_BYTES, PTX_TYPES, DType
from ...isa import barriers, clusters, conversions, wgmma
from ...jit import device, float32, int32, int64, registers, uint32, unroll
from ...parts.operands import DEPTH_BYTES, SLICE_BYTES
from ...parts.pipeline import Slot
from ...parts.scheduler import Tile
from ...parts.sharing import Alone, Exchange
from ...parts.store import STRIP_ROWS
from ...parts.streaming import Streaming, Work
from ...problem import Chip, Problem

GROUP_WARPS, GROUP_ROWS = 4, 64
LOADER_REGISTERS = 40
MULTIPLIER_REGISTERS = {128: 232, 192: 152}  # by a tile's rows: what the loader's leave
OTHER_REGISTERS = 40  # that a multiplier needs besides its sums


def spare_registers(tile_m: int, tile_n: int) -> int:
    return MULTIPLIER_REGISTERS[max(tile_m, 128)] - OTHER_REGISTERS - tile_n // 2


@dataclass(frozen=True)
class Hopper(Streaming):
    dtypes: tuple[DType, DType]
    width: int  # of one instruction's sums
    exchange: Exchange | Alone

    name = "wgmma"

    @property
    def threads(self) -> int:
        return 32 * (GROUP_WARPS + self.a.extent // STRIP_ROWS)

    @property
    def shared_bytes(self) -> int:
        return self.exchange.end

    @property
    def sum_type(self) -> Any:
        return int32 if INT8 in self.dtypes else float32

    def work(self, problem: Problem, chip: Chip) -> Work:
        work = super().work(problem, chip)
        return work._replace(spacing=int32((work.steps - 1) // max(self.store.held, 1)))

    @device
    def main(self, work: Work) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = barriers.uniform(cuda.threadIdx.x >> 5)
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == 1 and barriers.elect():
            self.a.prefetch_maps(work.a)
            self.b.prefetch_maps(work.b)
        slot = self.pipeline.open(shared)
        self.exchange.open(shared, work.tiling)
        # All this overlaps the end of the previous kernel. Each role waits for that before it touches an array.
        if self.store.grouped:
            clusters.wait_for_previous_grid()  # the offsets are one
        elif warp == 1 and barriers.elect():
            self.prefetch(work, rank)
        if warp < GROUP_WARPS:
            if self.a.extent > GROUP_ROWS:
                wgmma.shrink_registers(LOADER_REGISTERS)
            if warp == 0 and barriers.elect():
                self.load(work, shared, slot, rank)
        else:
            if self.a.extent > GROUP_ROWS:
                wgmma.grow_registers(MULTIPLIER_REGISTERS[self.a.extent])
            peak = registers(1, uint32)
            self.store.epilogue.open(peak)
            clusters.wait_for_previous_grid()
            self.multiply(work, shared, slot, rank, int32(warp - GROUP_WARPS), peak)
            self.store.epilogue.close(peak, work.target.terms)
            self.store.close()

    @device
    def multiply(self, work: Work, shared: int, slot: Slot, rank: int, warp: int, peak: Any) -> None:
        sums, words = registers(self.width // 2, self.sum_type), registers(self.store.words, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        # `words` holds the last chunks of the `finished` strip, of which `sent` have gone. There is none yet.
        patch, held = self.scheduler.first(work.tiling), int32(self.store.held)
        strip = self.strip(work, patch, rank, warp)
        finished, sent = strip, held
        while self.scheduler.exists(work.tiling, patch):
            following = self.scheduler.after(work.tiling, patch)
            if self.store.grouped:  # noqa: SIM102  (it is folded)
                if strip.row - warp % GROUP_WARPS * STRIP_ROWS >= strip.stop:
                    # The group ends above this warpgroup, whose products would only cost power.
                    slot = self.pipeline.skip(shared, slot, work.steps)
                    patch, strip = following, self.strip(work, following, rank, warp)
                    continue
            self.pipeline.wait(shared, slot)
            self.start_products(sums, shared, slot, warp, 0, 0)
            self.store.prefetch(work.target, strip)
            for step in range(int32(1), self.scheduler.span(work.tiling, patch, strip, work.steps)[1]):
                slot = self.next_products(sums, shared, slot, warp)
                if sent < held and step >= int32(sent * work.spacing):
                    self.store.send_held(words, staging, work.target, finished, sent, int32(sent + 1))
                    sent = int32(sent + 1)
            if sent < held:
                self.store.send_held(words, staging, work.target, finished, sent, held)

            finished, strip, sent = strip, self.strip(work, following, rank, warp), int32(0)
            wgmma.wait(sums, pending=0)
            self.pipeline.release(shared, slot)
            if not self.exchange.add_up(sums, shared, work.tiling, patch, warp):
                return
            self.store.convert(sums, words, peak, work.target, finished)
            self.store.send(words, staging, work.target, finished)
            patch, slot = following, self.pipeline.advance(slot)
        self.store.send_held(words, staging, work.target, finished, sent, held)

    @device
    def strip(self, work: Work, patch: Any, rank: int, warp: int) -> Tile:
        """This warp's. Finding it takes slow divisions, which are skipped past the last patch."""
        if not self.scheduler.exists(work.tiling, patch):
            return Tile(int32(0), int32(0), (int32(0), int32(0), int32(0)), int32(0))
        tile = self.scheduler.locate(work.tiling, patch, rank)
        return Tile(int32(tile.row + warp * STRIP_ROWS), tile.col, tile.stack, tile.stop)

    @device
    def descriptors(self, shared: int, slot: Slot, warp: int, col: int) -> tuple[int, int]:
        stage = uint32(slot.stage * (self.pipeline.stage_bytes >> 4))  # which they count in 16 bytes
        a = self.a.describe(shared, warp // GROUP_WARPS * GROUP_ROWS) + int64(stage)
        return a, self.b.describe(shared + self.a.size, col) + int64(stage)

    @device
    def start_products(self, sums: Any, shared: int, slot: Slot, warp: int, col: int, keep: int) -> None:
        """Start on a stage that has landed, from column `col` of the tile. Unless `keep`, the sums start afresh."""
        a, b = self.descriptors(shared, slot, warp, col)
        wgmma.fence()
        for i in unroll(DEPTH_BYTES // SLICE_BYTES):
            self.start_slice(sums, a + i * self.a.slice_step, b + i * self.b.slice_step, 1 if i else keep)
        wgmma.commit()

    @device
    def start_slice(self, sums: Any, a: int, b: int, keep: int) -> None:
        if self.dtypes[0] in FP8:
            wgmma.multiply_fp8(sums, a, b, keep, self.width, PTX_BYTES[self.dtypes[0]], PTX_BYTES[self.dtypes[1]])
        elif self.dtypes[0] == FLOAT32:
            wgmma.multiply_tf32(sums, a, b, keep, self.width)
        elif self.dtypes[0] == INT8:
            wgmma.multiply_int8(sums, a, b, keep, self.width)
        else:
            wgmma.multiply(
                sums, a, b, keep, self.width, PTX_TYPES[self.dtypes[0]], not self.a.k_major, not self.b.k_major
            )

    @device
    def next_products(self, sums: Any, shared: int, slot: Slot, warp: int) -> Slot:
        """Finish this stage and start the next, in the order that keeps the tensor cores busy."""
        following = self.pipeline.advance(slot)
        if self.pipeline.stages == 1:
            wgmma.wait(sums, pending=0)
            self.pipeline.release(shared, slot)
        self.pipeline.wait(shared, following)
        self.start_products(sums, shared, following, warp, 0, 1)
        if self.pipeline.stages > 1:
            wgmma.wait(sums, pending=1)
            self.pipeline.release(shared, slot)
        return following
