"""Takes a warp's strip of a tile through the epilogue and into the reduction, in place of a store.

The columns of the product are cut into *runs*, whose tiles one block makes from left to right. Each row has a state
for each run, its *partial*, which waits in a workspace from one tile to the next. So no state takes registers from a
mainloop, and no two blocks share one.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from numba import cuda

from ...core.problem import Problem
from ...core.tracing import as_int32
from ...isa import barriers
from ...jit import device, divide, int32, registers, uint32, unroll
from ...tensors.indexing import Tile
from ...tensors.strided import Strided, index, matrix_start, strided
from ...tensors.terms import argument
from ...tiles.kinds import ALL_LANES, BLOCK, QUAD
from ...tiles.strips import Strip
from ..fusion import PAIR, Epilogue, pair
from . import reduction_for
from .base import Chunk, Reduction
from .sums import WeightedSum

WIDEST_CHUNK = 64  # columns
# A strip's *hits* have a bit for each chunk of each row, the rows in turn. Past 32, chunks share a bit.
FIRST_ROWS_HITS, ALL_HITS = 0x5555_5555, 0xFFFF_FFFF


class ReducerParams(NamedTuple):
    partials: Strided  # with a column for each run and sharer
    run_length: int
    last_col: int
    channels: int
    weights: Any
    epilogue: tuple[Any, ...]


class Partials(NamedTuple):
    """Those of a thread's two rows."""

    at: tuple[int, ...]
    inside: tuple[bool, bool]  # whether each row is no padding
    exist: bool  # as they do after the first tile of a run


@dataclass(frozen=True)
class Reducer:
    """A strip is 16 rows by `width` columns, laid out as a wgmma leaves them.

    Of every eight columns a thread has two, first in one row and then in the row `gap` below it.
    """

    epilogue: Epilogue
    reduction: Reduction
    width: int
    sharers: int  # the strips side by side in a cluster tile, each with partials of its own
    gap: int = BLOCK

    @classmethod
    def of(cls, problem: Problem, tile_n: int) -> Self:
        assert problem.reduction
        sharers = problem.reduction.sharers
        reduction = reduction_for(problem, math.gcd(tile_n // sharers, WIDEST_CHUNK) // QUAD)
        return cls(Epilogue.of(problem, PAIR), reduction, tile_n // sharers, sharers)

    @property
    def has_channels(self) -> bool:
        return isinstance(self.reduction, WeightedSum)

    def parameters(self, problem: Problem) -> ReducerParams:
        reduction = problem.reduction
        assert reduction and reduction.partials
        sizes = map(as_int32, (reduction.run_length, problem.n - 1, reduction.channels))
        others = argument(reduction.weights), self.epilogue.arguments(problem)
        return ReducerParams._make((strided(reduction.partials, written=True), *sizes, *others))

    @property
    def chunk_cols(self) -> int:
        return QUAD * self.reduction.length

    @property
    def chunks(self) -> int:
        return self.width // self.chunk_cols

    @property
    def strip(self) -> Strip:
        return Strip(self.width)

    @property
    def number(self) -> Any:
        return self.reduction.number.type

    @device
    def place(self, i: int) -> tuple[int, int]:
        """The row and column of this thread's accumulator `i`, in a strip with no gaps."""
        row, col = self.strip.place(i >> 1)
        return row, int32(col + (i & 1))

    @device
    def reduce(self, acc: Any, params: ReducerParams, strip: Tile) -> None:
        """The whole warp calls this."""
        self.reduce_rows(acc, params, strip, int32(strip.row + (barriers.lane() >> 2)))

    @device
    def reduce_rows(self, acc: Any, params: ReducerParams, strip: Tile, row: int) -> None:
        """`row` is the first of this thread's two."""
        if strip.row >= strip.stop:
            return
        values, partials = registers(self.width // 2, self.number), self.partials(params, strip, row)
        limits = self.limits(params, partials) if self.reduction.ranks else ()  # which load during the epilogue
        first = Tile(row, int32(strip.col + 2 * (barriers.lane() & QUAD - 1)), strip.batch, strip.stop)
        is_ragged = strip.col + self.width > params.last_col + 1
        if not self.epilogue.needs_coordinates:  # noqa: SIM114  (it is folded)
            self.apply_epilogue(acc, values, params, first, False)
        elif not is_ragged and strip.row + 2 * self.gap <= strip.stop:
            self.apply_epilogue(acc, values, params, first, False)
        else:
            self.apply_epilogue(acc, values, params, first, True)
        if is_ragged:
            for col in unroll(0, self.width, self.chunk_cols):
                self.pad_chunk(values, col >> 1, int32(params.last_col - first.col - col))

        if self.reduction.ranks:
            self.rank(values, params, partials, first.col, limits)
        else:
            for channel in range(params.channels if self.has_channels else 1):
                self.update(values, params, partials, first.col, channel, ALL_HITS)

    @device
    def apply_epilogue(self, acc: Any, values: Any, params: ReducerParams, first: Tile, padded: bool) -> None:
        state = registers(self.epilogue.state_words, uint32)
        self.epilogue.start(params.epilogue, state)
        for col in unroll(0, self.width, self.chunk_cols):
            # A branch for each chunk keeps ptxas from starting more loads than it has registers for.
            if not (self.epilogue.reads_much or padded) or cuda.any_sync(ALL_LANES, first.col + col <= params.last_col):
                self.apply_to_chunk(acc, values, state, params, first, padded, col)
            else:
                self.pad_chunk(values, col >> 1, int32(-1))
        self.epilogue.end(params.epilogue, state)

    @device
    def apply_to_chunk(
        self, acc: Any, values: Any, state: Any, params: ReducerParams, first: Tile, padded: bool, col: int
    ) -> None:
        for i in unroll(self.reduction.length):
            self.apply_to_pair(acc, values, state, params, first, padded, (col >> 2) + i)

    @device
    def apply_to_pair(
        self, acc: Any, values: Any, state: Any, params: ReducerParams, first: Tile, padded: bool, i: int
    ) -> None:
        row, col = index(first.row) + self.gap * (i & 1), index(first.col) + BLOCK * (i >> 1)
        fragment = pair((acc[PAIR * i], acc[PAIR * i + 1]), first, row, col, params.last_col, padded)
        result = self.epilogue.step(fragment, params.epilogue, state)
        for j in unroll(PAIR):
            values[PAIR * i + j] = self.number(result.values[j])

    @device
    def pad_chunk(self, values: Any, at: int, last: int) -> None:
        """Make neutral the values from `at` on whose columns lie more than `last` past that of the first."""
        for i in unroll(self.chunk_cols // 2):
            if last < BLOCK * (i >> 2) + (i & 1):
                values[at + i] = self.reduction.neutral

    @device
    def partials(self, params: ReducerParams, strip: Tile, row: int) -> Partials:
        run, within = divide(strip.col, params.run_length)
        earlier, sharer = divide(divide(within, int32(self.width))[0], int32(self.sharers))  # tiles of the run
        array, inside = params.partials, (row < strip.stop, int32(row + self.gap) < strip.stop)
        at = matrix_start(array, strip.batch) + index(int32(run * self.sharers + sharer)) * array.col_stride
        return Partials(
            tuple(at + (index(row) + i * self.gap) * array.row_stride for i in unroll(2)), inside, earlier > 0
        )

    @device
    def limits(self, params: ReducerParams, partials: Partials) -> Any:
        """What an element of each row must beat, to be worth ranking."""
        return tuple(
            self.reduction.limit(params.partials.data, partials.at[i], partials.inside[i] & partials.exist)
            for i in unroll(2)
        )

    @device
    def rank(self, values: Any, params: ReducerParams, partials: Partials, col: int, limits: Any) -> None:
        """Most strips have nothing that beats the limits, and then leave the partials alone."""
        hits = uint32(0)
        for i in unroll(2 * self.chunks):
            hits = uint32(hits | self.reduction.may_beat(self.chunk(values, i // 2, i % 2), limits[i % 2]) << i % 32)
        hits = uint32(hits & (FIRST_ROWS_HITS * partials.inside[0] | (FIRST_ROWS_HITS << 1) * partials.inside[1]))
        if cuda.any_sync(ALL_LANES, hits != 0):
            self.update(values, params, partials, col, 0, hits)

    @device
    def update(self, values: Any, params: ReducerParams, partials: Partials, col: int, channel: int, hits: int) -> None:
        """Take the values into the partials. Only the chunks among the `hits` may change a state."""
        states = tuple(registers(self.reduction.size, self.reduction.word.type) for _ in unroll(2))
        earlier = tuple(registers(self.reduction.size, self.reduction.word.type) for _ in unroll(2))
        lane, data = barriers.lane() & QUAD - 1, params.partials.data
        own = (channel + (lane & self.reduction.lanes - 1)) * self.reduction.size
        for i in unroll(2):
            if self.reduction.ranks:
                self.reduction.load(states[i], data, partials.at[i] + own, partials.inside[i] & partials.exist)
            else:  # a tile's small sums are made apart, and lose less
                self.reduction.load(earlier[i], data, partials.at[i] + own, partials.inside[i] & partials.exist)
                self.reduction.clear(states[i])

        for chunk in unroll(self.chunks):
            first = int32(col + chunk * self.chunk_cols)
            weights = self.reduction.weights(params.weights, first, params.last_col, channel)
            for i in unroll(2):
                counts = hits & 1 << (2 * chunk + i) % 32 != 0
                self.reduction.step(states[i], Chunk(self.chunk(values, chunk, i), first, counts, weights))

        barriers.sync_warp()  # one lane stores what four have loaded
        for i in unroll(2):
            for distance in unroll(self.reduction.lanes, 3):  # which makes one state of a row's four
                self.reduction.merge_lanes(states[i], distance)
            if not self.reduction.ranks:
                self.reduction.merge(states[i], earlier[i])
            if partials.inside[i] & (lane < self.reduction.lanes):
                self.reduction.store(states[i], data, partials.at[i] + own)
        barriers.sync_warp()

    @device
    def chunk(self, values: Any, chunk: int, row: int) -> tuple[Any, ...]:
        first = chunk * (self.chunk_cols // 2) + PAIR * row
        return tuple(values[first + (4 * (i >> 1) + (i & 1))] for i in unroll(self.reduction.length))
