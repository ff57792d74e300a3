"""The simplest tensor-core kernel: from global memory straight to registers, in chunks of K."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from .. import tiles
from ..jit import device
from ..launch import Launch, fixed
from ..parts import blocking
from ..parts.frame import Frame, Work
from ..parts.requirements import require
from ..problem import Chip, Problem


@dataclass(frozen=True)
class Config(blocking.Blocking):
    tag = "Config"


@dataclass(frozen=True)
class EachWarp(blocking.Blocking):
    """Each warp of a block has a tile of its own, for stacks of small matrices.

    The sizes and strides of a matrix are compiled in, as working out addresses would take longer than the loads.
    """

    warps: tuple[int, int] = field(default=(1, 1), init=False, repr=False)

    tiles_in_block: ClassVar[int] = 4
    sides: ClassVar[tuple[int, ...]] = (16, 32)

    def __post_init__(self) -> None:
        for name in "tile_m", "tile_n", "tile_k":
            require(self, name, self.sides, f"one of {self.sides}")

    @classmethod
    def side(cls, size: int) -> int:
        """The smallest that covers `size` with as few tiles as the widest would."""
        tiles = -(-max(size, 1) // cls.sides[-1])
        return next(side for side in cls.sides if side * tiles >= size)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        launch = _launch(problem, self, chip)
        (work,) = launch.arguments
        tiling = fixed(work.tiling)._replace(patches=work.tiling.patches, stack=work.tiling.stack)
        return replace(launch, arguments=(fixed(work)._replace(tiling=tiling),))


class ByWarp(EachWarp, Config):
    tag = "ByWarp"


FORMS = (Config, ByWarp)
CONFIGS = (Config(64, 64, 64, (2, 2)),)
FEWEST_BY_WARP = 64  # matrices for each SM. A shorter stack gains too little to compile for each size.


@dataclass(frozen=True)
class InRegisters:
    frame: Frame
    a: tiles.RegisterTile
    b: tiles.RegisterTile

    name = "register_tile"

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


def is_small_stack(problem: Problem, chip: Chip) -> bool:
    return blocking.is_small_stack(problem, chip, ByWarp.sides[-1], FEWEST_BY_WARP)


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    if is_small_stack(problem := blocking.oriented(problem), chip):
        sides = map(ByWarp.side, (problem.m, problem.n, problem.k))
        return ByWarp(*sides), "the matrices are small, so each warp has a tile of its own"
    return blocking.choose(CONFIGS, problem, chip)


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    problem = blocking.oriented(problem)
    return config.launch(problem, chip) if isinstance(config, EachWarp) else _launch(problem, config, chip)


def _launch(problem: Problem, config: blocking.Blocking, chip: Chip) -> Launch:
    frame = Frame.of(problem, config)
    return frame.launch(InRegisters(frame, *config.operands(frame.a.dtype, config.tile_k)), problem, chip)
