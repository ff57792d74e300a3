"""The kernel for sm_80 and later: a cp.async pipeline, swizzled stages, ldmatrix and m16n8k16.

With each slice of K, a warp starts to load the next slice into registers and to copy a share of a
later stage. So the tensor cores have work at every barrier, and no burst of copies holds them up.
"""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from .. import tiles
from ..jit import device, int32, unroll
from ..launch import Launch
from ..parts import blocking
from ..parts.frame import Frame, Work
from ..parts.requirements import require
from ..parts.stages import Stages, shared_bytes
from ..problem import Chip, Problem

SLICE = 16


@dataclass(frozen=True)
class Config(blocking.Blocking):
    stages: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "stages", range(2, 9), "2 to 8")

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self, self.stages)


CONFIGS = (
    Config(128, 256, 64, (2, 4), 3),
    Config(128, 256, 32, (2, 4), 4),  # for chips with 99 KiB
    Config(128, 128, 64, (2, 2), 3),
    Config(64, 64, 64, (2, 2), 3),
)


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
    count: int  # of stages
    a: Share
    b: Share

    @property
    def threads(self) -> int:
        return self.frame.threads

    @device
    def main(self, work: Work) -> None:
        tile, a, b, out = self.frame.open(work)
        for step in range(self.count - 1):
            for i in range(self.stages.slices):
                self.copy(a[0, step], b[step, 0], self.stages.at(step), i)
            tiles.commit()
        # Each slice is multiplied while the one after it loads. Before the first come zeros.
        sums, operands = self.frame.config.sums.full(0), self.stages.zeros()
        current, spent = int32(0), int32(self.count - 1)
        for step in range(int32(self.count - 1), int32(a.shape[1] + self.count - 1)):
            # After the barrier every thread's copies to `current` have landed, and nobody reads `spent`.
            tiles.wait(self.count - 2)
            cuda.syncthreads()
            for i in unroll(self.stages.slices):
                following = self.stages.load(self.stages.at(current), i)
                self.copy(a[0, step], b[step, 0], self.stages.at(spent), i)  # past the end of K, zeros
                sums, operands = tiles.gemm(operands[0], operands[1], sums), following
            tiles.commit()
            current, spent = int32(0 if current == self.count - 1 else current + 1), current
        sums = tiles.gemm(operands[0], operands[1], sums)
        tiles.wait(0)
        self.stages.store(self.frame.finish(sums, work, tile), out)

    @device
    def copy(self, a: Any, b: Any, stage: tuple[Any, Any], share: int) -> None:
        self.a.copy(a, stage[0], share)
        self.b.copy(b, stage[1], share)


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability < (8, 0):
        return f"it needs sm_80 or later, not {chip.arch}"
    return blocking.refusal(problem, chip)


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    return blocking.choose(CONFIGS, problem, chip)


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    frame = Frame.of(problem := blocking.oriented(problem), config)
    stages = Stages(frame, SLICE)
    shares = Share(stages.a, stages.slices), Share(stages.b, stages.slices)
    return frame.launch(Ampere(frame, stages, config.stages, *shares), problem, chip)
