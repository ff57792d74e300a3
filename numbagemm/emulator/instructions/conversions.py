"""Conversions, comparisons and selection, of every type."""

from collections.abc import Callable

import ml_dtypes
import numpy as np

from ..numbers import FLOAT, FP8, INTEGER, NUMBER, ROUNDINGS, TYPES, flushed, narrowed, saturated, to_tf32, widened
from ..program import Instruction, Step, extended
from .table import opcode

COMPARISONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    **dict.fromkeys(["lt", "lo"], np.less),
    **dict.fromkeys(["le", "ls"], np.less_equal),
    **dict.fromkeys(["gt", "hi"], np.greater),
    **dict.fromkeys(["ge", "hs"], np.greater_equal),
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    # These unordered comparisons hold if either number is NaN.
    "neu": np.not_equal,
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "nan": lambda a, b: (a != a) | (b != b),
    "num": lambda a, b: (a == a) & (b == b),
}


@opcode(f"setp.(?P<name>{'|'.join(COMPARISONS)})(?P<ftz>.ftz)?.(?P<type>{NUMBER})")
def compare(op: Instruction, name: str, ftz: str | None, type: str) -> Step:
    holds = COMPARISONS[name]
    return op.computes((lambda a, b: holds(flushed(a), flushed(b))) if ftz else holds, "pred", type, type)


@opcode(f"set.(?P<name>{'|'.join(COMPARISONS)}).(?P<result>{NUMBER}).(?P<type>{NUMBER})")
def compare_to_number(op: Instruction, name: str, result: str, type: str) -> Step:
    true = np.array(-1 if result[0] in "us" else 1).astype(TYPES[result])
    return op.computes(lambda a, b: COMPARISONS[name](a, b).astype(true.dtype) * true, result, type, type)


@opcode(f"selp.(?P<type>{NUMBER})")
def select(op: Instruction, type: str) -> Step:
    def chosen(a: np.ndarray, b: np.ndarray, first: np.ndarray) -> np.ndarray:
        return np.where(first, a, b)

    return op.computes(chosen, type, type, type, "pred")


@opcode(f"cvt.(?P<result>{INTEGER}).(?P<source>{INTEGER})")
def integer_to_integer(op: Instruction, result: str, source: str) -> Step:
    return op.computes(lambda a: a.astype(TYPES[result]), extended(result), source)


@opcode(f"cvt.(?P<rounding>r[nzmp]).(?P<result>b?f16|f32).(?P<source>{INTEGER})")
@opcode(f"cvt.(?P<rounding>rn).(?P<result>f64).(?P<source>{INTEGER})")
def integer_to_float(op: Instruction, rounding: str, result: str, source: str) -> Step:
    def function(a: np.ndarray) -> np.ndarray:
        if result != "f64" and a.itemsize == 8:  # of a huge number's low bits, only whether any is set matters
            a = np.where(abs(widened(a)) < 2**53, a, (a >> 12 | (a & 0xFFF != 0)) << 12)
        return narrowed(widened(a), result, rounding)

    return op.computes(function, result, source)


@opcode(f"cvt.(?P<rounding>r[nzmp])i(?P<ftz>.ftz)?(.sat)?.(?P<result>{INTEGER}).(?P<source>{FLOAT})")
def float_to_integer(op: Instruction, rounding: str, ftz: str | None, result: str, source: str) -> Step:
    limits = np.iinfo(dtype := TYPES[result])
    for_nan = np.uint64(1 << limits.bits - 1 if source == "f64" or limits.bits == 64 else 0).astype(dtype)

    def function(a: np.ndarray) -> np.ndarray:
        whole = ROUNDINGS[rounding](widened(flushed(a) if ftz else a))
        clamped = np.where(whole >= limits.max, dtype.type(limits.max), np.maximum(whole, limits.min).astype(dtype))
        return np.where(np.isnan(whole), for_nan, clamped)

    return op.computes(function, extended(result), source)


@opcode(
    f"cvt(.(?P<rounding>r[nzmp])(?P<whole>i)?)?(?P<ftz>.ftz)?(?P<sat>.sat)?.(?P<result>{FLOAT}).(?P<source>{FLOAT})"
)
def float_to_float(
    op: Instruction, rounding: str | None, whole: str | None, ftz: str | None, sat: str | None, result: str, source: str
) -> Step:
    def function(a: np.ndarray) -> np.ndarray:
        a = widened(flushed(a) if ftz and source == "f32" else a)
        a = narrowed(ROUNDINGS[rounding or "rn"](a) if whole else a, result, rounding or "rn")
        a = flushed(a) if ftz and result == "f32" else a
        return saturated(a) if sat else a

    return op.computes(function, result, source)


@opcode("cvt.(?P<rounding>rna?).tf32.f32")
def float_to_tf32(op: Instruction, rounding: str) -> Step:
    return op.computes(lambda bits: to_tf32(bits, rounding), "b32", "b32")


@opcode("cvt.rn.(?P<half>b?f16)x2.f32")
def to_pair(op: Instruction, half: str) -> Step:
    def bits(a: np.ndarray) -> np.ndarray:
        return np.where(a == a, a.astype(TYPES[half]).view(np.uint16), 0x7FFF).astype(np.uint32)

    return op.computes(lambda high, low: bits(high) << 16 | bits(low), "b32", "f32", "f32")


@opcode(f"cvt.rn.satfinite.(?P<byte>{FP8})x2.f32")
def to_pair_of_bytes(op: Instruction, byte: str) -> Step:
    largest = float(ml_dtypes.finfo(TYPES[byte]).max)

    def bits(a: np.ndarray) -> np.ndarray:
        return np.where(a == a, a.clip(-largest, largest).astype(TYPES[byte]).view(np.uint8), 0x7F).astype(np.uint16)

    return op.computes(lambda high, low: bits(high) << 8 | bits(low), "b16", "f32", "f32")


@opcode(f"cvt.rn.f16x2.(?P<byte>{FP8})x2")
def from_pair_of_bytes(op: Instruction, byte: str) -> Step:
    def halves(pair: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(pair).view(TYPES[byte]).astype(np.float16).view(np.uint32)

    return op.computes(halves, "b32", "b16")
