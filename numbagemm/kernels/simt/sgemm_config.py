"""The Configs of the SGEMM, their cost, and its launch."""

from dataclasses import dataclass

from ...collective.group_scheduler import scheduler_for
from ...collective.interface import Grid, Needs, OperandNeeds, Reduces
from ...collective.requirements import require, size_refusal, summed_as, tiling_refusal
from ...core.chip import Chip
from ...core.cost import LAUNCH, OVERLAP, Estimate, byte_time, limit, slowdown, soft_max
from ...core.dtypes import SINGLES
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tracing import as_int32, where
from ...epilogue.direct_store import ElementStore
from ...epilogue.reductions.reducer import Reducer
from ...tensors.strided import strided
from ...tiles.kinds import WARP
from .reducing import reducing
from .sgemm import GATHERED_BYTES, SPAN, WARP_FLOATS, Sgemm, SgemmParams
from .staging import WORD, Staging

THREADS_IN_SM = 256  # for which it has registers
SIDES = 32, 64, 128
# The K from one promotion to the next. cuBLAS splits the K of a small result, and to match it takes shorter sums.
SHORT_CHAIN, LONG_CHAIN, SMALL_RESULT = 32, 256, 1024**2
# Nanoseconds, fitted on an H100: of an SM for a multiply-add and for a loaded float; and of a block's start and end.
PRODUCT, LOADED, ENDS = 0.0044, 0.031, 3440
HALF_WAVE = 0.7  # the share of a wave's time that it takes if no warp scheduler has more than one warp
QUICK_REDUCTION = 5000  # by which that of split-K is faster than its estimate, which is a fit to `wgmma`


@dataclass(frozen=True)
class SgemmConfig:
    tile_m: int
    tile_n: int
    tile_k: int

    tag = "SgemmConfig"

    def __post_init__(self) -> None:
        require(self, "tile_m", SIDES[1:], "64 or 128")
        require(self, "tile_n", SIDES, "32, 64 or 128")
        require(self, "tile_k", (8, 16), "8 or 16")

    def threads(self, problem: Problem) -> int:
        return self.tile_m * self.tile_n * _parts(problem) // SPAN**2

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        a, b, otherwise = problem.a.dtype, problem.b.dtype, "use another of simt's Configs"
        if not (a == b == summed_as(problem) and a in SINGLES) or problem.blocked or problem.k == 0:
            return f"takes only float32 or complex64, summed as such, with a K and no block scales; {otherwise}"
        if reason := size_refusal(problem) or tiling_refusal(problem, chip):
            return f"cannot serve this call, as {reason}; {otherwise}"
        if self.tile_n * _parts(problem) not in SIDES[1:]:
            return f"cannot multiply {a}; use a tile_n of {SIDES[1] // _parts(problem)} or twice that"
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        """As in the plain form, a split of K needs an epilogue that computes in the sums' own type."""
        operands = OperandNeeds(tensor_cores=False, one_type=True)
        if problem.accumulator != problem.a.dtype:
            return Needs(operands, "never", triangles=True)
        tile, slots = (self.tile_m, self.tile_n), chip.sm_count * (THREADS_IN_SM // self.threads(problem))
        return Needs(
            operands, triangles=True, last_wave=tile, reduces=Reduces(*tile, self.tile_n // WARP_FLOATS, slots)
        )

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        wave = chip.sm_count * (THREADS_IN_SM // self.threads(problem))
        return Grid(
            problem.tiles(self.tile_m, self.tile_n), (wave, 2 * wave, 3 * wave), one_order=not problem.is_complex
        )

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        tiles, parts, threads = problem.tiles(self.tile_m, self.tile_n), _parts(problem), self.threads(problem)
        depth = self.tile_k * -(-problem.mean_k // (self.tile_k * problem.k_parts))
        each = self.tile_m * self.tile_n * parts**2 * PRODUCT + (self.tile_m + self.tile_n) * parts * LOADED
        blocks, room = -(-tiles // chip.sm_count), THREADS_IN_SM // threads  # on the busiest SM
        waves = -(-blocks // room)
        last = blocks - (waves - 1) * room
        working = (
            room * (waves - where(2 * last > room, 0, 1 - HALF_WAVE)) * depth * each * slowdown(chip, "single")
            + waves * ENDS
        )
        memory = byte_time(chip) * problem.moved_bytes
        time = soft_max(OVERLAP, working, memory)
        return Estimate(
            LAUNCH + time - QUICK_REDUCTION * (problem.k_parts > 1),
            lambda: (limit(LAUNCH, memory, time), f"{tiles} tile(s) in {waves} wave(s)"),
        )

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        threads, along_k, b = self.threads(problem), bool(problem.k_offsets), problem.b.transposed
        program = Sgemm(
            scheduler_for(problem, self.tile_m, self.tile_n),
            Staging.of(
                problem.a, problem.m, problem.k, (self.tile_m, self.tile_k), threads, (bool(problem.offsets), along_k)
            ),
            Staging.of(b, problem.n, problem.k, (self.tile_n, self.tile_k), threads, (False, along_k)),
            ElementStore.of(problem),
        )
        tiling = program.scheduler.tiling(problem, chip.sm_count)
        chain = where(problem.mean_m * problem.n > SMALL_RESULT, LONG_CHAIN, SHORT_CHAIN)
        arrays = strided(problem.a), strided(b), strided(problem.out)
        sizes = as_int32(problem.n), as_int32(problem.k), as_int32(chain // self.tile_k)
        params = SgemmParams(*arrays, *sizes, tiling, program.store.epilogue.arguments(problem))
        shared = max(2 * program.stage_bytes, threads // WARP * GATHERED_BYTES)
        launch = Launch(
            program, (params,), tiling.cluster_tiles, shared_bytes=shared, resident=THREADS_IN_SM // threads
        )
        return reducing(launch, problem, Reducer.of(problem, self.tile_n)) if problem.reduction else launch


def _parts(problem: Problem) -> int:
    """The floats of an element."""
    return problem.a.dtype.itemsize // WORD


REAL_CONFIGS = (SgemmConfig(128, 128, 16), SgemmConfig(128, 64, 16), SgemmConfig(64, 64, 16))
COMPLEX_CONFIGS = (SgemmConfig(128, 64, 8), SgemmConfig(64, 64, 8))
