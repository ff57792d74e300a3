"""The Hopper kernel: persistent and warp-specialised, on TMA and wgmma.

In each block, one producer thread loads tiles of `a` and `b` through a pipeline in shared memory. One consumer
warpgroup for each 64 rows of the tile multiplies them, and stores each tile during the mainloop of the next.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...collective.cluster_split_k import ClusterSplitK, NoSplitK
from ...collective.pipeline import PipelineState
from ...collective.tma_mainloop import TmaMainloop, TmaParams
from ...collective.tma_operands import DEPTH_BYTES, SLICE_BYTES
from ...core.chip import Chip
from ...core.dtypes import FLOAT32, FP8, INT8, PTX_BYTES, PTX_TYPES, DType
from ...core.problem import Problem
from ...core.tracing import as_int32
from ...epilogue.tma_store import STRIP_ROWS
from ...isa import barriers, clusters, conversions, wgmma
from ...jit import device, float32, int32, int64, registers, uint32, unroll
from ...tensors.indexing import Tile

WARPGROUP_WARPS, WARPGROUP_ROWS = 4, 64
PRODUCER_REGISTERS = 40
CONSUMER_REGISTERS = {128: 232, 192: 152}  # by a tile's rows: what the producer's leave
OTHER_REGISTERS = 40  # that a consumer needs besides its accumulators


def spare_registers(tile_m: int, tile_n: int) -> int:
    return CONSUMER_REGISTERS[max(tile_m, 128)] - OTHER_REGISTERS - tile_n // 2


@dataclass(frozen=True)
class Hopper(TmaMainloop):
    dtypes: tuple[DType, DType]
    width: int  # the columns of one wgmma
    split_k: ClusterSplitK | NoSplitK

    name = "wgmma"

    @property
    def threads(self) -> int:
        return 32 * (WARPGROUP_WARPS + self.a.extent // STRIP_ROWS)

    @property
    def shared_bytes(self) -> int:
        return self.split_k.end

    @property
    def acc_type(self) -> Any:
        return int32 if INT8 in self.dtypes else float32

    def parameters(self, problem: Problem, chip: Chip) -> TmaParams:
        params = super().parameters(problem, chip)
        return params._replace(spacing=as_int32((params.steps - 1) // max(self.store.held, 1)))

    @device
    def main(self, params: TmaParams) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=1024).ctypes.data)
        warp = barriers.uniform(cuda.threadIdx.x >> 5)
        rank = clusters.rank() if self.scheduler.cluster > 1 else int32(0)
        if warp == 1 and barriers.elect():
            self.a.prefetch_maps(params.a)
            self.b.prefetch_maps(params.b)
        state = self.pipeline.open(shared)
        self.split_k.open(shared, params.tiling)
        # With PDL, all this overlaps the end of the previous grid. Each role waits for that before it touches an array.
        if self.scheduler.reads_offsets:
            clusters.grid_dependency_wait()  # the offsets are an array
        elif warp == 1 and barriers.elect():
            self.prefetch(params, rank)
        if warp < WARPGROUP_WARPS:
            if self.a.extent > WARPGROUP_ROWS:
                wgmma.setmaxnreg_dec(PRODUCER_REGISTERS)
            if warp == 0 and barriers.elect():
                self.producer(params, shared, state, rank)
        else:
            if self.a.extent > WARPGROUP_ROWS:
                wgmma.setmaxnreg_inc(CONSUMER_REGISTERS[self.a.extent])
            epilogue_state = registers(self.store.epilogue.state_words, uint32)
            self.store.start(params.store, epilogue_state)
            clusters.grid_dependency_wait()
            self.consumer(params, shared, state, rank, int32(warp - WARPGROUP_WARPS), epilogue_state)
            self.store.end(params.store, epilogue_state)

    @device
    def producer(self, params: TmaParams, shared: int, state: PipelineState, rank: int) -> None:
        cluster_tile, waited = self.scheduler.first(params.tiling), False
        while self.scheduler.exists(params.tiling, cluster_tile):
            tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
            (a, b), origin = self.fetches(params, tile, rank), self.scheduler.origin(cluster_tile, tile)
            first, steps = self.scheduler.k_range(params.tiling, cluster_tile, tile, params.steps)
            if not waited:  # as late as can be
                clusters.grid_dependency_wait()
                waited = True
            for step in range(first, int32(first + steps)):
                full = self.pipeline.producer_acquire(shared, state, int32(self.slabs * (a.landing + b.landing)))
                self.load_stage(shared, state.stage, full, a, b, step, origin, rank)
                state = self.pipeline.advance(state)
            cluster_tile = self.scheduler.after(params.tiling, cluster_tile)
        clusters.launch_dependents()  # any sooner, the next grid would scatter over idle SMs and prefetch too early
        self.pipeline.producer_tail(shared, state)

    @device
    def consumer(
        self, params: TmaParams, shared: int, state: PipelineState, rank: int, warp: int, epilogue_state: Any
    ) -> None:
        acc, words = registers(self.width // 2, self.acc_type), registers(self.store.words, uint32)
        staging = shared + self.pipeline.size + warp * self.store.shared_bytes
        # `words` holds the last chunks of the `finished` strip, of which `sent` have gone. There is none yet.
        cluster_tile, held = self.scheduler.first(params.tiling), int32(self.store.held)
        strip = self.strip(params, cluster_tile, rank, warp)
        finished, sent = strip, held
        while self.scheduler.exists(params.tiling, cluster_tile):
            following = self.scheduler.after(params.tiling, cluster_tile)
            if self.store.grouped:  # noqa: SIM102  (it is folded)
                if strip.row - warp % WARPGROUP_WARPS * STRIP_ROWS >= strip.stop:
                    # The group ends above this warpgroup, whose products would only cost power.
                    state = self.pipeline.skip(shared, state, params.steps)
                    cluster_tile, strip = following, self.strip(params, following, rank, warp)
                    continue
            self.pipeline.consumer_wait(shared, state)
            self.mma_stage(acc, shared, state, warp, 0, 0)
            self.store.prefetch(params.store, strip)
            for step in range(int32(1), self.scheduler.k_range(params.tiling, cluster_tile, strip, params.steps)[1]):
                state = self.mma_next_stage(acc, shared, state, warp)
                if sent < held and step >= int32(sent * params.spacing):
                    self.store.send_held(words, staging, params.store, finished, sent, int32(sent + 1))
                    sent = int32(sent + 1)
            if sent < held:
                self.store.send_held(words, staging, params.store, finished, sent, held)

            finished, strip, sent = strip, self.strip(params, following, rank, warp), int32(0)
            wgmma.wait(acc, pending=0)
            self.pipeline.consumer_release(shared, state)
            if not self.split_k.reduce(acc, shared, params.tiling, cluster_tile, warp):
                return
            self.store.convert(acc, words, epilogue_state, params.store, finished)
            self.store.send(words, staging, params.store, finished)
            cluster_tile, state = following, self.pipeline.advance(state)
        self.store.send_held(words, staging, params.store, finished, sent, held)

    @device
    def strip(self, params: TmaParams, cluster_tile: Any, rank: int, warp: int) -> Tile:
        """The 16 rows of the tile that this warp stores.

        The slow divisions that find them are skipped past the last tile.
        """
        if not self.scheduler.exists(params.tiling, cluster_tile):
            return Tile(int32(0), int32(0), (int32(0), int32(0), int32(0)), int32(0))
        tile = self.scheduler.locate(params.tiling, cluster_tile, rank)
        return Tile(int32(tile.row + warp * STRIP_ROWS), tile.col, tile.batch, tile.stop)

    @device
    def descriptors(self, shared: int, state: PipelineState, warp: int, col: int) -> tuple[int, int]:
        stage = uint32(state.stage * (self.pipeline.stage_bytes >> 4))  # descriptors count in 16 bytes
        a = self.a.describe(shared, warp // WARPGROUP_WARPS * WARPGROUP_ROWS) + int64(stage)
        return a, self.b.describe(shared + self.a.size, col) + int64(stage)

    @device
    def mma_stage(self, acc: Any, shared: int, state: PipelineState, warp: int, col: int, use_acc: int) -> None:
        """Start the wgmmas of a stage that has landed, from column `col` of the tile.

        Unless `use_acc`, `acc` starts afresh.
        """
        a, b = self.descriptors(shared, state, warp, col)
        wgmma.fence()
        for i in unroll(DEPTH_BYTES // SLICE_BYTES):
            self.mma(acc, a + i * self.a.slice_step, b + i * self.b.slice_step, 1 if i else use_acc)
        wgmma.commit()

    @device
    def mma(self, acc: Any, a: int, b: int, use_acc: int) -> None:
        if self.dtypes[0] in FP8:
            wgmma.mma_async_fp8(acc, a, b, use_acc, self.width, PTX_BYTES[self.dtypes[0]], PTX_BYTES[self.dtypes[1]])
        elif self.dtypes[0] == FLOAT32:
            wgmma.mma_async_tf32(acc, a, b, use_acc, self.width)
        elif self.dtypes[0] == INT8:
            wgmma.mma_async_int8(acc, a, b, use_acc, self.width)
        else:
            wgmma.mma_async(
                acc, a, b, use_acc, self.width, PTX_TYPES[self.dtypes[0]], not self.a.k_major, not self.b.k_major
            )

    @device
    def mma_next_stage(self, acc: Any, shared: int, state: PipelineState, warp: int) -> PipelineState:
        """Finish this stage and start the next, in the order that keeps the tensor cores busy."""
        following = self.pipeline.advance(state)
        if self.pipeline.stages == 1:
            wgmma.wait(acc, pending=0)
            self.pipeline.consumer_release(shared, state)
        self.pipeline.consumer_wait(shared, following)
        self.mma_stage(acc, shared, following, warp, 0, 1)
        if self.pipeline.stages > 1:
            wgmma.wait(acc, pending=1)
            self.pipeline.consumer_release(shared, state)
        return following
