"""Cluster split-K: the blocks of a cluster share out a tile's K, and add up through distributed shared memory (DSMEM).

Only the last wave is split: all of a small product, or the tiles of a large one that would leave most SMs idle. A block
waits for none but those of its own cluster, which the GPU starts together, so it cannot hang.

The blocks of a share may multicast too. They have consecutive ranks, and each has its own tile of the cluster tile.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ..isa import barriers, clusters, moves
from ..jit import device, divide, int32, registers, reinterpret, unroll
from ..tensors.indexing import Tile
from ..tiles.kinds import VECTOR_BYTES
from ..tiles.pipeline import BARRIER_BYTES
from .tile_scheduler import TileScheduler, Tiling

WARP_BYTES = 32 * 4  # an accumulator from each lane


class Shares(NamedTuple):
    whole: int  # the count of whole cluster tiles, which come first. The rest are shares of one.
    sharers: int  # the shares that a cluster takes


class ClusterSplitKScheduler(TileScheduler):
    """Numbers the shares of a tile consecutively, so that they fall to one cluster, and are its last work."""

    @device
    def locate(self, tiling: Tiling, cluster_tile: Any, rank: int) -> Tile:
        whole, sharers = tiling.shares
        if cluster_tile >= whole:
            cluster_tile = int32(whole + divide(int32(cluster_tile - whole), sharers)[0])
        return self.tile(tiling, cluster_tile, int32(rank & self.cluster - 1))

    @device
    def k_range(self, tiling: Tiling, cluster_tile: Any, tile: Tile, steps: int) -> tuple[int, int]:
        whole, sharers = tiling.shares
        share, shares = (tile.batch[0], tiling.batch[0]) if self.splits_k else (int32(0), int32(1))
        if cluster_tile >= whole:
            in_cluster = divide(clusters.rank(), int32(self.cluster))[0]
            share, shares = int32(share * sharers + in_cluster), int32(shares * sharers)
        return self.k_share(share, shares, steps)


@dataclass(frozen=True)
class ClusterSplitK:
    """Adds up the shares. Each strip of the tile has an owner block, and the others' accumulators land in its stages.

    Each block has the mbarrier `drained`, at which every warp of the tile says that it has read its last stage; and
    `landed` for each warp, which counts the bytes that are sent to it.
    """

    warps: int
    count: int  # of accumulators in a thread
    number: Any
    barriers_at: int
    pairs: bool  # whether at most two blocks share a tile
    spacing: int  # from the rank of one of them to that of the next

    @staticmethod
    def barrier_bytes(warps: int) -> int:
        return (1 + warps) * BARRIER_BYTES

    @staticmethod
    def landing_bytes(warps: int, count: int, blocks: int) -> int:
        """The most bytes that one block is sent."""
        return -(-warps // blocks) * (blocks - 1) * count * WARP_BYTES

    @property
    def end(self) -> int:
        return self.barriers_at + self.barrier_bytes(self.warps)

    @property
    def strip_bytes(self) -> int:
        return self.count * WARP_BYTES

    @property
    def chunk(self) -> int:
        """How many more accumulators there are registers to spare for."""
        return self.count if self.count <= 64 else math.gcd(self.count, 16)

    @device
    def drained(self, shared: int) -> int:
        return int32(shared + self.barriers_at)

    @device
    def landed(self, shared: int, warp: int) -> int:
        return int32(shared + self.barriers_at + (1 + warp) * BARRIER_BYTES)

    @device
    def open(self, shared: int, tiling: Tiling) -> None:
        """Every thread of the cluster calls this first."""
        if cuda.threadIdx.x == 0:
            barriers.init(self.drained(shared), self.warps * tiling.shares.sharers)
            for warp in range(self.warps):
                barriers.init(self.landed(shared, warp), 1)
            barriers.fence_init()
        clusters.sync()

    @device
    def is_shared(self, tiling: Tiling, cluster_tile: Any) -> bool:
        return cluster_tile >= tiling.shares.whole

    @device
    def landing(self, shared: int, tiling: Tiling, warp: int) -> int:
        """Where the other shares of a warp's strip land in its owner."""
        blocks = tiling.shares.sharers
        return int32(shared + divide(warp, blocks)[0] * (blocks - 1) * self.strip_bytes)

    @device
    def reduce(self, acc: Any, shared: int, tiling: Tiling, cluster_tile: Any, warp: int, width: int) -> bool:
        """Tells whether this warp now has the whole sum of its strip of `width` columns. If not, a peer has."""
        if not self.is_shared(tiling, cluster_tile):
            return True
        blocks, (share, lowest) = tiling.shares.sharers, divide(clusters.rank(), int32(self.spacing))
        lane, owner = barriers.lane(), divide(warp, blocks)[1]
        if lane < blocks:
            clusters.release(self.drained(shared), lowest + lane * self.spacing)
        clusters.acquire(self.drained(shared), 0)
        first, landed = int32(self.landing(shared, tiling, warp) + lane * VECTOR_BYTES), self.landed(shared, warp)
        if share != owner:
            rank = int32(lowest + owner * self.spacing)
            to = clusters.address_in(first + (share - (share > owner)) * self.strip_bytes, rank)
            landed = int32(clusters.address_in(landed, rank))
            for i in unroll(0, self.count, 4):
                if i // 8 * 16 < width:
                    self.send(acc, i, to, landed)
            return False
        if lane == 0:
            barriers.arrive_expect_tx(landed, (blocks - 1) * width * (WARP_BYTES // 2))
        clusters.acquire(landed, 0)
        # The shares are added in the order of K, so that a row's bits do not depend on which block owns it.
        start = int32(0)
        if not self.pairs:  # noqa: SIM102  (it is folded, and two shares commute)
            if share > 1:
                start = share
                for i in unroll(0, self.count, self.chunk):
                    self.add_earlier(acc, i, first, share)
        for slot in range(start, int32(blocks - 1)):
            for i in unroll(0, self.count, 4):
                self.add(acc, i, int32(first + slot * self.strip_bytes))
        return True

    @device
    def send(self, acc: Any, i: int, to: int, landed: int) -> None:
        vector = registers(4, self.number)
        vector[0], vector[1], vector[2], vector[3] = acc[i], acc[i + 1], acc[i + 2], acc[i + 3]
        clusters.send(vector, to + i * WARP_BYTES, landed)

    @device
    def add_earlier(self, acc: Any, i: int, first: int, share: int) -> None:
        """Adds up a chunk of the shares before this block's, and only then adds that to this block's own."""
        earlier = registers(self.chunk, self.number)
        for j in unroll(self.chunk):
            earlier[j] = -0.0
        for slot in range(share):
            for j in unroll(0, self.chunk, 4):
                self.add(earlier, j, int32(first + slot * self.strip_bytes + i * WARP_BYTES))
        for j in unroll(self.chunk):
            total = reinterpret(self.number(acc[i + j] + earlier[j]), int32)
            acc[i + j] = reinterpret(moves.opaque(total), self.number)  # else the sum may be put off, and spill

    @device
    def add(self, acc: Any, i: int, source: int) -> None:
        vector = registers(4, self.number)
        moves.load(vector, source + i * WARP_BYTES, 1, "shared", "v4.b32")
        for j in unroll(4):
            acc[i + j] += vector[j]


@dataclass(frozen=True)
class NoSplitK:
    """Stands in for ClusterSplitK where every tile is whole."""

    end: int

    @device
    def open(self, shared: int, tiling: Tiling) -> None:
        pass

    @device
    def reduce(self, acc: Any, shared: int, tiling: Tiling, cluster_tile: Any, warp: int, width: int) -> bool:
        return True
