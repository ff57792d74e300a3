"""Maps and arithmetic on register tiles, which broadcast along axes of length 1."""

import functools
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from ..core.dtypes import FLOAT64, INT32, INT64
from ..jit import device, unroll
from ..jit.generics import Kind, Lowering, Mismatch, Plain, generic, overloads
from ..jit.literals import Folded
from .fragments import Fragments
from .kinds import integer, is_number, require


@dataclass(frozen=True)
class Whole:
    """An operand that is not a tile, and so has the same value at every element."""

    @device
    def get(self, value: Any, row: int, col: int) -> Any:
        return value


@dataclass(frozen=True)
class Map:
    """Applies a function to each element of some register tiles, all of which are upright (row-major)."""

    result: Fragments
    operands: tuple[Fragments | Whole, ...]
    function: Any = None  # None if the function comes as an argument of `given`

    @device
    def given(self, function: Any, operands: Any, out: Any) -> None:
        for run in unroll(self.result.runs):
            self.run(function, operands, out, run)

    @device
    def unary(self, x: Any, out: Any) -> None:
        self.given(self.function, (x,), out)

    @device
    def binary(self, x: Any, y: Any, out: Any) -> None:
        self.given(self.function, (x, y), out)

    @device
    def run(self, function: Any, operands: Any, out: Any, run: int) -> None:
        row, col = run // self.result.across, run % self.result.across * 2
        first = self.element(function, operands, row, col)
        second = self.element(function, operands, row, col + 1) if self.result.run_length > 1 else first
        self.result.put(out, run, first, second)

    @device
    def element(self, function: Any, operands: Any, row: int, col: int) -> Any:
        return function(*tuple(self.operands[i].get(operands[i], row, col) for i in unroll(self.arity)))

    @property
    def arity(self) -> int:
        return len(self.operands)


def _broadcast(name: str, operands: tuple[Any, ...]) -> Fragments:
    """The float32 or float64 tile to which all the operands broadcast."""
    tiles = [require_elements(name, "an operand", x) for x in operands if isinstance(x, Kind)]
    if not tiles:
        raise Mismatch(f"{name}: no operand is a register tile; pass at least one")
    return functools.reduce(functools.partial(_both, name), tiles).widened


def _both(name: str, x: Fragments, y: Fragments) -> Fragments:
    long = [axis for axis in range(2) if 1 not in (x.shape[axis], y.shape[axis])]
    if any(x.shape[axis] != y.shape[axis] for axis in long):
        raise Mismatch(f"{name}: {x} does not broadcast with {y}; each size must be equal or 1")
    tall, wide = (x if x.shape[axis] > 1 else y for axis in range(2))
    spreads = tall.spreads[0], wide.spreads[1]
    alike = (x.column_major, x.threads) == (y.column_major, y.threads) and spreads[0].crosses(spreads[1])
    if not alike or any(x.spreads[axis] != y.spreads[axis] for axis in long):
        raise Mismatch(
            f"{name}: {x} is laid out unlike {y}; declare them with one order, `Warps` and reuse, "
            "or store one and load it again"
        )
    return replace(y if y.dtype.itemsize == 8 else x, shape=(tall.shape[0], wide.shape[1]), spreads=spreads)


def mapping(result: Fragments, operands: tuple[Any, ...], function: Any = None) -> Map:
    return Map(result.upright, tuple(x.upright if isinstance(x, Fragments) else Whole() for x in operands), function)


def require_function(name: str, function: Any) -> None:
    if not isinstance(function, Plain) or not function.callable:
        raise Mismatch(f"{name}: function is {function}; pass a lambda, a `math` function or a `@cuda.jit` one")


@generic
def map(function: Any, *operands: Any) -> Lowering:
    """Apply `function` elementwise. It gets one element of each tile, and the whole of every other operand."""
    return mapped("tiles.map", function, operands)


def mapped(name: str, function: Any, operands: tuple[Any, ...], declared: Fragments | None = None) -> Lowering:
    require_function(name, function)
    if any(isinstance(operand, Plain) and operand.holds_kinds for operand in operands):
        raise Mismatch(f"{name}: an operand is a tuple of tiles; pass each tile as an operand of its own")
    result = _broadcast(name, (declared, *operands))
    if declared and declared.shape != result.shape:
        raise Mismatch(
            f"{name}: the operands broadcast to {result.shape}, and the result is {declared}; give it that shape"
        )
    return Lowering(mapping(declared or result, operands).given, declared or result)


def require_elements(function: str, name: str, x: Any) -> Fragments:
    """`x`, if it is a register tile whose elements can be computed on."""
    if require(function, name, x, Fragments, "a register tile").dtype.itemsize == 1:
        raise Mismatch(f"{function}: {name} is {x}; widen it with `tiles.cast` first, and narrow the result again")
    return x


def require_axis(name: str, axis: Any) -> int:
    if (value := integer(name, "axis", axis)) not in range(-2, 2):
        raise Mismatch(f"{name}: axis is {value}; pass 0 or 1")
    return value % 2


@dataclass(frozen=True)
class Indices:
    vector: Fragments
    axis: int

    @device
    def fill(self, out: Any) -> None:
        for run in unroll(self.vector.runs):
            index = self.vector.place(run)[self.axis]
            self.vector.put(out, run, index, index + 1)


@generic
def indices(x: Any, axis: Folded) -> Lowering:
    """An int32 tile that broadcasts with `x`: a column of row numbers for axis 0, else a row of column numbers."""
    require_elements("tiles.indices", "x", x)
    axis = require_axis("tiles.indices", axis)
    result = replace(x.collapsed(1 - axis), dtype=INT32)
    return Lowering(Indices(result.upright, axis ^ x.column_major).fill, result)


@dataclass(frozen=True)
class _Narrow:
    """An operation with both operands cast to `type`, as a Python number would make Numba compute in 64 bits."""

    operation: Callable[[Any, Any], Any]
    type: Any

    @device
    def apply(self, x: Any, y: Any) -> Any:
        return self.operation(self.type(x), self.type(y))


def _arithmetic(symbol: str, operation: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Lowering]:
    def lower(x: Any, y: Any) -> Lowering:
        for operand in x, y:
            if not is_number(operand):
                require(f"`{symbol}`", "an operand", operand, Fragments, "a register tile or a real number")
        result = _broadcast(f"`{symbol}`", (x, y))
        if symbol != "/" and all("int" in str(operand.dtype) for operand in (x, y)):
            result = replace(result, dtype=INT64 if result.dtype == FLOAT64 else INT32)
        return Lowering(mapping(result, (x, y), _Narrow(operation, result.dtype.type).apply).binary, result)

    return lower


def _negative(x: Any) -> Lowering:
    result = x if isinstance(x, Fragments) and x.dtype in (INT32, INT64) else _broadcast("`-`", (x,))
    return Lowering(mapping(result, (x,), operator.neg).unary, result)


def _needs_map(x: Any, y: Any) -> Lowering:
    raise Mismatch("tiles have only `+`, `-`, `*` and `/`; use `tiles.map(function, x, y)` for the rest")


overloads(operator.neg, _negative)
for _operation in operator.pow, operator.lt, operator.le, operator.gt, operator.ge, max, min:
    overloads(_operation, _needs_map)
for _symbol, _name in {"+": "add", "-": "sub", "*": "mul", "/": "truediv"}.items():
    for _prefix in "", "i":
        overloads(getattr(operator, _prefix + _name), _arithmetic(_symbol, getattr(operator, _name)))
