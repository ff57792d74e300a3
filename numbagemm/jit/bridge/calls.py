"""How Numba types and lowers a call of one of our functions."""

import functools
import inspect
from collections.abc import Callable, Sequence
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
        """What makes Numba take this function for `key`."""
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
    """It has one template, so an error needs no list of the candidates around it."""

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


def call_or_abort(compiled: Any) -> Codegen:
    """An exception in it stops the grid. Numba would end one thread, for which others might wait for ever."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        context.add_linking_libs([compiled.library])
        status, result = context.call_internal_no_propagate(builder, compiled.fndesc, signature, values)
        with builder.if_then(status.is_error, likely=False):
            builder.asm(ir.FunctionType(ir.VoidType(), []), "trap;", "", [], side_effect=True)
        return fix_returning_optional(context, builder, signature, status, result)

    return codegen


def require_literal(name: str, argument: Any) -> Any:
    if not isinstance(argument, types.Literal):
        raise TypingError(f"`{name}` must be a compile-time constant, not a run-time {argument}")
    return argument.literal_value
