"""Stages of `a` and `b` in shared memory, for the kernels that read them into registers."""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from ... import tiles
from ...jit import device, int32
from ...tensors.indexing import Tile
from ..requirements import require
from .config import Blocking
from .frame import Frame
from .matrix import Matrix
from .params import MmaParams


def shared_bytes(config: Blocking, stages: int) -> int:
    """The shared memory for the stages, which a 16-bit result takes over after the mainloop."""
    return 2 * max(stages * (config.tile_m + config.tile_n) * config.tile_k, config.tile_m * config.tile_n)


@dataclass(frozen=True)
class Staged(Blocking):
    stages: int

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self, "stages", range(2, 9), "2 to 8")


@dataclass(frozen=True)
class Stages:
    """The stages. Each operand keeps the order that it has in global memory, and ldmatrix transposes it if need be."""

    frame: Frame
    depth: int  # of a slice: the K of one tensor-core instruction

    def _tile(self, matrix: Matrix, rows: int, cols: int) -> tiles.SharedTile:
        return tiles.SharedTile(matrix.dtype, (rows, cols), self.frame.config.acc.warps, order=matrix.order)

    @property
    def a(self) -> tiles.SharedTile:
        return self._tile(self.frame.a, self.frame.config.tile_m, self.frame.config.tile_k)

    @property
    def b(self) -> tiles.SharedTile:
        return self._tile(self.frame.b, self.frame.config.tile_k, self.frame.config.tile_n)

    @property
    def out(self) -> tiles.SharedTile:
        return self._tile(self.frame.out, self.frame.config.tile_m, self.frame.config.tile_n)

    @property
    def fragments(self) -> tuple[tiles.RegisterTile, tiles.RegisterTile]:
        return self.frame.config.operands(self.frame.a.dtype, self.depth)

    @property
    def slices(self) -> int:
        return self.frame.config.tile_k // self.depth

    @device
    def at(self, stage: int) -> tuple[Any, Any]:
        start = int32(stage * (self.a.nbytes + self.b.nbytes))
        return self.a.at(start), self.b.at(int32(start + self.a.nbytes))

    @device
    def zeros(self) -> tuple[Any, Any]:
        return self.fragments[0].full(0), self.fragments[1].full(0)

    @device
    def load(self, stage: tuple[Any, Any], i: int) -> tuple[Any, Any]:
        """Slice `i` of both operands, in registers."""
        a = self.fragments[0]._load_factor(tiles.split(stage[0], self.a.shape[0], self.depth)[0, i])
        return a, self.fragments[1]._load_factor(tiles.split(stage[1], self.depth, self.b.shape[1])[i, 0])

    @device
    def store(self, acc: Any, params: MmaParams, tile: Tile, out: Any) -> None:
        """Apply the epilogue and store.

        A thread's two 16-bit results would fill only half a sector, so a 16-bit tile first gathers where the stages
        were.
        """
        if self.frame.out.dtype.itemsize == 2:
            if self.frame.stashes(acc, params):
                return
            result, gathered = self.frame.result(acc, params, tile), self.out.at(0)
            cuda.syncthreads()
            tiles.store(result, gathered)
            cuda.syncthreads()
            tiles.copy(gathered, out)
        else:
            self.frame.store(acc, params, tile, out)
