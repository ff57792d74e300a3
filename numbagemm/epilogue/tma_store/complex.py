"""The store of a complex result."""

from typing import Any

from ...isa import barriers
from ...jit import device, float32
from ...tensors.indexing import Tile
from ...tiles.strips import Strip
from ..direct_store import DirectStore
from .converting import StoreParams
from .sending import Unstaged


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
