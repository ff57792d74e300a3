"""The moduli, and the weights that turn a number into its residues and back."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from ....core.dtypes import COMPLEX128, FLOAT64, DType

OFFSET = 2**59  # makes a scaled number positive
FLOAT_BITS, FLOAT_VALUE = 0x4B000000, 2**23  # of the float32 from which one more in the bits is one more in value
LIMBS, LIMB_BITS = 8, 16  # of a 128-bit number
HEADROOM = 1 - 2**-8  # for the roundings of a norm, of the operands, and of the reconstruction's quotient


class Plane(NamedTuple):
    """How one matrix of residues is made from the bytes of its numbers, each plus OFFSET."""

    weights: tuple[int, ...]  # a byte for each byte, in words
    start: int  # of the sum, which it makes the bits of a float32 that is congruent to the number
    reciprocal: float
    modulus: int


@dataclass(frozen=True)
class Basis:
    """Pairwise coprime moduli. Each has one plane for real numbers, and two for complex ones.

    Those two put each square root of -1 in the place of i, and so need moduli that have such roots.
    """

    number: DType
    moduli: tuple[int, ...]

    @property
    def parts(self) -> int:
        return self.number.itemsize // FLOAT64.itemsize

    @property
    def count(self) -> int:
        """Of the planes."""
        return self.parts * len(self.moduli)

    @property
    def product(self) -> int:
        return math.prod(self.moduli)

    @property
    def largest_square(self) -> float:
        """The most that a scaled row's norm may be, squared. No dot product then reaches half of `product`."""
        return HEADROOM * self.product / 2

    @cached_property
    def _factors(self) -> list[tuple[int, tuple[int, ...]]]:
        """For each plane: its modulus, and the factor on each part of a number."""
        if self.parts == 1:
            return [(p, (1,)) for p in self.moduli]
        roots = {p: next(x for x in range(p) if (x * x + 1) % p == 0) for p in self.moduli}
        return [(p, (1, sign * root)) for sign in (1, -1) for p, root in roots.items()]

    @cached_property
    def planes(self) -> tuple[Plane, ...]:
        def plane(p: int, factors: tuple[int, ...]) -> Plane:
            weights = np.array([factor * 256**i % p for factor in factors for i in range(8)], np.uint8)
            start = FLOAT_BITS + -(FLOAT_VALUE + OFFSET * sum(factors)) % p
            return Plane(tuple(weights.view(np.uint32).tolist()), start, 1 / p, p)

        return tuple(plane(*each) for each in self._factors)

    @cached_property
    def weights(self) -> tuple[tuple[tuple[int, ...], ...], ...]:
        """Those of the Chinese remainder theorem: for each part and limb, a word for each two planes."""

        def weight(p: int, factor: int) -> int:
            others = self.product // p
            return others * pow(others * self.parts * factor, -1, p)

        def words(part: int) -> tuple[tuple[int, ...], ...]:
            columns = [limbs_of(weight(p, factors[part])) for p, factors in self._factors]
            halves = np.array(columns + [limbs_of(0)] * (self.count % 2), np.uint16).T.copy()
            return tuple(map(tuple, halves.view(np.uint32).tolist()))

        return tuple(map(words, range(self.parts)))

    @cached_property
    def product_limbs(self) -> tuple[int, ...]:
        return limbs_of(self.product)


def limbs_of(x: int) -> tuple[int, ...]:
    return tuple((x >> LIMB_BITS * i) % 2**LIMB_BITS for i in range(LIMBS))


# Each product is a little under 2**118, of which two float64 hold any half.
BASES = {
    FLOAT64: Basis(FLOAT64, (256, 255, 253, 251, 247, 241, 239, 233, 229, 227, 223, 217, 211, 199, 197)),
    COMPLEX128: Basis(COMPLEX128, (241, 233, 229, 221, 205, 197, 193, 181, 173, 157, 149, 137, 113, 109, 101, 97)),
}
