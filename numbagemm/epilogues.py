"""Checks a call's epilogue: its function, and the values that go with it."""

import functools
import inspect
import numbers
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from . import dtypes
from .jit.snapshots import Snapshot, snapshot
from .parts.activations import NAMES
from .planning.shapes import checked_type
from .problem import Extra, Finish
from .views import View

EXTRA = "epilogue_args"


def identified(epilogue: Any) -> str | Snapshot:
    """What tells one epilogue from another. It is worked out at every call."""
    if isinstance(epilogue, str):
        if epilogue not in NAMES:
            raise ValueError(f"epilogue={epilogue!r} is unknown; use {', '.join(map(repr, NAMES))} or a function")
        return epilogue
    if isinstance(epilogue, BuiltinFunctionType | np.ufunc):
        return snapshot(lambda x: epilogue(x))
    if not isinstance(getattr(epilogue, "py_func", epilogue), FunctionType):
        raise TypeError(f"epilogue={epilogue!r} is not a function; pass a name, a lambda or a plain function")
    return snapshot(epilogue)


def named(epilogue_args: Any) -> dict[str, Any]:
    if not isinstance(epilogue_args, tuple | list):
        raise TypeError(f"{EXTRA} is a {type(epilogue_args).__name__}; pass a tuple of arrays and numbers")
    return {f"{EXTRA}[{i}]": value for i, value in enumerate(epilogue_args)}


def is_number(value: Any) -> bool:
    return isinstance(value, numbers.Complex | np.generic)


def as_passed(name: str, number: Any) -> np.generic:
    """As Numba would type it, save that a narrow float is a float32."""
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        raise ValueError(f"{name}={number} does not fit 64 bits; pass a float")
    dtype = dtypes.checked(name, np.array(number).dtype)
    return (dtypes.FLOAT32 if dtype in dtypes.NARROW_FLOATS else dtype).type(number)


def finish(function: Any, values: Mapping[str, Any], layouts: Mapping[str, View], writable: Any) -> Finish:
    """`values` has all that was passed by name, and `layouts` the arrays among it."""

    def extra(name: str) -> Extra:
        if not (view := layouts.get(name)):
            return Extra(name, as_passed(name, values[name]).dtype)
        return Extra(name, checked_type(name, view), view.shape, view.strides, name in writable)

    extras = tuple(extra(name) for name in values if name.startswith(EXTRA))
    if extras and not isinstance(function, Snapshot):
        raise TypeError(f"{EXTRA} has nothing to go to, with epilogue={function!r}; pass a function, or leave it out")
    if (amax := layouts.get("amax")) and (amax.dtype != dtypes.FLOAT32 or set(amax.shape) - {1}):
        raise ValueError(f"amax is {amax.dtype} of shape {amax.shape}; pass a float32 array of one element")
    if (scale := layouts.get("scale_out")) and set(scale.shape) - {1}:
        raise ValueError(f"scale_out has shape {scale.shape}; pass one number, or an array of one element")
    takes_place = isinstance(function, Snapshot) and _takes_place(function, len(extras))
    return Finish(function, takes_place, extras, bool(amax), extra("scale_out") if "scale_out" in values else None)


@functools.lru_cache(maxsize=256)
def _takes_place(function: Snapshot, extras: int) -> bool:
    signature = inspect.signature(python := function.restore().python)
    for count in [2 + extras] if extras else [1, 2]:
        try:
            signature.bind(*range(count))
        except TypeError:
            continue
        return count > 1
    raise TypeError(
        f"epilogue={python.__name__}{signature} does not fit {extras} {EXTRA}; it must take (x), or (x, at) and "
        "then one parameter for each"
    )
