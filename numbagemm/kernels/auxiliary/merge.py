"""The last launch of `matmul_reduce`: it merges each row's partials in a fixed order, and stores the results."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...collective.pdl import with_pdl_on
from ...core.chip import Chip
from ...core.cost import LAUNCH, Estimate, byte_time
from ...core.launch import Launch, Pointer, Workspace
from ...core.problem import Problem, RowReduction
from ...core.tracing import as_int32, as_int64, bit_floor, least, most
from ...epilogue.reductions import reduction_for
from ...epilogue.reductions.base import Reduction, ResultRow, Results
from ...jit import device, divide, int32, int64, registers, unroll
from ...tensors.strided import Strided, index, strided
from ...tiles.kinds import WARP

THREADS = 256
CARRIED = "carried partials"


class Panel(NamedTuple):
    """Where the rows and columns lie in the whole product. Panels side by side hand their merged states on."""

    origin: tuple[int, ...]  # its first matrix, row and column
    m: int
    is_last: int
    carried: Any


class MergeParams(NamedTuple):
    partials: Strided
    parts: int
    sharers: int  # the states of a row that its lanes make side by side, as a few rows may have hundreds of partials
    rows: int  # in the whole batch
    channels: int
    panel: Panel
    batch: tuple[int, ...]  # as the results count it
    values: Any
    indices: Any
    entries: int


@dataclass(frozen=True)
class Merge:
    reduction: Reduction
    batch_axes: int
    gives_values: bool
    gives_indices: bool

    name = "merge"
    threads = THREADS

    @device
    def main(self, params: MergeParams) -> None:
        lanes = int32(params.sharers * self.reduction.lanes)
        within, thread = divide(int32(cuda.threadIdx.x), lanes)
        item = index(cuda.blockIdx.x) * divide(int32(THREADS), lanes)[0] + within  # a channel of a row
        sharer, lane = divide(thread, int32(self.reduction.lanes))
        inside = item < index(params.rows) * params.channels
        at = item * self.reduction.words + lane * self.reduction.size

        state, other = tuple(registers(self.reduction.size, self.reduction.word.type) for _ in unroll(2))
        self.reduction.load(state, params.panel.carried, at, inside & (sharer == 0) & (params.panel.origin[2] > 0))
        for first in range(int32(0), params.parts, params.sharers):
            part = int32(first + sharer)
            wanted = inside & (part < params.parts)
            self.reduction.load(other, params.partials.data, at + part * params.partials.col_stride, wanted)
            self.reduction.shift(other, params.panel.origin[2])
            self.reduction.merge(state, other)
        distance = int32(self.reduction.lanes)
        while distance < lanes:
            self.reduction.merge_lanes(state, distance)
            distance = int32(2 * distance)

        if inside & (sharer == 0):
            if params.panel.is_last:
                self.reduction.finish(state, self.results(params, item), lane)
            else:
                self.reduction.store(state, params.panel.carried, at)

    @device
    def results(self, params: MergeParams, item: int) -> Results:
        row, channel = divmod(item, index(params.channels)) if params.channels > 1 else (item, int64(0))
        matrix, row = divide(int32(row), params.panel.m)
        place = int32(matrix + params.panel.origin[0]), int32(row + params.panel.origin[1]), channel
        values = self.row_of(params.values, params.batch, place) if self.gives_values else ()
        indices = self.row_of(params.indices, params.batch, place) if self.gives_indices else ()
        return Results(values, indices, params.entries)

    @device
    def row_of(self, array: Strided, batch: Any, place: Any) -> ResultRow:
        matrix, row, channel = place
        at = row * array.row_stride + channel * array.col_stride
        for axis in unroll(self.batch_axes - 1, -1, -1):
            matrix, coordinate = divide(matrix, batch[axis])
            at += coordinate * array.batch_strides[axis]
        return ResultRow(array.data, at, array.col_stride)


class MergePartials(NamedTuple):
    """The Step. Its problem has the partials of the launch before it, and the rows and batch of the caller's."""

    problem: Problem

    @property
    def reduction(self) -> RowReduction:
        assert self.problem.reduction
        return self.problem.reduction

    @property
    def rows(self) -> int:
        return self.problem.batch_count * self.problem.m

    @property
    def parts(self) -> int:
        return self.reduction.sharers * -(-self.problem.n // self.reduction.run_length)

    @property
    def state_bytes(self) -> int:
        """Of one state for each channel of each row."""
        assert self.reduction.partials
        return self.rows * self.reduction.partials.row_stride * self.reduction.partials.dtype.itemsize

    @property
    def workspace(self) -> Workspace | None:
        return Workspace(CARRIED, self.state_bytes) if self.reduction.length > self.problem.n else None

    def estimate(self, chip: Chip) -> Estimate:
        return Estimate(LAUNCH + byte_time(chip) * self.state_bytes * (self.parts + 1))

    def launch(self, chip: Chip) -> Launch:
        problem, whole, reduction = self.problem, self.reduction, reduction_for(self.problem)
        assert whole.partials
        sharers = least(bit_floor(most(self.parts // 2, 1)), WARP // reduction.lanes)
        carried = Pointer(CARRIED if self.workspace else whole.partials.name, reduction.word, written=True)
        sizes = map(as_int32, (problem.m, whole.origin[2] + problem.n == whole.length))
        params = MergeParams._make(
            (
                strided(whole.partials),
                *map(as_int32, (self.parts, sharers, self.rows, whole.channels)),
                Panel._make((tuple(map(as_int32, whole.origin)), *sizes, carried)),
                tuple(map(as_int32, whole.batch)),
                *(strided(x, written=True) if x else () for x in (whole.values, whole.indices)),
                as_int64(whole.entries),
            )
        )
        program = Merge(reduction, len(whole.batch), bool(whole.values), bool(whole.indices))
        threads = self.rows * whole.channels * sharers * reduction.lanes
        return with_pdl_on(Launch(program, (params,), -(-threads // THREADS)), chip)
