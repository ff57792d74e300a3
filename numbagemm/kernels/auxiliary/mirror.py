"""Copies the lower triangle of a symmetric result onto the upper one, in plain Python that runs in the simulator too.

In a Hermitian result it conjugates the elements, and makes the diagonal real.
"""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...collective.pdl import with_pdl
from ...core.chip import Chip
from ...core.cost import LAUNCH, Estimate, byte_time
from ...core.dtypes import DType
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tracing import as_int32
from ...jit import device, divide, int32, pointer, registers, uint32, unroll
from ...tensors.strided import Strided, matrix_start, strided

THREADS = 256
LARGEST_SMALL = 32  # the side of a matrix that is not worth a tile


class MirrorParams(NamedTuple):
    out: Strided
    batch: tuple[int, ...]
    matrices: int
    n: int


@device
def mirrored(x: Any, on_diagonal: bool) -> Any:
    """The element of a Hermitian matrix that lies opposite `x`."""
    return complex(x.real, 0 if on_diagonal else -x.imag)


@dataclass(frozen=True)
class Mirroring:
    number: DType
    batch_axes: int
    hermitian: bool
    upward: bool  # if not, the kernel sees the transpose of the result, and so copies its upper triangle

    name = "mirror"
    threads = THREADS

    @device
    def start(self, params: MirrorParams, matrix: int) -> int:
        batch = registers(self.batch_axes, int32)
        for axis in unroll(self.batch_axes - 1, -1, -1):
            matrix, batch[axis] = divide(matrix, params.batch[axis])
        return matrix_start(params.out, batch)

    @device
    def is_source(self, row: int, col: int) -> bool:
        return (row > col if self.upward else row < col) | (self.hermitian & (row == col))

    @device
    def opposite(self, x: Any, on_diagonal: bool) -> Any:
        return self.number.type(mirrored(x, on_diagonal)) if self.hermitian else x


class ByElement(Mirroring):
    """A block takes several small matrices, and the caches make up for its scattered loads."""

    def blocks(self, matrices: int, n: int) -> int:
        return -(-matrices // (LARGEST_SMALL**2 // (n * n)))

    @device
    def main(self, params: MirrorParams) -> None:
        out, area = params.out, int32(params.n * params.n)
        count = divide(int32(LARGEST_SMALL**2), area)[0]
        first = int32(cuda.blockIdx.x * count)
        for element in range(int32(cuda.threadIdx.x), int32(min(count, params.matrices - first) * area), THREADS):
            matrix, within = divide(int32(element), area)
            row, col = divide(within, params.n)
            if self.is_source(col, row):
                start = self.start(params, int32(first + matrix))
                x = out.data[start + col * out.row_stride + row * out.col_stride]
                out.data[start + row * out.row_stride + col * out.col_stride] = self.opposite(x, row == col)


class ByTile(Mirroring):
    """A block transposes a square tile through shared memory, so that it both loads and stores along rows."""

    @property
    def side(self) -> int:
        return 64 if self.number.itemsize <= 4 else 32

    @property
    def pitch(self) -> int:
        """The padding keeps a column off one bank."""
        return self.side + max(1, 4 // self.number.itemsize)

    @property
    def lines(self) -> int:
        """The rows of a tile that the block moves at once."""
        return THREADS // self.side

    def blocks(self, matrices: int, n: int) -> int:
        tiles = -(-n // self.side)
        return matrices * tiles * tiles

    @device
    def main(self, params: MirrorParams) -> None:
        shared = pointer(cuda.shared.array(self.side * self.pitch, self.number.type))
        tiles = divide(int32(params.n + (self.side - 1)), int32(self.side))[0]
        rest, across = divide(int32(cuda.blockIdx.x), tiles)
        matrix, down = divide(rest, tiles)
        if down == across or self.is_source(down, across):
            start, top, left = self.start(params, matrix), int32(down * self.side), int32(across * self.side)
            line, lane = divide(int32(cuda.threadIdx.x), int32(self.side))
            self.load(shared, params, start, int32(top + line), int32(left + lane), int32(line * self.pitch + lane))
            cuda.syncthreads()
            self.store(shared, params, start, int32(left + line), int32(top + lane), int32(lane * self.pitch + line))

    @device
    def moves(self, params: MirrorParams, row: int, col: int) -> bool:
        return self.is_source(row, col) & (max(row, col) < params.n)

    @device
    def load(self, shared: Any, params: MirrorParams, start: int, row: int, col: int, slot: int) -> None:
        out, held = params.out, registers(self.side // self.lines, self.number.type)
        start += row * out.row_stride + col * out.col_stride
        for i in unroll(self.side // self.lines):  # so that all the loads are in flight at once
            inside = self.moves(params, int32(row + i * self.lines), col)
            held[i] = out.data[start + i * self.lines * out.row_stride] if inside else self.number.type(0)
        for i in unroll(self.side // self.lines):
            shared[uint32(slot + i * self.lines * self.pitch)] = held[i]

    @device
    def store(self, shared: Any, params: MirrorParams, start: int, row: int, col: int, slot: int) -> None:
        out = params.out
        start += row * out.row_stride + col * out.col_stride
        for i in unroll(0, self.side, self.lines):
            x = self.opposite(shared[uint32(slot + i)], row + i == col)
            if self.moves(params, col, int32(row + i)):
                out.data[start + i * out.row_stride] = x


class Mirror(NamedTuple):
    """The Step."""

    problem: Problem
    pdl: bool
    workspace: None = None

    def estimate(self, chip: Chip) -> Estimate:
        """It counts a launch more, for what that costs the host."""
        n = self.problem.out_shape[1]
        moved = self.problem.batch_count * n * n * self.problem.out.dtype.itemsize
        return Estimate(2 * LAUNCH + byte_time(chip) * moved)

    def launch(self, chip: Chip) -> Launch:
        problem, out, n = self.problem, self.problem.out, self.problem.out_shape[1]
        number = out.dtype if out.dtype.kind == "c" else np.dtype(f"u{out.dtype.itemsize}")  # one kernel for each size
        upward = bool(abs(out.col_stride) <= abs(out.row_stride))
        form = ByElement if n <= LARGEST_SMALL else ByTile
        program = form(number, len(problem.batch), problem.hermitian, upward)
        sizes = tuple(map(as_int32, problem.batch)), as_int32(problem.batch_count), as_int32(n)
        params = MirrorParams(strided(replace(out if upward else out.transposed, dtype=number)), *sizes)
        launch = Launch(program, (params,), program.blocks(problem.batch_count, n), output=out.name)
        return with_pdl(launch) if self.pdl else launch
