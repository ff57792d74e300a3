"""Checks a finished product on the host."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from . import dtypes

CHECKED_FLOP = 2 * 10**11  # past this much work, evenly spaced rows stand for the whole
FP8_TRUNCATION = 2.0**-9  # what Hopper's tensor cores may drop before each promotion, as a share of the sum


class Verdict(NamedTuple):
    error: float  # relative, in norm
    right: bool  # whether rounding explains the error of every element
    scope: str


def against_float64(a: np.ndarray, b: np.ndarray, result: np.ndarray, accumulator: dtypes.DType) -> Verdict:
    scope, k = "the whole result", a.shape[-1]
    flop = 2 * result.size * k * (100 if accumulator.kind == "i" else 1)  # BLAS has no integers
    if a.ndim > 1 and flop > CHECKED_FLOP:
        m = a.shape[-2]
        rows = np.unique(np.linspace(0, m - 1, max(2, m * CHECKED_FLOP // flop)).astype(int))
        a, result, scope = a.take(rows, -2), result.take(rows, -min(b.ndim, 2)), f"{len(rows)} of {m} rows"
    if accumulator.kind == "i":  # exact, where float64 would not be
        exact = np.matmul(a, b, dtype=bool if a.dtype == b.dtype == bool else np.int64, casting="unsafe")
        wrong = result != np.asarray(exact).astype(result.dtype)
        return Verdict(
            _relative(np.where(wrong, np.subtract(result, exact, dtype=float), 0), exact), not wrong.any(), scope
        )

    wide, stored = np.result_type(accumulator, np.float64), ml_dtypes.finfo(result.dtype)
    with np.errstate(all="ignore"):
        left, right, found = a.astype(wide), b.astype(wide), result.astype(wide)
        exact = (a @ b).astype(wide) if a.dtype == b.dtype == bool else left @ right
        if result.dtype in dtypes.FP8:
            exact = np.clip(exact, float(stored.min), float(stored.max))
        truncation = FP8_TRUNCATION if a.dtype in dtypes.FP8 and b.dtype in dtypes.FP8 else 0
        summing = (4 * math.sqrt(k) * np.finfo(accumulator).eps + truncation) * (abs(left) @ abs(right))
        allowed = summing + float(stored.eps) * abs(exact) + float(stored.smallest_subnormal)
        rounded = np.asarray(exact).astype(result.dtype).astype(wide)
        finite = np.isfinite(rounded)
        agrees = np.where(finite, abs(found - exact) <= allowed, ~np.isfinite(found))
        error = _relative(np.where(finite, found - exact, 0), np.where(finite, exact, 0))
    return Verdict(error, bool(agrees.all()), scope)


def _relative(difference: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(difference) / (np.linalg.norm(exact) or 1))
