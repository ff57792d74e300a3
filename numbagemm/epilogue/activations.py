"""The epilogues that have names."""

import math
from dataclasses import dataclass
from typing import Any

from ..isa import special
from ..jit import device, float32

NAMES = ("relu", "gelu", "gelu_tanh", "silu")
# 1 + tanh(u) is twice the logistic function of 2 * u, which for gelu_tanh is LINEAR * x + CUBIC * x**3.
LINEAR = math.sqrt(8 / math.pi)
CUBIC = 0.044715 * LINEAR
ROOT_HALF = math.sqrt(0.5)


@dataclass(frozen=True)
class Activations:
    """In plain Python. `number` keeps Numba from widening each constant to float64."""

    number: Any

    @device
    def relu(self, x: Any) -> Any:
        return self.number(0) if x < self.number(0) else x  # so NaN stays

    @device
    def gelu(self, x: Any) -> Any:
        return self.number(0.5) * x * (self.number(1) + math.erf(x * self.number(ROOT_HALF)))

    @device
    def gelu_tanh(self, x: Any) -> Any:
        return x * self.logistic(x * (self.number(LINEAR) + self.number(CUBIC) * x * x))

    @device
    def silu(self, x: Any) -> Any:
        return x * self.logistic(x)

    @device
    def logistic(self, u: Any) -> Any:
        small = math.exp(-abs(u))
        return (small if u < 0 else self.number(1)) / (self.number(1) + small)


class Quick(Activations):
    """For results of 16 bits or fewer. On an H100 the chip's own tanh moves them by up to 1e-5."""

    @device
    def gelu_tanh(self, x: Any) -> Any:
        return self.gated(x, x * (float32(LINEAR / 2) + float32(CUBIC / 2) * (x * x)))

    @device
    def silu(self, x: Any) -> Any:
        return self.gated(x, float32(0.5) * x)

    @device
    def gated(self, x: Any, u: Any) -> Any:
        half = float32(0.5) * x
        return half + half * special.tanh(u)
