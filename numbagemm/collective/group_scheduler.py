"""The tile schedulers of grouped products, whose blocks find their tiles by walking the offsets as they go."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..core.problem import Problem
from ..core.tracing import as_int32, least
from ..jit import device, divide, int32, int64
from ..tensors.indexing import Tile
from ..tensors.strided import strided
from .run_scheduler import RunScheduler
from .tile_scheduler import TileScheduler, Tiling
from .triangle import Triangle


class GroupTile(NamedTuple):
    number: int  # within its group
    group: int
    start: int  # the group's rows, or its part of K
    stop: int


class GroupScheduler(TileScheduler):
    """Numbers the cluster tiles group after group. The host cannot know how many there are, so it gives a bound."""

    reads_offsets = True

    @property
    def height(self) -> int:
        return self.tile_m * self.cluster_m

    def tiling(self, problem: Problem, sm_count: int, width: int = 0) -> Tiling:
        assert problem.offsets
        whole, groups = super().tiling(replace(problem, batch=(1, 1, 1)), sm_count), problem.batch_count
        rows = least(problem.m, problem.m // self.height + groups) if groups else 0
        batch = tuple(map(as_int32, problem.batch))
        return whole._replace(cluster_tiles=as_int32(rows * whole.cols), batch=batch, offsets=strided(problem.offsets))

    @device
    def offset(self, tiling: Tiling, i: int, least: int) -> int:
        """Offset `i`, clamped.

        Nothing checks offsets on the device, so this keeps the groups in order and in the arrays.
        """
        given = int64(tiling.offsets.data[i * tiling.offsets.row_stride])
        return int32(min(max(given, int64(least)), int64(tiling.k if self.groups_k else tiling.m)))

    @device
    def rows(self, tiling: Tiling, start: int, stop: int) -> int:
        """A group's rows of cluster tiles."""
        return divide(int32(stop - start + (self.height - 1)), int32(self.height))[0]

    @device
    def numbered(self, tiling: Tiling, number: int) -> Any:
        start = self.offset(tiling, int32(0), int32(0))
        return self.skip(tiling, GroupTile(int32(0), int32(-1), start, start), number)

    @device
    def skip(self, tiling: Tiling, cluster_tile: Any, count: int) -> Any:
        number, group, start, stop = (
            int32(cluster_tile.number + count),
            cluster_tile.group,
            cluster_tile.start,
            cluster_tile.stop,
        )
        while group < tiling.batch[2] and number >= self.rows(tiling, start, stop) * tiling.cols:
            number, group, start = int32(number - self.rows(tiling, start, stop) * tiling.cols), int32(group + 1), stop
            if group < tiling.batch[2]:
                stop = self.offset(tiling, int32(group + 1), start)
        return GroupTile(number, group, start, stop)

    @device
    def exists(self, tiling: Tiling, cluster_tile: Any) -> bool:
        return cluster_tile.group < tiling.batch[2]

    @device
    def locate(self, tiling: Tiling, cluster_tile: Any, rank: int) -> Tile:
        rows = self.rows(tiling, cluster_tile.start, cluster_tile.stop)
        row, col = self.corner(tiling, rows, cluster_tile.number, rank)
        return Tile(int32(cluster_tile.start + row), col, (int32(0), int32(0), cluster_tile.group), cluster_tile.stop)


@dataclass(frozen=True)
class KGroupScheduler(GroupScheduler):
    """For groups along K. Each has a whole matrix of tiles, whose K runs from the group's `start` to its `stop`.

    TMA has no masks, but loads zeros for a negative coordinate. So the operands' tensor maps make K start at the
    group's `start`, and its steps end at its `stop`: the first step begins with zeros, and no other group is read.
    """

    depth: int = 1  # the K of one of TMA's steps

    groups_k = True

    def tiling(self, problem: Problem, sm_count: int, width: int = 0) -> Tiling:
        assert problem.k_offsets
        whole = TileScheduler.tiling(self, problem, sm_count)
        return whole._replace(offsets=strided(problem.k_offsets), k=as_int32(problem.k))

    @device
    def rows(self, tiling: Tiling, start: int, stop: int) -> int:
        return tiling.rows

    @device
    def numbered(self, tiling: Tiling, number: int) -> Any:
        start = self.offset(tiling, int32(0), int32(0))
        return self.skip(tiling, GroupTile(int32(0), int32(0), start, self.offset(tiling, int32(1), start)), number)

    @device
    def locate(self, tiling: Tiling, cluster_tile: Any, rank: int) -> Tile:
        row, col = self.corner(tiling, tiling.rows, cluster_tile.number, rank)
        return Tile(row, col, (int32(0), int32(0), cluster_tile.group), tiling.m)

    @device
    def steps(self, cluster_tile: Any) -> int:
        """An empty group takes one step, of zeros, which clears the accumulators."""
        length = max(int32(cluster_tile.stop - cluster_tile.start), int32(1))
        return divide(int32(length + (self.depth - 1)), int32(self.depth))[0]

    @device
    def k_range(self, tiling: Tiling, cluster_tile: Any, tile: Tile, steps: int) -> tuple[int, int]:
        return int32(0), self.steps(cluster_tile)

    @device
    def origin(self, cluster_tile: Any, tile: Tile) -> tuple[Any, int]:
        k = int32(cluster_tile.stop - cluster_tile.start - self.steps(cluster_tile) * self.depth)
        return (int32(0), int32(0), cluster_tile.start), k


def scheduler_for(
    problem: Problem, tile_m: int, tile_n: int, cluster: tuple[int, int] = (1, 1), k_granule: int = 1, depth: int = 1
) -> TileScheduler:
    if problem.k_offsets:
        return KGroupScheduler(tile_m, tile_n, *cluster, depth=depth)
    kind = GroupScheduler if problem.offsets else RunScheduler if problem.reduction else TileScheduler
    triangle = Triangle(tile_m * cluster[0], tile_n * cluster[1]) if problem.triangle else None
    return kind(tile_m, tile_n, *cluster, problem.k_parts > 1, k_granule, triangle)
