"""The Blackwell kernel for float32's pieces, whose sums must not stay in the tensor cores.

An accumulator then holds only a partial sum, of one or two slices of K. The epilogue warps add each to a float32 sum in
their registers, while the tensor cores make the next ones.
"""

from dataclasses import dataclass
from typing import Any

from ...collective.tma_mainloop import TmaParams
from ...epilogue.tma_store import Staging
from ...isa import tcgen05, wgmma
from ...jit import device, float32, int32, registers, uint32, unroll
from ...tensors.indexing import Tile
from ...tiles import pieces
from ...tiles.kinds import WARPGROUP_WARPS
from ...tiles.pieces import PIECES, PRODUCTS, UNSCALE
from ...tiles.pipeline import PipelineState
from .kernel import EPILOGUE_WARPS, SLICES, Blackwell

PARTIAL_SUMS = 4  # the accumulators, which let the tensor cores go on while a tile is stored
PROMOTED_WIDTHS = 16, 32, 64, 128  # of a tile: those that a warp can load at once, and hold three times over
EPILOGUE_REGISTERS, OTHER_REGISTERS = 232, 40


@dataclass(frozen=True)
class PiecesPromotion(Blackwell):
    """Three stages hold four slices of K, each slice as its three pieces in turn."""

    interval: int  # pieces from one promotion to the next: those of one slice, or of two

    threads = 32 * (EPILOGUE_WARPS + WARPGROUP_WARPS)  # two warps idle, as only a whole warpgroup can give registers

    @device
    def take_registers(self) -> None:
        wgmma.setmaxnreg_inc(EPILOGUE_REGISTERS)

    @device
    def give_registers(self) -> None:
        wgmma.setmaxnreg_dec(OTHER_REGISTERS)

    @device
    def mma_tile(
        self, shared: int, base: int, state: PipelineState, acc_state: PipelineState, steps: int
    ) -> tuple[PipelineState, PipelineState]:
        for _ in range(int32(0), steps, int32(PIECES)):
            second = self.pipeline.advance(state)
            states = state, second, self.pipeline.advance(second)
            stages = tuple(self.descriptors(shared, states[i], 0) for i in unroll(PIECES))
            for first in unroll(0, PIECES * SLICES, self.interval):
                # Wait for the stages that these pieces are first to need, and release those they are last to need.
                for stage in unroll(-(-first // SLICES), -(-(first + self.interval) // SLICES)):
                    self.pipeline.consumer_wait(shared, states[stage])
                self.mma_pieces(self.accumulators.producer_acquire(shared, base, acc_state), stages, first)
                self.accumulators.producer_commit(shared, acc_state)
                acc_state = self.accumulators.advance(acc_state)
                for stage in unroll(first // SLICES, (first + self.interval) // SLICES):
                    self.pipeline.consumer_release(shared, states[stage])
            state = self.pipeline.advance(states[2])
        return state, acc_state

    @device
    def mma_pieces(self, acc: int, stages: Any, first: int) -> None:
        for j in unroll(len(PRODUCTS)):
            for i in unroll(0, self.interval, PIECES):
                a = self.piece(stages, 0, first + i + PRODUCTS[j][0])
                b = self.piece(stages, 1, first + i + PRODUCTS[j][1])
                self.mma(acc, a, b, i + j > 0)

    @device
    def piece(self, stages: Any, operand: int, i: int) -> int:
        """The descriptor of slice `i` of the three stages."""
        return stages[i // SLICES][operand] + i % SLICES * self.a.slice_step

    @device
    def store_strip(
        self,
        params: TmaParams,
        shared: int,
        staging: int,
        lanes: int,
        acc_state: PipelineState,
        strip: Tile,
        steps: int,
        epilogue_state: Any,
    ) -> PipelineState:
        total, lost = registers(self.store.width // 2, float32), registers(self.store.width // 2, float32)
        for i in range(self.store.width // 2):
            total[i] = lost[i] = 0
        # A new total cannot take the old one's register. Two promotions a turn bring it back there, with no move.
        for _ in range(int32(0), int32(steps * SLICES), int32(2 * self.interval)):
            acc_state = self.promote(total, lost, shared, lanes, acc_state)
            acc_state = self.promote(total, lost, shared, lanes, acc_state)
        for i in range(self.store.width // 2):
            total[i] *= float32(UNSCALE)
        words = registers(self.store.words, uint32)
        self.store.convert(total, words, epilogue_state, params.store, strip)
        self.store.send(words, Staging(staging, False), params.store, strip)
        return acc_state

    @device
    def promote(self, total: Any, lost: Any, shared: int, lanes: int, acc_state: PipelineState) -> PipelineState:
        """Add the next partial sum to the total, with what the last rounding lost, as in Kahan's summation."""
        partial = registers(self.store.width // 2, float32)
        tcgen05.load(partial, self.accumulators.consumer_take(shared, lanes, acc_state), self.store.width // 8)
        tcgen05.wait_for_loads(partial)
        self.accumulators.consumer_release(shared, acc_state)
        for i in range(self.store.width // 2):
            total[i], lost[i] = pieces.promoted(total[i], lost[i] + partial[i])
        return self.accumulators.advance(acc_state)
