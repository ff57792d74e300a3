"""The sliced-K mainloop: a cp.async pipeline whose warps share out the rows, the columns and the K of each stage."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...collective.tile_scheduler import TileScheduler, Tiling
from ...isa import barriers, clusters, conversions, cp_async
from ...jit import device, divide, int32, registers, unroll
from ...tensors.indexing import Tile, even_share
from ...tensors.strided import Strided
from .cores import WarpProduct
from .gather import Gather, GatherParams
from .loads import Cursor, StagedTile


class SlicedParams(NamedTuple):
    a: Strided
    b: Strided  # with K along its rows
    tails: tuple[int, int]  # the bytes of each that come before its tail
    k: int
    split: int  # the blocks of a cluster, which share the K of a tile
    early: int  # whether the grid is so brief that it should prefetch, and let the next one start at once
    tiling: Tiling
    gather: GatherParams


@dataclass(frozen=True)
class Sliced:
    scheduler: TileScheduler
    product: WarpProduct
    gather: Gather
    warps: tuple[int, int, int]  # down, across and along K
    stages: int
    pdl: bool

    name = "sliced"

    @property
    def threads(self) -> int:
        return self.gather.threads

    @property
    def a(self) -> StagedTile:
        return self.product.a.tile

    @property
    def b(self) -> StagedTile:
        return self.product.b.tile

    @property
    def depth(self) -> int:
        return self.a.depth

    @property
    def slice_depth(self) -> int:
        return int(self.product.a.depth)

    @property
    def stride(self) -> int:
        """The K from one slice of a warp to its next."""
        return self.warps[2] * self.slice_depth

    @property
    def slices(self) -> int:
        """Of a warp, in each stage."""
        return self.depth // self.stride

    @property
    def lead(self) -> int:
        """The K by which the copies are ahead of the products."""
        return (self.stages - 1) * self.depth

    @property
    def stage_bytes(self) -> int:
        return self.a.size + self.b.size

    @device
    def main(self, params: SlicedParams) -> None:
        number, rank = int32(cuda.blockIdx.x), int32(0)
        if params.split > 1:
            number, rank = divide(number, params.split)
        self.compute_share(params, self.scheduler.numbered(params.tiling, number), rank)

    @device
    def compute(self, params: SlicedParams, handle: Any) -> None:
        self.compute_share(params, handle, int32(0))

    @device
    def compute_share(self, params: SlicedParams, handle: Any, rank: int) -> None:
        """Make the scheduler's tile `handle`, or as one block of a cluster a share of it."""
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        tile = self.scheduler.locate(params.tiling, handle, int32(0))
        start, length = self.k_range(params, tile, rank)
        thread = int32(cuda.threadIdx.x)
        a = self.a.open(params.a, tile.batch, tile.row, tile.stop, start, params.tails[0], thread)
        b = self.b.open(params.b, tile.batch, tile.col, params.gather.n, start, params.tails[1], thread)
        if self.pdl:
            if params.early:
                self.prefetch(params.tiling, tile, a, b, length)
            clusters.grid_dependency_wait()
            if params.early:
                clusters.launch_dependents()
        self.fill(shared, a, b, length)

        warp_slice, warp = divide(barriers.uniform(thread >> 5), int32(self.warps[0] * self.warps[1]))
        (down, across), lane, k = divide(warp, int32(self.warps[1])), thread & 31, warp_slice * self.slice_depth
        row, col = down * self.product.a.rows, across * self.product.b.rows
        acc = registers(4 * self.product.tiles, self.product.dtype.type)
        for i in range(4 * self.product.tiles):
            acc[i] = 0
        self.mainloop(acc, shared, a, b, length, (self.product.a.own(row, k, lane), self.product.b.own(col, k, lane)))
        if self.pdl:
            clusters.launch_dependents()
        cuda.syncthreads()  # the gathered tile takes the place of the stages
        self.gather.put(acc, shared, warp_slice, row, col, lane)
        self.gather.finish(params.gather, shared, tile, rank, params.split)

    @device
    def k_range(self, params: SlicedParams, tile: Tile, rank: int) -> tuple[int, int]:
        """The start and the length of this block's K, in whole slices but for the last."""
        share, shares = rank, params.split
        if self.scheduler.splits_k:
            share, shares = int32(tile.batch[0] * shares + rank), int32(params.tiling.batch[0] * shares)
        if shares == 1:
            return int32(0), params.k
        slices = divide(int32(params.k + (self.slice_depth - 1)), int32(self.slice_depth))[0]
        first, count = even_share(share, divide(slices, shares))
        start = int32(first * self.slice_depth)
        return start, min(int32(count * self.slice_depth), int32(params.k - start))

    @device
    def prefetch(self, tiling: Tiling, tile: Tile, a: Cursor, b: Cursor, length: int) -> None:
        """Bring the first stages into L2. The tiles that need a line take the steps in turn, as on Hopper."""
        stop = min(length, int32(self.stages * self.depth))
        k = int32(min(divide(tile.col, int32(self.b.rows))[0], self.stages) * self.depth)
        while k < stop:
            self.a.prefetching.copy(a, 0, k, int32(length - k), 0, 1)
            k = int32(k + min(tiling.cols, self.stages) * self.depth)
        k = int32(min(divide(tile.row, int32(self.a.rows))[0], self.stages) * self.depth)
        while k < stop:
            self.b.prefetching.copy(b, 0, k, int32(length - k), 0, 1)
            k = int32(k + min(tiling.rows, self.stages) * self.depth)

    @device
    def fill(self, shared: int, a: Cursor, b: Cursor, length: int) -> None:
        """Start the copies to all stages but the last."""
        k, stage = int32(0), shared
        while k < min(length, int32(self.lead)):
            self.copy(stage, a, b, k, length, 0, 1)
            cp_async.commit()
            k, stage = int32(k + self.depth), int32(stage + self.stage_bytes)
        while k < self.lead:
            cp_async.commit()
            k = int32(k + self.depth)

    @device
    def mainloop(self, acc: Any, shared: int, a: Cursor, b: Cursor, length: int, own: Any) -> None:
        """Each slice is multiplied while the next one loads, across barriers too, and while a later stage is copied."""
        left = registers(self.product.a.count, self.product.a.number)
        right = registers(self.product.b.count, self.product.b.number)
        k, current, spent = int32(0), shared, int32(shared + (self.stages - 1) * self.stage_bytes)
        self.wait_for(current, a, b)
        self.load(left, right, current, own, 0)
        while int32(k + self.lead) < length:
            for i in unroll(self.slices):
                self.copy(spent, a, b, int32(k + self.lead), length, i, self.slices)
                if i == self.slices - 1:
                    cp_async.commit()
                    current, spent = self.after(shared, current), current
                    self.wait_for(current, a, b)
                self.product.multiply(acc, left, right)
                self.load(left, right, current, own, (i + 1) % self.slices * self.stride)
            k = int32(k + self.depth)
        while k < length:  # nothing is left to copy, and K may end with any slice
            k = int32(k + self.stride)
            if k & (self.depth - 1) == 0 and k < length:
                cp_async.commit()
                current = self.after(shared, current)
                self.wait_for(current, a, b)
            self.product.multiply(acc, left, right)
            self.load(left, right, current, own, k & (self.depth - 1))

    @device
    def copy(self, stage: int, a: Cursor, b: Cursor, k: int, length: int, share: int, shares: int) -> None:
        self.a.copy(a, stage, k, int32(length - k), share, shares)
        self.b.copy(b, int32(stage + self.a.size), k, int32(length - k), shares - 1 - share, shares)
        if share == shares - 1:
            self.a.load_tail(a, stage, k, int32(length - k))
            self.b.load_tail(b, int32(stage + self.a.size), k, int32(length - k))

    @device
    def wait_for(self, stage: int, a: Cursor, b: Cursor) -> None:
        """Wait until every thread's copies to the stage have landed, and nobody reads the stage before."""
        cp_async.wait(self.stages - 2)
        self.a.realign(a, stage)
        self.b.realign(b, int32(stage + self.a.size))
        cuda.syncthreads()

    @device
    def load(self, left: Any, right: Any, stage: int, own: Any, k: int) -> None:
        self.product.a.load(left, stage, own[0], int32(k))
        self.product.b.load(right, int32(stage + self.a.size), own[1], int32(k))

    @device
    def after(self, shared: int, stage: int) -> int:
        """The address of the next stage."""
        following = int32(stage + self.stage_bytes)
        return shared if following == int32(shared + self.stages * self.stage_bytes) else following
