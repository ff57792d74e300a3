"""The Hopper kernel's Configs."""

from dataclasses import dataclass

from ...collective.cluster_split_k import ClusterSplitK
from ...collective.pipeline import BARRIER_BYTES
from ...collective.requirements import require
from ...collective.tma_operands import DEPTH_BYTES
from ...core.chip import SHARED_KIBIBYTES
from ...core.tensor_map import SWIZZLES
from ...epilogue.tma_store import STRIP_ROWS

SHARED_BYTES = SHARED_KIBIBYTES[9, 0] * 1024


@dataclass(frozen=True)
class Config:
    tile_m: int
    tile_n: int
    stages: int
    cluster: tuple[int, int] = (1, 1)  # blocks down and across, which multicast the operand they share
    persistent: bool = True  # else there is a block for each tile, or for each share of one
    split: int = 1  # the most blocks that share the K of a tile in the last wave
    partials: bool = False  # whether to split K further, through scratch memory, until the GPU is full
    swap: bool = False  # whether to compute the transpose, so that few rows become a narrow tile's columns

    tag = "Config"

    def __post_init__(self) -> None:
        require(self, "tile_m", (64, 128, 192), "64, 128 or 192")
        widest = 192 if self.tile_m == 192 else 256
        require(self, "tile_n", range(16, widest + 1, 16), f"a multiple of 16 up to {widest}")
        require(self, "cluster", ((1, 1), (2, 1), (1, 2)), "(1, 1), (2, 1) or (1, 2)")
        require(self, "split", (1, 2, 4, 8), "1, 2, 4 or 8")
        if self.split > 1:
            require(self, "cluster", ((1, 1),), "(1, 1), as K is split")
        room = SHARED_BYTES - self.tile_m * max(SWIZZLES) - self.split_k_bytes  # less one store buffer for each warp
        most = room // (self.stage_bytes + 2 * BARRIER_BYTES)
        least = max(1, -(-ClusterSplitK.landing_bytes(self.warps, self.tile_n // 2, self.split) // self.stage_bytes))
        require(self, "stages", range(least, most + 1), f"{least} to {most}, which fit shared memory with this tile")

    @property
    def splits(self) -> bool:
        return self.split > 1 or self.partials

    @property
    def multicasts(self) -> bool:
        return self.cluster != (1, 1)

    @property
    def warps(self) -> int:
        """That multiply."""
        return self.tile_m // STRIP_ROWS

    @property
    def stage_bytes(self) -> int:
        return (self.tile_m + self.tile_n) * DEPTH_BYTES

    @property
    def split_k_bytes(self) -> int:
        return ClusterSplitK.barrier_bytes(self.warps) * (self.split > 1)


DOWN, ACROSS = (2, 1), (1, 2)
CONFIGS = (
    Config(128, 256, 4),
    Config(128, 256, 4, DOWN),
    Config(128, 224, 4),
    Config(128, 192, 5),
    Config(128, 192, 5, DOWN),
    Config(128, 176, 5),
    Config(128, 128, 6, DOWN),
    Config(128, 96, 7),
    Config(128, 96, 7, DOWN),
    Config(192, 128, 5, ACROSS),
    Config(192, 96, 5),
    Config(64, 128, 8),
    Config(64, 128, 8, DOWN),
    Config(64, 96, 10, DOWN),
    Config(64, 48, 14),
    Config(64, 32, 16),
    Config(64, 64, 12, DOWN),
    Config(64, 64, 12),
)
SPLIT_CONFIGS = (
    Config(192, 192, 4, split=2),
    Config(128, 256, 4, split=4),
    Config(128, 224, 4, split=2),
    Config(128, 128, 6, split=4),
    Config(128, 96, 7, split=8),
    Config(128, 64, 8, split=2),
    Config(64, 128, 8, split=4),
    Config(64, 64, 12, split=4),
    Config(64, 16, 16, split=8),
    Config(64, 16, 16, split=2, swap=True),
    Config(64, 32, 16, split=8, swap=True),
    Config(128, 64, 8, partials=True),
    Config(64, 64, 12, partials=True),
)
PIECES_CONFIGS = (Config(128, 128, 6, DOWN), Config(128, 128, 6), Config(128, 64, 8), Config(64, 64, 12))
