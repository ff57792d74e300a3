"""The persistent tile scheduler: which tiles of the result a block computes, over which K, and in what order."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numba import cuda

from ..core.launch import Wrapper
from ..core.problem import Problem
from ..core.tracing import as_int32, least
from ..jit import device, divide, int32, uint32
from ..tensors.indexing import Tile, batch_coordinates, even_share
from .triangle import Triangle


class Tiling(NamedTuple):
    """The scheduler's parameters. A cluster tile is the adjacent tiles that one cluster computes at once."""

    cluster_tiles: int  # in the whole batch
    rows: int  # of cluster tiles, in one matrix
    cols: int
    raster_group: int  # the rows of cluster tiles that are walked together
    batch: tuple[int, ...]
    m: int
    offsets: Any = ()  # of groups
    shares: Any = ()  # of cluster split-K, or of a hybrid launch
    k: Any = ()  # if the groups lie along it
    triangle: Any = ()  # its TriangleParams, if only that is computed
    width: Any = ()  # of an elastic tile
    runs: Any = ()  # of a product that is reduced


@dataclass(frozen=True)
class TileScheduler:
    """Deals the cluster tiles out to the clusters in turn. Every role of a block walks the same list.

    Cluster tiles are numbered down the columns of a raster group, and the groups run alternately right and left. The
    tiles in progress thus form a near square, and share most of their operands in L2.
    """

    tile_m: int
    tile_n: int
    cluster_m: int
    cluster_n: int
    splits_k: bool = False  # workspace split-K: whether the first axis of the batch counts parts of K
    k_granule: int = 1  # a range of K is a multiple of so many steps
    triangle: Triangle | None = None  # of cluster tiles, if the others are left out
    elastic: bool = False  # whether each launch sets the width of its tiles, up to `tile_n`

    reads_offsets: ClassVar[bool] = False
    groups_k: ClassVar[bool] = False  # whether a tile's K is that of its group
    keeps_rows: ClassVar[bool] = False  # whether a block's tiles come in runs, which have the same rows

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    def tiling(self, problem: Problem, sm_count: int, width: int = 0) -> Tiling:
        """`width` is that of an elastic tile."""
        width = width if self.elastic else self.tile_n
        rows, cols = -(-problem.m // (self.tile_m * self.cluster_m)), -(-problem.n // (width * self.cluster_n))
        # A square wave would fetch least, but one a little wider than tall measures faster, in small clusters.
        height = (1 if self.cluster > 2 else 0.75) * math.sqrt(sm_count * self.tile_m * self.tile_n)
        raster_group = max(1, round(height / (self.tile_m * self.cluster_m)))
        triangle = self.triangle.parameters(problem.n, raster_group) if self.triangle else None
        cluster_tiles = problem.batch_count * (triangle.tiles if triangle else rows * cols)
        counts = as_int32(cluster_tiles), as_int32(rows), as_int32(cols), as_int32(least(rows, raster_group))
        tiling = Tiling(*counts, tuple(map(as_int32, problem.batch)), as_int32(problem.m), triangle=triangle or ())
        return tiling._replace(width=as_int32(width)) if self.elastic else tiling

    @device
    def width(self, tiling: Tiling) -> int:
        return tiling.width if self.elastic else int32(self.tile_n)

    @device
    def first(self, tiling: Tiling) -> Any:
        return self.numbered(tiling, self.first_number(tiling))

    @device
    def after(self, tiling: Tiling, cluster_tile: Any) -> Any:
        return self.skip(tiling, cluster_tile, self.clusters(tiling))

    @device
    def first_number(self, tiling: Tiling) -> int:
        return int32(uint32(cuda.blockIdx.x) // uint32(self.cluster))

    @device
    def clusters(self, tiling: Tiling) -> int:
        """That the cluster tiles are dealt out to."""
        return int32(uint32(cuda.gridDim.x) // uint32(self.cluster))

    @device
    def seat(self, rank: int) -> int:
        """Which tile of a cluster tile falls to the block of this rank."""
        return rank

    @device
    def numbered(self, tiling: Tiling, number: int) -> Any:
        """The handle of a cluster tile, which the other methods take. Here it is no more than the number."""
        return number

    @device
    def skip(self, tiling: Tiling, cluster_tile: Any, count: int) -> Any:
        return int32(cluster_tile + count)

    @device
    def exists(self, tiling: Tiling, cluster_tile: Any) -> bool:
        return cluster_tile < tiling.cluster_tiles

    @device
    def locate(self, tiling: Tiling, cluster_tile: Any, rank: int) -> Tile:
        """The tile of this cluster tile that falls to the block of this rank."""
        return self.tile(tiling, cluster_tile, self.seat(rank))

    @device
    def k_range(self, tiling: Tiling, cluster_tile: Any, tile: Tile, steps: int) -> tuple[int, int]:
        """Of all the `steps` along K, the first that this tile takes, and how many."""
        return self.k_share(tile.batch[0], tiling.batch[0], steps) if self.splits_k else (int32(0), steps)

    @device
    def k_bounds(self, tiling: Tiling, cluster_tile: Any, tile: Tile, k: int, depth: int) -> tuple[int, int]:
        """Where this tile's K starts and stops, for a kernel that masks its own loads in steps of `depth`."""
        if self.splits_k:
            first, count = self.k_range(tiling, cluster_tile, tile, divide(int32(k + depth - 1), depth)[0])
            return int32(first * depth), min(int32((first + count) * depth), k)
        elif self.groups_k:
            return cluster_tile.start, cluster_tile.stop
        else:
            return int32(0), k

    @device
    def origin(self, cluster_tile: Any, tile: Tile) -> tuple[Any, int]:
        """Where TMA finds this tile's step 0: its coordinates in the operands' batch, and along K."""
        return tile.batch, 0

    @device
    def k_share(self, share: int, shares: int, steps: int) -> tuple[int, int]:
        """The first step and the count of one of so many even shares."""
        first, count = even_share(share, divide(divide(steps, int32(self.k_granule))[0], shares))
        return int32(first * self.k_granule), int32(count * self.k_granule)

    @device
    def tile(self, tiling: Tiling, cluster_tile: int, rank: int) -> Tile:
        batch = int32(0), int32(0), int32(0)
        in_matrix = tiling.triangle.tiles if self.triangle else tiling.rows * tiling.cols
        if cluster_tile >= in_matrix:
            batch_index, cluster_tile = divide(cluster_tile, int32(in_matrix))
            batch = batch_coordinates(batch_index, tiling.batch)
        row, col = self.corner(tiling, tiling.rows, cluster_tile, rank)
        return Tile(row, col, batch, tiling.m)

    @device
    def corner(self, tiling: Tiling, rows: int, cluster_tile: int, rank: int) -> tuple[int, int]:
        """The first row and column of a tile in one matrix, which has `rows` rows of cluster tiles."""
        if self.triangle:
            row, col = self.triangle.place(tiling.triangle, rows, cluster_tile)
        else:
            row, col = self.place(tiling, rows, cluster_tile)
        across, down = divide(rank, int32(self.cluster_m))
        row, col = row * self.cluster_m + down, col * self.cluster_n + across
        return int32(row * self.tile_m), int32(col * self.width(tiling))

    @device
    def place(self, tiling: Tiling, rows: int, cluster_tile: int) -> tuple[int, int]:
        """The row and column of a cluster tile among the others."""
        raster_group, cluster_tile = divide(cluster_tile, int32(tiling.raster_group * tiling.cols))
        top = int32(raster_group * tiling.raster_group)
        col, row = divide(cluster_tile, min(tiling.raster_group, int32(rows - top)))
        if raster_group & 1:
            col = int32(tiling.cols - 1 - col)
        return top + row, col


@dataclass(frozen=True)
class Persistent(Wrapper):
    """Makes a program that can `compute` one tile walk all the tiles of its block."""

    scheduler: TileScheduler

    @device
    def main(self, params: Any) -> None:
        handle = self.scheduler.first(params.tiling)
        while self.scheduler.exists(params.tiling, handle):
            self.program.compute(params, handle)
            cuda.syncthreads()  # the next tile takes the same shared memory
            handle = self.scheduler.after(params.tiling, handle)
