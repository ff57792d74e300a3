"""The Hopper kernel: persistent and warp-specialised, on TMA and wgmma. `wgmma` plans and launches it.

In each block, one thread streams tiles of `a` and `b` through a pipeline in shared memory. One
warpgroup for each 64 rows of the tile multiplies them, and stores each tile during the next.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..dtypes import FP8, INT8, PTX_BYTES, PTX_TYPES, DType
from ..isa import barriers, clusters, conversions, tma, wgmma
from ..jit import device, float32, int32, registers, uint32, unroll
from ..parts.operands import DEPTH_BYTES, SLICE_BYTES, OperandTile
from ..parts.pipeline import Pipeline, Slot
from ..parts.scheduler import Scheduler, Tile, Tiling
from ..parts.store import STRIP_ROWS, Store, Target
from ..parts.terms import Factor

GROUP_WARPS, GROUP_ROWS = 4, 64
LOADER_REGISTERS, MULTIPLIER_REGISTERS = 40, 232  # three warpgroups start with 168 each


class Work(NamedTuple):
    a: Any  # tensor maps
    b: Any
    target: Target
    tiling: Tiling
    steps: int  # along K, a stage each
    spacing: int  # steps from one chunk of a deferred store to the next


@dataclass(frozen=True)
class Hopper:
    """Shared memory holds the stages, then each warp's store buffers, then the barriers."""

    dtypes: tuple[DType, DType]
    scheduler: Scheduler
    a: OperandTile
    b: OperandTile
    pipeline: Pipeline
    store: Store
    width: int  # of one instruction's sums

    @property
    def threads(self) -> int:
        return 32 * (GROUP_WARPS + self.pipeline.reader_warps)

    @property
    def sum_type(self) -> Any:
        return int32 if INT8 in self.dtypes else float32

    @property
    def defers_stores(self) -> bool:
        """Only narrow results fit in registers beside the next tile's sums."""
        return self.store.dtype.itemsize <= 2

    @device
    def main(self, work: Work) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = barriers.uniform(cuda.threadIdx.x >> 5)
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == 1 and barriers.elect():
            tma.prefetch_map(work.a)
            tma.prefetch_map(work.b)
        slot = self.pipeline.open(shared)
        # All of the above overlaps the end of the previous kernel. No array is touched before it ends.
        clusters.admit_next_grid()
        clusters.wait_for_previous_grid()
        if warp < GROUP_WARPS:
            if self.a.extent > GROUP_ROWS:
                wgmma.shrink_registers(LOADER_REGISTERS)
            if warp == 0 and barriers.elect():
                self.load(work, shared, slot, rank)
        else:
            if self.a.extent > GROUP_ROWS:
                wgmma.grow_registers(MULTIPLIER_REGISTERS)
            peak = registers(1, uint32)
            self.store.epilogue.open(peak)
            self.multiply(work, shared, slot, rank, int32(warp - GROUP_WARPS), peak)
            self.store.epilogue.close(peak, work.target.terms)
            self.store.close()

    @device
    def load(self, work: Work, shared: int, slot: Slot, rank: int) -> None:
        patch = self.scheduler.first(work.tiling)
        while self.scheduler.exists(work.tiling, patch):
            tile = self.scheduler.locate(work.tiling, patch, rank)
            for step in range(work.steps):
                full = self.pipeline.acquire(shared, slot)
                stage, k = shared + slot.stage * self.pipeline.stage_bytes, step * self.a.depth
                self.a.load(stage, full, work.a, tile.row, k, tile.stack, rank)
                self.b.load(stage + self.a.size, full, work.b, tile.col, k, tile.stack, rank)
                slot = self.pipeline.advance(slot)
            patch = self.scheduler.after(work.tiling, patch)
        self.pipeline.close(shared, slot)

    @device
    def multiply(self, work: Work, shared: int, slot: Slot, rank: int, warp: int, peak: Any) -> None:
        sums, words = registers(self.width // 2, self.sum_type), registers(self.store.words, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        # `words` holds the finished `strip`, of which `sent` chunks have gone. There is none yet.
        zero, chunks = int32(0), int32(self.store.chunks)
        strip, sent = Tile(zero, zero, (zero, zero, zero), work.tiling.m), chunks
        patch = self.scheduler.first(work.tiling)
        while self.scheduler.exists(work.tiling, patch):
            self.pipeline.wait(shared, slot)
            self.start_products(sums, shared, slot, warp, 0, 0)
            for step in range(1, work.steps):
                slot = self.next_products(sums, shared, slot, warp)
                if self.defers_stores and sent < chunks and step >= int32(sent * work.spacing):
                    self.store.send(words, staging, work.target, strip, sent, int32(sent + 1))
                    sent = int32(sent + 1)
            if self.defers_stores and sent < chunks:
                self.store.send(words, staging, work.target, strip, sent, chunks)

            strip, sent = self.strip(work, patch, rank, warp), zero
            patch = self.scheduler.after(work.tiling, patch)
            wgmma.wait(sums, pending=0)
            self.pipeline.release(shared, slot)
            self.store.convert(sums, words, peak, work.target, strip)
            slot = self.pipeline.advance(slot)
            if not self.defers_stores or not self.scheduler.exists(work.tiling, patch):
                self.store.send(words, staging, work.target, strip, zero, chunks)

    @device
    def strip(self, work: Work, patch: Any, rank: int, warp: int) -> Tile:
        tile = self.scheduler.locate(work.tiling, patch, rank)
        return Tile(int32(tile.row + warp * STRIP_ROWS), tile.col, tile.stack, tile.stop)

    @device
    def start_products(self, sums: Any, shared: int, slot: Slot, warp: int, col: int, keep: int) -> None:
        """Start on a stage that has landed, from column `col` of the tile. Unless `keep`, the sums start afresh."""
        stage = shared + slot.stage * self.pipeline.stage_bytes
        a = self.a.describe(stage, warp // GROUP_WARPS * GROUP_ROWS)
        b = self.b.describe(stage + self.a.size, col)
        wgmma.fence()
        for i in unroll(DEPTH_BYTES // SLICE_BYTES):
            self.start_slice(sums, a + i * self.a.slice_step, b + i * self.b.slice_step, 1 if i else keep)
        wgmma.commit()

    @device
    def start_slice(self, sums: Any, a: int, b: int, keep: int) -> None:
        if self.dtypes[0] in FP8:
            wgmma.multiply_fp8(sums, a, b, keep, self.width, PTX_BYTES[self.dtypes[0]], PTX_BYTES[self.dtypes[1]])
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


@dataclass(frozen=True)
class Promoting(Hopper):
    """For 8-bit types, of which a stage is one block of K. Its sums are scaled, and added to float32 ones.

    Two sets of sums fill the registers, so a wide tile is multiplied in parts, and is stored at once. While one
    warpgroup adds, the tensor cores work for the other.
    """

    scale_a: Factor
    scale_b: Factor

    @property
    def parts(self) -> int:
        return self.b.extent // self.width

    @device
    def multiply(self, work: Work, shared: int, slot: Slot, rank: int, warp: int, peak: Any) -> None:
        sums, words = registers(self.b.extent // 2, float32), registers(self.store.words, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        patch = self.scheduler.first(work.tiling)
        while self.scheduler.exists(work.tiling, patch):
            strip = self.strip(work, patch, rank, warp)
            slot = self.sum_strip(sums, work, shared, slot, warp, strip)
            self.store.convert(sums, words, peak, work.target, strip)
            self.store.send(words, staging, work.target, strip, int32(0), int32(self.store.chunks))
            patch = self.scheduler.after(work.tiling, patch)

    @device
    def sum_strip(self, sums: Any, work: Work, shared: int, slot: Slot, warp: int, strip: Tile) -> Slot:
        partial = registers(self.width // 2, self.sum_type)
        for i in unroll(self.b.extent // 2):
            sums[i] = 0
        following = self.scales(work.target, strip, int32(0))
        for step in range(work.steps):
            scales, following = following, self.scales(work.target, strip, min(int32(step + 1), int32(work.steps - 1)))
            self.pipeline.wait(shared, slot)
            for part in unroll(self.parts):
                self.start_products(partial, shared, slot, warp, part * self.width, 0)
                wgmma.wait(partial, pending=0)
                if part == self.parts - 1:
                    self.pipeline.release(shared, slot)
                self.promote(sums, partial, part, scales, work.target, strip, step)
            slot = self.pipeline.advance(slot)
        return slot

    @device
    def scales(self, target: Target, strip: Tile, step: int) -> Any:
        """Of this thread's two rows, and of the first column of each part."""
        row, last_row, terms = int32(strip.row + (cuda.threadIdx.x >> 2 & 7)), int32(strip.stop - 1), target.terms
        rows = tuple(min(int32(row + i), last_row) for i in unroll(0, STRIP_ROWS, 8))
        cols = tuple(min(int32(strip.col + i), target.last_col) for i in unroll(0, self.b.extent, self.width))
        return (
            tuple(self.scale_a.read(terms.scale_a, strip.stack, rows[i], step) for i in unroll(2)),
            tuple(self.scale_b.read(terms.scale_b, strip.stack, cols[i], step) for i in unroll(self.parts)),
        )

    @device
    def promote(self, sums: Any, partial: Any, part: int, scales: Any, target: Target, strip: Tile, step: int) -> None:
        for i in unroll(self.width // 2):
            if self.scale_b.uniform:
                by_col = scales[1][part]
            else:
                by_col = self.column_scale(target, strip, part * self.width + (i // 4 * 8 + i % 2), step)
            sums[part * (self.width // 2) + i] += scales[0][i // 2 % 2] * by_col * float32(partial[i])

    @device
    def column_scale(self, target: Target, strip: Tile, offset: int, step: int) -> Any:
        col = min(int32(strip.col + 2 * (cuda.threadIdx.x & 3) + offset), target.last_col)
        return self.scale_b.read(target.terms.scale_b, strip.stack, col, step)
