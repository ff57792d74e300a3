"""Launches that an earlier one may call off, whole or tile by tile, with no word to the host."""

from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from ..core.launch import Launch, Wrapper
from ..core.problem import MASK_TILE, Operand, Problem
from ..isa import barriers, clusters
from ..jit import device, int32
from ..tensors.strided import Strided, matrix_start, strided
from .tile_scheduler import TileScheduler


@dataclass(frozen=True)
class Unless(Wrapper):
    waits: bool  # under PDL, for the grid that writes the flag

    @device
    def main(self, params: Any, flag: Any) -> None:
        if self.waits:
            clusters.grid_dependency_wait()
        if not barriers.uniform(flag[0]):
            self.program.main(params)


def unless(launch: Launch, flag: Operand) -> Launch:
    """The launch, which does nothing if the flag is set."""
    program, companion = Unless(launch.program, launch.pdl and not launch.joins), launch.companion
    arguments = *launch.arguments, strided(flag).data
    return replace(launch, program=program, arguments=arguments, companion=companion and unless(companion, flag))


@dataclass(frozen=True)
class Masked(Wrapper):
    scheduler: TileScheduler
    waits: bool

    @device
    def main(self, params: Any, mask: Strided) -> None:
        tile = self.scheduler.locate(params.tiling, int32(cuda.blockIdx.x), int32(0))
        within = tile.row // MASK_TILE * mask.row_stride + tile.col // MASK_TILE * mask.col_stride
        if self.waits:
            clusters.grid_dependency_wait()
        if barriers.uniform(mask.data[matrix_start(mask, tile.batch) + within]):
            self.program.main(params)


def masked(launch: Launch, scheduler: Any, problem: Problem) -> Launch:
    """Keeps a launch to the problem's mask, if it has one. Each block must have one tile, which divides the mask's."""
    if not problem.mask:
        return launch
    program = Masked(launch.program, scheduler, launch.pdl)
    return replace(launch, program=program, arguments=(*launch.arguments, strided(problem.mask)))
