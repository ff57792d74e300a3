"""Sizes that record what is done with them, so that compiled code can plan other sizes without running Python.

Planning is ordinary Python. Given a `Size` in place of each int, it leaves a `Trace`: its arithmetic, and a guard for
each branch that it took. The trace gives the right answer for all sizes that pass those guards. `where`, `least` and
`most` choose with no guard, so one trace serves more sizes.
"""

import copy
import dataclasses
import functools
import math
import operator
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np

Function = TypeVar("Function", bound=Callable[..., Any])

ADD, SUB, MUL, DIV, FLOOR_DIV, MOD, POW, MIN, MAX, LESS, AT_MOST, EQUAL, SELECT, CEIL, BIT_FLOOR, GUARD = range(16)
MEANINGS: dict[int, Callable[..., Any]] = {
    ADD: operator.add,
    SUB: operator.sub,
    MUL: operator.mul,
    DIV: operator.truediv,
    FLOOR_DIV: operator.floordiv,
    MOD: operator.mod,
    POW: operator.pow,
    MIN: min,
    MAX: max,
    LESS: operator.lt,
    AT_MOST: operator.le,
    EQUAL: operator.eq,
    SELECT: lambda condition, first, second: first if condition else second,
    CEIL: math.ceil,
    BIT_FLOOR: lambda x: 1 << x.bit_length() >> 1,
}
LARGEST = 2**52  # of an input or a product, as traces are replayed in float64

TRACING = ContextVar("tracing", default=False)


class Untraceable(Exception):
    """These sizes must be planned in Python."""


class Trace:
    """Its steps are `(operation, result, operands)`, where a Size is its number and a constant is in a tuple.

    The result of a GUARD is whether its operand must be true.
    """

    def __init__(self, inputs: list[int]) -> None:
        self.inputs = [Size(self, number, value) for number, value in enumerate(inputs)]
        self.steps: list[tuple[int, int, tuple[Any, ...]]] = []
        self.known: dict[int, Any] = {}  # the Sizes that the guards so far leave only one value
        self.overflowed = False
        self._made: dict[Any, Size] = {}
        self._comparisons: dict[int, tuple[Any, ...]] = {}  # of a Size for equality with a constant
        self._guarded: set[int] = set()

    def apply(self, operation: int, operands: tuple[Any, ...]) -> Any:
        numbers, values, traced = list[Any](), [], False
        for x in operands:
            if type(x) is Size and x.number not in self.known:
                traced = True
                numbers.append(x.number)
                values.append(x.value)
            else:
                values.append(value := x.value if type(x) is Size else x)
                numbers.append((value,))
        value = MEANINGS[operation](*values)
        if not traced:
            return value
        if (simpler := _simplified(operation, numbers, operands, value)) is not None:
            return simpler
        if (key := (operation, *numbers)) not in self._made:
            self._made[key] = result = Size(self, len(self.inputs) + len(self._made), value)
            self.steps.append((operation, result.number, key[1:]))
            if operation == EQUAL and tuple in map(type, numbers):
                self._comparisons[result.number] = key[1:]
            if operation == MUL and abs(value) > LARGEST:
                self.overflowed = True
                raise Untraceable
        return self._made[key]

    def guard(self, size: "Size") -> bool:
        number, holds = size.number, bool(size.value)
        if number not in self._guarded and number not in self.known:
            self._guarded.add(number)
            self.steps.append((GUARD, holds, (number,)))
            if not holds or size.value is True:
                self._learn(number, size.value)
        return holds

    def _learn(self, number: int, value: Any) -> None:
        self.known[number] = value
        if pair := self._comparisons.get(number):
            variable, (constant,) = pair if type(pair[0]) is int else pair[::-1]
            if value:
                self._learn(variable, constant)
            elif constant is False and variable in self._comparisons:  # as `!=` is recorded
                self._learn(variable, True)


def _simplified(operation: int, numbers: list[Any], operands: tuple[Any, ...], value: Any) -> Any:
    """The result of an operation that needs no step, or None."""
    first, second = numbers[0], numbers[-1]
    if operation == SELECT:
        return operands[1 if first[0] else 2] if type(first) is tuple else None
    if (operation == MUL and (0,) in numbers) or (operation in (LESS, AT_MOST, EQUAL) and first == second):
        return value
    neutral = (1,) if operation in (MUL, FLOOR_DIV) else (0,) if operation in (ADD, SUB) else None
    same = operands[0] if second == neutral else operands[1] if first == neutral and operation in (ADD, MUL) else None
    return same if same is not None and type(same.value) is type(value) else None


def _method(operation: int, reflected: bool = False) -> Any:
    def method(size: "Size", other: Any) -> Any:
        if type(other) not in (Size, int, float, bool):
            if not isinstance(other, np.number | np.bool):
                return NotImplemented
            other = other.item()
        return size.trace.apply(operation, (other, size) if reflected else (size, other))

    return method


def _logical(operation: int) -> Any:
    def method(size: "Size", other: Any) -> Any:
        if not all(isinstance(getattr(x, "value", x), bool | np.bool) for x in (size, other)):
            raise Untraceable
        return _method(operation)(size, other)

    return method


class Size:
    """A number in a Trace: an int, a float or a bool. To use it as a plain number adds a guard on its value."""

    __slots__ = ("dtype", "number", "trace", "value")
    __array_ufunc__ = None  # so that NumPy's scalars leave their operators to ours

    def __init__(self, trace: Trace, number: int, value: Any, dtype: Any = None) -> None:
        self.trace, self.number, self.value = trace, number, value
        self.dtype = dtype  # in which a kernel takes it

    __add__, __radd__ = _method(ADD), _method(ADD, True)
    __sub__, __rsub__ = _method(SUB), _method(SUB, True)
    __mul__, __rmul__ = _method(MUL), _method(MUL, True)
    __truediv__, __rtruediv__ = _method(DIV), _method(DIV, True)
    __floordiv__, __rfloordiv__ = _method(FLOOR_DIV), _method(FLOOR_DIV, True)
    __mod__, __rmod__ = _method(MOD), _method(MOD, True)
    __lt__, __gt__ = _method(LESS), _method(LESS, True)
    __le__, __ge__ = _method(AT_MOST), _method(AT_MOST, True)
    __eq__, __pow__ = _method(EQUAL), _method(POW)
    __and__ = __rand__ = _logical(MIN)
    __or__ = __ror__ = _logical(MAX)

    def __ne__(self, other: object) -> Any:
        return operator.eq(self == other, False)

    def __neg__(self) -> Any:
        return 0 - self

    def __abs__(self) -> Any:
        return most(self, -self)

    def __ceil__(self) -> Any:
        return self.trace.apply(CEIL, (self,))

    def __bool__(self) -> bool:
        return self.trace.guard(self)

    def __index__(self) -> int:
        return int(pinned(self))

    def __hash__(self) -> int:
        """A cache must not keep a Size, nor give a trace the result of another."""
        raise Untraceable

    def __repr__(self) -> str:
        return repr(self.value)


def _operation(operation: int, *operands: Any) -> Any:
    for x in operands:
        if type(x) is Size:
            return x.trace.apply(operation, operands)
    return MEANINGS[operation](*operands)


def where(condition: Any, first: Any, second: Any) -> Any:
    if type(condition) is not Size:
        return first if condition else second
    return _operation(SELECT, condition, first, second)


def least(first: Any, second: Any) -> Any:
    return _operation(MIN, first, second)


def most(first: Any, second: Any) -> Any:
    return _operation(MAX, first, second)


def bit_floor(x: int) -> Any:
    """The largest power of two up to `x`, or 0."""
    return _operation(BIT_FLOOR, x)


def bit_ceil(x: int) -> Any:
    """The least power of two from `x` up."""
    return bit_floor(2 * most(x, 1) - 1)


def may_hold(condition: Any) -> bool:
    """Whether the condition holds for these sizes, or could for others that share their trace."""
    return type(condition) is Size or bool(condition)


def typed(value: Any, kind: Any) -> Any:
    """`value` as a kernel's argument of the NumPy integer type `kind`."""
    if type(value) is not Size:
        return kind(value)
    if kind is np.int32 and not abs(value) < 2**31:
        raise Untraceable
    return Size(value.trace, value.number, value.value, np.dtype(kind))


def as_int32(value: Any) -> Any:
    return typed(value, np.int32)


def as_int64(value: Any) -> Any:
    return typed(value, np.int64)


def cached(size: int) -> Callable[[Function], Function]:
    """An `lru_cache` that stands aside while a trace is recorded."""

    def decorate(function: Function) -> Function:
        remembering = functools.lru_cache(maxsize=size)(function)

        @functools.wraps(function)
        def either(*arguments: Any, **keywords: Any) -> Any:
            return (function if TRACING.get() else remembering)(*arguments, **keywords)

        vars(either)["cache_clear"] = remembering.cache_clear
        return cast(Function, either)

    return decorate


class Slot(NamedTuple):
    """Stands for a Size in a skeleton: some data with its Sizes taken out, which can key a cache."""

    place: int


def pinned(data: Any) -> Any:
    """`data` with each Size made a plain number, under a guard that it is that number."""

    def pin(size: Size) -> Any:
        bool(size if type(size.value) is bool else size == size.value)
        return size.value

    return _replaced(data, Size, pin)


def sampled(data: Any) -> Any:
    """`data` with each Size as it is in this trace, and no guard. What is made of it must serve for any value."""
    return _replaced(data, Size, lambda size: size.value if size.dtype is None else size.dtype.type(size.value))


def skeleton_of(data: Any) -> tuple[Any, list[Size]]:
    """`data` with a Slot for each Size that could have another value, and those Sizes."""
    sizes: list[Size] = []

    def take(size: Size) -> Any:
        if size.number in size.trace.known or type(size.value) is bool:
            return pinned(size)
        sizes.append(size)
        return Slot(len(sizes) - 1)

    return _replaced(data, Size, take), sizes


def filled(skeleton: Any, sizes: Any) -> Any:
    return _replaced(skeleton, Slot, lambda slot: sizes[slot.place])


def _replaced(data: Any, kind: type, replace: Callable[[Any], Any]) -> Any:
    """`data` with each object of one kind replaced, inside tuples and dataclasses to any depth."""
    if type(data) is kind:
        return replace(data)
    if isinstance(data, tuple):
        items = [_replaced(item, kind, replace) for item in data]
        return data if all(map(operator.is_, items, data)) else getattr(data, "_make", tuple)(items)
    if not (names := _fields(cast(Any, type(data)))):
        return data
    fields = tuple([getattr(data, name) for name in names])
    if (changed := _replaced(fields, kind, replace)) is fields:
        return data
    vars(result := copy.copy(data)).clear()  # of a kept hash too
    vars(result).update(zip(names, changed, strict=True))
    return result


@functools.cache
def _fields(kind: type) -> tuple[str, ...]:
    """The fields of a dataclass that may hold a Size. One with slots, as a user's function has, holds none."""
    has_fields = dataclasses.is_dataclass(kind) and not hasattr(kind, "__slots__")
    return tuple(field.name for field in dataclasses.fields(kind)) if has_fields else ()
