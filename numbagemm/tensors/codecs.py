"""Decodes and encodes single elements of any type, in plain Python that runs on any GPU and in the simulator."""

import math
from dataclasses import dataclass
from typing import Any

import ml_dtypes
import numpy as np

from ..core.dtypes import FP8, NARROW_FLOATS, DType
from ..jit import device, float32, float64, int32, int64, reinterpret


@dataclass(frozen=True)
class Native:
    """A type that Numba computes with as it is stored."""

    dtype: DType

    @property
    def storage(self) -> DType:
        return np.dtype(np.uint8) if self.dtype.kind == "b" else self.dtype

    @device
    def decode(self, stored: Any) -> Any:
        return stored != 0 if self.dtype.kind == "b" else stored

    @device
    def encode(self, value: Any) -> Any:
        return value != 0 if self.dtype.kind == "b" else self.dtype.type(value)


@dataclass(frozen=True)
class NarrowFloat:
    """A float of 8 or 16 bits, kept as an unsigned integer. The magnitudes below are bit patterns."""

    storage: DType
    mantissa: int
    bias: int
    largest: int
    has_infinity: bool  # which then follows `largest`; all later patterns are NaN
    overflow: int

    @property
    def sign(self) -> int:
        return 1 << (8 * self.storage.itemsize - 1)

    @device
    def decode(self, stored: Any) -> Any:
        if self.bias == 127:  # the upper half of a float32
            return reinterpret(int32(int32(stored) << 16), float32)
        magnitude = int32(stored) & (self.sign - 1)
        # With the mantissas lined up only the bias is wrong, for subnormals too.
        value = reinterpret(int32(magnitude << (23 - self.mantissa)), float32) * float32(2.0 ** (127 - self.bias))
        if magnitude > self.largest:
            value = float32(math.inf if magnitude == self.largest + 1 and self.has_infinity else math.nan)
        return -value if stored & self.sign else value

    @device
    def encode(self, value: Any) -> Any:
        """The bits of `value`, rounded once to nearest even, from float64 too."""
        bits = reinterpret(float64(value), int64)
        exponent = ((bits >> 52) & 0x7FF) - (1023 - self.bias)
        significand = (bits & (2**52 - 1)) | 2**52
        dropped = min(52 - self.mantissa + max(1 - exponent, 0), 54)
        rounded = (significand + (1 << (dropped - 1)) - 1 + ((significand >> dropped) & 1)) >> dropped
        # The leading 1 of `rounded`, and any carry out of it, add to the exponent.
        magnitude = min((max(exponent - 1, 0) << self.mantissa) + rounded, self.overflow)
        if value != value:
            magnitude = self.sign - 1
        return self.storage.type(magnitude | self.sign if bits < 0 else magnitude)


Codec = Native | NarrowFloat


def codec(dtype: DType) -> Codec:
    if dtype not in NARROW_FLOATS:
        return Native(dtype)
    info, storage = ml_dtypes.finfo(dtype), np.dtype(f"u{dtype.itemsize}")
    largest = int(np.array(info.max, dtype).view(storage))
    has_infinity = math.isinf(np.array(largest + 1, storage).view(dtype))
    overflow = largest if dtype in FP8 else largest + 1  # FP8 saturates
    return NarrowFloat(storage, int(info.nmant), 1 - int(info.minexp), largest, has_infinity, overflow)
