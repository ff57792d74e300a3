"""Rings of stages that one role of a block fills and another empties, and the ring that TMA fills."""

from dataclasses import dataclass
from typing import NamedTuple

from numba import cuda

from ..isa import barriers, clusters
from ..jit import device, int32

BARRIER_BYTES = 8


class PipelineState(NamedTuple):
    """A place in a ring. `phase` flips on each lap."""

    stage: int
    phase: int


@dataclass(frozen=True)
class Ring:
    """Each stage has two mbarriers. Its writer completes `full`, on which its readers wait.

    They complete `empty`, on which the writer waits. `shared` is the address of the block's shared memory.
    """

    stages: int
    barriers_at: int
    readers: int  # the arrivals that complete `empty`
    cluster: int

    @property
    def end(self) -> int:
        return self.barriers_at + 2 * self.stages * BARRIER_BYTES

    @device
    def full(self, shared: int, stage: int) -> int:
        return int32(shared + self.barriers_at + stage * BARRIER_BYTES)

    @device
    def empty(self, shared: int, stage: int) -> int:
        return int32(shared + self.barriers_at + (self.stages + stage) * BARRIER_BYTES)

    @device
    def init(self, shared: int) -> None:
        """Every thread calls this, and then passes a barrier of the whole cluster."""
        if cuda.threadIdx.x == 0:
            for stage in range(self.stages):
                barriers.init(self.full(shared, stage), 1)
                barriers.init(self.empty(shared, stage), self.readers)
            barriers.fence_init()

    @device
    def advance(self, state: PipelineState) -> PipelineState:
        if state.stage == self.stages - 1:
            return PipelineState(int32(0), int32(state.phase ^ 1))
        return PipelineState(int32(state.stage + 1), state.phase)

    @device
    def consumer_wait(self, shared: int, state: PipelineState) -> None:
        barriers.wait(self.full(shared, state.stage), state.phase)

    @device
    def wait_until_empty(self, shared: int, state: PipelineState) -> None:
        barriers.wait(self.empty(shared, state.stage), state.phase ^ 1)


@dataclass(frozen=True)
class Pipeline(Ring):
    """Stages in shared memory. The loader calls `acquire` and each reader `wait` and `release`, for every slot in turn.

    The loader's arrival and TMA's bytes complete `full`. A loader also writes to its peers' stages, so its readers
    are the warps of the whole cluster.
    """

    stage_bytes: int

    @property
    def size(self) -> int:
        return self.stages * self.stage_bytes

    @property
    def releases_lag(self) -> bool:
        """Whether one may come after the block's own readers have ended."""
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
        """Called by a whole warp, once it has finished reading the stage."""
        lane, empty = cuda.threadIdx.x & 31, self.empty(shared, state.stage)
        if lane < self.cluster:
            if self.cluster > 1:
                clusters.arrive(empty, lane)
            else:
                barriers.arrive(empty)

    @device
    def skip(self, shared: int, state: PipelineState, count: int) -> PipelineState:
        """A reader lets stages go by unread."""
        for _ in range(count):
            self.consumer_wait(shared, state)
            barriers.sync_warp()  # a lane that lagged could else miss a whole phase
            self.consumer_release(shared, state)
            state = self.advance(state)
        return state

    @device
    def producer_tail(self, shared: int, state: PipelineState) -> None:
        """The loader calls this last, so that its block outlives the releases that are sent to it."""
        if self.releases_lag:
            for _ in range(self.stages):
                self.wait_until_empty(shared, state)
                state = self.advance(state)
