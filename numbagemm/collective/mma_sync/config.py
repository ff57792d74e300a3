"""What the Configs of the kernels on `mma.sync` share: their sizes, their needs and their cost."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import ClassVar, TypeVar

from ...core.chip import Chip
from ...core.dtypes import BFLOAT16, FLOAT32, FLOAT64, FP8, SINGLES, DType
from ...core.problem import Problem
from ...core.tracing import most
from ...tiles import RegisterTile, Warps
from ..interface import Grid, Needs, OperandNeeds, Reduces
from ..requirements import require, tensor_core_refusal
from .matrix import unaligned_operands

DEEPEST_SMALL = 128  # the K of a small matrix
FEWEST_SMALL = 4  # matrices for each SM. A shorter batch is not worth a kernel of its own.
WARPS = (1, 1), (1, 2), (2, 1), (2, 2), (4, 1), (2, 4), (4, 2)
ACC_BYTES = 512  # the most in a thread, whose other registers hold operands
MOST_RESIDENT = 2  # blocks on an SM, past which more parts of K hide no more latency


@dataclass(frozen=True)
class Blocking:
    """A block computes `tile_m` x `tile_n` of the result, `tile_k` of K at a time: of float64, or else of 2 bytes."""

    tile_m: int
    tile_n: int
    tile_k: int
    warps: tuple[int, int]  # down and across
    repack: bool = field(default=False, kw_only=True)  # whether to copy an operand that cannot be loaded in vectors

    accumulator: ClassVar[DType] = FLOAT32
    depths: ClassVar[tuple[int, ...]] = (32, 64)
    tiles_in_block: ClassVar[int] = 1

    def __post_init__(self) -> None:
        require(self, "warps", WARPS, "1, 2 or 4 a side, such as (2, 4)")
        require(self, "tile_k", self.depths, " or ".join(map(str, self.depths)))
        down, across = self.warps
        step = max(32, 16 * down)
        require(self, "tile_m", range(step, 257, step), f"a multiple of {step} up to 256")
        most = min(ACC_BYTES // self.accumulator.itemsize * 32 * down * across // self.tile_m, 256)
        require(self, "tile_n", range(8 * across, most + 1, 8 * across), f"a multiple of {8 * across} up to {most}")
        require(self, "repack", (False, True), "True or False")

    @property
    def shared_bytes(self) -> int:
        return 0

    @property
    def acc(self) -> RegisterTile:
        return RegisterTile(self.accumulator, (self.tile_m, self.tile_n), Warps(*self.warps))

    def operands(self, dtype: DType, depth: int) -> tuple[RegisterTile, RegisterTile]:
        """The register tiles of `a` and `b` for `depth` of K."""
        a = RegisterTile(dtype, (self.tile_m, depth), Warps(*self.warps), reuse="row")
        return a, RegisterTile(dtype, (depth, self.tile_n), a.warps, order="F", reuse="column")

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if (needed := self.shared_bytes) > chip.shared_bytes:
            return f"needs {needed} bytes of shared memory, and {chip.arch} has {chip.shared_bytes}; use a smaller one"
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        operands = OperandNeeds(aligned=self.repack, whole_vectors=True)
        reduces = Reduces(self.tile_m, self.tile_n, self.warps[1], MOST_RESIDENT * chip.sm_count)
        return Needs(operands, truncates=problem.truncates, triangles=True, reduces=reduces, gates=True)

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        tiles = problem.tiles(self.tile_m, self.tile_n)
        resident = min(chip.shared_bytes // max(self.shared_bytes, 1), MOST_RESIDENT)
        return Grid(tiles, (chip.sm_count * resident,), one_order=True)


Config = TypeVar("Config", bound=Blocking)


def with_repacking(configs: Sequence[Config], problem: Problem) -> Sequence[Config]:
    """The Configs, and if an operand would be loaded one element at a time, also each one with `repack`."""
    is_dmma = configs[0].accumulator == problem.a.dtype == FLOAT64  # the other kernels take float64 as residues
    if (problem.in_halves or is_dmma) and unaligned_operands(problem):
        return [*configs, *(replace(config, repack=True) for config in configs)]
    return configs


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability < (8, 0) and BFLOAT16 in (problem.a.dtype, problem.out.dtype):
        return f"bfloat16 needs sm_80 or later, not {chip.arch}"
    return tensor_core_refusal(problem, chip)


def unpromoted_refusal(problem: Problem, chip: Chip) -> str | None:
    """For a kernel that keeps its accumulators in the tensor cores to the end of K."""
    reason = refusal(problem, chip)
    if not reason and (problem.a.dtype in (*FP8, *SINGLES) or problem.blocked):
        return "it takes no FP8, float32, complex64 or block scales"
    return reason


def is_small_batch(problem: Problem, chip: Chip, side: int, fewest: int = FEWEST_SMALL) -> bool:
    """Whether the problem is many matrices of up to `side` squared, each too little work to fill a pipeline."""
    many = problem.batch_count >= fewest * chip.sm_count and not problem.groups
    return many and most(problem.m, problem.n) <= side and problem.k <= DEEPEST_SMALL
