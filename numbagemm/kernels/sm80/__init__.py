"""`kernel="mma"`, for sm_80 and later: its Configs, and what it serves.

`kernel.py` is the multistage cp.async mainloop, and `promotion.py` has its variants for 8-bit types and for pieces.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from ...collective.interface import Kernel
from ...collective.mma_sync.config import is_small_batch, refusal, with_repacking
from ...collective.mma_sync.frame import Frame
from ...collective.mma_sync.stages import Staged, shared_bytes
from ...collective.pieces import PIECES
from ...core.chip import Chip
from ...core.cost import TileRates
from ...core.dtypes import FLOAT32, FP8
from ...core.launch import Launch
from ...core.problem import Problem
from ...tensors.terms import block_factors
from .kernel import SLICE, Ampere
from .promotion import BlockPromotion, PiecesPromotion


@dataclass(frozen=True)
class Config(Staged):
    tag = "Config"
    rates = TileRates(2825, line=48, ends=64)

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self, self.stages)

    @property
    def widened(self) -> "Widened":
        return Widened(self.tile_m, self.tile_n, self.tile_k * PIECES // 2, self.warps, self.stages)

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if problem.needs_pieces and (needed := self.widened.shared_bytes) > chip.shared_bytes:
            return (
                f"needs {needed} bytes of shared memory for {problem.a.dtype} in full precision, "
                f"and {chip.arch} has {chip.shared_bytes}; use a smaller one"
            )
        return super().misfit(problem, chip)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        frame = Frame.of(problem, self.widened if problem.pieces else self)
        if problem.pieces:
            return frame.launch(PiecesPromotion(Ampere.of(frame, PIECES * SLICE)), problem, chip)
        loop = Ampere.of(frame, SLICE)
        return frame.launch(
            BlockPromotion(loop, *block_factors(problem, FLOAT32)) if problem.promotes else loop, problem, chip
        )


class Widened(Config):
    """A Config as it runs on pieces, which take half as much room again as their float32 numbers."""

    depths: ClassVar[tuple[int, int]] = (48, 96)


CONFIGS = (
    Config(128, 256, 64, (2, 4), 3),
    Config(128, 256, 32, (2, 4), 4),  # for chips with 99 KiB
    Config(128, 128, 64, (2, 2), 3),
    Config(64, 64, 64, (2, 2), 3),
)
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
    if problem.needs_pieces:
        return PIECES_CONFIGS
    return PROMOTING_CONFIGS if problem.promotes else with_repacking(CONFIGS, problem)


def _small_batch_config(problem: Problem, chip: Chip) -> Config | None:
    return SMALL_CONFIG if problem.in_halves and is_small_batch(problem, chip, SMALL_CONFIG.tile_m) else None


KERNEL = Kernel("mma", (Config,), CONFIGS, _refusal, _candidates, _small_batch_config)
