"""The fields of the Blackwell kernel's Config, and the limits on them."""

from dataclasses import dataclass

from ...collective.requirements import require
from ...collective.tma_operands import DEPTH_BYTES
from ...core.designs import DESIGNS
from ...core.tensor_map import SWIZZLES
from ...tiles.pipeline import BARRIER_BYTES
from ...tiles.strips import STRIP_ROWS
from .kernel import EPILOGUE_WARPS
from .pipelines import ADDRESS_BYTES
from .promotion import PARTIAL_SUMS

SHARED_BYTES = DESIGNS[10, 0].memory.shared_kibibytes * 1024
SPACE = SHARED_BYTES - 2 * PARTIAL_SUMS * BARRIER_BYTES - ADDRESS_BYTES  # for the stages and the store buffers
BLOCK_ROWS, SLAB_K = 128, DEPTH_BYTES // 2


@dataclass(frozen=True)
class BlackwellConfig:
    tile_m: int  # 256 takes a pair of blocks, whose tensor cores work as one
    tile_n: int
    tile_k: int  # in 16 bits: it counts pairs of 8-bit numbers, and halves of TF32 ones
    stages: int
    persistent: bool = True  # else there is a block, or a pair, for each tile
    swap: bool = False  # whether to compute the transpose, so that few rows become a narrow tile's columns

    def __post_init__(self) -> None:
        require(self, "tile_m", (128, 256), "128, or 256 for a pair of blocks")
        step = 16 * self.blocks
        require(self, "tile_n", range(step, 257, step), f"a multiple of {step} up to 256")
        require(self, "tile_k", (64, 128), "64 or 128")
        most = (SPACE - EPILOGUE_WARPS * STRIP_ROWS * max(SWIZZLES)) // (self.stage_bytes + 2 * BARRIER_BYTES)
        require(self, "stages", range(1, most + 1), f"1 to {most}, which fit shared memory with this tile")

    @property
    def blocks(self) -> int:
        return self.tile_m // BLOCK_ROWS

    @property
    def stage_rows(self) -> int:
        """The rows of `a` and the columns of `b` that each block loads."""
        return BLOCK_ROWS + self.tile_n // self.blocks

    @property
    def stage_bytes(self) -> int:
        """The size of a stage in each block."""
        return self.stage_rows * DEPTH_BYTES * self.tile_k // SLAB_K
