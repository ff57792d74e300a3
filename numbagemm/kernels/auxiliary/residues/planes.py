"""The second pass over an operand: it scales each row, rounds it to integers, and writes residues and magnitudes."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ....collective.pdl import with_pdl_on
from ....core.chip import Chip
from ....core.cost import Estimate
from ....core.dtypes import FLOAT64
from ....core.launch import Launch, Workspace
from ....core.problem import Operand
from ....core.tracing import as_int64
from ....isa import modular, moves
from ....jit import device, divide, float32, float64, int32, int64, registers, reinterpret, uint32, uint64, unroll
from ....tensors.packing import low_bytes
from ....tensors.strided import strided
from .layout import DEPTH, RESIDENT, THREADS, streaming
from .moduli import OFFSET, Basis, Plane
from .norms import LANES, RUN, Norms, Reader, RowParams, row_sum

BIAS, FRACTION_BITS = 1023, 52  # of float64
# Of a row's sum of squares. Between these, no product of two rows comes near overflow or underflow.
SMALLEST, LARGEST = 2.0**-900, 2.0**900
TYPICAL = 32  # the magnitude of a number in a row of equals that has the largest norm
MARGIN = 1.001  # of a threshold, for the roundings in float32 and the product of two rounding errors
CYCLES = 0.07  # of an SM, for each plane and each part of a number


class PlaneParams(NamedTuple):
    rows: RowParams
    target: Any
    plane_bytes: int
    exponents: Any
    thresholds: Any
    imaginary_sign: float
    blend: tuple[Any, ...]  # a complex magnitude has so much of the lesser part, and so much of the greater


@device
def power_of_two(exponent: int) -> float:
    return reinterpret(int64(exponent + BIAS) << FRACTION_BITS, float64)


@device
def store_bytes(x: Any, address: int, wanted: bool) -> None:
    """Store the low byte of each of RUN words."""
    words = registers(4, uint32)
    for i in unroll(4):
        words[i] = low_bytes(x[4 * i], x[4 * i + 1], x[4 * i + 2], x[4 * i + 3])
    moves.store(words, address, wanted, "global", "v4.b32")


@dataclass(frozen=True)
class TakeResidues:
    basis: Basis

    name = "residues"
    threads = THREADS

    @property
    def reader(self) -> Reader:
        return Reader(self.basis.number)

    @property
    def parts(self) -> int:
        return self.basis.parts

    @property
    def gain(self) -> float:
        """Times the root of K, this is what a scaled number's magnitude is in units of 2**-64."""
        return TYPICAL * 2**64 / math.sqrt(self.basis.largest_square)

    @device
    def main(self, params: PlaneParams) -> None:
        rows, lane = params.rows, int32(cuda.threadIdx.x & LANES - 1)
        steps = divide(int32(rows.k + (DEPTH - 1)), int32(DEPTH))[0]
        matrix, row, step = self.reader.locate(rows, steps)
        x, line, inside = self.reader.read(rows, matrix, row, step), int64(matrix) * rows.side + row, row < rows.side
        square = self.square(rows, line, lane, inside)
        exponent, gain = self.exponent(square), float32(self.gain) * math.sqrt(float32(rows.k))
        if step == 0 and lane == 0 and inside:
            params.exponents[line], params.thresholds[line] = exponent, self.threshold(square, exponent, gain)

        scales = power_of_two(-exponent), power_of_two(-exponent) * params.imaginary_sign
        whole = tuple(modular.nearest(x[i] * scales[i % self.parts]) for i in unroll(self.parts * RUN))
        address = reinterpret(params.target, int64) + (line * steps + step) * DEPTH + lane * RUN
        gains = uint32(gain * params.blend[0]), uint32(gain * params.blend[1])
        magnitudes = tuple(self.magnitude(whole[self.parts * i : self.parts * (i + 1)], gains) for i in unroll(RUN))
        store_bytes(magnitudes, address + self.basis.count * params.plane_bytes, inside)
        numbers = tuple(self.words(whole[self.parts * i : self.parts * (i + 1)]) for i in unroll(RUN))
        for i in unroll(self.basis.count):
            store_bytes(self.residues(numbers, self.basis.planes[i]), address + i * params.plane_bytes, inside)

    @device
    def square(self, rows: RowParams, line: int, lane: int, inside: bool) -> float:
        """The row's norm, squared."""
        total, share = float64(0), lane
        while inside and share < rows.shares:
            total, share = total + rows.squares[line * rows.shares + share], int32(share + LANES)
        return row_sum(total)

    @device
    def exponent(self, square: float) -> int:
        """The least that leaves the row's norm within the basis's bound."""
        ratio = reinterpret(square * (1 / self.basis.largest_square), int64) >> FRACTION_BITS
        return int32(ratio - BIAS + 2 >> 1) if SMALLEST <= square <= LARGEST else int32(0)

    @device
    def threshold(self, square: float, exponent: int, gain: float) -> float:
        """Half the scaled row's norm over 2**-53, in the units of the magnitudes' product.

        A row of zeros passes with any row that is in range. One that is out of range or not finite passes with none.
        """
        if SMALLEST <= square <= LARGEST:
            norm = math.sqrt(float32(square * power_of_two(-2 * exponent)))
            return float32(norm * float32(MARGIN * 2.0 ** (FRACTION_BITS - 128)) * gain * gain)
        return float32(-math.inf if square == 0 else math.nan)

    @device
    def magnitude(self, parts: Any, gains: Any) -> int:
        """Rounded down, and so a lower bound even where it saturates."""
        high = tuple(uint32(abs(parts[i]) >> 32) for i in unroll(self.parts))
        if self.parts == 1:
            scaled = uint64(high[0]) * gains[0]
        else:
            scaled = uint64(min(high[0], high[1])) * gains[0] + uint64(max(high[0], high[1])) * gains[1]
        return min(uint32(scaled >> uint64(32)), uint32(127))

    @device
    def words(self, parts: Any) -> Any:
        return tuple(uint32(parts[i // 2] + OFFSET >> 32 * (i % 2)) for i in unroll(2 * self.parts))

    @device
    def residues(self, numbers: Any, plane: Plane) -> Any:
        return tuple(self.residue(numbers[i], plane) for i in unroll(RUN))

    @device
    def residue(self, words: Any, plane: Plane) -> int:
        bits = uint32(plane.start)
        for i in unroll(2 * self.parts):
            bits = modular.dot4(words[i], plane.weights[i], bits)
        return modular.remainder(bits, plane.reciprocal, -plane.modulus)


class Residues(NamedTuple):
    """The Step."""

    norms: Norms
    blend: tuple[float, float]

    @property
    def source(self) -> Operand:
        return self.norms.source

    @property
    def workspace(self) -> Workspace:
        return self.norms.planes.workspace

    def estimate(self, chip: Chip) -> Estimate:
        planes = self.norms.planes
        doubles = planes.plane_bytes * planes.basis.parts
        moved = doubles * FLOAT64.itemsize + self.workspace.size
        return streaming(chip, moved, CYCLES * doubles * planes.basis.count, 3 * doubles)

    def launch(self, chip: Chip) -> Launch:
        planes = self.norms.planes
        target, exponents, thresholds = (
            strided(x).data for x in (planes.residues, planes.exponents, planes.thresholds)
        )
        sign, blend = np.float64(-1 if self.source.conjugated else 1), tuple(map(np.float32, self.blend))
        params = PlaneParams(
            self.norms.parameters, target, as_int64(planes.plane_bytes), exponents, thresholds, sign, blend
        )
        blocks = self.norms.bands * (planes.pitch // DEPTH)
        program, resident = TakeResidues(planes.basis), RESIDENT // planes.basis.parts
        return with_pdl_on(Launch(program, (params,), blocks, resident=resident, output=planes.name), chip)
