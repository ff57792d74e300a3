"""The mainloops whose accumulators must not stay in the tensor cores, and are promoted to float32 ones."""

from dataclasses import dataclass, replace
from typing import Any

from ... import tiles
from ...collective.mma_sync.frame import place
from ...collective.mma_sync.params import MmaParams
from ...collective.mma_sync.stages import Stages
from ...core.problem import SCALE_BLOCK
from ...jit import device, float32, int32, unroll
from ...tensors.indexing import Tile
from ...tensors.scaling import times_in_bytes
from ...tensors.terms import Factor
from ...tiles import pieces
from ...tiles.pieces import PIECES, PRODUCTS, UNSCALE
from .kernel import SLICE, Ampere


@dataclass(frozen=True)
class Promoting:
    loop: Ampere

    name = "mma"

    @property
    def threads(self) -> int:
        return self.loop.threads


@dataclass(frozen=True)
class BlockPromotion(Promoting):
    """The mainloop for 8-bit types. Each stage's product starts afresh, and is then scaled and added in float32."""

    scale_a: Factor
    scale_b: Factor

    @property
    def ending(self) -> Stages:
        """The Stages that store the result, whose accumulators are no longer integers."""
        return replace(self.loop.stages, frame=replace(self.loop.frame, types=()))

    @device
    def main(self, params: MmaParams) -> None:
        tile, a, b, out = self.loop.frame.open(params)
        self.loop.fill(a, b)
        acc, current, spent = self.loop.frame.config.acc.full(0), int32(0), int32(self.loop.count - 1)
        rows, cols = tiles.indices(acc, 0), tiles.indices(acc, 1)
        start = self.loop.frame.k_range(params, tile)[0]
        for step in range(a.shape[1]):
            self.loop.wait_for_stage()
            partial, later = self.loop.frame.config.acc.full(0), step + (self.loop.count - 1)
            for i in unroll(self.loop.stages.slices):
                left, right = self.loop.stages.load(self.loop.stages.at(current), i)
                self.loop.copy(a[0, later], b[later, 0], self.loop.stages.at(spent), i)
                partial = self.loop.frame.gemm(left, right, partial)
            tiles.commit()
            block = (start + step * self.loop.frame.config.tile_k) // (SCALE_BLOCK // 2)  # as K counts pairs
            acc = tiles.map(self.promoted, acc, partial, rows, cols, params, tile, block)
            current, spent = self.loop.after(current), current
        tiles.wait(0)
        self.ending.store(acc, params, tile, out)

    @device
    def promoted(self, total: Any, partial: Any, row: int, col: int, params: MmaParams, tile: Tile, block: int) -> Any:
        row, col = place(params, tile, row, col)
        by_row = self.scale_a.read(params.block_scales[0], tile.batch, row, block)
        by_col = self.scale_b.read(params.block_scales[1], tile.batch, col, block)
        return total + times_in_bytes(float32(self.loop.frame.number(partial)), by_row, by_col)


@dataclass(frozen=True)
class PiecesPromotion(Promoting):
    """The mainloop for float32. A slice of the pipeline is the three pieces of one slice of K, promoted at once."""

    @property
    def pieces(self) -> Stages:
        return Stages(self.loop.frame, SLICE)

    @device
    def main(self, params: MmaParams) -> None:
        tile, a, b, out = self.loop.frame.open(params)
        self.loop.fill(a, b)
        acc = partial = self.loop.frame.config.acc.full(0)
        current, spent = int32(0), int32(self.loop.count - 1)
        for step in range(int32(self.loop.count - 1), int32(a.shape[1] + self.loop.count - 1)):
            self.loop.wait_for_stage()
            for i in unroll(self.loop.stages.slices):
                stage = self.loop.stages.at(current)
                operands = tuple(self.pieces.load(stage, PIECES * i + piece) for piece in unroll(PIECES))
                self.loop.copy(a[0, step], b[step, 0], self.loop.stages.at(spent), i)
                for j in unroll(len(PRODUCTS)):
                    partial = tiles.gemm(operands[PRODUCTS[j][0]][0], operands[PRODUCTS[j][1]][1], partial)
                acc, partial = pieces.promoted(acc, partial)
            tiles.commit()
            current, spent = self.loop.after(current), current
        tiles.wait(0)
        self.loop.stages.store(acc * float32(UNSCALE), params, tile, out)
