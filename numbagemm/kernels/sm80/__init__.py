"""`kernel="mma"`, for sm_80 and later: its Configs, and what it serves.

`kernel.py` is the multistage cp.async mainloop, and `promotion.py` has its variants for 8-bit types and for pieces.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

from ...collective.interface import Kernel
from ...collective.mma_sync.config import is_small_batch, refusal, with_repacking
from ...collective.mma_sync.cost import Buffering, Costs
from ...collective.mma_sync.frame import Frame
from ...collective.mma_sync.scheduled import Scheduled, with_narrow
from ...collective.mma_sync.stages import Staged, shared_bytes
from ...core.chip import Chip
from ...core.dtypes import FLOAT32, FP8
from ...core.launch import Launch, Program
from ...core.problem import SCALE_BLOCK, Problem
from ...tensors.terms import block_factors
from ...tiles.pieces import PIECES
from .kernel import SLICE, Ampere
from .promotion import BlockPromotion, PiecesPromotion

DEEPEST_PROMOTED = SCALE_BLOCK // 2  # a step of 8-bit pairs must lie within one block of scales


@dataclass(frozen=True)
class Config(Scheduled, Staged):
    tag = "Config"
    costs = Costs(
        product=0.000478,
        read=0.00272,
        copied=0.0107,
        stall=25,
        lone_warp=0.21,
        latency=666,
        ends=2090,
        element=0.1,
        element_latency=36,
    )

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self, self.stages)

    @property
    def widened(self) -> "Widened":
        return Widened(self.tile_m, self.tile_n, self.tile_k * PIECES // 2, self.warps, self.stages)

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if self.tile_k > DEEPEST_PROMOTED and (problem.needs_pieces or problem.promotes):
            return f"cannot promote the sums of {problem.a.dtype} often enough; use a tile_k of 32 or 64"
        if problem.needs_pieces and (needed := self.widened.shared_bytes) > chip.shared_bytes:
            return (
                f"needs {needed} bytes of shared memory for {problem.a.dtype} in full precision, "
                f"and {chip.arch} has {chip.shared_bytes}; use a smaller one"
            )
        return super().misfit(problem, chip)

    def buffering(self, problem: Problem) -> Buffering:
        running = self.widened if problem.pieces else self
        return Buffering(running.tile_k, self.stages - 1, running.shared_bytes, 2 * self.slice_registers(SLICE))

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        frame = Frame.of(problem, self.widened if problem.pieces else self)
        return self.placed(frame.launch(_mainloop(frame, problem), problem, chip), chip)


def _mainloop(frame: Frame, problem: Problem) -> Program:
    if problem.pieces:
        return PiecesPromotion(Ampere.of(frame, PIECES * SLICE))
    loop = Ampere.of(frame, SLICE)
    return BlockPromotion(loop, *block_factors(problem, FLOAT32)) if problem.promotes else loop


class Widened(Config):
    """A Config as it runs on pieces, which take half as much room again as their float32 numbers."""

    depths: ClassVar[tuple[int, ...]] = (48, 96)


CONFIGS = (
    Config(128, 256, 64, (2, 4), 3),
    Config(128, 256, 32, (2, 4), 4),  # in place of the first, on chips with 99 KiB
    Config(128, 128, 64, (2, 2), 3),
    Config(128, 64, 64, (2, 2), 4),
    Config(64, 64, 64, (2, 2), 3),
)
NARROW_CONFIGS = {
    16: (Config(64, 16, 128, (4, 1), 4), Config(128, 16, 64, (4, 1), 4)),
    32: (Config(64, 32, 128, (4, 1), 4), Config(128, 32, 64, (4, 1), 4), Config(32, 32, 128, (2, 2), 6)),
    48: (Config(64, 48, 128, (4, 1), 4), Config(128, 48, 64, (4, 1), 4), Config(32, 48, 128, (2, 2), 6)),
    64: (Config(64, 64, 128, (2, 2), 4), Config(128, 64, 64, (4, 1), 4), Config(32, 64, 128, (2, 2), 6)),
}
SMALL_CONFIG = Config(64, 64, 64, (1, 2), 2)  # many of its blocks fit on an SM
PROMOTING_CONFIGS = (Config(128, 128, 64, (2, 4), 3), CONFIGS[-1])  # with registers for two accumulators
PIECES_CONFIGS = (PROMOTING_CONFIGS[0], Config(128, 128, 32, (2, 4), 4), CONFIGS[-1])


def _refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability < (8, 0):
        return f"it needs sm_80 or later, not {chip.arch}"
    if chip.runs_ptx and chip.capability < (8, 9) and problem.a.dtype in FP8:
        return f"FP8 needs sm_89 or later, not {chip.arch}"
    return refusal(problem, chip)


def _candidates(problem: Problem, chip: Chip) -> Sequence[Config]:
    general: Sequence[Config]
    if problem.needs_pieces or problem.promotes:
        general = PIECES_CONFIGS if problem.needs_pieces else PROMOTING_CONFIGS
    else:
        general = CONFIGS[CONFIGS[0].shared_bytes > chip.shared_bytes], *CONFIGS[2:]
    return with_repacking(with_narrow(general, NARROW_CONFIGS, problem, lambda x: _fitted(x, problem, chip)), problem)


def _fitted(config: Config, problem: Problem, chip: Chip) -> Config:
    """A narrow Config with steps that are short enough to promote, and no more stages than the chip has room for."""
    if problem.needs_pieces or problem.promotes:
        config = replace(config, tile_k=DEEPEST_PROMOTED)
    stage = (config.widened if problem.needs_pieces else config).shared_bytes // config.stages
    return replace(config, stages=max(2, min(config.stages, chip.shared_bytes // stage)))


def _small_batch_config(problem: Problem, chip: Chip) -> Config | None:
    return SMALL_CONFIG if problem.in_halves and is_small_batch(problem, chip, SMALL_CONFIG.tile_m) else None


KERNEL = Kernel("mma", (Config,), CONFIGS, _refusal, _candidates, _small_batch_config, takes_residues=True)
