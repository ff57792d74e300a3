"""PTX's number types and literals, and rounding."""

import re
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np

TYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    **{f"{name}{8 * size}": np.dtype(f"{kind}{size}") for name, kind in ("bu", "uu", "si") for size in (1, 2, 4, 8)},
    **{f"f{8 * size}": np.dtype(f"f{size}") for size in (2, 4, 8)},
    "bf16": np.dtype(ml_dtypes.bfloat16),
    "tf32": np.dtype(np.float32),
    "e4m3": np.dtype(ml_dtypes.float8_e4m3fn),
    "e5m2": np.dtype(ml_dtypes.float8_e5m2),
}
# Parts of the patterns that opcodes are matched with.
INTEGER, FLOAT = "[bus](?:8|16|32|64)", "(?:b?f16|f32|f64)"
NUMBER, FP8 = f"(?:{INTEGER}|{FLOAT})", "(?:e4m3|e5m2)"

TF32_BITS = np.uint32(0xFFFFE000)

ROUNDINGS: dict[str, Callable[..., np.ndarray]] = {"rn": np.rint, "rz": np.trunc, "rm": np.floor, "rp": np.ceil}


def literal(text: str, type: str) -> int:
    """The 64 bits of a PTX literal. `type` matters only to a decimal fraction."""
    if re.fullmatch("0[fFdD][0-9a-fA-F]+", text):
        return int(text[2:], 16)
    if "." in text:
        return int.from_bytes(np.array(float(text), TYPES[type]).tobytes(), "little")
    return int(text.removesuffix("U"), 8 if re.fullmatch(r"-?0\d+U?", text) else 0) % 2**64


def widened(values: np.ndarray) -> np.ndarray:
    return values.astype(np.float64)


def narrowed(values: np.ndarray, type: str, rounding: str = "rn") -> np.ndarray:
    """float64 `values`, rounded once. ml_dtypes' own casts round to float32 on the way."""
    dtype = TYPES[type]
    if type == "f64" or (type, rounding) == ("f32", "rn"):
        return values.astype(dtype)
    info = ml_dtypes.finfo(dtype)
    step = np.ldexp(1.0, np.maximum(np.frexp(values)[1] - 1, info.minexp) - info.nmant)
    rounded = ROUNDINGS[rounding](values / step) * step
    # Rounding toward zero never overflows.
    low = -float(info.max) if rounding in ("rz", "rp") else -np.inf
    high = float(info.max) if rounding in ("rz", "rm") else np.inf
    return np.where(np.isfinite(values), rounded.clip(low, high), values).astype(dtype)


def to_tf32(bits: np.ndarray, rounding: str) -> np.ndarray:
    """The bits of float32 numbers, rounded to nearest. A tie goes to even for "rn", and away from zero for "rna"."""
    rounded = bits + 0xFFF + (bits >> 13 & 1 if rounding == "rn" else 1)
    return np.where(np.isnan(bits.view(np.float32)), 0x7FFFFFFF if rounding == "rn" else bits, rounded) & TF32_BITS


def factors(data: np.ndarray, type: str) -> np.ndarray:
    """The numbers that a tensor core finds in these bytes."""
    return widened((data.view(np.uint32) & TF32_BITS if type == "tf32" else data).view(TYPES[type]))


def accumulated(acc: np.ndarray, type: str) -> np.ndarray:
    """The float64 values `acc` as a tensor core's accumulator of `type` holds them. Integers wrap."""
    return (acc.astype(np.int64) if type == "s32" else acc).astype(TYPES[type])


def flushed(values: np.ndarray) -> np.ndarray:
    """`values` with subnormals flushed to zero, for `.ftz`."""
    return np.where(abs(values) < ml_dtypes.finfo(values.dtype).smallest_normal, np.copysign(0, values), values)


def saturated(values: np.ndarray) -> np.ndarray:
    """`values` clamped to the range from 0 to 1, for `.sat`."""
    return np.where(values > 0, np.minimum(values, 1), 0).astype(values.dtype)
