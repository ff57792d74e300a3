"""Folds integers and FP8 types into literals before typing. To Numba, `STAGES - 2` is a run-time value."""

import contextlib
import functools
import numbers
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
from numba.cuda.core import ir
from numba.cuda.core.rewrites import Rewrite, register_rewrite

from ..core.dtypes import FP8
from .bridge.calls import DeviceFunction

Folded = Annotated[Any, "an expression of globals arrives as a literal"]
NOT_CONSTANT = (LookupError, AttributeError, TypeError, ArithmeticError)  # Numba itself reports real mistakes


def constant_value(function: Any, variable: Any) -> Any:
    """The value of a variable or an expression in Numba's IR. Raises one of NOT_CONSTANT if it is not a constant."""
    source = function.get_definition(variable)
    if isinstance(source, ir.const_types + ir.global_types + ir.freevar_types):
        return source.value
    match source.op:
        case "getattr":
            return getattr(constant_value(function, source.value), source.attr)
        case "getitem":
            return constant_value(function, source.value)[constant_value(function, source.index)]
        case "static_getitem":
            return constant_value(function, source.value)[source.index]
        case "binop":
            return source.fn(constant_value(function, source.lhs), constant_value(function, source.rhs))
    raise LookupError(source)


def _folded_arguments(function: Any, call: Any) -> list[Any]:
    with contextlib.suppress(*NOT_CONSTANT):
        if isinstance(callee := constant_value(function, call.func), DeviceFunction):
            signature = callee.signature
            given = signature.bind(*call.args, **dict(call.kws)).arguments
            return [given[name] for name in given if signature.parameters[name].annotation is Folded]
    return []


def _constants(function: Any, block: Any) -> Iterator[tuple[Any, Any, Any]]:
    """Each call in the block with a Folded argument that is a constant, that argument, and its value."""
    for statement in block.find_insts(ir.assign_types):
        if isinstance(call := statement.value, ir.expr_types) and call.op == "call":
            for variable in _folded_arguments(function, call):
                with contextlib.suppress(*NOT_CONSTANT):
                    yield statement, variable, constant_value(function, variable)


@register_rewrite("before-inference")
class _Folding(Rewrite):
    def match(self, function: Any, block: Any, *_: Any) -> bool:
        self.function, self.block = function, block
        for statement, variable, value in _constants(function, block):
            source = function.get_definition(variable)
            if isinstance(value, numbers.Integral) and not isinstance(source, ir.const_types):
                self.change = functools.partial(self._pass_literal, statement, variable, int(value))
                return True
            if isinstance(value, type | np.dtype) and value in FP8:
                self.change = functools.partial(self._name_type, source, np.dtype(value).name)
                return True
        return False

    def apply(self) -> Any:
        self.change()
        return self.block

    def _pass_literal(self, statement: Any, variable: Any, value: int) -> None:
        call, literal = statement.value, self.block.scope.make_temp(variable.loc)
        self.function._definitions[literal.name] = [constant := ir.Const(value, variable.loc)]
        self.block.body.insert(self.block.body.index(statement), ir.Assign(constant, literal, variable.loc))
        call.args = [literal if given is variable else given for given in call.args]
        call.kws = [(name, literal if given is variable else given) for name, given in call.kws]

    def _name_type(self, source: Any, name: str) -> None:
        """Numba cannot type an FP8 type, so the statement that reads it gets its name instead."""
        for statement in (x for block in self.function.blocks.values() for x in block.find_insts(ir.assign_types)):
            if statement.value is source:
                statement.value = ir.Const(name, statement.loc)
                self.function._definitions[statement.target.name] = [statement.value]
