"""`kernel="wgmma"`, for Hopper: its Configs, and what it serves.

`kernel.py` has the producer and the consumer, and `mainloop.py` the consumer's wgmmas. `elastic.py`, `ping_pong.py`,
`overlap.py`, `hybrid.py` and `promotion.py` each vary those. `builder.py` puts a kernel together, `schedule.py` deals
its tiles out to the SMs, `launch.py` gives its arguments, and `cost.py` estimates its time.
"""

from collections.abc import Sequence

from ...collective import tma_mainloop
from ...collective.interface import BY_RESIDUES, Grid, Kernel, Needs, Reduces
from ...collective.requirements import stored_bytes
from ...core.chip import Chip
from ...core.cost import Estimate
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tensor_map import SWIZZLES
from ...core.tracing import least, where
from .config import ACROSS, DOWN, HopperConfig
from .cost import estimate
from .launch import launch
from .promotion import WIDEST_PART
from .schedule import slots
from .sizes import sizes_of

SECOND_LAUNCH = 1000  # a share of what it costs the host, which in a CUDA graph is nothing
SAVED_POWER = 0.025  # the share of the time that hybrid clusters save at the power cap, which the fit's timings avoid
HYBRID_K = 1024  # below which a function in the epilogue needs the SMs that hybrid clusters leave idle
# To compile a kernel, each column of each of its mainloops, and a reduction. An elastic tile has a loop for each width.
KERNEL_SECONDS, COLUMN_SECONDS, REDUCTION_SECONDS = 0.9, 0.0028, 0.4
MOST_SHARERS = 4  # of a reduction, for which the fallback of pieces has strips
SWAPPED = tma_mainloop.OPERANDS._replace(swap=True)


class Config(HopperConfig):
    tag = "Config"

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        if self.tile_n * stored_bytes(problem) % min(SWIZZLES):
            return f"cannot store {problem.out.dtype}; use a tile_n that is a multiple of 32"
        if (self.tile_m > 128 or self.tile_n > WIDEST_PART or self.stages < 2) and problem.needs_pieces:
            return (
                f"cannot multiply {problem.a.dtype} in full precision; "
                f"use a tile_n of up to {WIDEST_PART}, a tile_m of up to 128, and 2 stages or more"
            )
        if problem.groups and (self.splits or self.swap):
            return "takes no groups; leave out split, partials and swap"
        if self.hybrid and (problem.groups or problem.needs_pieces):
            return "takes no groups, or float32 in full precision; leave out hybrid"
        if self.ping_pong and (problem.groups or problem.promotes or problem.needs_pieces):
            return "takes no groups, block scales, or full precision in FP8 or float32; leave out ping_pong"
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        if problem.in_doubles:
            return BY_RESIDUES
        operands = SWAPPED if self.swap else tma_mainloop.OPERANDS
        needs = Needs(operands, "always" if self.partials else "never", problem.truncates)
        seconds = (KERNEL_SECONDS + COLUMN_SECONDS * sum(self.widths)) * (1 + self.hybrid)
        seconds += REDUCTION_SECONDS * self.partials
        needs = needs._replace(triangles=True, companion=self.hybrid, compile_seconds=seconds)
        if self.splits or self.swap:
            return needs
        if problem.gate:
            half = self.tile_n // 2
            return needs._replace(gates=not (half % self.width_step or half * stored_bytes(problem) % min(SWIZZLES)))
        if problem.reduction and not self.ping_pong and self.cluster[1] <= MOST_SHARERS:
            (down, across), clusters = self.cluster, slots(self, 1, chip) // self.blocks
            reduces = Reduces(self.tile_m * down, self.tile_n * across, across, clusters, self.warps)
            return needs._replace(reduces=reduces)
        return needs

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        whole, shared, sharers, *_ = sizes_of(problem).schedule(self, chip)
        blocks, room = (whole + shared) * self.split, slots(self, self.split, chip)
        return Grid(blocks, (room,), where(whole, 1, sharers), one_order=least(whole, shared) == 0)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        fitted = estimate(problem, self, chip)
        time = fitted.nanoseconds * (1 - SAVED_POWER) + SECOND_LAUNCH if self.hybrid else fitted.nanoseconds
        return fitted._replace(nanoseconds=time + SECOND_LAUNCH * (problem.k_parts > 1))

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        return launch(problem, self, chip)


# Each of these wins somewhere in the timings of `bench/fit.py`. The first ones suit any product.
CONFIGS = (
    Config(128, 256, 4),
    Config(128, 256, 4, DOWN),
    Config(128, 256, 4, DOWN, elastic=True),
    Config(128, 224, 4),
    Config(128, 192, 5),
    Config(128, 128, 6, DOWN, elastic=True),
    Config(128, 128, 6, (1, 4), elastic=True),
    Config(128, 96, 7),
    Config(128, 64, 8),
    Config(192, 128, 5, ACROSS, elastic=True),
    Config(64, 128, 8),
    Config(64, 128, 8, elastic=True),
    Config(64, 96, 10, DOWN),
    Config(64, 64, 12, elastic=True),
    Config(64, 32, 16),
    Config(64, 64, 12, DOWN),
    Config(64, 64, 12),
)
HYBRID = Config(128, 256, 4, (4, 2), hybrid=True)
PING_PONG_CONFIGS = (Config(128, 192, 5, ping_pong=True), Config(128, 128, 6, ping_pong=True))
SWAPPED_CONFIGS = (
    Config(192, 192, 4, ACROSS, swap=True, elastic=True),
    Config(64, 256, 5, (4, 1), swap=True, elastic=True),
    Config(64, 128, 8, (4, 1), swap=True, elastic=True),
)
SPLIT_CONFIGS = (
    Config(192, 192, 4, split=2),
    Config(128, 256, 4, split=4, elastic=True),
    Config(128, 128, 6, split=8, elastic=True),
    Config(128, 128, 6, ACROSS, split=4, elastic=True),
    Config(64, 128, 8, DOWN, split=4, elastic=True),
    Config(128, 256, 4, DOWN, split=4, swap=True, elastic=True),
    Config(128, 256, 4, split=4, swap=True, elastic=True),
    Config(64, 64, 12, split=8, swap=True, elastic=True),
    Config(64, 16, 10, split=8, swap=True),
    Config(128, 128, 6, partials=True),
    Config(128, 64, 8, partials=True),
    Config(64, 128, 8, partials=True),
    Config(64, 64, 12, partials=True),
)
PLAIN_CONFIGS = (*CONFIGS, HYBRID, *PING_PONG_CONFIGS, *SWAPPED_CONFIGS, *SPLIT_CONFIGS)
HEAVY_CONFIGS = (*PLAIN_CONFIGS, Config(128, 192, 5, (4, 2), ping_pong=True, hybrid=True))  # for a function
# For promotion, which has tiles of one width, and needs registers for two accumulators.
PROMOTING_CONFIGS = (
    *(x for x in CONFIGS if not x.elastic),
    Config(128, 176, 5),
    Config(128, 128, 6),
    Config(128, 128, 6, DOWN),
    HYBRID,
    Config(128, 128, 6, split=4, swap=True),
    Config(128, 128, 6, DOWN, split=4, swap=True),
    Config(64, 64, 12, split=8, swap=True),
    Config(64, 16, 16, split=8, swap=True),
    Config(64, 64, 12, partials=True),
)
RESIDUE_CONFIGS = (Config(128, 256, 4, DOWN), HYBRID, Config(64, 128, 8))
PIECES_CONFIGS = (Config(128, 128, 6, DOWN), Config(128, 128, 6), Config(128, 64, 8), Config(64, 64, 12))
FUSING_CONFIGS = (*CONFIGS[:2], HYBRID, Config(128, 128, 6), Config(128, 64, 8))  # for a reduction, or a gate
REDUCING_CONFIGS = (*FUSING_CONFIGS, Config(192, 192, 4), Config(64, 256, 4))
GATED_CONFIGS = (*FUSING_CONFIGS, Config(64, 256, 5), Config(64, 224, 5), Config(64, 128, 8), CONFIGS[-1])
SPLIT_PIECES_CONFIGS = (Config(128, 128, 6, partials=True), Config(64, 64, 12, partials=True))


def _refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.arch != "sm_90a":
        return f"it needs a Hopper GPU (sm_90a), not {chip.arch}"
    return tma_mainloop.refusal(problem, chip)


def _candidates(problem: Problem, chip: Chip) -> Sequence[Config]:
    if problem.needs_pieces:
        return PIECES_CONFIGS if problem.fuses_reduction else PIECES_CONFIGS + SPLIT_PIECES_CONFIGS
    configs = PROMOTING_CONFIGS if problem.promotes else HEAVY_CONFIGS if problem.epilogue.is_heavy else PLAIN_CONFIGS
    configs = RESIDUE_CONFIGS if problem.in_doubles else configs
    if problem.fuses_reduction:  # with a short K, the blocks of a cluster would wait for each other's reductions
        configs = tuple(x for x in REDUCING_CONFIGS if not x.multicasts or problem.k >= HYBRID_K)
    elif problem.fuses_gate:
        configs = tuple(x for x in GATED_CONFIGS if x.needs(problem, chip).gates)
    if chip.overlaps_grids and not (problem.epilogue.is_heavy and problem.k < HYBRID_K):
        return configs
    return [config for config in configs if not config.hybrid]


KERNEL = Kernel("wgmma", (Config,), CONFIGS, _refusal, _candidates, takes_residues=True)
