"""Checks a finished product on the host."""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

from ..core import dtypes

CHECKED_FLOP = 2 * 10**11  # past this much work, evenly spaced rows stand for the whole
# The share of an FP8 sum that Hopper's tensor cores drop before each promotion: at worst, and for random inputs.
FP8_TRUNCATION, FP8_RANDOM_TRUNCATION = 2.0**-6, 2.0**-9


class Verdict(NamedTuple):
    error: float  # relative, in norm
    right: bool  # whether rounding explains the error of every element
    scope: str
    overflows: int  # elements that are too large for the result's type


def against_float64(
    a: np.ndarray, b: np.ndarray, result: np.ndarray, accumulator: dtypes.DType, random: bool = False
) -> Verdict:
    """Compare `result` with `a @ b` in float64, or in exact integers.

    The check allows the worst that rounding can do. It allows much less for inputs of `random` signs, whose errors
    cancel.
    """
    scope, k = "the whole result", a.shape[-1]
    whole = accumulator.kind == "i"
    huge = whole and k * _largest(a) * _largest(b) >= 2**63  # such sums need Python's integers
    flop = 2 * result.size * k * (10_000 if huge else 100 if whole else 1)  # BLAS has no integers
    if a.ndim > 1 and flop > CHECKED_FLOP:
        m = a.shape[-2]
        rows = np.unique(np.linspace(0, m - 1, max(2, m * CHECKED_FLOP // flop)).astype(int))
        a, result, scope = a.take(rows, -2), result.take(rows, -min(b.ndim, 2)), f"{len(rows)} of {m} rows"
    if whole:  # integer arithmetic is exact, where float64 would not be
        number = object if huge else bool if a.dtype == b.dtype == bool else np.int64
        exact = np.atleast_1d(a.astype(number) @ b.astype(number))
        fitted = ((exact % 2**64).astype(np.uint64) if huge else exact).astype(result.dtype)
        overflows = int(np.count_nonzero(fitted != exact)) if result.dtype != bool else 0
        wrong = np.subtract(result, exact, dtype=float, casting="unsafe")
        error = _relative(np.where(result != exact, wrong, 0), exact.astype(float))
        return Verdict(error, bool((result == fitted).all()), scope, overflows)

    wide, stored = np.result_type(accumulator, np.float64), ml_dtypes.finfo(result.dtype)
    with np.errstate(all="ignore"):
        left, right, found = a.astype(wide), b.astype(wide), result.astype(wide)
        exact = (a @ b).astype(wide) if a.dtype == b.dtype == bool else left @ right
        fitted = np.clip(exact, float(stored.min), float(stored.max)) if result.dtype in dtypes.FP8 else exact
        share = (4 * math.sqrt(k) if random else 2 * k if accumulator.kind == "c" else k) * np.finfo(accumulator).eps
        if a.dtype in dtypes.FP8 and b.dtype in dtypes.FP8:
            share += FP8_RANDOM_TRUNCATION if random else FP8_TRUNCATION
        allowed = share * (abs(left) @ abs(right)) + float(stored.eps) * abs(fitted) + float(stored.smallest_subnormal)
        allowed += k * float(np.finfo(accumulator).tiny)  # each product may underflow
        finite = np.isfinite(np.asarray(fitted).astype(result.dtype).astype(wide))
        agrees = np.where(finite, abs(found - fitted) <= allowed, ~np.isfinite(found))
        # Where an input is infinite or NaN, so is the result, and that is no error.
        counted = np.isfinite(exact) if np.isfinite(exact).all() else (left * 0) @ (right * 0) == 0
        overflows = int(np.count_nonzero(counted & ~(finite & (fitted == exact))))
        difference = np.where(counted, np.where(np.isfinite(found), found - exact, np.inf), 0)
        error = _relative(difference, np.where(counted & np.isfinite(exact), exact, 0))
    return Verdict(error, bool(agrees.all()), scope, overflows)


def _largest(integers: np.ndarray) -> int:
    return max(int(integers.max(initial=0)), -int(integers.min(initial=0)))


def _relative(difference: np.ndarray, exact: np.ndarray) -> float:
    return float(np.linalg.norm(difference) / (np.linalg.norm(exact) or 1))
