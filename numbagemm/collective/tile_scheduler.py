"""Which tiles of the result a block computes, and in what order."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ..core.problem import Problem
from ..jit import device, int32, uint32
from ..tensors.indexing import Tile, batch_coordinates, divide


class Tiling(NamedTuple):
    """The result in patches, a patch being the adjacent tiles that one cluster computes at once."""

    cluster_tiles: int  # in the whole stack
    rows: int  # of patches, in one matrix
    cols: int
    raster_group: int  # rows of patches that are walked together
    batch: tuple[int, ...]
    m: int
    offsets: Any = ()  # of groups
    shares: Any = ()  # of K


@dataclass(frozen=True)
class TileScheduler:
    """Deals the patches out to the clusters in turn. Every role of a block walks the same list.

    Patches are numbered down the columns of a band, and bands run alternately right and left. The
    patches in progress thus form a near square, and share most of their operands in L2.
    """

    tile_m: int
    tile_n: int
    cluster_m: int
    cluster_n: int

    @property
    def cluster(self) -> int:
        return self.cluster_m * self.cluster_n

    def cluster_tiles(self, problem: Problem) -> tuple[int, int]:
        """How many patches cover one matrix, down and across."""
        return -(-problem.m // (self.tile_m * self.cluster_m)), -(-problem.n // (self.tile_n * self.cluster_n))

    def tiling(self, problem: Problem, sm_count: int) -> Tiling:
        rows, cols = self.cluster_tiles(problem)
        # A square wave would fetch least, but one a little wider than tall measures faster.
        height = 0.75 * math.sqrt(sm_count * self.tile_m * self.tile_n)
        raster_group = min(rows, max(1, round(height / (self.tile_m * self.cluster_m))))
        cluster_tiles, batch = problem.batch_count * rows * cols, tuple(map(int32, problem.batch))
        return Tiling(int32(cluster_tiles), int32(rows), int32(cols), int32(raster_group), batch, int32(problem.m))

    @device
    def first(self, tiling: Tiling) -> Any:
        return self.numbered(tiling, int32(uint32(cuda.blockIdx.x) // uint32(self.cluster)))

    @device
    def after(self, tiling: Tiling, cluster_tile: Any) -> Any:
        return self.skip(tiling, cluster_tile, int32(uint32(cuda.gridDim.x) // uint32(self.cluster)))

    @device
    def numbered(self, tiling: Tiling, number: int) -> Any:
        """A patch, as the other methods take it. Here it is no more than its number."""
        return number

    @device
    def skip(self, tiling: Tiling, cluster_tile: Any, count: int) -> Any:
        return int32(cluster_tile + count)

    @device
    def exists(self, tiling: Tiling, cluster_tile: Any) -> bool:
        return cluster_tile < tiling.cluster_tiles

    @device
    def locate(self, tiling: Tiling, cluster_tile: Any, rank: int) -> Tile:
        """The tile of this patch that falls to the block of this rank."""
        return self.tile(tiling, cluster_tile, rank)

    @device
    def k_range(self, tiling: Tiling, cluster_tile: Any, tile: Tile, steps: int) -> tuple[int, int]:
        """Of all the `steps` along K: the first that this patch takes, and how many."""
        return int32(0), steps

    @device
    def tile(self, tiling: Tiling, cluster_tile: int, rank: int) -> Tile:
        batch = int32(0), int32(0), int32(0)
        if cluster_tile >= tiling.rows * tiling.cols:
            batch_index, cluster_tile = divide(cluster_tile, int32(tiling.rows * tiling.cols))
            batch = batch_coordinates(batch_index, tiling.batch)
        row, col = self.corner(tiling, tiling.rows, cluster_tile, rank)
        return Tile(row, col, batch, tiling.m)

    @device
    def corner(self, tiling: Tiling, rows: int, cluster_tile: int, rank: int) -> tuple[int, int]:
        """Of a tile in one matrix, which has `rows` rows of patches."""
        raster_group, cluster_tile = divide(cluster_tile, int32(tiling.raster_group * tiling.cols))
        top = int32(raster_group * tiling.raster_group)
        col, row = divide(cluster_tile, min(tiling.raster_group, int32(rows - top)))
        if raster_group & 1:
            col = int32(tiling.cols - 1 - col)
        across, down = divide(rank, int32(self.cluster_m))
        first_row = ((top + row) * self.cluster_m + down) * self.tile_m
        return int32(first_row), int32((col * self.cluster_n + across) * self.tile_n)
