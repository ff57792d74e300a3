"""The activations that `epilogue=` takes by name."""

import math
from dataclasses import dataclass
from typing import Any

from ..core.dtypes import FLOAT32
from ..core.problem import Problem
from ..isa import special
from ..jit import device, float32
from .operation import Elementwise, Site

NAMES = ("relu", "gelu", "gelu_tanh", "silu")
# 1 + tanh(u) is twice the logistic function of 2 * u, which for gelu_tanh is LINEAR * x + CUBIC * x**3.
LINEAR = math.sqrt(8 / math.pi)
CUBIC = 0.044715 * LINEAR
ROOT_HALF = math.sqrt(0.5)


@dataclass(frozen=True)
class Activation(Elementwise):
    """Activations in plain Python. `self.number` keeps Numba from widening each constant to float64."""

    name: str

    @classmethod
    def of(cls, problem: Problem, site: Site) -> "Activation | None":
        if not isinstance(name := problem.epilogue.function, str):
            return None
        quick = site.uses_ptx and site.number == FLOAT32 and problem.out.dtype.itemsize <= 2
        return (QuickActivation if quick else Activation)(site, name)

    @property
    def function(self) -> Any:
        return getattr(self, self.name)

    @device
    def apply(self, x: Any, arguments: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        return self.function(x)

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


class QuickActivation(Activation):
    """Uses the chip's own tanh, for results of 16 bits or fewer. On an H100 that moves them by up to 1e-5."""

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
