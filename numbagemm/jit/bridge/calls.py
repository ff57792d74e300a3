"""How Numba types and lowers a call of one of our functions."""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import compiler, types
from numba.cuda.core.errors import TypingError
from numba.cuda.core.imputils import fix_returning_optional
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
        self.python, self.typer, self._literals = python, typer, literals
        self.__name__, self.__doc__ = python.__name__, python.__doc__

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.python(*args, **kwargs)

    def template(self, key: Any) -> Any:
        """A typing template that makes Numba use this function for calls of `key`."""
        signature = inspect.signature(self.python)

        def definition(context: Any, /, *args: Any, **kwargs: Any) -> tuple[Any, Codegen] | None:
            try:
                bound = signature.bind(*args, **kwargs)
            except TypeError as error:
                raise TypingError(f"{self.__name__} takes ({', '.join(signature.parameters)}): {error}") from None
            bound.apply_defaults()
            return self.typer(*bound.arguments.values())

        context = inspect.Parameter("_context", inspect.Parameter.POSITIONAL_ONLY)
        vars(definition)["__signature__"] = inspect.Signature([context, *signature.parameters.values()])
        definition.__name__ = definition.__qualname__ = self.__name__
        return make_intrinsic_template(
            key, definition, self.__name__, prefer_literal=self._literals, kwargs={"target": "cuda"}
        )

    @functools.cached_property
    def _numba_type_(self) -> Any:
        return _Function(self.template(self))


class _Function(types.Function):
    """The Numba type of a DeviceFunction. It has one template, so its errors need no list of candidates."""

    def get_call_type(self, context: Any, args: Any, kws: Any) -> Any:
        template = self.templates[0](context)
        if not template.prefer_literal:
            args, kws = tuple(map(types.unliteral, args)), {name: types.unliteral(kws[name]) for name in kws}
        signature = template.apply(args, kws)
        self._impl_keys[signature.args] = template.get_impl_key(signature)
        return signature


register_model(_Function)(models.OpaqueModel)


def subroutine(python: Callable[..., Any], source: Callable[[], Callable[..., Any]]) -> DeviceFunction:
    """A device function compiled from `source()`. Unlike `cuda.jit`'s, it asks for no GPU."""

    @functools.cache
    def compiled_for(arguments: tuple[Any, ...]) -> Any:
        return compiled_to_ir(source(), arguments)

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        compiled = compiled_for(tuple(map(types.unliteral, arguments)))

        def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
            context.add_linking_libs([compiled.library])
            return context.call_internal(builder, compiled.fndesc, signature, values)

        return compiled.signature, codegen

    return DeviceFunction(python, typer)


def compiled_to_ir(function: Callable[..., Any], arguments: tuple[Any, ...], result: Any = None) -> Any:
    # The compute capability only labels the result, which is IR for any chip.
    return compiler.compile_cuda(function, result, arguments, forceinline=True, cc=(7, 5))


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
