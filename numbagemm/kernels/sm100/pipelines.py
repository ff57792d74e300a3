"""The two pipelines of the Blackwell kernel: its stages in shared memory, and its accumulators in tensor memory.

In a pair of blocks the first one multiplies for both. So it alone hears that stages are full and accumulators empty,
and it tells both blocks the reverse.
"""

from dataclasses import dataclass

from numba import cuda

from ...isa import barriers, clusters, moves, tcgen05
from ...jit import device, int32, registers, uint32
from ...tiles.pipeline import PipelineState, Ring, TmaPipeline

BOTH_BLOCKS = 0b11
ADDRESS_BYTES = 4


@device
def arrive_when_done(barrier: int, blocks: int) -> None:
    """Arrive on `barrier` in each block, once all the products that this thread has started are done."""
    if blocks > 1:
        tcgen05.commit_pair(barrier, BOTH_BLOCKS)
    else:
        tcgen05.commit(barrier)


@dataclass(frozen=True)
class Stages(TmaPipeline):
    """The stages, whose one consumer is the tensor core."""

    releases_lag = True

    @device
    def producer_acquire(self, shared: int, state: PipelineState, landing: int) -> int:
        self.wait_until_empty(shared, state)
        full = self.full(shared, state.stage)
        if self.cluster == 1 or clusters.rank() == 0:
            barriers.arrive_expect_tx(full, self.cluster * landing)
        return int32(clusters.address_in(full, 0)) if self.cluster > 1 else full

    @device
    def consumer_release(self, shared: int, state: PipelineState) -> None:
        arrive_when_done(self.empty(shared, state.stage), self.cluster)


@dataclass(frozen=True)
class Accumulators(Ring):
    """The MMA thread is their producer, and the epilogue warps are their consumers.

    `base` is the address of the accumulators in tensor memory, which the block learns through the word after the
    barriers.
    """

    width: int

    @property
    def columns(self) -> int:
        return 1 << (self.stages * self.width - 1).bit_length()

    @device
    def allocate(self, shared: int, warp: int) -> int:
        """Every thread calls this, once its whole cluster is known to run. Gives `base`."""
        if warp == 0:
            tcgen05.allocate(shared + self.end, self.columns, self.cluster)
            tcgen05.relinquish(self.cluster)
        tcgen05.fence_before_sync()
        cuda.syncthreads()
        if self.cluster > 1:
            clusters.sync()  # the peer has its columns too
        tcgen05.fence_after_sync()
        base = registers(1, uint32)
        moves.load(base, shared + self.end, 1, "shared", "b32")
        return int32(base[0])

    @device
    def producer_acquire(self, shared: int, base: int, state: PipelineState) -> int:
        """Wait until the accumulator has been read. Gives its address."""
        self.wait_until_empty(shared, state)
        tcgen05.fence_after_sync()
        return int32(base + state.stage * self.width)

    @device
    def producer_commit(self, shared: int, state: PipelineState) -> None:
        arrive_when_done(self.full(shared, state.stage), self.cluster)

    @device
    def consumer_take(self, shared: int, base: int, state: PipelineState) -> int:
        """Wait until the accumulator is complete. Gives its address."""
        self.consumer_wait(shared, state)
        tcgen05.fence_after_sync()
        return int32(base + state.stage * self.width)

    @device
    def consumer_release(self, shared: int, state: PipelineState) -> None:
        """Hand the accumulator back. A whole warp calls this, once its loads are done."""
        tcgen05.fence_before_sync()
        barriers.sync_warp()
        if barriers.elect():
            if self.cluster > 1:
                clusters.arrive(self.empty(shared, state.stage), 0)
            else:
                barriers.arrive(self.empty(shared, state.stage))

    @device
    def free(self, base: int, warp: int) -> None:
        """Every thread calls this last. Neither block of a pair ends while the other may still signal it."""
        tcgen05.fence_before_sync()
        barriers.sync_warp()
        if self.cluster > 1:
            clusters.sync_memory()
        else:
            cuda.syncthreads()
        if warp == 0:
            tcgen05.fence_after_sync()
            tcgen05.free(base, self.columns, self.cluster)
