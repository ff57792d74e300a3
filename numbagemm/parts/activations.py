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
ROOT_HALF, MINUS_LOG2_E = math.sqrt(0.5), -math.log2(math.e)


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
    """For float32, on the special function unit. Unlike its tanh, this keeps the relative error small in the tail."""

    @device
    def gelu_tanh(self, x: Any) -> Any:
        return self.gated(x, x * (float32(LINEAR * MINUS_LOG2_E) + float32(CUBIC * MINUS_LOG2_E) * (x * x)))

    @device
    def silu(self, x: Any) -> Any:
        return self.gated(x, x * float32(MINUS_LOG2_E))

    @device
    def gated(self, x: Any, exponent: Any) -> Any:
        return x * special.reciprocal(float32(1) + special.exp2(exponent))
