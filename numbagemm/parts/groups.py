"""The tiles of a grouped product, which blocks find by walking the offsets as they go."""

from dataclasses import replace
from typing import Any, NamedTuple

from ..jit import device, int32, int64
from ..problem import Problem
from .elements import strided
from .scheduler import Scheduler, Tile, Tiling, divide


class Patch(NamedTuple):
    number: int  # within its group
    group: int
    start: int  # the group's rows
    stop: int


class GroupScheduler(Scheduler):
    """Numbers the patches group after group. The host cannot know how many there are, so it gives a bound."""

    @property
    def height(self) -> int:
        return self.tile_m * self.cluster_m

    def tiling(self, problem: Problem, sm_count: int) -> Tiling:
        assert problem.offsets
        whole, groups = super().tiling(replace(problem, stack=(1, 1, 1)), sm_count), problem.batches
        rows = min(problem.m, problem.m // self.height + groups) if groups else 0
        stack = tuple(map(int32, problem.stack))
        return whole._replace(patches=int32(rows * whole.cols), stack=stack, offsets=strided(problem.offsets))

    @device
    def offset(self, tiling: Tiling, i: int, least: int) -> int:
        """Offsets on the device are unchecked. Whatever they are, groups stay in order and inside the arrays."""
        given = int64(tiling.offsets.data[i * tiling.offsets.row_stride])
        return int32(min(max(given, int64(least)), int64(tiling.m)))

    @device
    def rows(self, start: int, stop: int) -> int:
        return divide(int32(stop - start + (self.height - 1)), int32(self.height))[0]

    @device
    def numbered(self, tiling: Tiling, number: int) -> Any:
        start = self.offset(tiling, int32(0), int32(0))
        return self.skip(tiling, Patch(int32(0), int32(-1), start, start), number)

    @device
    def skip(self, tiling: Tiling, patch: Any, count: int) -> Any:
        number, group, start, stop = int32(patch.number + count), patch.group, patch.start, patch.stop
        while group < tiling.stack[2] and number >= self.rows(start, stop) * tiling.cols:
            number, group, start = int32(number - self.rows(start, stop) * tiling.cols), int32(group + 1), stop
            if group < tiling.stack[2]:
                stop = self.offset(tiling, int32(group + 1), start)
        return Patch(number, group, start, stop)

    @device
    def exists(self, tiling: Tiling, patch: Any) -> bool:
        return patch.group < tiling.stack[2]

    @device
    def locate(self, tiling: Tiling, patch: Any, rank: int) -> Tile:
        row, col = self.corner(tiling, self.rows(patch.start, patch.stop), patch.number, rank)
        return Tile(int32(patch.start + row), col, (int32(0), int32(0), patch.group), patch.stop)


def scheduler(problem: Problem, tile_m: int, tile_n: int, cluster: tuple[int, int] = (1, 1)) -> Scheduler:
    return (GroupScheduler if problem.offsets else Scheduler)(tile_m, tile_n, *cluster)
