"""Checks a call's epilogue: its function, and the values that go with it."""

import contextlib
import functools
import inspect
import numbers
from collections.abc import Mapping
from types import BuiltinFunctionType, FunctionType
from typing import Any

import numpy as np

from ..core import dtypes
from ..core.launch import Array, map_arguments
from ..core.problem import EpilogueSpec, Extra
from ..core.views import View
from ..epilogue.activations import NAMES
from ..epilogue.user_function import users_arguments
from ..jit.bridge import SIMULATING
from ..jit.snapshots import Snapshot, snapshot
from ..jit.traits import Traits
from ..planning.shapes import checked_type
from ..runtime import compiler

EXTRA, PASSED = "epilogue_args", "a captured value"


def identified(epilogue: Any) -> str | Snapshot:
    """The name or the snapshot that tells one epilogue from another. It is worked out at every call."""
    if type(epilogue) is FunctionType:
        return snapshot(epilogue)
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


def passed(function: Any) -> dict[str, Any]:
    """The values that a user's function captures and that are not compiled in, by name."""
    return {f"{PASSED} {i}": x for i, x in enumerate(function.passed)} if isinstance(function, Snapshot) else {}


def is_number(value: Any) -> bool:
    return is_numbers_type(value.__class__)


@functools.cache
def is_numbers_type(kind: type) -> bool:
    return issubclass(kind, numbers.Complex | np.generic)


def as_passed(name: str, number: Any) -> np.generic:
    """The number as Numba would type it, save that a narrow float is a float32."""
    if type(number) is float:
        return np.float64(number)
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        raise ValueError(f"{name}={number} does not fit 64 bits; pass a float")
    dtype = dtypes.checked(name, np.array(number).dtype)
    return (dtypes.FLOAT32 if dtype in dtypes.NARROW_FLOATS else dtype).type(number)


def extra(name: str, value: Any, layout: View | None, writable: bool) -> Extra:
    if not layout:
        return Extra(name, as_passed(name, value).dtype)
    return Extra(name, checked_type(name, layout), layout.shape, layout.strides, writable)


def spec(function: Any, values: Mapping[str, Any], layouts: Mapping[str, View], writable: Any) -> EpilogueSpec:
    """The checked EpilogueSpec. `values` has all that was passed by name, and `layouts` the arrays among it."""

    def each(values: Mapping[str, Any], start: str) -> tuple[Extra, ...]:
        return tuple(extra(x, values[x], layouts.get(x), x in writable) for x in values if x.startswith(start))

    extras = each(values, EXTRA)
    if extras and not isinstance(function, Snapshot):
        raise TypeError(f"{EXTRA} has nothing to go to, with epilogue={function!r}; pass a function, or leave it out")
    if (amax := layouts.get("amax")) and (amax.dtype != dtypes.FLOAT32 or any(extent != 1 for extent in amax.shape)):
        raise ValueError(f"amax is {amax.dtype} of shape {amax.shape}; pass a float32 array of one element")
    if (scale := layouts.get("scale_out")) and any(extent != 1 for extent in scale.shape):
        raise ValueError(f"scale_out has shape {scale.shape}; pass one number, or an array of one element")
    takes_place = isinstance(function, Snapshot) and _takes_place(function, len(extras))
    scale_out = next(iter(each(values, "scale_out")), None)
    return EpilogueSpec(function, takes_place, extras, bool(amax), scale_out, each(passed(function), PASSED))


def traits(spec: EpilogueSpec, number: dtypes.DType) -> Traits | None:
    """The Traits of a user's function for an `x` of this type, or None if it cannot be compiled for that."""
    extras = (each._replace(writable=True) for each in spec.extras)
    arguments = users_arguments(number, spec.takes_place, extras)
    return _tried(spec.function, arguments) if SIMULATING else compiler.traits_of(spec.function, arguments)


def _tried(function: Snapshot, arguments: tuple[Any, ...]) -> Traits | None:
    """Numba's simulator infers no types, so there the function is called once, on values of its own."""
    samples = map_arguments(
        lambda x: np.zeros(x.shape, x.dtype) if isinstance(x, Array) else x.dtype.type(0), arguments
    )
    with contextlib.suppress(Exception), np.errstate(all="ignore"):
        return Traits(isinstance(function.restore()(*samples), numbers.Integral | np.bool), (), ())
    return None


def variants(function: Any) -> list[Any]:
    """The forms of a function to try in turn.

    A captured value that changes stays compiled in only if Numba needs it as a literal.
    """
    if not isinstance(function, Snapshot) or SIMULATING:
        return [function]
    return [function] if (changing := function.with_changes_passed()) is function else [changing, function]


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
