"""Hybrid clusters, after ademeure/hopperian_tensor: large ones where the GPCs have room, and pairs on the other SMs.

A launch has one size of cluster. So the pairs are a companion launch, which PDL starts beside the first. Both walk one
list of cluster tiles, in which as many of the companion's blocks as make a large cluster count as one.
"""

from dataclasses import dataclass
from typing import NamedTuple

from numba import cuda

from ...collective.run_scheduler import RunScheduler
from ...collective.tile_scheduler import TileScheduler, Tiling
from ...isa import clusters
from ...jit import device, divide, int32


class WaveShare(NamedTuple):
    """A launch's share of the cluster tiles in a wave."""

    first: int
    total: int  # of both launches


class HybridScheduler(TileScheduler):
    @device
    def first_number(self, tiling: Tiling) -> int:
        return int32(tiling.shares.first + divide(cuda.blockIdx.x, int32(self.cluster))[0])

    @device
    def clusters(self, tiling: Tiling) -> int:
        return tiling.shares.total

    @device
    def seat(self, rank: int) -> int:
        return int32(cuda.blockIdx.x & self.cluster - 1)


class HybridRunScheduler(HybridScheduler, RunScheduler):
    pass


@dataclass(frozen=True)
class GridDependency:
    """When a grid waits for the one before it. A grid that `leads` then lets its companion start.

    That one `joins` it. All that it reads is ready, so it waits last, and the next grid's wait covers both.
    """

    leads: bool = False
    joins: bool = False

    @device
    def before_loads(self) -> None:
        if not self.joins:
            clusters.grid_dependency_wait()
        if self.leads:
            clusters.launch_dependents()

    @device
    def before_stores(self) -> None:
        if not self.joins:
            clusters.grid_dependency_wait()

    @device
    def after_loads(self) -> None:
        if self.joins:
            clusters.grid_dependency_wait()
