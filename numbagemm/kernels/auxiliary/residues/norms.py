"""The first pass over an operand: the sum of each row's squares, in several shares of K."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ....collective.pdl import with_pdl_on
from ....core.chip import Chip
from ....core.cost import Estimate
from ....core.dtypes import FLOAT64, DType
from ....core.launch import Launch, Pointer, Workspace
from ....core.problem import Operand
from ....core.tracing import as_int32, least
from ....jit import device, divide, float64, int32, int64, reinterpret, unroll
from ....tensors.indexing import batch_coordinates
from ....tensors.strided import Strided, matrix_start, strided
from ....tiles.kinds import ALL_LANES
from .layout import DEPTH, THREADS, Planes, streaming

LANES = 8  # that share a row
BAND, RUN = THREADS // LANES, DEPTH // LANES  # the rows of a block, and a thread's numbers in each step
MOST_SHARES, BLOCKS_FOR_AN_SM = 32, 32
TINY = 2.0**-1000  # stands for squares that have all underflowed, as only a row of zeros may have a sum of 0


class RowParams(NamedTuple):
    source: Strided
    batch: tuple[int, ...]
    rows: int
    side: int
    k: int
    squares: Any  # for each row, the sum of each share
    shares: int


@dataclass(frozen=True)
class Reader:
    """A block reads BAND rows by DEPTH of K, in whole sectors whether rows or columns are contiguous.

    A thread takes every eighth number. Its residues lie side by side, as any order of K will do if `a` and `b` agree.
    """

    number: DType

    @device
    def locate(self, params: RowParams, across: int) -> tuple[int, int, int]:
        """This thread's matrix and row, and its block's place among so many `across` K."""
        rest, place = divide(int32(cuda.blockIdx.x), across)
        matrix, band = divide(rest, divide(int32(params.side + (BAND - 1)), int32(BAND))[0])
        return matrix, int32(band * BAND + cuda.threadIdx.x // LANES), place

    @device
    def read(self, params: RowParams, matrix: int, row: int, step: int) -> Any:
        """The parts of this thread's numbers, in turn. Past the edges they are zeros."""
        source, k = params.source, int32(step * DEPTH + (cuda.threadIdx.x & LANES - 1))
        at = matrix_start(source, batch_coordinates(matrix, params.batch)) + row * source.row_stride
        at, left = at + k * source.col_stride, int32(params.k - k if row < params.rows else 0)
        x = tuple(self.element(source, at + i * LANES * source.col_stride, i * LANES < left) for i in unroll(RUN))
        if self.number.kind == "c":
            return tuple(x[i // 2].imag if i % 2 else x[i // 2].real for i in unroll(2 * RUN))
        else:
            return x

    @device
    def element(self, source: Strided, at: int, inside: bool) -> Any:
        return source.data[at] if inside else self.number.type(0)


@device
def row_sum(x: float) -> float:
    """Over the lanes of a row, each of which gets the same bits."""
    for i in unroll(3):
        x += cuda.shfl_xor_sync(ALL_LANES, x, 1 << i)
    return x


@dataclass(frozen=True)
class SumSquares:
    reader: Reader

    name = "norms"
    threads = THREADS

    @device
    def main(self, params: RowParams) -> None:
        matrix, row, share = self.reader.locate(params, params.shares)
        total, bits, step = float64(0), int64(0), share
        while step * DEPTH < params.k:
            x = self.reader.read(params, matrix, row, step)
            for i in unroll(RUN * self.reader.number.itemsize // 8):
                total, bits = total + x[i] * x[i], bits | reinterpret(x[i], int64)
            step = int32(step + params.shares)
        total = row_sum(total + (TINY if bits << 1 else 0.0))
        if row < params.side and cuda.threadIdx.x & LANES - 1 == 0:
            params.squares[(int64(matrix) * params.side + row) * params.shares + share] = total


class Norms(NamedTuple):
    """The Step."""

    planes: Planes
    shares: int

    @classmethod
    def of(cls, planes: Planes, chip: Chip) -> "Norms":
        filling = -(-BLOCKS_FOR_AN_SM * chip.sm_count // cls(planes, 1).bands)
        return cls(planes, least(least(filling, MOST_SHARES), planes.pitch // DEPTH))

    @property
    def source(self) -> Operand:
        return self.planes.source

    @property
    def bands(self) -> int:
        return self.planes.matrices * -(-self.planes.side // BAND)

    @property
    def workspace(self) -> Workspace:
        return Workspace(f"{self.source.name} norms", self.planes.lines * self.shares * FLOAT64.itemsize)

    @property
    def parameters(self) -> RowParams:
        planes = self.planes
        sizes = tuple(map(as_int32, planes.batch)), as_int32(planes.rows), as_int32(planes.side), as_int32(planes.k)
        return RowParams(strided(self.source), *sizes, Pointer(self.workspace.name, FLOAT64), as_int32(self.shares))

    def estimate(self, chip: Chip) -> Estimate:
        doubles = self.planes.plane_bytes * self.planes.basis.parts
        return streaming(chip, doubles * FLOAT64.itemsize, doubles=doubles)

    def launch(self, chip: Chip) -> Launch:
        program, blocks = SumSquares(Reader(self.source.dtype)), self.bands * self.shares
        return with_pdl_on(Launch(program, (self.parameters,), blocks, output=self.workspace.name), chip)
