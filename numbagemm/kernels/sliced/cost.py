"""The time of one launch of the sliced kernel, and how many blocks should share the K of a tile."""

from typing import NamedTuple

from ...core.chip import Chip
from ...core.cost import BYTE, Estimate, limit
from ...core.problem import Problem
from ...core.tracing import least, most, where
from .config import SlicedConfig
from .gather import LARGEST_CLUSTER


class Schedule(NamedTuple):
    split: int
    early: bool  # whether the next grid may start as soon as this one has
    estimate: Estimate


def resident(problem: Problem, config: SlicedConfig, chip: Chip) -> int:
    stage = config.tile_k * (config.tile_m * problem.a.dtype.itemsize + config.tile_n * problem.b.dtype.itemsize)
    return max(1, min(chip.shared_bytes // (config.stages * stage + 1024), 512 // config.threads))


def schedule(problem: Problem, config: SlicedConfig, chip: Chip) -> Schedule:
    tiles, depth = problem.tiles(config.tile_m, config.tile_n), problem.k / problem.k_parts
    area, memory = config.tile_m * config.tile_n, problem.moved_bytes * BYTE * 1.1
    each = (
        area * (4 if problem.is_complex else 1) / (1200 if problem.in_halves else 220)
        + 0.01 * (config.tile_m + config.tile_n) * problem.a.dtype.itemsize
    )

    def time(split: int) -> float:
        return (
            1800
            + 500 * (split > 1)
            + most(memory, -(-tiles * split // chip.sm_count) * (each * (depth / split + 16) + 300))
        )

    split = config.split or 1
    if not config.split and chip.has_clusters and problem.k_parts == 1:
        other = most(least(least(chip.sm_count // tiles, LARGEST_CLUSTER), problem.k // 32), 1)
        split = where(time(other) < time(1), other, 1)
    best = time(split)
    return Schedule(split, best < 4000, Estimate(best, lambda: (limit(1800, memory, best), f"{tiles} tile(s)")))
