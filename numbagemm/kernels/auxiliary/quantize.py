"""From a wider float to FP8 and its scales. A team of threads reads its block twice: for the amax, then to divide.

The second read comes from a cache. A whole tensor is too much for one team, so that takes a launch for each pass.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numba import cuda

from ...core.chip import Chip
from ...core.dtypes import FLOAT16, FLOAT32, DType
from ...core.launch import Launch, LaunchList, Pointer, Workspace
from ...core.problem import Operand
from ...core.tracing import as_int32, as_int64, bit_floor, least, most, pinned, where
from ...isa import conversions, moves
from ...jit import device, divide, float32, int32, int64, registers, reinterpret, uint32, unroll
from ...tensors.codecs import Codec, codec
from ...tensors.packing import Packer
from ...tensors.strided import Strided, matrix_start, strided
from ...tiles.kinds import ALL_LANES, VECTOR_BYTES, WARP

THREADS = 256
RUNS = 4  # for each thread, where a block has enough
NARROWEST = 32  # neighbours that a block of threads reads, so that it uses whole sectors
SMALLEST_SCALE = float(np.finfo(np.float32).tiny)
SHARE = (1, 8192)  # of a whole tensor, that a team takes at a time
AMAXES = "amaxes"


class QuantizeParams(NamedTuple):
    x: Strided
    out: Strided
    scales: Strided
    batch: tuple[int, ...]
    rows: int
    cols: int
    height: int  # of a block
    width: int
    down: int  # blocks in a matrix
    across: int
    blocks: int


class Block(NamedTuple):
    """One block of the array, which shares a scale. Past the last block it is empty."""

    x: int  # where it starts in each array
    out: int
    scale: int
    rows: int
    cols: int


@dataclass(frozen=True)
class Teams:
    """The kernel for blocks. Threads are numbered along a row of their team, then across the teams, then down, so that
    reads coalesce.

    Where each column has a scale of its own, a team takes a run of such blocks as one, and keeps an amax for each. An
    amax is kept as the bits of a magnitude, which are in the order of the magnitudes, with NaN last.
    """

    dtype: DType
    packer: Packer
    run: int  # neighbours that a thread takes at once
    amaxes: int  # 1, or `run`
    lanes: int  # of a team, along a row
    depth: int  # and down
    batch_axes: int

    name = "quantize"

    threads = THREADS

    @property
    def count(self) -> int:
        return THREADS // (self.lanes * self.depth)

    @property
    def as_one(self) -> "Teams":
        return replace(self, lanes=THREADS, depth=1)

    @property
    def shuffles(self) -> int:
        return min(self.lanes, WARP).bit_length() - 1

    @property
    def codec(self) -> Codec:
        return codec(self.dtype)

    @property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.packer.dtype).max)

    @device
    def main(self, params: QuantizeParams) -> None:
        block, amaxes = self.block(params, self.first()), registers(self.amaxes, uint32)
        for i in unroll(self.amaxes):
            amaxes[i] = 0
        self.measure(params, block, amaxes)
        self.agree(amaxes)
        self.convert(params, block, amaxes)

    @device
    def place(self) -> tuple[int, int, int]:
        """This thread's team, and its first row and column in a block."""
        rest, lane = divide(int32(cuda.threadIdx.x), int32(self.lanes))
        row, team = divide(rest, int32(self.count))
        return team, row, int32(lane * self.run)

    @device
    def first(self) -> int:
        return int32(cuda.blockIdx.x * self.count + self.place()[0])

    @device
    def block(self, params: QuantizeParams, number: int) -> Block:
        rest, col = divide(number, params.across)
        rest, row = divide(rest, params.down)
        batch, top, left = registers(self.batch_axes, int32), row * params.height, col * params.width
        for axis in unroll(self.batch_axes - 1, 0, -1):
            rest, batch[axis] = divide(rest, params.batch[axis]) if rest else (rest, rest)
        batch[0] = rest
        return Block(
            matrix_start(params.x, batch) + top * params.x.row_stride + left * params.x.col_stride,
            matrix_start(params.out, batch) + top * params.out.row_stride + self.along(params.out, left),
            matrix_start(params.scales, batch)
            + row * params.scales.row_stride
            + col * self.amaxes * params.scales.col_stride,
            int32(min(params.height, params.rows - top) if number < params.blocks else 0),
            int32(min(params.width, params.cols - left)),
        )

    @device
    def along(self, out: Strided, col: int) -> int:
        return col * out.col_stride if self.run == 1 else col

    @device
    def following(self, block: Block, row: int, col: int) -> tuple[int, int]:
        """This thread's next run."""
        if col < int32(block.cols - self.lanes * self.run):
            return row, int32(col + self.lanes * self.run)
        return int32(row + self.depth), self.place()[2]

    @device
    def measure(self, params: QuantizeParams, block: Block, amaxes: Any) -> None:
        """Raise the amaxes to the largest magnitudes that this thread meets."""
        _, row, col = self.place()
        while row < block.rows and col < block.cols:
            first = row, col
            for _ in unroll(RUNS):  # past the end it is the first again: with no branch, the loads overlap
                values = self.read(params.x, block.x, (row, col) if row < block.rows else first)
                self.include(amaxes, values)
                row, col = self.following(block, row, col)

    @device
    def include(self, amaxes: Any, values: Any) -> None:
        for i in unroll(self.run):
            amaxes[i % self.amaxes] = max(amaxes[i % self.amaxes], reinterpret(abs(values[i]), uint32))

    @device
    def agree(self, amaxes: Any) -> None:
        """Give each thread the largest amax of its team."""
        for step in unroll(self.shuffles):  # a team with several amaxes has one lane
            amaxes[0] = max(amaxes[0], uint32(cuda.shfl_xor_sync(ALL_LANES, int32(amaxes[0]), 1 << step)))
        if self.depth > 1 or self.lanes > WARP:
            shared, team = cuda.shared.array((self.amaxes, self.count), np.uint32), self.place()[0]
            if cuda.threadIdx.x < self.count:
                for i in range(self.amaxes):
                    shared[i, cuda.threadIdx.x] = 0
            cuda.syncthreads()
            if cuda.threadIdx.x % 2**self.shuffles == 0:
                for i in unroll(self.amaxes):
                    cuda.atomic.max(shared, (i, team), amaxes[i])
            cuda.syncthreads()
            for i in unroll(self.amaxes):
                amaxes[i] = shared[i, team]

    @device
    def convert(self, params: QuantizeParams, block: Block, amaxes: Any) -> None:
        (_, row, col), scales = self.place(), tuple(self.scale(amaxes[i]) for i in unroll(self.amaxes))
        if row == 0 and col == 0 and block.rows > 0:
            for i in unroll(self.amaxes):
                params.scales.data[block.scale + i * params.scales.col_stride] = scales[i][0]
        while row < block.rows and col < block.cols:
            values = self.read(params.x, block.x, (row, col))
            quotients = tuple(quotient(values[i], scales[i % self.amaxes]) for i in unroll(self.run))
            self.write(params.out, block.out + row * params.out.row_stride + self.along(params.out, col), quotients)
            row, col = self.following(block, row, col)

    @device
    def scale(self, amax: int) -> tuple[float, float]:
        """The scale for this amax, and its inverse."""
        scale = reinterpret(uint32(amax), float32) / float32(self.largest)
        scale = float32(1) if amax == 0 else float32(SMALLEST_SCALE) if scale < float32(SMALLEST_SCALE) else scale
        return scale, float32(1) / scale

    @device
    def read(self, x: Strided, start: int, place: tuple[int, int]) -> Any:
        start += place[0] * x.row_stride
        if self.run == 1:
            return (float32(self.codec.decode(x.data[start + place[1] * x.col_stride])),)
        else:
            words = registers(4, uint32)
            moves.load(
                words, reinterpret(x.data, int64) + (start + place[1]) * self.dtype.itemsize, 1, "global", "v4.b32"
            )
            return tuple(self.element(words, i) for i in unroll(self.run))

    @device
    def element(self, words: Any, i: int) -> Any:
        if self.dtype == FLOAT32:
            return reinterpret(words[i], float32)
        else:
            bits = np.uint16(words[i >> 1] >> 16 * (i & 1))
            return conversions.widen_half(bits) if self.dtype == FLOAT16 else self.codec.decode(bits)

    @device
    def write(self, out: Strided, at: int, x: Any) -> None:
        if self.run == 1:
            out.data[at] = self.packer.pack(x[0], float32(0))
        else:
            words = registers(self.run // 4, uint32)
            for i in unroll(0, self.run, 4):
                words[i // 4] = self.packer.pack_bytes((x[i], x[i + 1], x[i + 2], x[i + 3]))
            moves.store(words, reinterpret(out.data, int64) + at, 1, "global", "b32" if self.run == 4 else "v2.b32")


@device
def quotient(x: float, divisor: tuple[float, float]) -> float:
    """`x` over a scale. One step of Newton's method rounds it as a division would, in a third of the instructions."""
    scale, inverse = divisor
    return cuda.fma(cuda.fma(-x * inverse, scale, x), inverse, x * inverse)


@dataclass(frozen=True)
class FindAmax:
    """The first pass over a whole tensor. Each block of threads leaves the amax of all its shares."""

    teams: Teams

    name = "quantize"

    threads = THREADS

    @device
    def main(self, params: QuantizeParams, amaxes: Any) -> None:
        amax = registers(1, uint32)
        amax[0] = 0
        for number in range(self.teams.first(), params.blocks, cuda.gridDim.x * self.teams.count):
            self.teams.measure(params, self.teams.block(params, int32(number)), amax)
        self.teams.as_one.agree(amax)
        if cuda.threadIdx.x == 0:
            amaxes[cuda.blockIdx.x] = amax[0]


@dataclass(frozen=True)
class Quotients:
    """The second pass over a whole tensor. It starts from the end, which is still in L2."""

    teams: Teams

    name = "quantize"

    threads = THREADS

    @device
    def main(self, params: QuantizeParams, amaxes: Any) -> None:
        amax = registers(1, uint32)
        amax[0] = 0
        for i in range(cuda.threadIdx.x, cuda.gridDim.x, THREADS):
            amax[0] = max(amax[0], amaxes[i])
        self.teams.as_one.agree(amax)
        for number in range(self.teams.first(), params.blocks, cuda.gridDim.x * self.teams.count):
            self.teams.convert(params, self.teams.block(params, int32(params.blocks - 1 - number)), amax)


class Quantizing(NamedTuple):
    """The Job of `quantize`. It is fastest if `x` and `out` are row-major."""

    x: Operand
    out: Operand
    scales: Operand
    batch: tuple[int, ...]
    shape: tuple[int, int]
    block: tuple[int, int] | None

    def launches(self, chip: Chip) -> LaunchList:
        (rows, cols), x, out = self.shape, self.x, self.out
        height, width = map(least, self.block or SHARE, self.shape)
        run, by_columns = VECTOR_BYTES // x.dtype.itemsize, width == 1
        sizes = (*x.batch_strides, x.row_stride * (rows > 1), cols, 0 if by_columns else width)
        sizes += *out.batch_strides, out.row_stride * (rows > 1)
        if run < 4 or not all(y.aligned and y.col_stride == 1 for y in (x, out)) or any(size % run for size in sizes):
            run = 1
        width = run if by_columns else width
        lanes = pinned(least(_power_of_two(width // run // where(height == 1, RUNS, 1)), THREADS))
        depth = pinned(least(_power_of_two(height // RUNS), THREADS // max(lanes, NARROWEST // run)))
        teams = Teams(x.dtype, Packer(out.dtype), run, run if by_columns else 1, lanes, depth, len(self.batch))

        down, across = -(-rows // height), -(-cols // width)
        blocks = math.prod(self.batch) * down * across
        scales = strided(self.scales)._replace(data=Pointer(self.scales.name, FLOAT32, written=True))
        sizes = *map(as_int64, (rows, cols, height, width)), *map(as_int32, (down, across, blocks))
        params = QuantizeParams(strided(x), strided(out), scales, tuple(map(as_int32, self.batch)), *sizes)
        grid = -(-blocks // teams.count)
        if self.block:
            return LaunchList.of(Launch(teams, (params,), grid))
        arguments, grid = (params, Pointer(AMAXES, np.dtype(np.uint32))), least(grid, 8 * chip.sm_count)
        passes = Launch(FindAmax(teams), arguments, grid, output=AMAXES), Launch(Quotients(teams), arguments, grid)
        return LaunchList.of(*passes, workspaces=[Workspace(AMAXES, 4 * grid)])

    def variants(self, chip: Chip) -> dict[Any, "Quantizing"]:
        return {None: self}


def _power_of_two(limit: int) -> int:
    return bit_floor(most(limit, 1))
