"""mbarrier pipelines: rings of stages that a producer fills and consumers empty."""

from dataclasses import dataclass, field
from typing import NamedTuple

from numba import cuda

from ..isa import barriers, clusters
from ..jit import device, divide, int32

BARRIER_BYTES = 8


class PipelineState(NamedTuple):
    """A place in a ring of stages. `phase` flips on each lap."""

    stage: int
    phase: int


@device
def advanced(state: PipelineState, stages: int) -> PipelineState:
    if state.stage == stages - 1:
        return PipelineState(int32(0), int32(state.phase ^ 1))
    return PipelineState(int32(state.stage + 1), state.phase)


@dataclass(frozen=True)
class Ring:
    """The two mbarriers of each stage. The producer completes `full`, on which the consumers wait.

    The consumers complete `empty`, on which the producer waits. `shared` is the address of the block's shared memory.
    """

    stages: int
    barriers_at: int
    readers: int  # the arrivals that complete `empty`
    cluster: int
    writers: int = field(default=1, kw_only=True)  # the arrivals that complete `full`

    @property
    def end(self) -> int:
        return self.barriers_at + 2 * self.stages * BARRIER_BYTES

    @device
    def full(self, shared: int, stage: int) -> int:
        return int32(shared + self.barriers_at + 2 * stage * BARRIER_BYTES)

    @device
    def empty(self, shared: int, stage: int) -> int:
        return int32(shared + self.barriers_at + (2 * stage + 1) * BARRIER_BYTES)

    @device
    def init(self, shared: int) -> None:
        """Every thread calls this, and then passes a barrier of the whole cluster."""
        if cuda.threadIdx.x == 0:
            for stage in range(self.stages):
                barriers.init(self.full(shared, stage), self.writers)
                barriers.init(self.empty(shared, stage), self.readers)
            barriers.fence_init()

    @device
    def advance(self, state: PipelineState) -> PipelineState:
        return advanced(state, int32(self.stages))

    @device
    def ahead(self, state: PipelineState, count: int) -> PipelineState:
        laps, stage = divide(int32(state.stage + count), int32(self.stages))
        return PipelineState(stage, int32(state.phase ^ laps & 1))

    @device
    def consumer_wait(self, shared: int, state: PipelineState) -> None:
        barriers.wait(self.full(shared, state.stage), state.phase)

    @device
    def wait_until_empty(self, shared: int, state: PipelineState) -> None:
        barriers.wait(self.empty(shared, state.stage), state.phase ^ 1)


@dataclass(frozen=True)
class TmaPipeline(Ring):
    """The stages in shared memory that TMA fills.

    For every stage in turn the producer calls `producer_acquire`, and each consumer warp `consumer_wait` and
    `consumer_release`. The producer's arrival and TMA's bytes complete `full`. A producer also multicasts to its peers'
    stages, so its consumers are the warps of the whole cluster.
    """

    stage_bytes: int
    splits_k: bool = False  # whether the GPU's cluster may hold several such sets of blocks, one for each share of K

    @property
    def size(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def releases_lag(self) -> bool:
        """Whether a release may arrive after the block's own consumers have ended."""
        return self.cluster > 1

    @device
    def open(self, shared: int) -> PipelineState:
        """Every thread of the cluster calls this first."""
        self.init(shared)
        cuda.syncthreads()
        if self.cluster > 1:
            clusters.sync()
        return PipelineState(int32(0), int32(0))

    @device
    def producer_acquire(self, shared: int, state: PipelineState, landing: int) -> int:
        """Wait until the stage is free. Gives the barrier on which its loads must complete, with `landing` bytes."""
        self.wait_until_empty(shared, state)
        full = self.full(shared, state.stage)
        barriers.arrive_expect_tx(full, landing)
        return full

    @device
    def consumer_release(self, shared: int, state: PipelineState) -> None:
        """Hand the stage back. A whole warp calls this, once it has finished reading."""
        lane, empty = cuda.threadIdx.x & 31, self.empty(shared, state.stage)
        if lane < self.cluster:
            if self.cluster > 1:
                clusters.arrive(empty, lane | clusters.rank() & -self.cluster if self.splits_k else lane)
            else:
                barriers.arrive(empty)

    @device
    def skip(self, shared: int, state: PipelineState, count: int) -> PipelineState:
        """A consumer lets `count` stages go by unread."""
        for _ in range(count):
            self.consumer_wait(shared, state)
            barriers.sync_warp()  # a lane that lagged could else miss a whole phase
            self.consumer_release(shared, state)
            state = self.advance(state)
        return state

    @device
    def producer_tail(self, shared: int, state: PipelineState, stages: int) -> None:
        """The producer calls this last, so that its block outlives the releases that are sent to its `stages`."""
        if self.releases_lag:
            for _ in range(stages):
                self.wait_until_empty(shared, state)
                state = advanced(state, stages)
