"""The fields of the sliced kernel's Config, and the limits on them."""

import math
from dataclasses import dataclass

from ...collective.requirements import require


@dataclass(frozen=True)
class SlicedConfig:
    tile_m: int
    tile_n: int
    tile_k: int
    warps: tuple[int, int, int]  # down, across and along K
    stages: int
    split: int = 0  # the blocks of a cluster, which share the K of a tile; or 0 for as many as should be fastest

    def __post_init__(self) -> None:
        if len(self.warps) != 3 or math.prod(self.warps) not in (1, 2, 4, 8, 16):
            raise ValueError(
                f"warps={self.warps!r} does not suit this Config; use three counts that make 1, 2, 4, 8 or 16"
            )
        for name, count in ("tile_m", self.warps[0]), ("tile_n", self.warps[1]):
            require(self, name, range(8 * count, 257, 8 * count), f"a multiple of {8 * count} up to 256")
        require(self, "tile_k", [2**i for i in range(3, 9)], "a power of two from 8 to 256")
        require(self, "stages", range(2, 9), "2 to 8")
        require(self, "split", range(9), "0 to 8")

    @property
    def threads(self) -> int:
        return 32 * math.prod(self.warps)
