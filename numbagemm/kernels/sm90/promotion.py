"""The Hopper consumer for accumulators that must not stay in the tensor cores: those of FP8, and of float32's pieces.

Partial products are added to float32 accumulators as they are made. The two sets fill the registers, so a tile is
stored at once. While one warpgroup adds, the tensor cores work for the other.
"""

import math
from dataclasses import dataclass
from typing import Any

from numba import cuda

from ...collective.tma_mainloop import TmaParams
from ...core.dtypes import FLOAT32
from ...core.problem import SCALE_BLOCK, Problem
from ...isa import wgmma
from ...jit import device, float32, int32, registers, uint32, unroll
from ...tensors.indexing import Tile
from ...tensors.scaling import Scaling, times_in_bytes
from ...tensors.terms import Factor, One, Term
from ...tiles import pieces
from ...tiles.kinds import ALL_LANES
from ...tiles.pieces import PIECES, PRODUCTS, UNSCALE
from ...tiles.pipeline import PipelineState
from ...tiles.strips import STRIP_ROWS
from ...tiles.warp_roles import Turns
from .kernel import Hopper
from .mainloop import SLICES, WarpTile

WIDEST_PART = 192  # of a tile whose accumulators are promoted
SCALING = Scaling(FLOAT32)


def instruction_width(problem: Problem, tile_n: int) -> int:
    """The columns of one wgmma. Block promotion multiplies a wide tile in parts, to have registers for both sets."""
    if not problem.promotes:
        return tile_n
    return max(width for width in range(16, WIDEST_PART + 1, 16) if tile_n % width == 0)


def scale_band(problem: Problem, tile_n: int) -> int:
    """The columns of a tile that surely share one block scale of `b`."""
    return math.gcd(tile_n, SCALE_BLOCK) if problem.scale_b and problem.scale_b.blocked else tile_n


class Promoting(Hopper):
    @property
    def turns(self) -> Turns:
        return Turns(False)

    @device
    def consumer(
        self, params: TmaParams, shared: int, state: PipelineState, rank: int, warp: int, epilogue_state: Any
    ) -> None:
        acc, words = registers(self.b.extent // 2, float32), registers(self.store.words, uint32)
        staging = self.staging(shared, warp)
        cluster_tile = self.scheduler.first(params.tiling)
        self.turns.open(warp)
        while self.scheduler.exists(params.tiling, cluster_tile):
            strip = self.strips.at(WarpTile(params.tiling, cluster_tile, rank, warp))
            self.store.prefetch(params.store, strip)
            k_range = self.scheduler.k_range(params.tiling, cluster_tile, strip, params.steps)
            state = self.multiply(acc, params, shared, state, warp, strip, k_range)
            if not self.split_k.reduce(acc, shared, params.tiling, cluster_tile, warp, int32(self.b.extent)):
                break
            self.store.convert(acc, words, epilogue_state, params.store, strip)
            self.store.send(words, staging, params.store, strip)  # to borrow stages would put moves into the mainloop
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        self.turns.close(warp)

    def multiply(
        self, acc: Any, params: TmaParams, shared: int, state: PipelineState, warp: int, strip: Tile, k_range: Any
    ) -> PipelineState:
        raise NotImplementedError


@dataclass(frozen=True)
class BlockPromotion(Promoting):
    """The mainloop for FP8 and block scales. A stage is one block of K, whose product starts afresh and is scaled."""

    scale_a: Factor
    scale_b: Factor
    band: int  # columns that share a scale, unless each has its own

    @property
    def parts(self) -> int:
        return self.b.extent // self.mainloop.width

    @property
    def scale_bands(self) -> int:
        return self.b.extent // self.band

    @property
    def by_band(self) -> Factor:
        return self.scale_b if self.scale_b.uniform else One(FLOAT32)

    @property
    def has_two_scales(self) -> bool:
        return isinstance(self.scale_a, Term) and isinstance(self.scale_b, Term)

    @device
    def multiply(
        self, acc: Any, params: TmaParams, shared: int, state: PipelineState, warp: int, strip: Tile, k_range: Any
    ) -> PipelineState:
        partial = registers(self.mainloop.width // 2, self.mainloop.acc_type)
        for i in range(self.b.extent // 2):
            acc[i] = 0
        step, stop, more = k_range[0], int32(k_range[0] + k_range[1]), True
        by_row, by_band = self.scales(params, strip, step)
        self.pipeline.consumer_wait(shared, state)
        # Between its products a warpgroup should only add. All else is done while it would wait for them.
        while more:
            following, more = self.pipeline.advance(state), int32(step + 1) < stop
            for part in unroll(self.parts):
                a, b = self.mainloop.descriptors(shared, state, self.first_row(warp), part * self.mainloop.width)
                wgmma.fence()
                self.mainloop.start_slices(partial, a, b, 0)
                wgmma.commit()
                if part == 0:
                    scales = tuple((by_row[0] * by_band[i], by_row[1] * by_band[i]) for i in unroll(self.scale_bands))
                    joined = self.are_normal(scales) if self.has_two_scales else True
                    by_row, by_band = self.scales(params, strip, int32(step + more))
                    if self.pipeline.stages > 1 and more:  # here, it also keeps ptxas from putting those loads off
                        self.pipeline.consumer_wait(shared, following)
                wgmma.wait(partial, pending=0)
                if part == self.parts - 1:
                    self.pipeline.consumer_release(shared, state)
                if not self.scale_b.uniform:
                    self.promote_apart(acc, partial, part, params, strip, step)
                elif not self.has_two_scales:  # noqa: SIM114  (it is folded)
                    self.promote(acc, partial, part, scales)
                elif joined:
                    self.promote(acc, partial, part, scales)
                else:
                    self.promote_apart(acc, partial, part, params, strip, step)
            if self.pipeline.stages == 1 and more:
                self.pipeline.consumer_wait(shared, following)
            state, step = following, int32(step + 1)
        return state

    @device
    def scales(self, params: TmaParams, strip: Tile, step: int) -> Any:
        """The block scales of this thread's two rows, and of each band of columns."""
        row, last_row = int32(strip.row + (cuda.threadIdx.x >> 2 & 7)), int32(strip.stop - 1)
        rows = tuple(min(int32(row + i), last_row) for i in unroll(0, STRIP_ROWS, 8))
        # Any column of the band would do. Given the same one by all lanes, ptxas waits for the load at once.
        col = int32(strip.col + (cuda.threadIdx.x & 3))
        cols = tuple(
            min(int32(col + i % self.b.span), params.store.last_col) for i in unroll(0, self.b.extent, self.band)
        )
        return (
            tuple(self.scale_a.read(params.block_scales[0], strip.batch, rows[i], step) for i in unroll(2)),
            tuple(
                self.by_band.read(params.block_scales[1 + i * self.band // self.b.span], strip.batch, cols[i], step)
                for i in unroll(self.scale_bands)
            ),
        )

    @device
    def are_normal(self, scales: Any) -> bool:
        """In the whole warp, as a branch on which its lanes agree costs less."""
        normal = True
        for i in unroll(2 * self.scale_bands):
            normal &= SCALING.is_normal(scales[i // 2][i % 2])
        return cuda.all_sync(ALL_LANES, normal) != 0

    @device
    def promote(self, acc: Any, partial: Any, part: int, scales: Any) -> None:
        """Add `partial` to `acc` with one multiply-add each, by the product of the row's scale and the band's."""
        for block in unroll(self.mainloop.width // 8):
            self.promote_block(acc, partial, part, block, scales)

    @device
    def promote_block(self, acc: Any, partial: Any, part: int, block: int, scales: Any) -> None:
        """Promote eight columns, of which a thread has two in each of two rows."""
        first = part * self.mainloop.width + 8 * block
        for i in unroll(4):
            acc[first // 2 + i] += scales[first // self.band][i // 2] * float32(partial[4 * block + i])

    @device
    def promote_apart(self, acc: Any, partial: Any, part: int, params: TmaParams, strip: Tile, step: int) -> None:
        """Promote where each column has a scale, or where the product of two scales is out of range."""
        by_row = self.scales(params, strip, step)[0]
        for block in unroll(self.mainloop.width // 8):
            self.promote_block_apart(acc, partial, part, block, by_row, params, strip, step)

    @device
    def promote_block_apart(
        self, acc: Any, partial: Any, part: int, block: int, by_row: Any, params: TmaParams, strip: Tile, step: int
    ) -> None:
        first = part * self.mainloop.width + 8 * block
        scales = params.block_scales[1] if first < self.b.span else params.block_scales[-1]  # which may be a gate's
        for i in unroll(4):
            col = int32(strip.col + first % self.b.span + 2 * (cuda.threadIdx.x & 3) + i % 2)
            by_col = self.scale_b.read(scales, strip.batch, min(col, params.store.last_col), step)
            acc[first // 2 + i] += times_in_bytes(float32(partial[4 * block + i]), by_row[i // 2], by_col)


@dataclass(frozen=True)
class PiecesPromotion(Promoting):
    """The mainloop for float32. Three stages hold four slices of K, each slice as its three pieces in turn."""

    interval: int  # pieces from one promotion to the next: those of one slice, or of two

    @property
    def turns(self) -> Turns:
        return Turns(self.bands > 1)

    @device
    def multiply(
        self, acc: Any, params: TmaParams, shared: int, state: PipelineState, warp: int, strip: Tile, k_range: Any
    ) -> PipelineState:
        partial, row = registers(self.mainloop.width // 2, float32), self.first_row(warp)
        for i in range(self.mainloop.width // 2):
            acc[i] = partial[i] = 0
        for _ in range(int32(0), k_range[1], int32(PIECES)):
            second = self.pipeline.advance(state)
            states = state, second, self.pipeline.advance(second)
            stages = tuple(self.mainloop.descriptors(shared, states[i], row, 0) for i in unroll(PIECES))
            for first in unroll(0, PIECES * SLICES, self.interval):
                # Wait for the stages that these pieces are first to need, and release those they are last to need.
                for stage in unroll(-(-first // SLICES), -(-(first + self.interval) // SLICES)):
                    self.pipeline.consumer_wait(shared, states[stage])
                self.turns.take(warp)
                self.start_pieces(partial, stages, first)
                self.turns.give(warp)
                wgmma.wait(partial, pending=0)
                for stage in unroll(first // SLICES, (first + self.interval) // SLICES):
                    self.pipeline.consumer_release(shared, states[stage])
                self.promote(acc, partial)
            state = self.pipeline.advance(states[2])
        for i in range(self.mainloop.width // 2):
            acc[i] *= float32(UNSCALE)
        return state

    @device
    def start_pieces(self, partial: Any, stages: Any, first: int) -> None:
        wgmma.fence()
        for j in unroll(len(PRODUCTS)):
            for i in unroll(0, self.interval, PIECES):
                a = self.piece(stages, 0, first + i + PRODUCTS[j][0])
                b = self.piece(stages, 1, first + i + PRODUCTS[j][1])
                self.mainloop.mma.start(partial, a, b, 1)
        wgmma.commit()

    @device
    def piece(self, stages: Any, operand: int, i: int) -> int:
        """The descriptor of slice `i` of the three stages."""
        return stages[i // SLICES][operand] + i % SLICES * self.a.slice_step

    @device
    def promote(self, acc: Any, partial: Any) -> None:
        for i in range(self.mainloop.width // 2):
            acc[i], partial[i] = pieces.promoted(acc[i], partial[i])
