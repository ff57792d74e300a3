"""The store of a 16-bit result whose columns are contiguous."""

from typing import Any

from numba import cuda

from ...core.launch import Mapped
from ...core.problem import Problem
from ...core.tensor_map import TMA_ALIGNMENT
from ...isa import barriers, stmatrix
from ...jit import device, divide, int32, int64, reinterpret, unroll
from ...tensors.indexing import Tile
from ...tensors.strided import matrix_start
from ...tensors.tma import SECTOR, mapped
from ...tiles.strips import STRIP_ROWS
from ...tiles.swizzle import swizzled_offset
from .converting import StoreParams
from .sending import TmaStore


class TransposedStore(TmaStore):
    """stmatrix transposes, and a column leaves as one sector."""

    transposes = True

    def tensor_map(self, problem: Problem) -> Mapped:
        return mapped(problem.out.transposed, problem.batch, problem.n, problem.m, (self.chunk_cols, STRIP_ROWS))

    @device
    def stage(self, words: Any, i: int, buffer: int, byte: int) -> None:
        lane = cuda.threadIdx.x & 31
        address = buffer + STRIP_ROWS * byte + swizzled_offset(lane & 7 | lane >> 1 & 8, 2 * (lane & 8), SECTOR)
        stmatrix.store_four_transposed(address, words[i], words[i + 1], words[i + 2], words[i + 3])

    @device
    def copy_out(self, buffer: int, params: StoreParams, strip: Tile, left: int) -> None:
        barriers.sync_warp()
        out, (col, half) = params.array, divide(barriers.lane(), int32(2))
        row, source = int32(strip.row + 8 * half), int32(buffer + swizzled_offset(col, TMA_ALIGNMENT * half, SECTOR))
        first = matrix_start(out, strip.batch) + row + (left + col) * out.col_stride
        cols = int32(params.last_col + 1 - left - col if row < strip.stop else 0)
        for across in unroll(0, self.chunk_cols, 16):
            address = reinterpret(out.data, int64) + (first + across * out.col_stride) * 2
            self.copy_run(int32(source + across * SECTOR), address, int32(across) < cols)
