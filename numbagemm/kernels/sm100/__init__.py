"""`kernel="tcgen05"`, for Blackwell with tensor memory: its Configs, and what it serves.

`kernel.py` has the three roles, `pipelines.py` the barriers between them, and `promotion.py` their mainloops for
pieces. `builder.py` puts a kernel together, and `cost.py` estimates its time.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...collective import tma_mainloop
from ...collective.interface import BY_RESIDUES, Grid, Kernel, Needs, Reduces
from ...collective.requirements import stored_bytes
from ...core.chip import Chip
from ...core.cost import Estimate
from ...core.dtypes import FP8, INT8
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tensor_map import SWIZZLES
from ...core.tracing import least
from .builder import build
from .config import SLAB_K, BlackwellConfig
from .cost import estimate
from .promotion import PROMOTED_WIDTHS

CAPABILITIES = (10, 0), (10, 3)
WITH_INT8 = (10, 0)
FEW = 64  # rows or columns, which one narrow tile covers


class Config(BlackwellConfig):
    tag = "Config"

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if self.tile_n * stored_bytes(problem) % min(SWIZZLES):
            return f"cannot store {problem.out.dtype}; use a tile_n that is a multiple of 32"
        if (self.tile_n not in PROMOTED_WIDTHS or self.tile_k > SLAB_K or self.stages < 2) and problem.needs_pieces:
            return (
                f"cannot multiply {problem.a.dtype} in full precision; "
                f"use a tile_n in {PROMOTED_WIDTHS}, a tile_k of {SLAB_K}, and 2 stages or more"
            )
        if problem.groups and self.swap:
            return "takes no groups; leave out swap"
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        if problem.in_doubles:
            return BY_RESIDUES
        truncates = problem.truncates or problem.a.dtype in FP8  # which stays in tensor memory at either precision
        operands, tile = tma_mainloop.OPERANDS._replace(swap=self.swap), (self.tile_m, self.tile_n)
        needs = Needs(operands, truncates=truncates, triangles=True, last_wave=tile)
        if self.swap:
            return needs
        gates = self.tile_n // self.blocks % (2 * min(SWIZZLES)) == 0  # so that each half can be stored, even in bytes
        return needs._replace(reduces=Reduces(*tile, 1, chip.sm_count // self.blocks), gates=gates)

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        tiles = problem.tiles(self.tile_m, self.tile_n)
        return Grid(tiles * self.blocks, (chip.sm_count,), one_order=True)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        return estimate(problem, self, chip)

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        kernel = build(problem, self)
        return tma_mainloop.launch(kernel, kernel.parameters(problem, chip), chip.sm_count, self.persistent)


CONFIGS = (
    Config(128, 256, 64, 4),
    Config(256, 256, 64, 6),
    Config(256, 128, 64, 8),
    Config(128, 128, 64, 6),
    Config(128, 64, 64, 8),
    Config(128, 256, 128, 2),
    Config(256, 96, 64, 9),
    Config(256, 64, 64, 10),
    Config(128, 48, 64, 9),
)
NARROW_CONFIGS = Config(128, 16, 64, 11), Config(128, 32, 64, 10), CONFIGS[4]
SWAPPED_CONFIGS = tuple(replace(config, swap=True) for config in NARROW_CONFIGS)


def _refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability not in CAPABILITIES:
        return f"it needs a Blackwell GPU with tensor memory (sm_100a or sm_103a), not {chip.arch}"
    if chip.ptx_for:
        return "it needs compilers that know this GPU, as those of CUDA 13 do"
    if reason := tma_mainloop.refusal(problem, chip):
        return reason
    if (problem.a.dtype == INT8 or problem.in_doubles) and chip.capability != WITH_INT8:
        return f"it multiplies int8 only on sm_100a, not {chip.arch}"
    if problem.blocked:
        return "it takes scales for a tensor or for each row, and no block scales"
    return None


def _candidates(problem: Problem, chip: Chip) -> Sequence[Config]:
    """A narrow tile is offered both ways round, as lowering may transpose the product for the sake of its stores."""
    if problem.in_doubles:
        return CONFIGS[1], CONFIGS[3]
    if problem.fuses_gate:
        return [config for config in CONFIGS if config.needs(problem, chip).gates]
    if least(problem.m, problem.n) <= FEW:
        return CONFIGS[0], CONFIGS[3], *NARROW_CONFIGS, *SWAPPED_CONFIGS
    return CONFIGS


KERNEL = Kernel("tcgen05", (Config,), CONFIGS, _refusal, _candidates, on_trial=True, takes_residues=True)
