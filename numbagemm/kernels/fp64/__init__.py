"""`kernel="dmma"`, for float64 on tensor cores: its Configs, and what it serves.

`kernel.py` is the pipelined mainloop.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...collective.conditional import masked
from ...collective.interface import Kernel
from ...collective.mma_sync.config import with_repacking
from ...collective.mma_sync.frame import Frame
from ...collective.mma_sync.matrix import Matrix, unaligned_operands
from ...collective.mma_sync.stages import Staged
from ...collective.requirements import size_refusal, tiling_refusal
from ...core.chip import Chip
from ...core.cost import Estimate, TileRates, slowdown, tile_estimate
from ...core.dtypes import DOUBLES, FLOAT64, DType
from ...core.launch import Launch
from ...core.problem import Problem
from .kernel import SLICE, Doubles

SHORT_K = 512
# Fitted on an H200, for TileRates. The smallest tile waits for L2, and so pays twice for its lines.
RATE, LINE, UNALIGNED_LINE = 277, 8.5, 5.7  # the last for each operand that is loaded one element at a time
UNALIGNED_STORES = 3.1  # a factor on the time of a result that is stored so


@dataclass(frozen=True)
class Pipelined(Staged):
    tag = "Pipelined"
    accumulator: ClassVar[DType] = FLOAT64
    depths: ClassVar[tuple[int, ...]] = (16, 32)

    @property
    def shared_bytes(self) -> int:
        return FLOAT64.itemsize * self.stages * (self.tile_m + self.tile_n) * self.tile_k

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        filling = (self.stages - 2) * self.tile_k  # a deep pipeline is filled even past the end of K
        stores = 1 if Matrix.of(problem.out, *problem.out_shape).aligned else UNALIGNED_STORES
        line = (LINE + UNALIGNED_LINE * unaligned_operands(problem)) * (2 if self.tile_m < 64 else 1)
        rate, ends = RATE / slowdown(chip, "dmma"), max(28, 0.43 * self.tile_m, filling)
        rates = TileRates(rate, line, ends, latency=9.5, memory=1.25, stores=stores)
        return tile_estimate(problem, chip, self.tile_m, self.tile_n, chip.sm_count, rates)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        frame = Frame.of(problem, self)
        return masked(frame.launch(Doubles.of(frame, SLICE), problem, chip), frame.scheduler, problem)


CONFIGS = (
    Pipelined(128, 128, 16, (2, 4), 4),
    Pipelined(64, 64, 32, (2, 2), 3),
    Pipelined(32, 32, 32, (2, 2), 6),
)


def chip_refusal(chip: Chip) -> str | None:
    """A cut-down card such as an H20 still serves a caller who names the kernel."""
    return None if chip.design.per_cycle.dmma else f"it needs fast float64 tensor cores, which {chip.arch} lacks"


def _refusal(problem: Problem, chip: Chip) -> str | None:
    a, b, out = problem.a.dtype, problem.b.dtype, problem.out.dtype
    if a not in DOUBLES or not a == b == out:
        return f"it takes float64 alone or complex128 alone, not {a} times {b} into {out}"
    if reason := chip_refusal(chip):
        return reason
    if problem.groups or problem.blocked:
        return "it takes neither groups nor block scales"
    return size_refusal(problem) or tiling_refusal(problem, chip)


def _candidates(problem: Problem, chip: Chip) -> Sequence[Pipelined]:
    return with_repacking([_fitted(config, problem) for config in CONFIGS], problem)


def _fitted(config: Pipelined, problem: Problem) -> Pipelined:
    """With a short K, a deep pipeline would keep other blocks off the SM, whose work hides a tile's start and end."""
    if problem.k <= 2 * config.tile_k:
        return replace(config, stages=2)
    return replace(config, tile_k=16, stages=4) if config is CONFIGS[1] and problem.k <= SHORT_K else config


KERNEL = Kernel("dmma", (Pipelined,), CONFIGS, _refusal, _candidates)
