"""The largest magnitude among the elements that pass, which stay as they are."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..core.dtypes import DType
from ..core.launch import Pointer
from ..core.problem import Problem
from ..jit import atomic_max, device, float32, reinterpret, uint32, unroll
from .operation import Fragment, Operation, Site


@dataclass(frozen=True)
class Amax(Operation):
    """Raises the call's array `amax` to the largest magnitude in the result.

    The state is the bits of this thread's largest magnitude. Such bits are in the order of the magnitudes, NaN last.
    """

    read_as: DType  # unsigned, if the product is and the epilogue computes in signed integers

    state_words = 1
    needs_coordinates = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        if not problem.epilogue.amax:
            return None
        unsigned = site.number.kind == "i" and all(x.dtype.kind == "u" for x in (problem.a, problem.b, problem.out))
        return cls(site, np.dtype(f"u{site.number.itemsize}") if unsigned else site.number)

    def arguments(self, problem: Problem) -> Any:
        return Pointer("amax", np.dtype(np.uint32), written=True)

    @device
    def start(self, amax: Any, state: Any) -> None:
        state[self.site.state_at] = 0

    @device
    def step(self, fragment: Fragment, amax: Any, state: Any) -> Fragment:
        for i in unroll(self.site.width):
            x = fragment.values[i]
            magnitude = float32(abs(x)) if self.read_as.kind == "c" else abs(float32(self.read_as.type(x)))
            bits = reinterpret(magnitude, uint32) if fragment.inside[i] else uint32(0)
            state[self.site.state_at] = max(state[self.site.state_at], bits)
        return fragment

    @device
    def end(self, amax: Any, state: Any) -> None:
        if state[self.site.state_at] > amax[0]:  # soon false for most threads, which spares them the atomic
            atomic_max(amax, state[self.site.state_at])
