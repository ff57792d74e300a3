"""The last operations, which bring an element into the range of the result's type."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from ..core.launch import Pointer, Scalar
from ..core.problem import Problem
from ..jit import device
from ..tensors.codecs import Codec, codec
from .operation import Elementwise, Site


@dataclass(frozen=True)
class ScaleOut(Elementwise):
    codec: Codec | None  # of the array that holds the scale, or None if the scale is a number

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        scale = problem.epilogue.scale_out
        return cls(site, None if scale.shape is None else codec(scale.dtype)) if scale else None

    def arguments(self, problem: Problem) -> Any:
        return Pointer("scale_out", self.codec.storage) if self.codec else Scalar("scale_out", self.site.number)

    @device
    def apply(self, x: Any, scale: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        return x * self.number(self.codec.decode(scale[0]) if self.codec else scale)


@dataclass(frozen=True)
class Saturate(Elementwise):
    """Clamps and rounds a float, or what a function gave, to an integer result. Plain integer sums wrap instead."""

    lowest: Any
    highest: Any

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        number = site.number
        if problem.out.dtype.kind not in "iu" or (number.kind != "f" and problem.epilogue.function is None):
            return None
        limits = np.iinfo(problem.out.dtype)
        if number.kind == "f":
            return cls(site, float(limits.min), min(float(limits.max), math.nextafter(limits.max + 1, 0)))
        own = np.iinfo(number)
        return cls(site, number.type(max(limits.min, own.min)), number.type(min(limits.max, own.max)))

    @device
    def apply(self, x: Any, arguments: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        x = min(max(x, self.number(self.lowest)), self.number(self.highest)) if x == x else self.number(0)
        if self.site.number.kind == "f":
            x = self.number(round(x)) if x < 2.0**52 else x  # `round` stops at int64, and from here all are whole
        return x
