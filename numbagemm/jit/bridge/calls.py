"""How Numba types and lowers a call of one of our functions."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from llvmlite import ir
from numba.cuda import compiler, types
from numba.cuda.core.errors import TypingError
from numba.cuda.core.imputils import fix_returning_optional, lower_builtin
from numba.cuda.datamodel import models
from numba.cuda.extending import register_model
from numba.cuda.typing.templates import make_intrinsic_template

Codegen = Callable[[Any, ir.IRBuilder, Any, Sequence[ir.Value]], ir.Value]
Typer = Callable[..., Any]


class DeviceFunction:
    """Runs `python` when Python calls it, and what `typer` generates when a kernel does.

    `typer` takes the Numba types of the arguments, and gives a signature and a code generator.
    """

    def __init__(self, python: Callable[..., Any], typer: Typer, literals: bool = False) -> None:
        self.python, self.typer, self.literals = python, typer, literals
        self.__name__, self.__doc__ = python.__name__, python.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.python(*args, **kwargs)

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.python)

    def typed(self, *args: Any, **kwargs: Any) -> tuple[Any, Codegen] | None:
        """What `typer` gives for a call with these Numba types."""
        try:
            bound = self.signature.bind(*args, **kwargs)
        except TypeError as error:
            raise TypingError(f"{self.__name__} takes ({', '.join(self.signature.parameters)}): {error}") from None
        bound.apply_defaults()
        return self.typer(*bound.arguments.values())

    def template(self, key: Any) -> Any:
        """A typing template that makes Numba use this function for calls of `key`."""

        def definition(context: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Codegen] | None:
            return self.typed(*args, **kwargs)

        context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
        vars(definition)["__signature__"] = inspect.Signature([context, *self.signature.parameters.values()])
        definition.__name__ = definition.__qualname__ = self.__name__
        return make_intrinsic_template(
            key, definition, self.__name__, prefer_literal=self.literals, kwargs={"target": "cuda"}
        )

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return FunctionType(self)


class _Key(NamedTuple):
    """All that Numba reads of a FunctionType's template."""

    key: DeviceFunction


class FunctionType(types.Function):
    """The Numba type of a DeviceFunction. It has no overloads, so its errors need no list of candidates."""

    def __init__(self, function: DeviceFunction) -> None:
        super().__init__([_Key(function)])
        self._signature = functools.cache(self._resolve)

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        if not self.typing_key.literals:
            args, kws = map(types.unliteral, args), {name: types.unliteral(kws[name]) for name in kws}
        signature, codegen = self._signature(*args, **kws)
        self._impl_keys[signature.args] = codegen
        return signature

    def _resolve(self, /, *args: Any, **kws: Any) -> tuple[Any, Codegen]:
        signature, codegen = self.typing_key.typed(*args, **kws)
        lower_builtin(codegen, *signature.args)(codegen)
        return signature.replace(pysig=self.typing_key.signature), codegen


register_model(FunctionType)(models.OpaqueModel)


def compiled_to_ir(function: Callable[..., Any], arguments: tuple[Any, ...], result: Any = None, **flags: bool) -> Any:
    # The compute capability only labels the result, which is IR for any chip.
    return compiler.compile_cuda(function, result, arguments, forceinline=True, cc=(7, 5), **flags)


def first_argument(context: Any, builder: ir.IRBuilder, name: str, kind: Any) -> ir.Value:
    """The first argument of the function that is being lowered, which must have this name and type."""
    packer = context.get_arg_packer([kind])
    fields = builder.function.args[1 : 1 + len(packer.argument_types)]
    if packer.argument_types and not (fields and name in fields[0].name):
        raise TypingError(f"`{name}` does not reach {builder.function.name}")
    return packer.from_arguments(builder, fields)[0]


def call_for_status(
    context: Any, builder: ir.IRBuilder, compiled: Any, values: Sequence[ir.Value], codes: Mapping[int, int]
) -> tuple[ir.Value, ir.Value]:
    """Call `compiled`, and give 0 or the code of the exception that it raised, and then its result.

    `codes` translates the numbers that Numba gave to the function's own exceptions.
    """
    context.add_linking_libs([compiled.library])
    status, result = context.call_internal_no_propagate(builder, compiled.fndesc, compiled.signature, values)
    number = status.code.type
    code = builder.select(status.is_error, status.code, number(0))
    for own, translated in codes.items():
        code = builder.select(builder.icmp_signed("==", status.code, number(own)), number(translated), code)
    return code, fix_returning_optional(context, builder, compiled.signature, status, result)


def return_if_raised(builder: ir.IRBuilder, code: ir.Value) -> None:
    with builder.if_then(builder.icmp_signed("!=", code, code.type(0)), likely=False):
        builder.ret(code)


def require_literal(name: str, argument: Any) -> Any:
    if not isinstance(argument, types.Literal):
        raise TypingError(f"`{name}` must be a compile-time constant, not a run-time {argument}")
    return argument.literal_value
