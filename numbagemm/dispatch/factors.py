"""`alpha`, `beta` and the scales that are numbers: their checks, and the types that they take."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.views import View

SMALLEST, LARGEST = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)


def checked_number(name: str, value: Any) -> Any:
    if type(value) is float or type(value) is int:  # which is far quicker to tell than that it is a number
        return value
    number = value.item() if isinstance(value, np.generic) else value
    if not isinstance(number, numbers.Complex):
        raise TypeError(f"{name}={value!r} is not a number; pass a Python or NumPy scalar")
    return number


def checked_real(name: str, value: Any) -> float:
    if type(number := checked_number(name, value)) is not float and not isinstance(number, numbers.Real):
        raise TypeError(f"{name}={value!r} is complex, and scales are real; use `alpha` or an epilogue")
    return float(number)


def converted(name: str, value: Any, accumulator: dtypes.DType, result: dtypes.DType) -> Any:
    """`alpha` or `beta`, as the type that the kernel computes in."""
    kind = accumulator.kind
    if kind == "c":
        return accumulator.type(value)
    if value.imag or (kind != "f" and value.real % 1 != 0):
        wanted = "complex" if value.imag else "float"
        raise ValueError(f"{name}={value} cannot scale a result of {result}; ask for a {wanted} result")
    return accumulator.type(value.real) if kind == "f" else np.uint64(int(value.real) % 2**64).astype(accumulator)


def leave_range_together(first: Any, second: float) -> bool:
    """Whether two factors make no normal float32, and so must reach the kernel apart."""
    return bool(first and second not in (0, 1) and not SMALLEST <= abs(first * second) <= LARGEST)


def are_whole(views: Mapping[str, View], *factors: Any) -> bool:
    """Whether an epilogue could be given integers. int8 is for quantized floats, so its epilogue always gets floats."""
    types = [views[name].dtype for name in ("a", "b", "c", "bias") if name in views]
    if not all(map(dtypes.is_whole, types)) or dtypes.promote(*types[:2]) == dtypes.INT8:
        return False
    if any(x.imag or x.real % 1 for x in factors):
        return False
    signed = any(x.real < 0 for x in factors) or any(dtype.kind == "i" for dtype in types)
    return not (signed and dtypes.UINT64 in types)  # no integer type holds both
