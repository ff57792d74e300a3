"""Makes complex elements of the accumulators of a complex product that was lowered to a real one."""

from dataclasses import dataclass
from typing import Any, Self

from numba import cuda

from ..core.problem import Problem
from ..jit import device, unroll
from ..tiles.kinds import ALL_LANES, QUAD
from .operation import Fragment, Operation, Site


@dataclass(frozen=True)
class ComplexFromReals(Operation):
    """A 2 x 2 square of the real product holds the four sums of one complex element.

    The lane that has the square's upper row fetches the lower one and keeps the element. The other lane's is padding.
    To conjugate an operand is to negate the two sums that have its imaginary parts.
    """

    conj_a: bool
    conj_b: bool

    needs_coordinates = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        return cls(site, problem.a.conjugated, problem.b.conjugated) if problem.complex_as_real else None

    @property
    def output_width(self) -> int:
        return 1

    @device
    def step(self, fragment: Fragment, arguments: Any, state: Any) -> Fragment:
        upper, batch, row, cols, inside = fragment
        lower = tuple(cuda.shfl_xor_sync(ALL_LANES, upper[i], QUAD) for i in unroll(2))
        real = upper[0] - lower[1] if self.conj_a == self.conj_b else upper[0] + lower[1]
        imaginary = (-upper[1] if self.conj_b else upper[1]) + (-lower[0] if self.conj_a else lower[0])
        value = self.number(complex(real, imaginary))
        return Fragment((value,), batch, row >> 1, (cols[0] >> 1,), (inside[0] & (row & 1 == 0),))
