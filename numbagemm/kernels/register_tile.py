"""The simplest tensor-core kernel: from global memory straight to registers, in chunks of K."""

from dataclasses import dataclass

from .. import tiles
from ..jit import device
from ..launch import Launch
from ..parts import blocking
from ..parts.frame import Frame, Work
from ..problem import Chip, Problem


@dataclass(frozen=True)
class Config(blocking.Blocking):
    pass


CONFIGS = (Config(64, 64, 64, (2, 2)),)


@dataclass(frozen=True)
class InRegisters:
    frame: Frame
    a: tiles.RegisterTile
    b: tiles.RegisterTile

    @property
    def threads(self) -> int:
        return self.frame.threads

    @device
    def main(self, work: Work) -> None:
        tile, a, b, out = self.frame.open(work)
        sums = self.frame.config.sums.full(0)
        for k in range(a.shape[1]):
            sums = self.frame.gemm(self.a.load(a[0, k]), self.b.load(b[k, 0]), sums)
        self.frame.store(sums, work, tile, out)


refusal = blocking.unpromoted_refusal


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    return blocking.choose(CONFIGS, problem, chip)


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    frame = Frame.of(problem := blocking.oriented(problem), config)
    return frame.launch(InRegisters(frame, *config.operands(frame.a.dtype, config.tile_k)), problem, chip)
