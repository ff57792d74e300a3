"""Lets a small kernel start while the one before it ends, and the one after it while it does. It needs sm_90."""

from dataclasses import dataclass, replace
from typing import Any

from ..isa import clusters
from ..jit import device
from ..launch import Launch


@dataclass(frozen=True)
class Early:
    program: Any

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def threads(self) -> int:
        return int(self.program.threads)

    @device
    def main(self, work: Any) -> None:
        clusters.admit_next_grid()
        clusters.wait_for_previous_grid()
        self.program.main(work)


def overlapped(launch: Launch) -> Launch:
    return replace(launch, program=Early(launch.program), early=True)
