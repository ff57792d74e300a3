"""Multiplies a sum by two scales whose own product may underflow or overflow, where the result would not."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ..core.dtypes import DType
from ..jit import device, float32

HEADROOM = 2.0**64  # a sum of 8-bit products stays a normal float32 if it is multiplied or divided by this


@dataclass(frozen=True)
class Scaling:
    number: DType

    @property
    def normal(self) -> tuple[Any, Any]:
        limits = np.finfo(self.number)
        return limits.tiny, limits.max

    @device
    def is_normal(self, x: Any) -> bool:
        return (abs(x) >= self.normal[0]) & (abs(x) <= self.normal[1])

    @device
    def times(self, x: Any, first: Any, second: Any) -> Any:
        """`x` times both scales.

        Scales whose product leaves the range both pull one way, so they can be applied in turn.
        """
        both = first * second
        together = self.is_normal(both)
        return x * (both if together else first) * (self.number.type(1) if together else second)


@device
def times_in_bytes(x: Any, by_row: Any, by_col: Any) -> Any:
    """A float32 sum of 8-bit products times two scales. It tests only the row's scale, which many sums share."""
    early, late = by_row, float32(1)
    if abs(by_row) < float32(1 / HEADROOM):
        early, late = float32(1 / HEADROOM), by_row * float32(HEADROOM)
    if abs(by_row) > float32(HEADROOM):
        early, late = float32(HEADROOM), by_row * float32(1 / HEADROOM)
    return x * early * by_col * late
