"""The tile scheduler of a product that is reduced, whose blocks each walk along runs of tiles in the same rows."""

from dataclasses import replace
from typing import Any, NamedTuple

from ..core.problem import Problem
from ..core.tracing import as_int32
from ..jit import device, divide, int32
from ..tensors.indexing import Tile
from .tile_scheduler import TileScheduler, Tiling


class Runs(NamedTuple):
    length: int  # in columns
    n: int


class RunTile(NamedTuple):
    run: int
    tile: Tile  # of the cluster's first block
    stop: int  # the first column that is past the run
    done: int  # the tiles of the run before this one


class RunScheduler(TileScheduler):
    """Deals out runs as its base does tiles, and so counts runs as cluster tiles."""

    keeps_rows = True

    @property
    def stride(self) -> int:
        """The columns of a cluster tile."""
        return self.tile_n * self.cluster_n

    def tiling(self, problem: Problem, sm_count: int, width: int = 0) -> Tiling:
        assert problem.reduction
        length = problem.reduction.run_length
        tiling = super().tiling(replace(problem, n=self.stride * -(-problem.n // length)), sm_count)
        return tiling._replace(runs=Runs(as_int32(length), as_int32(problem.n)))

    @device
    def numbered(self, tiling: Tiling, number: int) -> Any:
        tile = self.tile(tiling, min(number, int32(tiling.cluster_tiles - 1)), int32(0))
        col = int32(divide(tile.col, int32(self.stride))[0] * tiling.runs.length)
        stop = int32(col + min(tiling.runs.length, int32(tiling.runs.n - col)))
        return RunTile(number, Tile(tile.row, col, tile.batch, tile.stop), stop, int32(0))

    @device
    def after(self, tiling: Tiling, cluster_tile: Any) -> Any:
        run, (row, col, batch, rows), stop, done = cluster_tile
        if int32(col + self.stride) < stop:
            return RunTile(run, Tile(row, int32(col + self.stride), batch, rows), stop, int32(done + 1))
        return self.numbered(tiling, int32(run + self.clusters(tiling)))

    @device
    def exists(self, tiling: Tiling, cluster_tile: Any) -> bool:
        return cluster_tile.run < tiling.cluster_tiles

    @device
    def locate(self, tiling: Tiling, cluster_tile: Any, rank: int) -> Tile:
        (row, col, batch, stop), (across, down) = cluster_tile.tile, divide(self.seat(rank), int32(self.cluster_m))
        return Tile(int32(row + down * self.tile_m), int32(col + across * self.tile_n), batch, stop)
