"""What the kernels that are built from `tiles` share on the host: their sizes, and the choice among them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, ClassVar, TypeVar

from ...core.chip import Chip
from ...core.dtypes import BFLOAT16, FLOAT32, FLOAT64, FP8, SINGLES, DType
from ...core.problem import Problem
from ...tiles import RegisterTile, Warps
from .. import repack
from ..requirements import require, tensor_core_refusal
from ..tile_scheduler import TileScheduler

DEEPEST_SMALL = 128
FEWEST_SMALL = 4  # matrices for each SM. A shorter stack is not worth a kernel of its own.
SUM_BYTES = 512  # the most in a thread, whose other registers hold operands


@dataclass(frozen=True)
class Blocking:
    """A block computes `tile_m` x `tile_n` of the result, `tile_k` of K at a time: of float64, or else of 2 bytes."""

    tile_m: int
    tile_n: int
    tile_k: int
    warps: tuple[int, int]  # down and across

    accumulator: ClassVar[DType] = FLOAT32
    depths: ClassVar[tuple[int, int]] = (32, 64)
    tiles_in_block: ClassVar[int] = 1

    def __post_init__(self) -> None:
        require(self, "warps", ((1, 1), (1, 2), (2, 1), (2, 2), (2, 4), (4, 2)), "1, 2 or 4 a side, such as (2, 4)")
        require(self, "tile_k", self.depths, f"{self.depths[0]} or {self.depths[1]}")
        down, across = self.warps
        step = max(32, 16 * down)
        require(self, "tile_m", range(step, 257, step), f"a multiple of {step} up to 256")
        most = min(SUM_BYTES // self.accumulator.itemsize * 32 * down * across // self.tile_m, 256)
        require(self, "tile_n", range(32, most + 1, 32), f"a multiple of 32 up to {most}, or more warps")

    @property
    def shared_bytes(self) -> int:
        return 0

    @property
    def scheduler(self) -> TileScheduler:
        return TileScheduler(self.tile_m, self.tile_n, 1, 1)

    def operands(self, dtype: DType, depth: int) -> tuple[RegisterTile, RegisterTile]:
        """The register tiles of `a` and `b` for `depth` of K."""
        a = RegisterTile(dtype, (self.tile_m, depth), Warps(*self.warps), reuse="row")
        return a, RegisterTile(dtype, (depth, self.tile_n), a.warps, order="F", reuse="column")

    @property
    def acc(self) -> RegisterTile:
        return RegisterTile(self.accumulator, (self.tile_m, self.tile_n), Warps(*self.warps))


Config = TypeVar("Config", bound=Blocking)


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability < (8, 0) and BFLOAT16 in (problem.a.dtype, problem.out.dtype):
        return f"bfloat16 needs sm_80 or later, not {chip.arch}"
    return tensor_core_refusal(problem, chip)


def unpromoted_refusal(problem: Problem, chip: Chip) -> str | None:
    """For a kernel that keeps its sums in the tensor cores to the end."""
    reason = refusal(problem, chip)
    if not reason and (problem.a.dtype in (*FP8, *SINGLES) or problem.blocked):
        return "it takes no FP8, float32, complex64 or block scales"
    return reason


# What a row of `a` or a column of `b` costs to bring, in multiply-adds. A guess that suits an H100.
LINE_COST = 48


def choose(configs: Iterable[Config], problem: Problem, chip: Chip) -> tuple[Any, str]:
    """Of the Configs that fit the chip, the one whose busiest SM finishes first."""
    problem = repack.repacked(oriented(problem))[0].evened
    fitting = [config for config in configs if config.shared_bytes <= chip.shared_bytes]

    def tiles(config: Config) -> int:
        rows, cols = config.scheduler.cluster_tiles(problem)
        return -(-problem.batch_count * rows * cols // chip.sm_count)

    best = min(fitting, key=lambda x: tiles(x) * (x.tile_m * x.tile_n + LINE_COST * (x.tile_m + x.tile_n)))
    return best, f"of {len(fitting)} Config(s) it should finish first, with up to {tiles(best)} tile(s) for each SM"


def is_small_batch(problem: Problem, chip: Chip, side: int, fewest: int = FEWEST_SMALL) -> bool:
    """Whether it is many matrices of up to `side` squared, each too little work to fill a pipeline."""
    small = max(problem.m, problem.n) <= side and problem.k <= DEEPEST_SMALL and not problem.offsets
    return small and problem.batch_count >= fewest * chip.sm_count and (problem.in_halves or problem.a.dtype == FLOAT64)


def oriented(problem: Problem) -> Problem:
    """Stores run along rows, so a column-major result is computed as its transpose."""
    return problem.transposed if problem.out.by_columns and not problem.offsets else problem
