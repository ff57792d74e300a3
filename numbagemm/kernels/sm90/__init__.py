"""The host's side of the Hopper kernel: what it serves, which Config it takes, and its launch."""

import math
from dataclasses import replace

from ...collective import group_scheduler, pieces, split_k, tma_mainloop
from ...collective.cluster_split_k import ClusterSplitK, NoSplitK, Shares, SplitKScheduler
from ...collective.pieces import PIECES, NonFiniteFixup
from ...collective.pipeline import BARRIER_BYTES, Pipeline
from ...collective.tma_operands import OperandTile
from ...core.chip import Chip
from ...core.dtypes import FLOAT32, INT8
from ...core.launch import Launch
from ...core.problem import SCALE_BLOCK, Problem
from ...core.tensor_map import SWIZZLES
from ...epilogue.tma_store import Strip, TmaStore
from ...jit import float32, int32
from ...tensors.strided import Rows
from ...tensors.terms import factor
from . import cost, ranking
from .config import CONFIGS, PIECES_CONFIGS, SHARED_BYTES, SPLIT_CONFIGS, Config
from .kernel import Hopper, spare_registers
from .promotion import BlockPromotion, PiecesPromotion
from .schedule import Schedule

__all__ = ["CONFIGS", "FORMS", "PIECES_CONFIGS", "SPLIT_CONFIGS", "Config", "candidates", "choose", "launch", "refusal"]

FORMS = (Config,)
WIDEST_PART = 192  # of a tile whose sums are promoted
WORTH_TIMING = 1.5  # times the best estimate


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.arch != "sm_90a":
        return f"it needs a Hopper GPU (sm_90a), not {chip.arch}"
    return tma_mainloop.refusal(problem, chip)


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    sizes, fitting = _modelled(problem, chip)
    if problem.batch_count == 1:
        computed, copies = tma_mainloop.prepared(problem)
        fitting = ranking.shortlist(sizes, fitting, computed.swapped, len(copies))
    estimates = ranking.ranked(sizes, fitting)
    best = next(iter(estimates))
    return best, f"of {len(estimates)} Configs it should finish first, {estimates[best]}"


def candidates(problem: Problem, chip: Chip) -> list[Config]:
    """Those that tuning should time."""
    estimates = ranking.ranked(*_modelled(problem, chip))
    limit = WORTH_TIMING * next(iter(estimates.values())).nanoseconds
    return [config for config, estimate in estimates.items() if estimate.nanoseconds <= limit]


def _modelled(given: Problem, chip: Chip) -> tuple[cost.Sizes, tuple[cost.Candidate, ...]]:
    problem, _ = tma_mainloop.prepared(given)

    def candidate(config: Config) -> cost.Candidate:
        if given.in_pieces:
            return cost.Candidate(config, products=2, promotions=config.tile_n / 16 / _interval(given))
        if not problem.promotes:
            return cost.Candidate(config)
        band = _band(problem.transposed if config.swap else problem, config)
        return cost.Candidate(config, promotions=config.tile_n // min(_width(problem, config), band))

    configs = PIECES_CONFIGS if given.in_pieces else CONFIGS + SPLIT_CONFIGS
    # Two sets of sums need the registers of two warpgroups.
    fitting = (x for x in configs if not _misfit(given, x) and not (problem.promotes and x.tile_m > 128))
    return cost.Sizes.of(problem, chip.sm_count), tuple(map(candidate, fitting))


def _misfit(problem: Problem, config: Config) -> str | None:
    if config.tile_n * problem.out.dtype.itemsize % min(SWIZZLES):
        return f"cannot store {problem.out.dtype}; use a tile_n that is a multiple of 32"
    if problem.in_pieces and (config.tile_m > 128 or config.tile_n > WIDEST_PART or config.stages < 2):
        return (
            f"cannot multiply {problem.a.dtype} in full precision; "
            f"use a tile_n of up to {WIDEST_PART}, a tile_m of up to 128, and 2 stages or more"
        )
    if (config.splits or config.swap) and (problem.offsets or problem.in_pieces or problem.is_complex):
        return "takes no groups, complex64, or float32 in full precision; leave out split, partials and swap"
    return None


def _width(problem: Problem, config: Config) -> int:
    """Of one instruction."""
    if not problem.promotes:
        return config.tile_n
    return max(width for width in range(16, WIDEST_PART + 1, 16) if config.tile_n % width == 0)


def _interval(problem: Problem) -> int:
    """Slices of pieces from one promotion to the next. Two are faster, and one more accurate.

    It takes one to match cuBLAS where its own sums are short: if K is, or if a small result makes it split K.
    """
    return 2 if problem.k >= 128 and problem.batch_count * problem.evened.m * problem.n > 512**2 else 1


def _band(problem: Problem, config: Config) -> int:
    """The columns of a tile that surely lie in one block of `b`."""
    return math.gcd(config.tile_n, SCALE_BLOCK) if problem.scale_b and problem.scale_b.blocked else config.tile_n


def launch(given: Problem, config: Config, chip: Chip) -> Launch:
    if misfit := _misfit(given, config):
        raise ValueError(f"config={config} {misfit}")
    problem, before = tma_mainloop.prepared(given, config.swap)
    schedule = cost.Sizes.of(tma_mainloop.prepared(given)[0], chip.sm_count).schedule(config)
    if config.split == schedule.parts == 1:
        originals = pieces.originals(tma_mainloop.oriented(given)) if given.in_pieces else ()
        kernel = _kernel(given, problem, replace(config, partials=False))
        launch = tma_mainloop.launch(kernel, problem, chip, config.persistent, before, originals)
        return replace(launch, truncating=int(given.truncates))
    computed = split_k.partial_products(problem, schedule.parts) if schedule.parts > 1 else problem
    launch = _shared(
        tma_mainloop.launch(_kernel(given, computed, config), computed, chip, True, before), schedule, config
    )
    launch = replace(launch, truncating=given.truncates * schedule.parts * (1 if schedule.whole else schedule.sharers))
    return split_k.summed(launch, problem, schedule.parts, chip) if schedule.parts > 1 else launch


def _shared(launch: Launch, schedule: Schedule, config: Config) -> Launch:
    """With a patch for each share of a tile."""
    (params,), shares = launch.arguments, Shares(*map(int32, (schedule.whole, schedule.sharers, schedule.parts)))
    tiling = params.tiling._replace(cluster_tiles=int32(schedule.jobs // launch.cluster), shares=shares)
    blocks = min(schedule.jobs, schedule.places) if config.persistent else schedule.jobs
    arguments = (params._replace(tiling=tiling),)
    return replace(launch, arguments=arguments, blocks=blocks, cluster=launch.cluster * schedule.sharers)


def _kernel(given: Problem, problem: Problem, config: Config) -> Hopper:
    batch, k, warps, tile_m, tile_n = problem.batch, problem.k, config.warps, config.tile_m, config.tile_n
    scheduler = group_scheduler.scheduler(problem, tile_m, tile_n, config.cluster)
    if config.splits:
        scheduler = SplitKScheduler(tile_m, tile_n, *config.cluster)
    a = OperandTile.of(problem.a, batch, problem.m, k, tile_m, sharers=scheduler.cluster_n, trimmed=not problem.offsets)
    b = OperandTile.of(problem.b.transposed, batch, problem.n, k, tile_n, sharers=scheduler.cluster_m, trimmed=True)

    spare = SHARED_BYTES - config.stages * (config.stage_bytes + 2 * BARRIER_BYTES) - config.split_k_bytes
    store = TmaStore.of(problem, tile_n, spare // warps)
    if not (given.in_pieces or problem.promotes):
        store = store.holding(spare_registers(tile_m, tile_n))
    barriers_at = config.stages * config.stage_bytes + warps * store.shared_bytes
    pipeline = Pipeline(config.stages, barriers_at, warps * scheduler.cluster, scheduler.cluster, config.stage_bytes)
    number = int32 if problem.a.dtype == INT8 and not problem.promotes else float32
    split_k: ClusterSplitK | NoSplitK = NoSplitK(pipeline.end)
    if config.split > 1:
        split_k = ClusterSplitK(warps, tile_n // 2, number, pipeline.end, config.split == 2)

    parts = scheduler, a, b, pipeline, store, (problem.a.dtype, problem.b.dtype), _width(problem, config), split_k
    if given.in_pieces:
        return PiecesPromotion(*parts, NonFiniteFixup(Strip(tile_n), Rows(given.is_complex)), PIECES * _interval(given))
    if problem.promotes:
        scale_a, scale_b = (factor(scale, FLOAT32, blocked=True) for scale in (problem.scale_a, problem.scale_b))
        return BlockPromotion(*parts, scale_a, scale_b, _band(problem, config))
    return Hopper(*parts)
