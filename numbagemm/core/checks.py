"""Checks of plain arguments that several public functions share."""

import numbers
from collections.abc import Container
from typing import Any

import numpy as np


def flag(name: str, value: Any) -> bool:
    if value not in (False, True):
        raise TypeError(f"{name}={value!r} is not a flag; pass True or False")
    return bool(value)


def integer(name: str, value: Any, allowed: Container[int], wanted: str) -> int:
    if not isinstance(value, numbers.Integral):
        raise TypeError(f"{name}={value!r} is not an integer; pass {wanted}")
    if int(value) not in allowed:
        raise ValueError(f"{name}={value!r} is out of range; pass {wanted}")
    return int(value)


def unmasked(name: str, value: Any) -> Any:
    """`value`, refused if it is or contains a masked array: NumPy's conversions would silently drop the mask."""
    if isinstance(value, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array; pass {name}.filled(0), or {name}.data")
    for i, item in enumerate(value) if isinstance(value, list | tuple) else ():
        if not isinstance(item, int | float):
            unmasked(f"{name}[{i}]", item)
    return value
