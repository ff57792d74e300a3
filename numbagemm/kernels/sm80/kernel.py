"""The multistage mainloop for sm_80 and later: a cp.async pipeline, swizzled stages, ldmatrix and mma.m16n8k16.

With each slice of K, a warp starts to load the next slice into registers and to copy a share of a later stage. So the
tensor cores have work at every barrier, and no burst of copies holds them up.
"""

import math
from dataclasses import dataclass
from typing import Any, Self

from numba import cuda

from ... import tiles
from ...collective.mma_sync.frame import Frame
from ...collective.mma_sync.params import MmaParams
from ...collective.mma_sync.stages import Staged, Stages
from ...jit import device, int32, unroll
from ...tiles.kinds import BLOCK, VECTOR_BYTES

SLICE = 16
MOST_SHARES = 4  # A deeper step is that of a narrow tile, which waits for memory and so starts all its copies at once.


@dataclass(frozen=True)
class Share:
    """One of `count` equal parts of a stage's tile, made of whole rows, or whole columns if it is column-major."""

    tile: tiles.SharedTile
    slices: int  # of a step. A small tile has fewer parts, which go with the first of them.

    @property
    def count(self) -> int:
        lines = self.tile.shape[self.tile.order == "F"]
        whole_passes = self.tile.nbytes // (VECTOR_BYTES * self.tile.warps.threads)
        return 1 if self.slices > MOST_SHARES else math.gcd(self.slices, lines // BLOCK, max(whole_passes, 1))

    @property
    def shape(self) -> tuple[int, int]:
        rows, cols = self.tile.shape
        return (rows // self.count, cols) if self.tile.order == "C" else (rows, cols // self.count)

    @device
    def copy(self, source: Any, target: Any, i: int) -> None:
        if self.count == self.slices or i < self.count:
            index = (i, 0) if self.tile.order == "C" else (0, i)
            source_part = tiles.split(source, self.shape[0], self.shape[1])[index]
            tiles.copy_async(source_part, tiles.split(target, self.shape[0], self.shape[1])[index])


@dataclass(frozen=True)
class Ampere:
    frame: Frame
    stages: Stages
    a: Share
    b: Share

    name = "mma"

    @classmethod
    def of(cls, frame: Frame, depth: int) -> Self:
        stages = Stages(frame, depth)
        return cls(frame, stages, Share(stages.a, stages.slices), Share(stages.b, stages.slices))

    @property
    def count(self) -> int:
        assert isinstance(self.frame.config, Staged)
        return self.frame.config.stages

    @property
    def threads(self) -> int:
        return self.frame.threads

    @device
    def main(self, params: MmaParams) -> None:
        tile, a, b, out = self.frame.open(params)
        self.fill(a, b)
        # Each slice is multiplied while the one after it loads. Before the first come zeros.
        acc, operands = self.frame.config.acc.full(0), self.stages.zeros()
        current, spent = int32(0), int32(self.count - 1)
        for step in range(int32(self.count - 1), int32(a.shape[1] + self.count - 1)):
            self.wait_for_stage()
            for i in unroll(self.stages.slices):
                following = self.stages.load(self.stages.at(current), i)
                self.copy(a[0, step], b[step, 0], self.stages.at(spent), i)  # past the end of K, zeros
                acc, operands = self.frame.gemm(operands[0], operands[1], acc), following
            tiles.commit()
            current, spent = self.after(current), current
        acc = self.frame.gemm(operands[0], operands[1], acc)
        tiles.wait(0)
        self.stages.store(acc, params, tile, out)

    @device
    def fill(self, a: Any, b: Any) -> None:
        """Start the copies to all stages but the last."""
        for step in range(self.count - 1):
            for i in range(self.stages.slices):
                self.copy(a[0, step], b[step, 0], self.stages.at(step), i)
            tiles.commit()

    @device
    def wait_for_stage(self) -> None:
        """Wait until every thread's copies to the next stage have landed, and nobody reads the stage before."""
        tiles.wait(self.count - 2)
        cuda.syncthreads()

    @device
    def after(self, stage: int) -> int:
        return int32(0 if stage == self.count - 1 else stage + 1)

    @device
    def copy(self, a: Any, b: Any, stage: tuple[Any, Any], share: int) -> None:
        self.a.copy(a, stage[0], share)
        self.b.copy(b, stage[1], share)
