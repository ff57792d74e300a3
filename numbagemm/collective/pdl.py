"""Programmatic dependent launch (PDL) for a small kernel, which then overlaps those around it. It needs sm_90."""

from dataclasses import dataclass, replace
from typing import Any

from ..core.chip import Chip
from ..core.launch import Launch, Wrapper
from ..isa import clusters
from ..jit import device


@dataclass(frozen=True)
class WithPdl(Wrapper):
    @device
    def main(self, params: Any) -> None:
        clusters.launch_dependents()
        clusters.grid_dependency_wait()
        self.program.main(params)


def with_pdl(launch: Launch) -> Launch:
    return replace(launch, program=WithPdl(launch.program), pdl=True)


def with_pdl_on(launch: Launch, chip: Chip) -> Launch:
    """With PDL if the chip has it."""
    return with_pdl(launch) if chip.has_clusters else launch
