"""The store of a complex result."""

from dataclasses import dataclass
from typing import Any

from ...isa import barriers
from ...jit import device, float32, int32
from ...tensors.indexing import Tile
from ..direct_store import DirectStore
from .converting import StoreParams
from .sending import Unstaged


@dataclass(frozen=True)
class Strip:
    """Where a thread's accumulators lie in its warp's 16 rows, as runs of two."""

    width: int

    @property
    def runs(self) -> int:
        return self.width // 4

    @device
    def place(self, run: int) -> tuple[int, int]:
        lane = barriers.lane()
        return int32((lane >> 2) + 8 * (run & 1)), int32(8 * (run >> 1) + 2 * (lane & 3))


class ComplexStore(Unstaged):
    """Stores complex elements straight from the registers, as their products take so much longer than their stores."""

    @property
    def direct(self) -> DirectStore:
        return DirectStore(Strip(self.width), float32, self.epilogue, self.codec)

    @device
    def prefetch(self, params: StoreParams, strip: Tile) -> None:
        pass

    @device
    def convert(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile) -> None:
        self.direct.store(acc, params.array, strip, self.clipped(params, strip).last_col, params.epilogue, state)
        barriers.sync_warp()
