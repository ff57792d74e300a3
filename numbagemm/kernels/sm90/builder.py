"""Puts the Hopper kernel together from its parts, for a lowered Problem and a Config."""

from dataclasses import replace
from typing import Any

from ...collective.cluster_split_k import ClusterSplitK, ClusterSplitKScheduler, NoSplitK
from ...collective.group_scheduler import scheduler_for
from ...collective.pieces import k_granule, promotion_interval
from ...collective.tile_scheduler import TileScheduler
from ...collective.tma_operands import DEPTH_BYTES, OperandTile, tile_of_b
from ...core.dtypes import FLOAT32, INT8
from ...core.problem import Problem
from ...epilogue.tma_store import TmaStore, store_for
from ...jit import float32, int32
from ...tensors.terms import block_factors
from ...tiles.kinds import WARPGROUP_WARPS
from ...tiles.pipeline import BARRIER_BYTES, TmaPipeline
from .config import ACROSS, DOWN, SHARED_BYTES, HopperConfig, can_narrow
from .elastic import any_of
from .hybrid import GridDependency, HybridRunScheduler, HybridScheduler
from .kernel import Hopper, spare_registers
from .mainloop import Mainloop, Strips, bands_of
from .overlap import Overlapping
from .ping_pong import PingPong
from .promotion import BlockPromotion, PiecesPromotion, instruction_width, scale_band


def build(problem: Problem, config: HopperConfig, joins: bool = False) -> Hopper:
    """The kernel, or the companion that `joins` it."""
    warps, tile_m, tile_n, scheduler = config.warps, config.tile_m, config.tile_n, _scheduler(problem, config)
    down, across = (DOWN if config.cluster[0] > 1 else ACROSS) if joins else config.cluster
    elastic = scheduler.elastic
    a = OperandTile.of(problem.a, problem, problem.m, tile_m, sharers=across, spacing=down, trimmed=not problem.offsets)
    b = tile_of_b(problem, tile_n, sharers=down, elastic=elastic, trimmed=True)
    store = _store(problem, config, b.span, elastic)

    # Each width cuts the same memory into stages of its own.
    sizes = {width: a.size + b.size_at(width) for width in (config.widths if elastic else [tile_n])}
    stages = {width: config.stages_of(size) for width, size in sizes.items()}
    barriers_at = max(stages[width] * sizes[width] for width in sizes) + warps * store.shared_bytes
    readers = (WARPGROUP_WARPS if config.ping_pong else warps) * down * across
    pipelines = {
        x: TmaPipeline(stages[x], barriers_at, readers, down * across, sizes[x], config.split > 1) for x in sizes
    }
    pipeline = pipelines[min(sizes)]  # which has the most barriers

    dtypes, bands = (problem.a.dtype, problem.b.dtype), bands_of(a) if config.ping_pong else 1
    mainloop: Any = Mainloop(
        a, b, pipeline, store, Strips(scheduler), dtypes, instruction_width(problem, tile_n), bands
    )
    if elastic:
        mainloop = any_of([replace(mainloop, pipeline=pipelines[x], store=store.at_width(x), width=x) for x in sizes])

    split_k: ClusterSplitK | NoSplitK = NoSplitK(pipeline.end)
    if config.split > 1:
        number = int32 if problem.a.dtype == INT8 and not problem.promotes else float32
        split_k = ClusterSplitK(warps, tile_n // 2, number, pipeline.end, config.split == 2, config.blocks)

    dependency = GridDependency(config.hybrid and not joins, joins)
    parts = scheduler, a, b, pipeline, store, mainloop, split_k, dependency
    if problem.pieces:
        return PiecesPromotion(*parts, promotion_interval(problem))
    if problem.promotes:
        return BlockPromotion(*parts, *block_factors(problem, FLOAT32), scale_band(problem, b.span))
    if problem.reduction and bands_of(a) == 2:
        return Overlapping(*parts)
    return (PingPong if config.ping_pong else Hopper)(*parts)


def _scheduler(problem: Problem, config: HopperConfig) -> TileScheduler:
    depth, width = DEPTH_BYTES // problem.a.dtype.itemsize, config.tile_n // (2 if problem.gate else 1)
    plain = scheduler_for(problem, config.tile_m, width, config.cluster, k_granule(problem), depth)
    hybrid = HybridRunScheduler if problem.reduction else HybridScheduler
    kind = ClusterSplitKScheduler if config.split > 1 else hybrid if config.hybrid else type(plain)
    return replace(kind(**vars(plain)), elastic=config.elastic and can_narrow(problem))


def _store(problem: Problem, config: HopperConfig, width: int, elastic: bool) -> TmaStore:
    spare = SHARED_BYTES - config.stages * (config.stage_bytes + 2 * BARRIER_BYTES) - config.split_k_bytes
    store = store_for(problem, width, spare // config.warps)
    if elastic:
        store = replace(store, elastic=True, buffers=1)
    # Each width has its own code for held chunks, which is long if it copies elements, and spills beside split-K's.
    too_long = elastic and (config.split > 1 or not store.by_tma)
    if problem.pieces or problem.promotes or config.ping_pong or too_long:
        return store
    return store.holding(spare_registers(config.tile_m, config.tile_n))
