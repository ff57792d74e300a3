"""The guard: it rejects each tile with an element whose error is not proved to be within that of a float64 sum.

Rounding moves a scaled number by at most 1/2. By Cauchy and Schwarz, an element with n terms that are not zero then
moves by at most `sqrt(n) * (norm(row) + norm(column)) / 2`. The product of the magnitudes bounds `abs(a) @ abs(b)` from
below. Where it reaches the thresholds, that error is therefore within `sqrt(n) * 2**-53 * abs(a) @ abs(b)`.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....collective.pdl import with_pdl_on
from ....core.chip import Chip
from ....core.cost import LAUNCH, Estimate
from ....core.dtypes import INT32
from ....core.launch import Launch, Workspace
from ....core.problem import MASK_TILE
from ....core.tracing import as_int32
from ....isa import moves
from ....jit import device, divide, float32, int32, int64, pointer, registers, reinterpret, unroll
from ....tensors.strided import Strided, matrix_start, strided
from ....tiles.kinds import WARP
from .layout import THREADS, Products, streaming

SPAN = MASK_TILE // WARP  # the columns of a thread
WARPS = THREADS // WARP


class GuardParams(NamedTuple):
    magnitudes: Strided
    by_row: Strided  # the thresholds
    by_col: Strided
    rejected: Any
    m: int
    n: int
    tile_shape: tuple[int, int]


@dataclass(frozen=True)
class CheckTiles:
    """A block takes a tile."""

    triangle: bool

    name = "guard"
    threads = THREADS

    @device
    def main(self, params: GuardParams) -> None:
        rest, across = divide(int32(cuda.blockIdx.x), params.tile_shape[1])
        matrix, down = divide(rest, params.tile_shape[0])
        warp, lane = divide(int32(cuda.threadIdx.x), int32(WARP))
        col, by_col, fails = int32(across * MASK_TILE + lane * SPAN), registers(SPAN, float32), False
        self.load(by_col, params.by_col, matrix_start(params.by_col, (matrix,)) + col, col < params.n)
        for row in unroll(0, MASK_TILE, WARPS):
            fails |= self.fails(params, matrix, int32(down * MASK_TILE + warp + row), col, by_col)
        rejected = cuda.syncthreads_or(int32(fails))
        if cuda.threadIdx.x == 0:
            params.rejected[cuda.blockIdx.x] = rejected != 0

    @device
    def fails(self, params: GuardParams, matrix: int, row: int, col: int, by_col: Any) -> bool:
        """Whether any of SPAN elements does. A threshold that is NaN fails."""
        cols = int32((row + 1 if self.triangle else params.n) - col if row < params.m else 0)
        source, bounds, fails = params.magnitudes, registers(SPAN, int32), False
        self.load(
            bounds, source, matrix_start(source, (int32(0), int32(0), matrix)) + row * source.row_stride + col, cols > 0
        )
        by_row = params.by_row.data[matrix_start(params.by_row, (matrix,)) + min(row, params.m - 1)]
        for i in unroll(SPAN):
            fails |= (i < cols) & (not float32(bounds[i]) >= by_row + by_col[i])
        return fails

    @device
    def load(self, vector: Any, source: Strided, at: int, wanted: bool) -> None:
        vector[0] = vector[1] = vector[2] = vector[3] = 0
        moves.load(vector, reinterpret(source.data, int64) + 4 * at, wanted, "global", "v4.b32")


class Guard(NamedTuple):
    """The Step that tests each tile."""

    products: Products

    @property
    def workspace(self) -> Workspace:
        return self.products.verdicts

    def estimate(self, chip: Chip) -> Estimate:
        return streaming(chip, INT32.itemsize * self.products.elements)

    def launch(self, chip: Chip) -> Launch:
        products, (problem, a, b) = self.products, self.products
        arrays = *map(strided, (products.magnitudes, a.thresholds, b.thresholds)), strided(products.rejected).data
        sizes = as_int32(problem.m), as_int32(problem.n), tuple(map(as_int32, products.tile_shape))
        params = GuardParams._make((*arrays, *sizes))
        launch = Launch(CheckTiles(problem.triangle), (params,), products.tiles, output=self.workspace.name)
        return with_pdl_on(launch, chip)


class TallyParams(NamedTuple):
    rejected: Any  # and after those, whether the product is abandoned
    tiles: int
    too_many: int


@dataclass(frozen=True)
class CountTiles:
    name = "tally"
    threads = THREADS

    @device
    def main(self, params: TallyParams) -> None:
        counts, thread = pointer(cuda.shared.array(THREADS, np.int32)), int32(cuda.threadIdx.x)
        own = total = int32(0)
        for tile in range(thread, params.tiles, THREADS):
            own = int32(own + params.rejected[tile])
        counts[thread] = own
        cuda.syncthreads()
        for i in range(min(params.tiles, THREADS)):
            total = int32(total + counts[i])
        if thread == 0:
            params.rejected[params.tiles] = total >= params.too_many
        if total >= params.too_many:
            for tile in range(thread, params.tiles, THREADS):
                params.rejected[tile] = 1


class Tally(NamedTuple):
    """The Step that abandons the residues if so large a `share` of the tiles is rejected."""

    products: Products
    share: float
    workspace: None = None

    def estimate(self, chip: Chip) -> Estimate:
        return Estimate(LAUNCH)

    def launch(self, chip: Chip) -> Launch:
        products = self.products
        too_many = math.ceil(self.share * products.problem.tiles(MASK_TILE, MASK_TILE))
        params = TallyParams(strided(products.rejected).data, as_int32(products.tiles), as_int32(too_many))
        return with_pdl_on(Launch(CountTiles(), (params,), 1, output=products.verdicts.name), chip)
