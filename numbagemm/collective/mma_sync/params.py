"""The parameters of a kernel that is built from `tiles`."""

from typing import Any, NamedTuple

from ...tensors.strided import Strided
from ..tile_scheduler import Tiling


class MmaParams(NamedTuple):
    a: Strided
    b: Strided
    out: Strided
    n: int
    k: int
    tiling: Tiling
    epilogue: Any  # its arguments, or the ReducerParams
    block_scales: tuple[Any, ...]
    handle: Any = ()  # the scheduler's, of a tile in a run
    stash: Any = ()  # a Stash, if there is a gate


class Stash(NamedTuple):
    """Where a thread keeps its accumulators of the gate, while the block makes the product with `b`."""

    words: Any
    is_filled: int
