"""Captured values that reach a user's function at run time, where Numba would compile them in.

Each of the user's functions gets a hidden first parameter: a tuple of all those values. A rewrite turns each read of
such a global, closure variable or module attribute into a read of that tuple.
"""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NoReturn

import numpy as np
from numba.cuda import types
from numba.cuda.core import ir
from numba.cuda.core.rewrites import Rewrite, register_rewrite
from numba.cuda.typing.typeof import typeof

from .bridge.calls import DeviceFunction, first_argument
from .literals import NOT_CONSTANT, constant_value

HIDDEN = "passed_to_the_epilogue"


class Passed:
    """A placeholder for item `index` of the hidden tuple. It has no value by which Numba could prune a branch."""

    def __init__(self, index: int) -> None:
        self.index = index

    def __eq__(self, *_: object) -> NoReturn:
        raise TypeError("the value is known only at run time")

    __bool__, __hash__ = __eq__, object.__hash__


def has_passed(value: Any) -> bool:
    return isinstance(value, Passed) or (isinstance(value, tuple) and any(map(has_passed, value)))


def with_hidden(function: Callable[..., Any]) -> inspect.Signature:
    hidden = inspect.Parameter(HIDDEN, inspect.Parameter.POSITIONAL_ONLY)
    return inspect.Signature([hidden, *inspect.signature(function).parameters.values()])


class Captures:
    """The hidden tuple of one snapshot's functions."""

    def __init__(self, values: Sequence[Any]) -> None:
        each = [typeof(x).copy(layout="A", readonly=True) if isinstance(x, np.ndarray) else typeof(x) for x in values]
        self.type = types.BaseTuple.from_types(each)

    def given_to(self, function: FunctionType) -> FunctionType:
        """A copy of `function` that takes the hidden tuple first. Numba reads the parameters from `__signature__`."""
        copy = FunctionType(function.__code__, function.__globals__, closure=function.__closure__)
        vars(copy).update(__signature__=with_hidden(copy), captures=self)
        return copy

    def type_of(self, value: Any) -> Any:
        if isinstance(value, tuple):
            return types.BaseTuple.from_types(list(map(self.type_of, value)), type(value))
        return self.type[value.index] if isinstance(value, Passed) else typeof(value)

    def hidden(self, context: Any, builder: Any) -> Any:
        """The hidden tuple, as the function that is being lowered receives it."""
        return first_argument(context, builder, HIDDEN, self.type)

    def lowered(self, context: Any, builder: Any, hidden: Any, value: Any) -> Any:
        if isinstance(value, Passed):
            return builder.extract_value(hidden, value.index)
        if isinstance(value, tuple):
            items = [self.lowered(context, builder, hidden, item) for item in value]
            return context.make_tuple(builder, self.type_of(value), items)
        return context.get_constant_generic(builder, self.type_of(value), value)

    def reader(self, value: Any) -> DeviceFunction:
        def codegen(context: Any, builder: Any, *_: Any) -> Any:
            return self.lowered(context, builder, self.hidden(context, builder), value)

        return DeviceFunction(lambda: value, lambda: (self.type_of(value)(), codegen))


@register_rewrite("before-inference")
class _Reading(Rewrite):
    def match(self, function: Any, block: Any, *_: Any) -> bool:
        self.function, self.block, self.captures = function, block, vars(function.func_id.func).get("captures")
        for statement in block.find_insts(ir.assign_types) if isinstance(self.captures, Captures) else ():
            with contextlib.suppress(*NOT_CONSTANT):
                if has_passed(value := constant_value(function, statement.value)):
                    self.found = statement, value
                    return True
        return False

    def apply(self) -> Any:
        (statement, value), definitions = self.found, self.function._definitions
        reader, read = self.block.scope.make_temp(statement.loc), statement.value
        definitions[reader.name] = [source := ir.Global("reader", self.captures.reader(value), statement.loc)]
        place = next(i for i, each in enumerate(self.block.body) if each is statement)  # `==` would reach a Passed
        self.block.body.insert(place, ir.Assign(source, reader, statement.loc))
        statement.value = ir.Expr.call(reader, (), (), statement.loc)
        name = statement.target.name
        definitions[name] = [statement.value if each is read else each for each in definitions[name]]
        return self.block
