"""From a wider float to FP8 and its scales. A team of threads reads its block twice: for the peak, then to divide.

The second read comes from a cache. A whole tensor is too much for one team, so that takes a launch for each pass.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numba import cuda

from ..dtypes import FLOAT32, DType
from ..isa import moves
from ..jit import device, float32, int32, int64, registers, reinterpret, uint32, unroll
from ..launch import Launch, Pointer, Scratch
from ..parts.elements import Codec, Strided, codec, matrix_start, strided
from ..parts.packing import Packer
from ..parts.scheduler import divide
from ..problem import Chip, Operand
from ..tiles.kinds import ALL_LANES, VECTOR_BYTES, WARP

THREADS = 256
RUNS = 4  # for each thread, where a block has enough
SMALLEST_SCALE = float(np.finfo(np.float32).tiny)
SHARE = (1, 8192)  # of a whole tensor, that a team takes at a time
PEAKS = "peaks"


class Work(NamedTuple):
    x: Strided
    out: Strided
    scales: Strided
    stack: tuple[int, ...]
    rows: int
    cols: int
    height: int  # of a block
    width: int
    down: int  # blocks in a matrix
    across: int
    blocks: int


class Block(NamedTuple):
    """What is left of one for a thread. Past the last block it is empty."""

    x: int  # where it starts in each array
    out: int
    scale: int
    rows: int
    cols: int


@dataclass(frozen=True)
class Teams:
    """Threads are numbered along a row of their team, then across the teams, then down. So reads coalesce."""

    dtype: DType
    packer: Packer
    run: int  # neighbours that a thread takes at once
    lanes: int  # of a team, along a row
    depth: int  # and down
    stack_axes: int

    threads = THREADS

    @property
    def count(self) -> int:
        return THREADS // (self.lanes * self.depth)

    @property
    def as_one(self) -> "Teams":
        return replace(self, lanes=THREADS, depth=1)

    @property
    def codec(self) -> Codec:
        return codec(self.dtype)

    @property
    def largest(self) -> float:
        return float(ml_dtypes.finfo(self.packer.dtype).max)

    @device
    def place(self) -> tuple[int, int, int]:
        """This thread's team, and its first row and column in a block."""
        rest, lane = divide(int32(cuda.threadIdx.x), int32(self.lanes))
        row, team = divide(rest, int32(self.count))
        return team, row, int32(lane * self.run)

    @device
    def block(self, work: Work, number: int) -> Block:
        rest, col = divide(number, work.across)
        rest, row = divide(rest, work.down)
        stack, top, left = registers(self.stack_axes, int32), row * work.height, col * work.width
        for axis in unroll(self.stack_axes - 1, -1, -1):
            rest, stack[axis] = divide(rest, work.stack[axis])
        return Block(
            matrix_start(work.x, stack) + top * work.x.row_stride + left * work.x.col_stride,
            matrix_start(work.out, stack) + top * work.out.row_stride + left,
            matrix_start(work.scales, stack) + row * work.scales.row_stride + col * work.scales.col_stride,
            min(work.height, work.rows - top) if number < work.blocks else 0,
            min(work.width, work.cols - left),
        )

    @device
    def read(self, x: Strided, start: int, row: int, col: int) -> Any:
        if self.run == 1:
            return (float32(self.codec.decode(x.data[start + row * x.row_stride + col * x.col_stride])),)
        else:
            words = registers(4, uint32)
            address = reinterpret(x.data, int64) + (start + row * x.row_stride + col) * self.dtype.itemsize
            moves.load(words, address, 1, "global", "v4.b32")
            return tuple(self.element(words, i) for i in unroll(self.run))

    @device
    def element(self, words: Any, i: int) -> Any:
        if self.dtype == FLOAT32:
            return reinterpret(words[i], float32)
        else:
            return self.codec.decode(np.uint16(words[i >> 1] >> 16 * (i & 1)))

    @device
    def peak(self, work: Work, block: Block) -> int:
        """The bits of the largest magnitude that this thread meets. They are in its order, with NaN last."""
        (_, top, left), peak = self.place(), uint32(0)
        for row in range(top, block.rows, self.depth):
            for col in range(left, block.cols, self.lanes * self.run):
                values = self.read(work.x, block.x, row, col)
                for i in unroll(self.run):
                    peak = max(peak, reinterpret(abs(values[i]), uint32))
        return peak

    @device
    def agreed(self, peak: int) -> int:
        """The largest in the team."""
        for step in unroll(self.shuffles):
            peak = max(peak, uint32(cuda.shfl_xor_sync(ALL_LANES, int32(peak), 1 << step)))
        if self.spans_warps:
            peaks, team = cuda.shared.array(self.count, np.uint32), self.place()[0]
            if cuda.threadIdx.x < self.count:
                peaks[cuda.threadIdx.x] = 0
            cuda.syncthreads()
            if cuda.threadIdx.x % 2**self.shuffles == 0:
                cuda.atomic.max(peaks, team, peak)
            cuda.syncthreads()
            peak = peaks[team]
        return peak

    @property
    def shuffles(self) -> int:
        return min(self.lanes, WARP).bit_length() - 1

    @property
    def spans_warps(self) -> bool:
        return self.depth > 1 or self.lanes > WARP

    @device
    def scale(self, peak: int) -> Any:
        scale = reinterpret(uint32(peak), float32) / float32(self.largest)
        return float32(1) if peak == 0 else float32(SMALLEST_SCALE) if scale < float32(SMALLEST_SCALE) else scale

    @device
    def convert(self, work: Work, block: Block, scale: Any) -> None:
        _, top, left = self.place()
        if top == 0 and left == 0 and block.rows > 0:
            work.scales.data[block.scale] = scale
        for row in range(top, block.rows, self.depth):
            for col in range(left, block.cols, self.lanes * self.run):
                self.write(
                    work.out, block.out + row * work.out.row_stride + col, self.read(work.x, block.x, row, col), scale
                )

    @device
    def write(self, out: Strided, at: int, x: Any, scale: Any) -> None:
        if self.run == 1:
            out.data[at] = self.packer.pack(x[0] / scale, float32(0))
        else:
            words = registers(self.run // 4, uint32)
            for i in unroll(0, self.run, 4):
                first = self.packer.pack(x[i] / scale, x[i + 1] / scale)
                words[i // 4] = first | self.packer.pack(x[i + 2] / scale, x[i + 3] / scale) << 16
            moves.store(words, reinterpret(out.data, int64) + at, 1, "global", "b32" if self.run == 4 else "v2.b32")

    @device
    def first(self) -> int:
        return int32(cuda.blockIdx.x * self.count + self.place()[0])

    @device
    def main(self, work: Work) -> None:
        block = self.block(work, self.first())
        self.convert(work, block, self.scale(self.agreed(self.peak(work, block))))


@dataclass(frozen=True)
class Peaks:
    """The first pass over a whole tensor. Each block of threads leaves the peak of all its shares."""

    teams: Teams

    threads = THREADS

    @device
    def main(self, work: Work, peaks: Any) -> None:
        peak = uint32(0)
        for number in range(self.teams.first(), work.blocks, cuda.gridDim.x * self.teams.count):
            peak = max(peak, self.teams.peak(work, self.teams.block(work, int32(number))))
        peak = self.teams.as_one.agreed(peak)
        if cuda.threadIdx.x == 0:
            peaks[cuda.blockIdx.x] = peak


@dataclass(frozen=True)
class Quotients:
    """The second. It starts from the end, which is still in L2."""

    teams: Teams

    threads = THREADS

    @device
    def main(self, work: Work, peaks: Any) -> None:
        peak = uint32(0)
        for i in range(cuda.threadIdx.x, cuda.gridDim.x, THREADS):
            peak = max(peak, peaks[i])
        scale = self.teams.scale(self.teams.as_one.agreed(peak))
        for number in range(self.teams.first(), work.blocks, cuda.gridDim.x * self.teams.count):
            self.teams.convert(work, self.teams.block(work, int32(work.blocks - 1 - number)), scale)


class Quantizing(NamedTuple):
    """The Job. `out` is row-major, and `x` is read fastest if it is too."""

    x: Operand
    out: Operand
    scales: Operand
    stack: tuple[int, ...]
    shape: tuple[int, int]
    block: tuple[int, int] | None

    def launch(self, chip: Chip) -> Launch:
        (rows, cols), x = self.shape, self.x
        height, width = map(min, self.block or SHARE, self.shape)
        run = VECTOR_BYTES // x.dtype.itemsize
        sizes = (*x.stack_strides, x.row_stride * (rows > 1), cols, width)
        if run < 4 or not x.aligned or x.col_stride != 1 or any(size % run for size in sizes):
            run = 1
        lanes = min(_power_of_two(width // run // (RUNS if height == 1 else 1)), THREADS)
        depth = min(_power_of_two(height // RUNS), THREADS // max(lanes, WARP if run == 1 else 1))
        teams = Teams(x.dtype, Packer(self.out.dtype), run, lanes, depth, len(self.stack))

        down, across = -(-rows // height), -(-cols // width)
        blocks = math.prod(self.stack) * down * across
        scales = strided(self.scales)._replace(data=Pointer(self.scales.name, FLOAT32, written=True))
        sizes = *map(int64, (rows, cols, height, width)), *map(int32, (down, across, blocks))
        work = Work(strided(x), strided(self.out), scales, tuple(map(int32, self.stack)), *sizes)
        grid = -(-blocks // teams.count)
        if self.block:
            return Launch(teams, (work,), grid)
        arguments, grid = (work, Pointer(PEAKS, np.dtype(np.uint32))), min(grid, 8 * chip.sm_count)
        first = Launch(Peaks(teams), arguments, grid, scratch=Scratch(PEAKS, 4 * grid))
        return Launch(Quotients(teams), arguments, grid, before=(first,))

    def variants(self, chip: Chip) -> dict[Any, "Quantizing"]:
        return {None: self}


def _power_of_two(most: int) -> int:
    return 1 << max(most, 1).bit_length() - 1
