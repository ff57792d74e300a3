"""Floating-point arithmetic. The approximate instructions give NumPy's results, which are closer."""

import functools
from collections.abc import Callable

import numba
import numpy as np

from ..numbers import FLOAT, flushed, narrowed, saturated, widened
from ..program import Instruction, Step
from .table import opcode

Function = Callable[..., np.ndarray]


def _extreme(choose: Function, negative: bool) -> Function:
    """PTX's `min` or `max`, in which a number beats NaN and -0 is less than 0."""
    return lambda a, b: np.where(a == b, np.where(np.signbit(a) == negative, a, b), choose(a, b))


OPERATIONS: dict[str, Function] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.absolute,
    "min": _extreme(np.fmin, negative=True),
    "max": _extreme(np.fmax, negative=False),
    "copysign": lambda a, b: np.copysign(b, a),
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda a: np.reciprocal(np.sqrt(a)),
    "ex2": np.exp2,
    "lg2": np.log2,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
}
MODIFIERS = "(?P<ftz>.ftz)?(?P<sat>.sat)?"


def _modified(op: Instruction, function: Function, ftz: str | None, sat: str | None, type: str) -> Step:
    def modified(*operands: np.ndarray) -> np.ndarray:
        result = flushed(function(*map(flushed, operands))) if ftz else function(*operands)
        return saturated(result) if sat else result

    return op.computes(modified if ftz or sat else function, type, *[type] * (len(op.operands) - 1))


@opcode(f"(?P<name>{'|'.join(OPERATIONS)})(.rn|.approx|.full)?{MODIFIERS}.(?P<type>{FLOAT})")
def plain(op: Instruction, name: str, ftz: str | None, sat: str | None, type: str) -> Step:
    return _modified(op, OPERATIONS[name], ftz, sat, type)


@opcode(f"fma.rn{MODIFIERS}.(?P<type>f32|f64)")
def fused(op: Instruction, ftz: str | None, sat: str | None, type: str) -> Step:
    return _modified(op, library_fma(type), ftz, sat, type)


@opcode(f"(?P<name>add|sub|mul|fma).(?P<rounding>r[nzmp]){MODIFIERS}.(?P<type>b?f16|f32)")
def rounded_once(op: Instruction, name: str, rounding: str, ftz: str | None, sat: str | None, type: str) -> Step:
    """Arithmetic in any rounding mode, done in float64 and rounded once. Products of these types are exact there."""

    def function(*operands: np.ndarray) -> np.ndarray:
        a, b, *c = map(widened, operands)
        if name == "mul":
            return narrowed(a * b, type, rounding)
        a, b = (a * b, c[0]) if name == "fma" else (a, b if name == "add" else -b)
        # A sum that cancels is -0 only when rounding down.
        return narrowed(-_odd_sum(-a, -b) if rounding == "rm" else _odd_sum(a, b), type, rounding)

    return _modified(op, function, ftz, sat, type)


@functools.cache
def library_fma(type: str) -> Function:
    """A ufunc of the C library's fused multiply-add, which NumPy lacks."""
    number, name = {"f32": (numba.float32, "fmaf"), "f64": (numba.float64, "fma")}[type]
    fma = numba.types.ExternalFunction(name, number(number, number, number))
    return numba.vectorize([fma.sig])(lambda a, b, c: fma(a, b, c)).ufunc


def _odd_sum(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """`a + b`, with its last bit set if it is inexact. Rounding that to fewer bits is as good as rounding once."""
    total = a + b
    from_b = total - a
    error = (a - (total - from_b)) + (b - from_b)
    return np.where((abs(error) > 0) & (total.view(np.uint64) & 1 == 0), np.nextafter(total, error * np.inf), total)
