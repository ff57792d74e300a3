"""The offsets of the groups as one panel of a grouped product sees them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ...core.chip import Chip
from ...core.cost import LAUNCH, Estimate
from ...core.launch import Launch, Pointer, Workspace
from ...core.problem import Operand
from ...core.tracing import as_int64
from ...jit import device, int64
from ...tensors.strided import Strided, strided

SHIFTED = "offsets of a panel"


@dataclass(frozen=True)
class Shift:
    name = "groups"
    threads = 1

    @device
    def main(self, offsets: Strided, shifted: Any, first: int, groups: int, start: int) -> None:
        """No offset falls below one before it, as in the tile scheduler, which will clamp them to the panel's end."""
        reached = start
        for i in range(first + groups + 1):
            reached = max(reached, int64(offsets.data[i * offsets.row_stride]))
            if i >= first:
                shifted[i - first] = reached - start


class ShiftOffsets(NamedTuple):
    """The Step for so many `groups` from the `first`, in a panel whose rows, or whose K, begin at `start`."""

    offsets: Operand
    first: int
    groups: int
    start: int

    @staticmethod
    def result(offsets: Operand) -> Operand:
        return replace(offsets, name=SHIFTED, row_stride=1, aligned=True, offset=0)

    @property
    def workspace(self) -> Workspace:
        return Workspace(SHIFTED, (self.groups + 1) * self.offsets.dtype.itemsize)

    def estimate(self, chip: Chip) -> Estimate:
        return Estimate(LAUNCH)

    def launch(self, chip: Chip) -> Launch:
        arrays = strided(self.offsets), Pointer(SHIFTED, self.offsets.dtype)
        return Launch(Shift(), (*arrays, *map(as_int64, (self.first, self.groups, self.start))), 1, output=SHIFTED)
