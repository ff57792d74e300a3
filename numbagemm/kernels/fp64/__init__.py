"""The float64 kernel for sm_80 and sm_90: the cp.async pipeline of `mma`, with tiles of float64.

Where the tiles are too few to fill the chip, K is split. Long stacks of small matrices go to `small`.
"""

from dataclasses import dataclass, replace
from typing import ClassVar

from ...collective import split_k
from ...collective.mma_sync import config as blocking
from ...collective.mma_sync.frame import Frame
from ...collective.mma_sync.stages import Staged
from ...collective.requirements import size_refusal, tiling_refusal
from ...core.chip import Chip
from ...core.dtypes import DOUBLES, FLOAT64, DType
from ...core.launch import Launch
from ...core.problem import Problem
from . import small
from .kernel import Doubles

FAST_CHIPS = ((8, 0), (9, 0))
SLICE = 8
# What these cost an SM, in multiply-adds. Guesses that suit an H100.
LINE_COST, PARTIAL_SUM_COST, LAUNCH_COST = 6, 170, 700_000


@dataclass(frozen=True)
class Pipelined(Staged):
    tag = "Pipelined"
    accumulator: ClassVar[DType] = FLOAT64
    depths: ClassVar[tuple[int, int]] = (16, 32)

    @property
    def shared_bytes(self) -> int:
        return FLOAT64.itemsize * self.stages * (self.tile_m + self.tile_n) * self.tile_k


Config = Pipelined | small.ByWarp | small.ByThread

FORMS = (Pipelined, small.ByWarp, small.ByThread)
CONFIGS = (
    Pipelined(128, 128, 16, (2, 4), 4),
    Pipelined(64, 64, 32, (2, 2), 3),
    Pipelined(32, 32, 32, (2, 2), 6),
)


def refusal(problem: Problem, chip: Chip) -> str | None:
    a, b, out = problem.a.dtype, problem.b.dtype, problem.out.dtype
    if a not in DOUBLES or not a == b == out:
        return f"it takes float64 alone or complex128 alone, not {a} times {b} into {out}"
    if chip.runs_ptx and chip.capability not in FAST_CHIPS:
        return f"it needs the fast float64 tensor cores of sm_80 or sm_90, not {chip.arch}"
    if problem.offsets or problem.blocked:
        return "it takes neither groups nor block scales"
    return size_refusal(problem) or tiling_refusal(problem, chip)


def keeps_batch(problem: Problem, chip: Chip, config: Config | None) -> bool:
    """Small matrices stream faster one by one than as a tall one would through a pipeline."""
    return not isinstance(config, Pipelined) if config else bool(small.choose(blocking.oriented(problem), chip))


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    if choice := small.choose(problem := blocking.oriented(problem), chip):
        return choice
    fitting = [config for config in CONFIGS if config.shared_bytes <= chip.shared_bytes]
    best = min(fitting, key=lambda config: _cost(problem, config, chip, _parts(problem, config, chip)))
    if problem.k <= 2 * best.tile_k:  # more stages would stay empty, and keep other blocks off the SM
        best = replace(best, stages=2)
    parts = _parts(problem, best, chip)
    return best, f"of {len(fitting)} Configs it should finish first" + f", with K in {parts} parts" * (parts > 1)


def _tiles(problem: Problem, config: Pipelined) -> int:
    reals = 1 + problem.is_complex
    rows, cols = config.scheduler.cluster_tiles(replace(problem, m=reals * problem.m, n=reals * problem.n))
    return problem.batch_count * rows * cols


def _cost(problem: Problem, config: Pipelined, chip: Chip, parts: int) -> float:
    """The work of the busiest SM."""
    area, waves = config.tile_m * config.tile_n, -(-_tiles(problem, config) * parts // chip.sm_count)
    ends = max(32, config.tile_m // 2)  # filling the stages and storing, as a length of K.
    product = (area + LINE_COST * (config.tile_m + config.tile_n)) * (problem.k / parts + ends)
    return waves * product if parts == 1 else waves * (product + area * PARTIAL_SUM_COST) + LAUNCH_COST


def _parts(problem: Problem, config: Pipelined, chip: Chip) -> int:
    """Of K: enough to fill the chip once, if that pays."""
    if problem.is_complex:  # each part would repack the whole of K
        return 1
    places = chip.sm_count * max(1, chip.shared_bytes // config.shared_bytes)
    parts = split_k.count(problem, places // max(_tiles(problem, config), 1), config.tile_k)
    return min(1, parts, key=lambda count: _cost(problem, config, chip, count))


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    problem = blocking.oriented(problem)
    if not isinstance(config, Pipelined):
        if problem.is_complex:
            raise ValueError(f"config={config} is for float64, not complex128; use one such as {CONFIGS[-1]}")
        return config.launch(problem, chip)
    if (parts := _parts(problem, config, chip)) == 1:
        frame = Frame.of(problem, config)
        return frame.launch(Doubles.of(frame, SLICE), problem, chip)
    depth = split_k.depth(problem, parts, config.tile_k)
    frame = Frame.of(partial := split_k.partial_products(problem, parts, depth), config, split=True)
    return split_k.summed(frame.launch(Doubles.of(frame, SLICE), partial, chip, depth), problem, parts, chip)
