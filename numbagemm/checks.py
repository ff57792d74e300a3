"""Checks of plain arguments that several public functions share."""

import numbers
from collections.abc import Container
from typing import Any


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
