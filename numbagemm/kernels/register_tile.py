"""`kernel="register_tile"`, the simplest on tensor cores: from global memory straight to registers, in chunks of K."""

from dataclasses import dataclass, field, replace
from typing import ClassVar

from .. import tiles
from ..collective.interface import Kernel, Needs
from ..collective.mma_sync.config import Blocking, is_small_batch, unpromoted_refusal, with_repacking
from ..collective.mma_sync.frame import Frame
from ..collective.mma_sync.matrix import unaligned_operands
from ..collective.mma_sync.params import MmaParams
from ..collective.requirements import require
from ..core.chip import Chip
from ..core.cost import Estimate, TileRates, tile_estimate
from ..core.launch import Launch, fixed
from ..core.problem import Problem
from ..jit import device

SIDES = 16, 32  # of a warp's own tile
FEWEST_BY_WARP = 64  # matrices for each SM. A shorter batch gains too little to compile for each size.
MULTIPLY_ADDS = 560  # of an H100's SM in a nanosecond, which its loads limit
# For 16-bit operands that are loaded one element at a time: the share that each adds to a tile's time; the nanoseconds
# for each element of K in a block that is alone; and the factor on the time of memory.
UNALIGNED_SLOWDOWN, UNALIGNED_LATENCY, UNALIGNED_MEMORY = 2.2, 36, 1.6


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
    def main(self, params: MmaParams) -> None:
        tile, a, b, out = self.frame.open(params)
        acc = self.frame.config.acc.full(0)
        for k in range(a.shape[1]):
            acc = self.frame.gemm(self.a.load(a[0, k]), self.b.load(b[k, 0]), acc)
        self.frame.store(acc, params, tile, out)


@dataclass(frozen=True)
class Config(Blocking):
    tag = "Config"

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        return _estimate(problem, self, chip, line=48)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        return _launch(problem, self, chip)


@dataclass(frozen=True)
class ByWarp(Blocking):
    """Each warp of a block has a tile of its own, for batches of small matrices.

    The sizes and strides of a matrix are compiled in, as working out addresses would take longer than the loads.
    """

    warps: tuple[int, int] = field(default=(1, 1), init=False, repr=False)
    repack: bool = field(default=False, init=False, repr=False)

    tag = "ByWarp"
    tiles_in_block: ClassVar[int] = 4

    def __post_init__(self) -> None:
        for name in "tile_m", "tile_n", "tile_k":
            require(self, name, SIDES, f"one of {SIDES}")

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        return super().needs(problem, chip)._replace(split_k="never", triangles=False, reduces=None, gates=False)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        return _estimate(problem, self, chip, line=0)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        launch = _launch(problem, self, chip)
        (params,) = launch.arguments
        tiling = fixed(params.tiling)._replace(cluster_tiles=params.tiling.cluster_tiles, batch=params.tiling.batch)
        return replace(launch, arguments=(fixed(params)._replace(tiling=tiling),))


def _estimate(problem: Problem, config: Blocking, chip: Chip, line: float) -> Estimate:
    rates = TileRates(MULTIPLY_ADDS * 2 / problem.a.dtype.itemsize, line, ends=0)
    if problem.in_halves and (unaligned := unaligned_operands(problem)):
        rate = MULTIPLY_ADDS / (1 + UNALIGNED_SLOWDOWN * unaligned)
        rates = rates._replace(multiply_adds=rate, latency=UNALIGNED_LATENCY, memory=UNALIGNED_MEMORY)
    return tile_estimate(problem, chip, config.tile_m, config.tile_n, chip.sm_count, rates)


def _launch(problem: Problem, config: Blocking, chip: Chip) -> Launch:
    frame = Frame.of(problem, config)
    return frame.launch(InRegisters(frame, *config.operands(frame.a.dtype, config.tile_k)), problem, chip)


def _side(size: int) -> int:
    """The smallest side that covers `size` with as few tiles as the widest would."""
    tiles = -(-max(size, 1) // SIDES[-1])
    return next(side for side in SIDES if side * tiles >= size)


def _small_batch_config(problem: Problem, chip: Chip) -> ByWarp | None:
    if problem.in_halves and is_small_batch(problem, chip, SIDES[-1], FEWEST_BY_WARP):
        return ByWarp(*map(_side, (problem.m, problem.n, problem.k)))
    return None


CONFIGS = (Config(64, 64, 64, (2, 2)),)


def _refusal(problem: Problem, chip: Chip) -> str | None:
    return f"it takes no {problem.a.dtype}" if problem.in_doubles else unpromoted_refusal(problem, chip)


KERNEL = Kernel(
    "register_tile",
    (Config, ByWarp),
    CONFIGS,
    _refusal,
    lambda problem, _: with_repacking(CONFIGS, problem),
    _small_batch_config,
)
