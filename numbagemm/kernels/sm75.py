"""`kernel="mma_turing"`: 128-bit loads, two stages in shared memory, ldmatrix and mma.m16n8k8.

sm_75 has no asynchronous copy, so the next stage waits in registers while this one is multiplied.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from numba import cuda

from ..collective.interface import Kernel
from ..collective.mma_sync.config import unpromoted_refusal, with_repacking
from ..collective.mma_sync.cost import Buffering, Costs
from ..collective.mma_sync.frame import Frame
from ..collective.mma_sync.params import MmaParams
from ..collective.mma_sync.scheduled import Scheduled, with_narrow
from ..collective.mma_sync.stages import Stages, shared_bytes
from ..core.chip import Chip
from ..core.launch import Launch
from ..core.problem import Problem
from ..jit import device, unroll
from ..tiles.copies import deposit, fetch

SLICE = 8  # the K of one instruction


@dataclass(frozen=True)
class Turing:
    frame: Frame
    stages: Stages

    name = "mma_turing"

    @property
    def threads(self) -> int:
        return self.frame.threads

    @device
    def main(self, params: MmaParams) -> None:
        tile, a, b, out = self.frame.open(params)
        stage = self.stages.at(0)
        next_a, next_b = fetch(a[0, 0], stage[0]), fetch(b[0, 0], stage[1])
        # Each slice is multiplied while the one after it loads. Before the first come zeros.
        acc, operands = self.frame.config.acc.full(0), self.stages.zeros()
        for step in range(a.shape[1]):
            # Every thread finished reading this stage, two steps ago, before it passed the last barrier.
            stage = self.stages.at(step & 1)
            deposit(next_a, stage[0])
            deposit(next_b, stage[1])
            next_a, next_b = fetch(a[0, step + 1], stage[0]), fetch(b[step + 1, 0], stage[1])
            cuda.syncthreads()  # after the loads, or ptxas puts some off until just before their use
            for i in unroll(self.stages.slices):
                following = self.stages.load(stage, i)
                acc, operands = self.frame.gemm(operands[0], operands[1], acc), following
        acc = self.frame.gemm(operands[0], operands[1], acc)
        self.stages.store(acc, params, tile, out)


@dataclass(frozen=True)
class Config(Scheduled):
    tag = "Config"
    costs = Costs(
        product=0.000662,
        read=0.00262,
        copied=0.0154,
        stall=90,
        lone_warp=0.85,
        latency=629,
        ends=720,
        element=0.05,
        element_latency=10,
    )

    @property
    def shared_bytes(self) -> int:
        return shared_bytes(self, stages=2)

    def buffering(self, problem: Problem) -> Buffering:
        fetched = (self.tile_m + self.tile_n) * self.tile_k // (2 * self.acc.warps.threads)
        return Buffering(self.tile_k, 1, self.shared_bytes, fetched + 2 * self.slice_registers(SLICE))

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        frame = Frame.of(problem, self)
        return self.placed(frame.launch(Turing(frame, Stages(frame, SLICE)), problem, chip), chip)


CONFIGS = (
    Config(128, 256, 32, (2, 4)),
    Config(128, 128, 32, (2, 2)),
    Config(128, 64, 64, (2, 2)),
    Config(64, 64, 64, (2, 2)),
)
NARROW_CONFIGS = {width: (Config(64, width, 128, (4, 1)), Config(128, width, 64, (4, 1))) for width in (16, 32, 48, 64)}


def _candidates(problem: Problem, chip: Chip) -> Sequence[Config]:
    return with_repacking(with_narrow(CONFIGS, NARROW_CONFIGS, problem), problem)


KERNEL = Kernel("mma_turing", (Config,), CONFIGS, unpromoted_refusal, _candidates, takes_residues=True)
