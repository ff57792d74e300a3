"""The Hopper kernel for sums that must not stay in the tensor cores: those of 8-bit types, and of pieces of float32.

Partial sums are added to float32 ones as they are made. Two sets of sums fill the registers, so a tile is stored at
once. While one warpgroup adds, the tensor cores work for the other.
"""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from ...dtypes import FLOAT32
from ...isa import barriers, wgmma
from ...jit import device, float32, int32, registers, uint32, unroll
from ...parts.pipeline import Slot
from ...parts.scaling import Scaling, times_in_bytes
from ...parts.scheduler import Tile
from ...parts.store import STRIP_ROWS, Target
from ...parts.streaming import Work
from ...parts.terms import Factor, One, Term
from .hopper import GROUP_WARPS, Hopper

SCALING = Scaling(FLOAT32)


@dataclass(frozen=True)
class Turns:
    """Two warpgroups take turns to start products. Left alone they fall in step, and then both add at once.

    Each waits at a barrier of its own, which the other passes when it has started its products.
    """

    taken: bool

    threads = 2 * 32 * GROUP_WARPS

    @device
    def open(self, warp: int) -> None:
        if warp >= GROUP_WARPS:
            self.give(warp)

    @device
    def take(self, warp: int) -> None:
        if self.taken:
            barriers.meet(1 + (warp >> 2), self.threads)

    @device
    def give(self, warp: int) -> None:
        if self.taken:
            barriers.pass_by(2 - (warp >> 2), self.threads)

    @device
    def close(self, warp: int) -> None:
        if warp < GROUP_WARPS:
            self.take(warp)


class Promoting(Hopper):
    @property
    def turns(self) -> Turns:
        return Turns(False)

    @device
    def multiply(self, work: Work, shared: int, slot: Slot, rank: int, warp: int, peak: Any) -> None:
        sums, words = registers(self.b.extent // 2, float32), registers(self.store.words, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        patch = self.scheduler.first(work.tiling)
        self.turns.open(warp)
        while self.scheduler.exists(work.tiling, patch):
            strip = self.strip(work, patch, rank, warp)
            self.store.prefetch(work.target, strip)
            slot = self.sum_strip(
                sums, work, shared, slot, warp, strip, self.scheduler.span(work.tiling, patch, strip, work.steps)
            )
            if not self.exchange.add_up(sums, shared, work.tiling, patch, warp):
                break
            self.store.convert(sums, words, peak, work.target, strip)
            self.store.send(words, staging, work.target, strip)
            patch = self.scheduler.after(work.tiling, patch)
        self.turns.close(warp)

    def sum_strip(self, sums: Any, work: Work, shared: int, slot: Slot, warp: int, strip: Tile, span: Any) -> Slot:
        raise NotImplementedError


@dataclass(frozen=True)
class InBlocks(Promoting):
    """A stage is one block of K, whose sums start afresh and are scaled. A wide tile is multiplied in parts."""

    scale_a: Factor
    scale_b: Factor
    band: int  # columns that share a scale, unless each has its own

    @property
    def parts(self) -> int:
        return self.b.extent // self.width

    @property
    def bands(self) -> int:
        return self.b.extent // self.band

    @property
    def by_band(self) -> Factor:
        return self.scale_b if self.scale_b.uniform else One(FLOAT32)

    @property
    def has_two_scales(self) -> bool:
        return isinstance(self.scale_a, Term) and isinstance(self.scale_b, Term)

    @device
    def sum_strip(self, sums: Any, work: Work, shared: int, slot: Slot, warp: int, strip: Tile, span: Any) -> Slot:
        partial = registers(self.width // 2, self.sum_type)
        for i in range(self.b.extent // 2):
            sums[i] = 0
        step, stop, more = span[0], int32(span[0] + span[1]), True
        by_row, by_band = self.scales(work.target, strip, step)
        self.pipeline.wait(shared, slot)
        # Between its products a warpgroup should only add. All else is done while it would wait for them.
        while more:
            following, more = self.pipeline.advance(slot), int32(step + 1) < stop
            for part in unroll(self.parts):
                self.start_products(partial, shared, slot, warp, part * self.width, 0)
                if part == 0:
                    scales = tuple((by_row[0] * by_band[i], by_row[1] * by_band[i]) for i in unroll(self.bands))
                    joined = self.are_normal(scales) if self.has_two_scales else True
                    by_row, by_band = self.scales(work.target, strip, int32(step + more))
                    if self.pipeline.stages > 1 and more:  # here, it also keeps ptxas from putting those loads off
                        self.pipeline.wait(shared, following)
                wgmma.wait(partial, pending=0)
                if part == self.parts - 1:
                    self.pipeline.release(shared, slot)
                if not self.scale_b.uniform:
                    self.promote_apart(sums, partial, part, work.target, strip, step)
                elif not self.has_two_scales:  # noqa: SIM114  (it is folded)
                    self.promote(sums, partial, part, scales)
                elif joined:
                    self.promote(sums, partial, part, scales)
                else:
                    self.promote_apart(sums, partial, part, work.target, strip, step)
            if self.pipeline.stages == 1 and more:
                self.pipeline.wait(shared, following)
            slot, step = following, int32(step + 1)
        return slot

    @device
    def scales(self, target: Target, strip: Tile, step: int) -> Any:
        """Of this thread's two rows, and of each band."""
        row, last_row, terms = int32(strip.row + (cuda.threadIdx.x >> 2 & 7)), int32(strip.stop - 1), target.terms
        rows = tuple(min(int32(row + i), last_row) for i in unroll(0, STRIP_ROWS, 8))
        # Any column of the band would do. Given the same one by all lanes, ptxas waits for the load at once.
        col = int32(strip.col + (cuda.threadIdx.x & 3))
        cols = tuple(min(int32(col + i), target.last_col) for i in unroll(0, self.b.extent, self.band))
        return (
            tuple(self.scale_a.read(terms.scale_a, strip.stack, rows[i], step) for i in unroll(2)),
            tuple(self.by_band.read(terms.scale_b, strip.stack, cols[i], step) for i in unroll(self.bands)),
        )

    @device
    def are_normal(self, scales: Any) -> bool:
        normal = True
        for i in unroll(2 * self.bands):
            normal &= SCALING.is_normal(scales[i // 2][i % 2])
        return normal

    @device
    def promote(self, sums: Any, partial: Any, part: int, scales: Any) -> None:
        """With one multiply-add a sum, by the product of its row's scale and its band's."""
        for block in unroll(self.width // 8):
            self.promote_block(sums, partial, part, block, scales)

    @device
    def promote_block(self, sums: Any, partial: Any, part: int, block: int, scales: Any) -> None:
        """Eight columns, of which a thread has two in each of two rows."""
        first = part * self.width + 8 * block
        for i in unroll(4):
            sums[first // 2 + i] += scales[first // self.band][i // 2] * float32(partial[4 * block + i])

    @device
    def promote_apart(self, sums: Any, partial: Any, part: int, target: Target, strip: Tile, step: int) -> None:
        """For columns that each have a scale, and for scales whose product is out of range."""
        by_row = self.scales(target, strip, step)[0]
        for block in unroll(self.width // 8):
            self.promote_block_apart(sums, partial, part, block, by_row, target, strip, step)

    @device
    def promote_block_apart(
        self, sums: Any, partial: Any, part: int, block: int, by_row: Any, target: Target, strip: Tile, step: int
    ) -> None:
        first = part * self.width + 8 * block
        for i in unroll(4):
            col = min(int32(strip.col + first + 2 * (cuda.threadIdx.x & 3) + i % 2), target.last_col)
            by_col = self.scale_b.read(target.terms.scale_b, strip.stack, col, step)
            sums[first // 2 + i] += times_in_bytes(float32(partial[4 * block + i]), by_row[i // 2], by_col)
