"""Reduces the sums of a product of residues to bytes again."""

from typing import Any, Self

import numpy as np

from ..core.problem import Problem
from ..isa import modular
from ..jit import device, divide, int32, uint32, uint64, unroll
from .operation import Fragment, Operation, Site

MOST_MODULI = 16
RECIPROCAL_BITS = 37  # with which any int32 leaves a remainder that fits int8, and the reciprocal of 65 fits int32


class Modulo(Operation):
    """The middle axis of the batch counts the moduli. They come as bytes in two words, each less one."""

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        return cls(site) if problem.moduli else None

    def arguments(self, problem: Problem) -> Any:
        return tuple(np.frombuffer(bytes(p - 1 for p in problem.moduli).ljust(MOST_MODULI, b"\0"), np.uint64))

    @device
    def step(self, fragment: Fragment, moduli: Any, state: Any) -> Fragment:
        x, batch, row, cols, inside = fragment
        word = moduli[1] if batch[1] >= 8 else moduli[0]
        modulus = int32((uint32(word >> uint64(8 * (batch[1] & 7))) & 0xFF) + 1)
        inverse = reciprocal(modulus)  # the compiler finds both once for all the fragments of a tile
        values = tuple(modular.reduce(x[i], inverse, -modulus) for i in unroll(self.site.width))
        return Fragment(values, batch, row, cols, inside)


@device
def reciprocal(modulus: int) -> int:
    """`round(2**RECIPROCAL_BITS / modulus)`, by long division in 32 bits."""
    high, rest = divide(int32(2 ** (RECIPROCAL_BITS - 8)), modulus)
    return int32((high << 8) + divide(int32((rest << 8) + (modulus >> 1)), modulus)[0])
