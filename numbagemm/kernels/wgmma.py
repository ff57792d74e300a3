"""The Hopper kernel: persistent and warp-specialised, on TMA and wgmma.

In each block, one thread streams tiles of `a` and `b` through a pipeline in shared memory. One
warpgroup for each 64 rows of the tile multiplies them, and stores each tile during the next.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..dtypes import PTX_TYPES, DType
from ..isa import barriers, clusters, conversions, tma, wgmma
from ..isa.descriptors import SWIZZLES
from ..jit import device, float32, int32, registers, uint32, unroll
from ..launch import Launch
from ..parts.operands import DEPTH_BYTES, SLICE_BYTES, OperandTile, is_k_major, tma_fault
from ..parts.pipeline import BARRIER_BYTES, Pipeline, Slot
from ..parts.requirements import require, tensor_core_refusal
from ..parts.scheduler import Scheduler, Tile, Tiling
from ..parts.store import STRIP_ROWS, Store, Target, suits_tma
from ..problem import SHARED_KIBIBYTES, Chip, Operand, Problem

SHARED_BYTES = SHARED_KIBIBYTES[9, 0] * 1024
GROUP_WARPS, GROUP_ROWS = 4, 64
LOADER_REGISTERS, MULTIPLIER_REGISTERS = 40, 232  # three warpgroups start with 168 each


@dataclass(frozen=True)
class Config:
    tile_m: int
    tile_n: int
    stages: int
    cluster: tuple[int, int] = (1, 1)  # blocks down and across, which multicast the operand they share
    persistent: bool = True  # else there is a block for each tile

    def __post_init__(self) -> None:
        require(self, "tile_m", (64, 128), "64 or 128")
        require(self, "tile_n", range(16, 257, 16), "a multiple of 16 up to 256")
        require(self, "cluster", ((1, 1), (2, 1), (1, 2)), "(1, 1), (2, 1) or (1, 2)")
        room = SHARED_BYTES - self.tile_m * max(SWIZZLES)  # less one store buffer for each warp
        most = room // ((self.tile_m + self.tile_n) * DEPTH_BYTES + 2 * BARRIER_BYTES)
        require(self, "stages", range(1, most + 1), f"1 to {most}, which fit shared memory with this tile")


CONFIGS = (
    Config(128, 256, 4),
    Config(128, 256, 4, (2, 1)),
    Config(128, 224, 4),
    Config(128, 192, 5),
    Config(128, 176, 5),
    Config(128, 128, 6, (2, 1)),
    Config(64, 128, 8),
    Config(64, 64, 12),
)


class Work(NamedTuple):
    a: Any  # tensor maps
    b: Any
    target: Target
    tiling: Tiling
    steps: int  # along K, a stage each
    spacing: int  # steps from one chunk of a deferred store to the next


@dataclass(frozen=True)
class Hopper:
    """Shared memory holds the stages, then each warp's store buffers, then the barriers."""

    dtype: DType
    scheduler: Scheduler
    a: OperandTile
    b: OperandTile
    pipeline: Pipeline
    store: Store

    @property
    def threads(self) -> int:
        return 32 * (GROUP_WARPS + self.pipeline.reader_warps)

    @property
    def defers_stores(self) -> bool:
        """Only 16-bit results fit in registers beside the next tile's sums."""
        return self.store.dtype.itemsize == 2

    @device
    def main(self, work: Work) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = barriers.uniform(cuda.threadIdx.x >> 5)
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == 1 and barriers.elect():
            tma.prefetch_map(work.a)
            tma.prefetch_map(work.b)
        slot = self.pipeline.open(shared)
        # All of the above overlaps the end of the previous kernel. No array is touched before it ends.
        clusters.admit_next_grid()
        clusters.wait_for_previous_grid()
        if warp < GROUP_WARPS:
            if self.a.extent > GROUP_ROWS:
                wgmma.shrink_registers(LOADER_REGISTERS)
            if warp == 0 and barriers.elect():
                self.load(work, shared, slot, rank)
        else:
            if self.a.extent > GROUP_ROWS:
                wgmma.grow_registers(MULTIPLIER_REGISTERS)
            self.multiply(work, shared, slot, rank, int32(warp - GROUP_WARPS))

    @device
    def load(self, work: Work, shared: int, slot: Slot, rank: int) -> None:
        patch = self.scheduler.first()
        while patch < work.tiling.patches:
            tile = self.scheduler.locate(work.tiling, patch, rank)
            for step in range(work.steps):
                full = self.pipeline.acquire(shared, slot)
                stage, k = shared + slot.stage * self.pipeline.stage_bytes, step * self.a.depth
                self.a.load(stage, full, work.a, tile.row, k, tile.stack, rank)
                self.b.load(stage + self.a.size, full, work.b, tile.col, k, tile.stack, rank)
                slot = self.pipeline.advance(slot)
            patch = self.scheduler.after(patch)
        self.pipeline.close(shared, slot)

    @device
    def multiply(self, work: Work, shared: int, slot: Slot, rank: int, warp: int) -> None:
        sums, words = registers(self.b.extent // 2, float32), registers(self.store.words, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        # `words` holds the finished `strip`, of which `sent` chunks have gone. There is none yet.
        zero, chunks = int32(0), int32(self.store.chunks)
        strip, sent = Tile(zero, zero, (zero, zero, zero)), chunks
        patch = self.scheduler.first()
        while patch < work.tiling.patches:
            self.start_products(sums, shared, slot, warp, 0)
            for step in range(1, work.steps):
                slot = self.next_products(sums, shared, slot, warp)
                if self.defers_stores and sent < chunks and step >= int32(sent * work.spacing):
                    self.store.send(words, staging, work.target, strip, sent, int32(sent + 1))
                    sent = int32(sent + 1)
            if self.defers_stores and sent < chunks:
                self.store.send(words, staging, work.target, strip, sent, chunks)

            tile = self.scheduler.locate(work.tiling, patch, rank)
            strip, sent = Tile(int32(tile.row + warp * STRIP_ROWS), tile.col, tile.stack), zero
            wgmma.wait(sums, pending=0)
            self.pipeline.release(shared, slot)
            self.store.convert(sums, words, work.target, strip)
            slot, patch = self.pipeline.advance(slot), self.scheduler.after(patch)
            if not self.defers_stores or patch >= work.tiling.patches:
                self.store.send(words, staging, work.target, strip, zero, chunks)
        self.store.close()

    @device
    def start_products(self, sums: Any, shared: int, slot: Slot, warp: int, keep: int) -> None:
        """Wait for a stage and start on it. Unless `keep`, the sums start afresh."""
        self.pipeline.wait(shared, slot)
        stage = shared + slot.stage * self.pipeline.stage_bytes
        a = self.a.describe(stage, warp // GROUP_WARPS * GROUP_ROWS)
        b = self.b.describe(stage + self.a.size, 0)
        wgmma.fence()
        for i in unroll(DEPTH_BYTES // SLICE_BYTES):
            wgmma.multiply(
                sums,
                a + i * self.a.slice_step,
                b + i * self.b.slice_step,
                keep=1 if i else keep,
                n=self.b.extent,
                type=PTX_TYPES[self.dtype],
                transpose_a=not self.a.k_major,
                transpose_b=not self.b.k_major,
            )
        wgmma.commit()

    @device
    def next_products(self, sums: Any, shared: int, slot: Slot, warp: int) -> Slot:
        """Finish this stage and start the next, in the order that keeps the tensor cores busy."""
        following = self.pipeline.advance(slot)
        if self.pipeline.stages > 1:
            self.start_products(sums, shared, following, warp, 1)
            wgmma.wait(sums, pending=1)
            self.pipeline.release(shared, slot)
        else:
            wgmma.wait(sums, pending=0)
            self.pipeline.release(shared, slot)
            self.start_products(sums, shared, following, warp, 1)
        return following


def refusal(problem: Problem, chip: Chip) -> str | None:
    a, b, stack = problem.a, problem.b, problem.stack
    if chip.runs_ptx and chip.arch != "sm_90a":
        return f"it needs a Hopper GPU (sm_90a), not {chip.arch}"
    if reason := tensor_core_refusal(problem, chip):
        return reason
    for operand, rows, cols in (a, problem.m, problem.k), (b, problem.k, problem.n):
        by_rows, by_cols = tma_fault(operand, stack, rows, cols), tma_fault(operand.transposed, stack, cols, rows)
        if by_rows and by_cols:
            return f"TMA cannot address {operand.name}: {by_rows if operand.col_stride == 1 else by_cols}"
    return None


def _oriented(problem: Problem) -> Problem:
    """Stores run along rows, so a column-major result is computed as its transpose."""
    by_columns = suits_tma(problem.transposed) or problem.out.row_stride == 1 != problem.out.col_stride
    return problem.transposed if by_columns and not suits_tma(problem) else problem


# An SM's rates in each cycle, and its fixed costs in cycles, fitted on an H100.
FMA_RATE, L2_RATE = 2048, 50
STEP_COST, TILE_COST = 100, 600
L2_LINE = 128


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    """The Config whose busiest SM finishes first."""
    problem = _oriented(problem)
    depth = DEPTH_BYTES // problem.a.dtype.itemsize
    a_k_major = is_k_major(problem.a, problem.stack, problem.m, problem.k)
    b_k_major = is_k_major(problem.b.transposed, problem.stack, problem.n, problem.k)

    def waves(config: Config) -> int:
        scheduler = Scheduler(config.tile_m, config.tile_n, *config.cluster)
        rows, cols = scheduler.patches(problem)
        return -(-problem.batches * rows * cols // (chip.sm_count // scheduler.cluster))

    def fetched(operand: Operand, k_major: bool, extent: int, sharers: int) -> float:
        """Each row of a box costs a whole line of L2, however narrow it is, and two if it straddles."""
        tile = OperandTile(extent, operand.dtype.itemsize, k_major, sharers)
        pitch = max(operand.row_stride, operand.col_stride) * tile.itemsize
        return tile.size / tile.swizzle / sharers * L2_LINE * (2 if pitch % L2_LINE else 1)

    def cycles(config: Config) -> float:
        down, across = config.cluster
        a = fetched(problem.a, a_k_major, config.tile_m, across)
        b = fetched(problem.b, b_k_major, config.tile_n, down)
        step = max(config.tile_m * config.tile_n * depth / FMA_RATE, (a + b) / L2_RATE) + STEP_COST
        return waves(config) * (-(-problem.k // depth) * step + TILE_COST)

    best = min(CONFIGS, key=cycles)
    return best, f"of {len(CONFIGS)} Configs it should finish first, with up to {waves(best)} tile(s) for each SM"


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    problem = _oriented(problem)
    stack, k, dtype = problem.stack, problem.k, problem.a.dtype
    scheduler = Scheduler(config.tile_m, config.tile_n, *config.cluster)
    a, a_map = OperandTile.of(problem.a, stack, problem.m, k, config.tile_m, scheduler.cluster_n)
    b, b_map = OperandTile.of(problem.b.transposed, stack, problem.n, k, config.tile_n, scheduler.cluster_m)

    warps, stage_bytes = config.tile_m // STRIP_ROWS, a.size + b.size
    barrier_bytes = 2 * config.stages * BARRIER_BYTES
    store = Store.of(problem, config.tile_n, (SHARED_BYTES - config.stages * stage_bytes - barrier_bytes) // warps)
    barriers_at = config.stages * stage_bytes + warps * store.shared_bytes
    pipeline = Pipeline(config.stages, stage_bytes, warps, scheduler.cluster, barriers_at)

    tiling, steps = scheduler.tiling(problem, chip.sm_count), -(-k // a.depth)
    resident = chip.sm_count // scheduler.cluster if config.persistent else tiling.patches
    return Launch(
        Hopper(dtype, scheduler, a, b, pipeline, store),
        (Work(a_map, b_map, store.argument(problem), tiling, int32(steps), int32((steps - 1) // store.chunks)),),
        blocks=int(min(tiling.patches, resident)) * scheduler.cluster,
        cluster=scheduler.cluster,
        shared_bytes=barriers_at + barrier_bytes,
        early=True,
    )
