"""Both forms of the kernel, for a product that is reduced. Each warp reads a strip back from shared memory."""

from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from ...collective.tile_scheduler import Persistent
from ...core.launch import Launch
from ...core.problem import Problem
from ...epilogue.reductions.reducer import Reducer
from ...isa import barriers, moves
from ...jit import device, divide, float32, int32, pointer, registers, unroll
from ...tensors.indexing import Tile
from ...tiles.kinds import thread_among
from ...tiles.strips import STRIP_ROWS
from .kernel import ALIGNMENT, SPAN, Simt, SimtParams
from .sgemm import GATHERED_BYTES, GATHERED_ROWS, WARP_FLOATS, Sgemm, SgemmParams
from .staging import FORMS, WORD


@dataclass(frozen=True)
class ReducingSimt(Simt):
    """A round has some out of every SPAN rows, so the rows of its strips have gaps."""

    reducer: Reducer

    @property
    def round_rows(self) -> int:
        return SPAN // self.rounds

    @device
    def compute(self, params: SimtParams, handle: Any) -> None:
        shared = pointer(cuda.shared.array(self.shared_size, self.number, alignment=ALIGNMENT))
        acc, thread = registers(SPAN**2, self.number), cuda.threadIdx.x & self.threads - 1
        top, left, batch, stop = self.scheduler.locate(params.tiling, handle, int32(0))
        self.sum_tile(acc, shared, params, batch, self.integer(top), self.integer(left), self.integer(stop), thread)
        down, across = divide(int32(thread >> 5), int32(self.reducer.sharers))
        row, col = int32(down * STRIP_ROWS * self.rounds), int32(across * self.reducer.width)
        strip = Tile(int32(top + row), int32(left + col), batch, min(stop, int32(top + self.block.tile)))
        for first in unroll(0, SPAN, self.round_rows):
            self.hand_over(acc, shared, first, self.block.seat(thread))
            cuda.syncthreads()
            if row < self.block.tile:
                self.reduce(shared, params, strip, row, col, first)
            cuda.syncthreads()

    @device
    def reduce(self, shared: Any, params: SimtParams, strip: Tile, top: int, left: int, first: int) -> None:
        """The strip starts at `top` and `left` in its tile."""
        totals = registers(self.reducer.width // 2, self.number)
        for i in unroll(self.reducer.width // 2):
            row, col = self.reducer.place(i)
            seat = min(top // SPAN + row // self.round_rows, self.block.side - 1)
            totals[i] = self.total(
                shared, row % self.round_rows * self.block.area + seat * self.block.tile + left + col
            )
        seat, row = divide(self.reducer.place(0)[0], int32(self.round_rows))
        self.reducer.reduce_rows(totals, params.epilogue, strip, int32(strip.row + seat * SPAN + first + row))


@dataclass(frozen=True)
class ReducingSgemm(Sgemm):
    reducer: Reducer

    @device
    def epilogue(self, acc: Any, params: SgemmParams, shared: int, tile: Tile) -> None:
        own, (top, first) = int32(shared + (thread_among(self.threads) >> 5) * GATHERED_BYTES), self.warp_corner()
        totals, pair = registers(WARP_FLOATS // 2, float32), registers(2, float32)
        for half in unroll(2):
            self.gather(acc, own, half)
            barriers.sync_warp()
            for i in unroll(0, WARP_FLOATS // 2, 2):
                row, col = self.reducer.place(i)
                moves.load_shared(pair, own, (row * WARP_FLOATS + col) * WORD, FORMS[2])
                totals[i], totals[i + 1] = pair[0], pair[1]
            barriers.sync_warp()
            strip = Tile(int32(tile.row + top + half * GATHERED_ROWS), int32(tile.col + first), *tile[2:])
            self.reducer.reduce(totals, params.epilogue, strip)


def reducing(launch: Launch, problem: Problem, reducer: Reducer) -> Launch:
    """The launch of either form, with its store replaced."""
    (params,), program = launch.arguments, launch.program
    kind = ReducingSgemm if isinstance(program, Sgemm) else ReducingSimt
    program = kind(**vars(program), reducer=reducer)
    params = params._replace(epilogue=reducer.parameters(problem))
    return replace(launch, program=Persistent(program, program.scheduler), arguments=(params,))
