"""The Chinese remainder theorem makes each element from its residues, which is then unscaled and takes the epilogue.

The sum is exact, in integers, as most GPUs are slow in float64.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ....collective.pdl import with_pdl_on
from ....core.chip import Chip
from ....core.cost import Estimate
from ....core.launch import Launch
from ....core.problem import MASK_TILE
from ....core.tracing import as_int32, as_int64
from ....epilogue.direct_store import ElementParams, ElementStore
from ....isa import modular, moves
from ....jit import device, divide, float32, float64, int32, int64, pointer, reinterpret, uint32, unroll
from ....tensors.indexing import batch_coordinates
from ....tensors.loads import LOAD_32
from ....tensors.strided import Strided, matrix_start, strided
from ....tiles.kinds import WARP
from .guard import SPAN, WARPS
from .layout import RESIDENT, THREADS, Products, streaming
from .moduli import LIMB_BITS, LIMBS, Basis
from .planes import power_of_two

LEADING_BITS = 102  # the place of the last bit that the quotient is estimated from
ROUNDER, ROUNDER_BITS = 1.5 * 2**23, 0x4B400000  # a float32 that rounds what is added to it
CYCLES = 0.11  # of an SM, for each plane and each part of an element


class ReconstructionParams(NamedTuple):
    residues: Strided
    plane_bytes: int
    by_row: Strided  # the exponents
    by_col: Strided
    rejected: Strided
    matrices: int
    out: ElementParams


@dataclass(frozen=True)
class Reconstruct:
    """A warp takes one row of a tile. Its lanes load four neighbours each, and store them through shared memory."""

    basis: Basis
    store: ElementStore
    triangle: bool

    name = "reconstruct"
    threads = THREADS

    @property
    def pairs(self) -> int:
        """Of planes."""
        return -(-self.basis.count // 2)

    @device
    def main(self, params: ReconstructionParams) -> None:
        shared = pointer(cuda.shared.array(WARPS * MASK_TILE, self.basis.number.type))
        out, (warp, lane) = params.out, divide(int32(cuda.threadIdx.x), int32(WARP))
        tiles_across = divide(int32(out.n + (MASK_TILE - 1)), int32(MASK_TILE))[0]
        rest, across = divide(int32(cuda.blockIdx.x * WARPS + warp), tiles_across)
        matrix, row = divide(rest, out.m)
        left, stop = int32(across * MASK_TILE), int32(row + 1) if self.triangle else out.n
        if matrix >= params.matrices or left >= stop:
            return
        batch, rejected = batch_coordinates(matrix, out.batch), params.rejected
        if rejected.data[matrix_start(rejected, batch) + row // MASK_TILE * rejected.row_stride + across]:
            return
        by_row = params.by_row.data[matrix_start(params.by_row, (matrix,)) + row]
        cols = tuple(int32(left + i * WARP + lane) for i in unroll(SPAN))
        first = matrix_start(params.by_col, (matrix,))
        by_col = tuple(params.by_col.data[first + min(cols[i], stop - 1)] for i in unroll(SPAN))
        numbers = self.numbers(params, matrix, row, int32(left + SPAN * lane), stop)
        for i in unroll(SPAN):
            shared[uint32(warp * MASK_TILE + SPAN * lane + i)] = numbers[i]
        cuda.syncwarp()
        for i in unroll(SPAN):
            if cols[i] < stop:
                x = self.unscaled(shared[uint32(warp * MASK_TILE + i * WARP + lane)], power_of_two(by_row + by_col[i]))
                self.store.store(x, out, batch, row, cols[i])

    @device
    def unscaled(self, x: Any, unit: float) -> Any:
        return complex(x.real * unit, x.imag * unit) if self.basis.parts == 2 else x * unit

    @device
    def numbers(self, params: ReconstructionParams, matrix: int, row: int, col: int, stop: int) -> Any:
        """SPAN elements of the scaled product."""
        source = params.residues
        at = (
            reinterpret(source.data, int64)
            + matrix_start(source, (int32(0), int32(0), matrix))
            + row * source.row_stride
            + col
        )
        words = tuple(
            LOAD_32.or_zero(at + i * params.plane_bytes, col < stop) if i < self.basis.count else uint32(0)
            for i in unroll(2 * self.pairs)
        )
        return self.two_numbers(words, 0x5140) + self.two_numbers(words, 0x7362)

    @device
    def two_numbers(self, words: Any, places: int) -> Any:
        """The two elements whose bytes are at these `places` in each two planes' words."""
        pairs = tuple(moves.permute(words[2 * i], words[2 * i + 1], places) for i in unroll(self.pairs))
        real = self.two_parts(pairs, self.basis.weights[0])
        if self.basis.parts == 2:
            imaginary = self.two_parts(pairs, self.basis.weights[1])
            return complex(real[0], imaginary[0]), complex(real[1], imaginary[1])
        else:
            return real

    @device
    def two_parts(self, pairs: Any, weights: Any) -> tuple[float, ...]:
        limbs = tuple(self.two_limbs(pairs, weights[i]) for i in unroll(LIMBS))
        return tuple(self.value(tuple(limbs[i][element] for i in unroll(LIMBS))) for element in unroll(2))

    @device
    def two_limbs(self, pairs: Any, weights: Any) -> tuple[int, int]:
        first = second = int32(0)
        for i in unroll(self.pairs):
            first, second = modular.dot2(weights[i], pairs[i], first, second)
        return first, second

    @device
    def value(self, limbs: Any) -> float:
        """The limbs' sum less the nearest multiple of the moduli's product. If float64 holds that, it is exact."""
        leading = int32((limbs[7] << 7 * LIMB_BITS - LEADING_BITS) + (limbs[6] >> LEADING_BITS - 6 * LIMB_BITS))
        estimate = float32(leading) * float32(2**LEADING_BITS / self.basis.product) + float32(ROUNDER)
        quotient = int32(reinterpret(estimate, int32) - ROUNDER_BITS)
        rest = tuple(int32(limbs[i] - quotient * self.basis.product_limbs[i]) for i in unroll(LIMBS))
        sums = tuple(int64(rest[i]) + (int64(rest[i + 1]) << LIMB_BITS) for i in unroll(0, LIMBS, 2))
        # The low half is signed, so that a small negative number needs no high half to cancel it.
        middle = sums[1] + (sums[0] >> 32)
        low, high = sums[0] + (sums[1] << 32), sums[2] + (sums[3] << 32) + (middle + 2**31 >> 32)
        return float64(high) * 2.0**64 + float64(low)


class Reconstruction(NamedTuple):
    """The Step. It leaves out the rejected tiles."""

    products: Products
    workspace: None = None

    def estimate(self, chip: Chip) -> Estimate:
        problem, basis, elements = self.products.problem, self.products.a.basis, self.products.elements
        moved = basis.count + problem.out.dtype.itemsize + (problem.c.dtype.itemsize if problem.c else 0)
        doubles = elements * basis.parts
        return streaming(chip, elements * moved, CYCLES * doubles * basis.count, 4 * doubles)

    def launch(self, chip: Chip) -> Launch:
        products, (problem, a, b) = self.products, self.products
        store = ElementStore.of(problem)
        params = ReconstructionParams(
            strided(products.residues),
            as_int64(products.plane_bytes),
            strided(a.exponents),
            strided(b.exponents),
            strided(products.rejected),
            as_int32(problem.batch_count),
            store.parameters(problem),
        )
        blocks = -(-problem.batch_count * problem.m * products.tile_shape[1] // WARPS)
        program, resident = Reconstruct(a.basis, store, problem.triangle), RESIDENT // a.basis.parts
        return with_pdl_on(Launch(program, (params,), blocks, resident=resident, output=problem.out.name), chip)
