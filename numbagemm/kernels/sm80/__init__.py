"""The host's side of the kernel for sm_80 and later: its Configs, what it serves, and its launch."""

from dataclasses import dataclass
from typing import ClassVar, Self

from ...collective.mma_sync import config as blocking
from ...collective.mma_sync.frame import Frame
from ...collective.mma_sync.stages import Staged, shared_bytes
from ...collective.pieces import PIECES, NonFiniteFixup
from ...core.chip import Chip
from ...core.dtypes import FLOAT32, FP8
from ...core.launch import Launch
from ...core.problem import Problem
from ...tensors.strided import Rows
from ...tensors.terms import factor
from .kernel import SLICE, Ampere
from .promotion import BlockPromotion, PiecesPromotion


@dataclass(frozen=True)
class Config(Staged):
    tag = "Config"

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self, self.stages)


class Widened(Config):
    """A Config for pieces, which take half as much room again as their float32 numbers."""

    depths: ClassVar[tuple[int, int]] = (48, 96)

    @classmethod
    def of(cls, config: Config) -> Self:
        return cls(config.tile_m, config.tile_n, config.tile_k * PIECES // 2, config.warps, config.stages)


FORMS = (Config,)
CONFIGS = (
    Config(128, 256, 64, (2, 4), 3),
    Config(128, 256, 32, (2, 4), 4),  # for chips with 99 KiB
    Config(128, 128, 64, (2, 2), 3),
    Config(64, 64, 64, (2, 2), 3),
)
SMALL_CONFIG = Config(64, 64, 64, (1, 2), 2)
PROMOTING_CONFIGS = (Config(128, 128, 64, (2, 4), 3), CONFIGS[-1])  # with registers for two sets of sums
PIECES_CONFIGS = (PROMOTING_CONFIGS[0], Config(128, 128, 32, (2, 4), 4), CONFIGS[-1])


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability < (8, 0):
        return f"it needs sm_80 or later, not {chip.arch}"
    if chip.runs_ptx and chip.capability < (8, 9) and problem.a.dtype in FP8:
        return f"FP8 needs sm_89 or later, not {chip.arch}"
    return blocking.refusal(problem, chip)


def is_small_batch(problem: Problem, chip: Chip) -> bool:
    return blocking.is_small_batch(problem, chip, SMALL_CONFIG.tile_m)


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    if is_small_batch(problem, chip):
        return SMALL_CONFIG, "the matrices are small, so each has a block, and many of those fit on an SM"
    if problem.in_pieces:
        fitting = [config for config in PIECES_CONFIGS if Widened.of(config).shared_bytes <= chip.shared_bytes]
        return blocking.choose(fitting, problem, chip)
    return blocking.choose(candidates(problem, chip), problem, chip)


def candidates(problem: Problem, chip: Chip) -> tuple[Config, ...]:
    return PIECES_CONFIGS if problem.in_pieces else PROMOTING_CONFIGS if problem.promotes else CONFIGS


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    problem = blocking.oriented(problem)
    if problem.in_pieces:
        if (needed := Widened.of(config).shared_bytes) > chip.shared_bytes:
            raise ValueError(
                f"config={config} needs {needed} bytes of shared memory for {problem.a.dtype} in full precision, "
                f"and {chip.arch} has {chip.shared_bytes}; use a smaller one"
            )
        frame, fixup = Frame.of(problem, Widened.of(config)), NonFiniteFixup(config.acc._kind, Rows(problem.is_complex))
        return frame.launch(PiecesPromotion(Ampere.of(frame, PIECES * SLICE), fixup), problem, chip)
    loop = Ampere.of(Frame.of(problem, config), SLICE)
    scales = (factor(scale, FLOAT32, blocked=True) for scale in (problem.scale_a, problem.scale_b))
    return loop.frame.launch(BlockPromotion(loop, *scales) if problem.promotes else loop, problem, chip)
