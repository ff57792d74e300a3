"""Sets the rows before the first group and after the last to zero, in a dense result. Mostly there are none."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from numba import cuda

from ...collective.group_scheduler import GroupScheduler
from ...collective.tile_scheduler import Tiling
from ...core.chip import Chip
from ...core.cost import LAUNCH, Estimate
from ...core.launch import Launch
from ...core.problem import Problem
from ...jit import device, int32
from ...tensors.strided import Strided, strided


@dataclass(frozen=True)
class Gaps:
    groups: GroupScheduler

    name = "groups"
    threads = 256

    @device
    def main(self, tiling: Tiling, out: Strided) -> None:
        start = stop = self.groups.offset(tiling, int32(0), int32(0))
        for group in range(tiling.batch[2]):
            stop = self.groups.offset(tiling, int32(group + 1), stop)
        thread, threads = cuda.blockIdx.x * self.threads + cuda.threadIdx.x, cuda.gridDim.x * self.threads
        for i in range(thread, (start + tiling.m - stop) * out.row_stride, threads):
            out.data[i if i < start * out.row_stride else i + (stop - start) * out.row_stride] = 0


class ZeroGaps(NamedTuple):
    """The Step."""

    problem: Problem
    workspace: None = None

    def estimate(self, chip: Chip) -> Estimate:
        return Estimate(LAUNCH)

    def launch(self, chip: Chip) -> Launch:
        groups = GroupScheduler(1, 1, 1, 1)
        tiling = groups.tiling(replace(self.problem, n=1), chip.sm_count)
        return Launch(Gaps(groups), (tiling, strided(self.problem.out)), chip.sm_count)
