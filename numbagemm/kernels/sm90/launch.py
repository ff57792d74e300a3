"""The arguments and the grid of the Hopper kernel."""

from dataclasses import replace
from typing import Any

from ...collective import tma_mainloop
from ...collective.cluster_split_k import Shares
from ...collective.occupancy import clusters
from ...collective.tma_mainloop import TmaParams
from ...collective.tma_operands import DEPTH_BYTES
from ...core.chip import Chip
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tracing import as_int32, least, most
from .builder import build
from .config import HopperConfig
from .hybrid import WaveShare
from .kernel import Hopper, HopperParams
from .sizes import sizes_of

PREFETCHED_BYTES = 24 * 1024  # for each block, which memory delivers in about the time of a launch


def launch(problem: Problem, config: HopperConfig, chip: Chip) -> Launch:
    schedule = sizes_of(problem).schedule(config, chip)

    def of(kernel: Hopper) -> Launch:
        params = _parameters(kernel, problem, config, chip, schedule.width)
        return tma_mainloop.launch(kernel, params, schedule.slots, config.persistent)

    whole = of(build(problem, config))
    if config.hybrid:
        large, places = clusters(config.blocks, 1, chip), as_int32(schedule.slots // config.blocks)
        blocks, pairs = least(whole.blocks, large * config.blocks), of(build(problem, config, joins=True))
        pairs = replace(pairs, blocks=whole.blocks - blocks, cluster=2, joins=True)
        whole = replace(whole, blocks=blocks, companion=_tiled(pairs, shares=WaveShare(as_int32(large), places)))
        return _tiled(whole, shares=WaveShare(as_int32(0), places))
    if config.split == 1:
        return whole
    # Each share of a tile counts as a cluster tile, so that the shares fall to the blocks of one cluster.
    blocks = least(schedule.jobs, schedule.slots) if config.persistent else schedule.jobs
    shares = Shares(as_int32(schedule.whole // config.blocks), as_int32(schedule.sharers))
    whole = replace(whole, blocks=blocks, cluster=schedule.sharers * config.blocks)
    return _tiled(whole, cluster_tiles=as_int32(schedule.jobs // config.blocks), shares=shares)


def _tiled(launch: Launch, **changes: Any) -> Launch:
    (params,) = launch.arguments
    return replace(launch, arguments=(params._replace(tiling=params.tiling._replace(**changes)),))


def _parameters(kernel: Hopper, problem: Problem, config: HopperConfig, chip: Chip, width: int) -> TmaParams:
    params, stage_bytes = kernel.parameters(problem, chip, width), kernel.a.size + kernel.b.size_at(width)
    rows, cols = most(params.tiling.rows, 1), most(params.tiling.cols, 1)
    # The tiles that need a line take turns to prefetch it.
    lines = least(problem.m, config.tile_m) // (cols * config.cluster[1])
    lines += least(problem.n, width) // (rows * config.cluster[0])
    stages = config.stages_of(stage_bytes)
    prefetched = least(PREFETCHED_BYTES // most(lines * DEPTH_BYTES, 1), stages)
    spacing = (params.steps - 1) // max(kernel.store.held, 1)
    return params._replace(hopper=HopperParams(*map(as_int32, (spacing, prefetched, stages, stage_bytes))))
