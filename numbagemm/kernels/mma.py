"""The kernel for sm_80 and later: a cp.async pipeline, swizzled stages, ldmatrix and m16n8k16.

With each slice of K, a warp starts to load the next slice into registers and to copy a share of a
later stage. So the tensor cores have work at every barrier, and no burst of copies holds them up.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

from numba import cuda

from .. import tiles
from ..dtypes import FLOAT32, FP8
from ..jit import device, float32, int32, unroll
from ..launch import Launch
from ..parts import blocking
from ..parts.frame import Frame, Work, place
from ..parts.scheduler import Tile
from ..parts.stages import Staged, Stages, shared_bytes
from ..parts.terms import Factor, factor
from ..problem import SCALE_BLOCK, Chip, Problem

SLICE = 16


@dataclass(frozen=True)
class Config(Staged):
    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self, self.stages)


CONFIGS = (
    Config(128, 256, 64, (2, 4), 3),
    Config(128, 256, 32, (2, 4), 4),  # for chips with 99 KiB
    Config(128, 128, 64, (2, 2), 3),
    Config(64, 64, 64, (2, 2), 3),
)
PROMOTING_CONFIGS = (Config(128, 128, 64, (2, 4), 3), CONFIGS[-1])  # with registers for two sets of sums


@dataclass(frozen=True)
class Share:
    """One of `count` equal parts of a stage's tile, made of whole rows, or whole columns if it is column-major."""

    tile: tiles.SharedTile
    count: int

    @property
    def shape(self) -> tuple[int, int]:
        rows, cols = self.tile.shape
        return (rows // self.count, cols) if self.tile.order == "C" else (rows, cols // self.count)

    @device
    def copy(self, source: Any, target: Any, i: int) -> None:
        index = (i, 0) if self.tile.order == "C" else (0, i)
        source_part = tiles.split(source, self.shape[0], self.shape[1])[index]
        tiles.copy_async(source_part, tiles.split(target, self.shape[0], self.shape[1])[index])


@dataclass(frozen=True)
class Ampere:
    frame: Frame
    stages: Stages
    a: Share
    b: Share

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
    def main(self, work: Work) -> None:
        tile, a, b, out = self.frame.open(work)
        self.fill(a, b)
        # Each slice is multiplied while the one after it loads. Before the first come zeros.
        sums, operands = self.frame.config.sums.full(0), self.stages.zeros()
        current, spent = int32(0), int32(self.count - 1)
        for step in range(int32(self.count - 1), int32(a.shape[1] + self.count - 1)):
            self.wait_for_stage()
            for i in unroll(self.stages.slices):
                following = self.stages.load(self.stages.at(current), i)
                self.copy(a[0, step], b[step, 0], self.stages.at(spent), i)  # past the end of K, zeros
                sums, operands = self.frame.gemm(operands[0], operands[1], sums), following
            tiles.commit()
            current, spent = self.after(current), current
        sums = self.frame.gemm(operands[0], operands[1], sums)
        tiles.wait(0)
        self.stages.store(sums, work, tile, out)

    @device
    def fill(self, a: Any, b: Any) -> None:
        """Start the copies to all stages but the last."""
        for step in range(self.count - 1):
            for i in range(self.stages.slices):
                self.copy(a[0, step], b[step, 0], self.stages.at(step), i)
            tiles.commit()

    @device
    def wait_for_stage(self) -> None:
        """After it, every thread's copies to the next stage have landed, and nobody reads the one before."""
        tiles.wait(self.count - 2)
        cuda.syncthreads()

    @device
    def after(self, stage: int) -> int:
        return int32(0 if stage == self.count - 1 else stage + 1)

    @device
    def copy(self, a: Any, b: Any, stage: tuple[Any, Any], share: int) -> None:
        self.a.copy(a, stage[0], share)
        self.b.copy(b, stage[1], share)


@dataclass(frozen=True)
class Promoting:
    """For 8-bit types. Each stage's sums start afresh, and are then scaled and added to float32 ones."""

    loop: Ampere
    scale_a: Factor
    scale_b: Factor

    @property
    def threads(self) -> int:
        return self.loop.threads

    @property
    def ending(self) -> Stages:
        """What it stores are no longer sums of integers."""
        return replace(self.loop.stages, frame=replace(self.loop.frame, bytes=()))

    @device
    def main(self, work: Work) -> None:
        tile, a, b, out = self.loop.frame.open(work)
        self.loop.fill(a, b)
        sums, current, spent = self.loop.frame.config.sums.full(0), int32(0), int32(self.loop.count - 1)
        rows, cols = tiles.indices(sums, 0), tiles.indices(sums, 1)
        for step in range(a.shape[1]):
            self.loop.wait_for_stage()
            partial, later = self.loop.frame.config.sums.full(0), step + (self.loop.count - 1)
            for i in unroll(self.loop.stages.slices):
                left, right = self.loop.stages.load(self.loop.stages.at(current), i)
                self.loop.copy(a[0, later], b[later, 0], self.loop.stages.at(spent), i)
                partial = self.loop.frame.gemm(left, right, partial)
            tiles.commit()
            block = step // (SCALE_BLOCK // (2 * self.loop.frame.config.tile_k))
            sums = tiles.map(self.promoted, sums, partial, rows, cols, work, tile, block)
            current, spent = self.loop.after(current), current
        tiles.wait(0)
        self.ending.store(sums, work, tile, out)

    @device
    def promoted(self, total: Any, partial: Any, row: int, col: int, work: Work, tile: Tile, block: int) -> Any:
        row, col = place(work, tile, row, col)
        scale = self.scale_a.read(work.terms.scale_a, tile.stack, row, block)
        scale *= self.scale_b.read(work.terms.scale_b, tile.stack, col, block)
        return total + scale * float32(self.loop.frame.number(partial))


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability < (8, 0):
        return f"it needs sm_80 or later, not {chip.arch}"
    if chip.runs_ptx and chip.capability < (8, 9) and problem.a.dtype in FP8:
        return f"FP8 needs sm_89 or later, not {chip.arch}"
    return blocking.refusal(problem, chip)


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    return blocking.choose(PROMOTING_CONFIGS if problem.promotes else CONFIGS, problem, chip)


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    frame = Frame.of(problem := blocking.oriented(problem), config)
    loop, scales = (
        Ampere.of(frame, SLICE),
        (factor(x, FLOAT32, blocked=True) for x in (problem.scale_a, problem.scale_b)),
    )
    return frame.launch(Promoting(loop, *scales) if problem.promotes else loop, problem, chip)
