"""Values whose type carries a Python object, their Kind, and functions that choose their code by it.

A `@generic` function runs while a kernel is compiled. It is given the Kinds of its arguments, raises
`Mismatch` if they do not go together, and else names the `@device` function that does the work.
"""

import functools
import inspect
import traceback
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba.cuda import cgutils, types
from numba.cuda.core.imputils import lower_builtin, lower_cast, lower_getattr
from numba.cuda.datamodel import models
from numba.cuda.extending import register_model
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.templates import AbstractTemplate, AttributeTemplate, infer_getattr, infer_global

from .bridge.calls import Codegen, DeviceFunction
from .bridge.intrinsics import Registers, reserve_registers, reserve_shared
from .functions import for_each_owner

BLOCK_THREADS = ContextVar("block_threads", default=0)
"""The size of the block, while a function of a `tiles.kernel` is compiled."""


class Mismatch(TypeError):
    """A TypeError about arguments that do not go together, whose message ends with the line being compiled.

    Numba would bury one of its own errors in a list of overloads.
    """

    def __init__(self, complaint: str) -> None:
        places = (getattr(frame.f_locals.get("self"), "loc", None) for frame, _ in traceback.walk_stack(None))
        super().__init__(complaint + next((f"\n{place.strformat()}" for place in places if place), ""))


class Kind:
    """The compile-time description of a value. Subclasses are frozen dataclasses, whose `str` names it in errors."""

    advice = ""  # the way out, if such a value is passed where it does not belong

    @property
    def words(self) -> int:
        """The number of words in the value, or 0. Device functions see a value made of words as `registers`."""
        return 0

    @property
    def word(self) -> Any:
        return np.uint32

    @property
    def attach(self) -> Any:
        """The device function that gives this Kind to a value with no words."""
        return _attaching(self)

    def converter(self, other: "Kind") -> Any:
        """The device function of `x` and `out` that makes a value of Kind `other` one of this Kind, or None.

        Numba calls it where a variable may have either.
        """
        return None


class Declaration:
    """An object whose attributes a kernel can use, as it can a module's."""

    @property
    def _numba_type_(self) -> Any:
        return types.Module(self)


@dataclass(frozen=True)
class Plain:
    """What is known of an argument that has no Kind."""

    name: str
    constant: Any = None  # an int, a type's name, or for a tuple of integers, each one or None
    dtype: str | None = None  # set for a number or an array
    ndim: int | None = None  # set for an array
    writable: bool = False
    callable: bool = False
    holds_kinds: bool = False  # whether the argument is a tuple with a Kind inside
    text: str | None = None  # set for a literal string

    def __str__(self) -> str:
        return self.name


class Lowering(NamedTuple):
    """The code that a `@generic` function has chosen, and the Kind of its result.

    `function` gets the arguments that its parameters name, without their Kinds. It may also name `out`, the registers
    of the result; `shared`, the address of `shared_bytes` that are this call's own; and `groups`, the number of times
    that those follow each other. With no function, the result is the first argument under another Kind.
    """

    function: Any
    result: Kind | None = None
    shared_bytes: int = 0
    late_complaint: str = ""  # raised only at lowering, as during typing a constant may yet turn out to be a variable
    group: int = 0  # if given, each so many threads have `shared_bytes`, where the size of the block is known


class _Kinded(types.Type):
    def __init__(self, kind: Kind, payload: Any) -> None:
        self.kind, self.payload = kind, payload
        super().__init__(str(kind))

    @property
    def key(self) -> tuple[Kind, Any]:
        return self.kind, self.payload

    def unify(self, context: Any, other: Any) -> Any:
        return self if isinstance(other, _Kinded) and self.kind.converter(other.kind) else None


def _convert(context: Any, builder: Any, source: _Kinded, target: _Kinded, value: Any) -> Any:
    signature, codegen = _typed(Lowering(target.kind.converter(source.kind), target.kind), {"x": source})
    return codegen(context, builder, signature, [value])


lower_cast(_Kinded, _Kinded)(_convert)


@register_model(_Kinded)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kinded: _Kinded) -> None:
        super().__init__(manager, kinded, manager.lookup(kinded.payload).get_value_type())


def generic(function: Callable[..., Lowering]) -> Any:
    """Make a function that returns a Lowering, or such a method of a frozen dataclass, callable from kernels."""
    return for_each_owner(_device_function, function)


def overloads(operator: Callable[..., Any], function: Callable[..., Lowering]) -> None:
    """Let `function` serve an operator wherever an operand has a Kind."""
    arity = len(inspect.signature(function).parameters)

    class Template(_device_function(function).template(operator)):  # type: ignore[misc]
        def generic(self, args: Any, kws: Any) -> Any:
            served = len(args) == arity and any(isinstance(argument, _Kinded) for argument in args)
            return super().generic(args, kws) if served else None

    infer_global(operator, types.Function(Template))


def attribute(function: Callable[[Any], Lowering]) -> None:
    """Make `function` an attribute of every value that has a Kind."""
    typer = functools.cache(_device_function(function).typer)

    @infer_getattr
    class Template(AttributeTemplate):
        key = _Kinded

        def generic_resolve(self, owner: _Kinded, name: str) -> Any:
            return typer(owner)[0].return_type if name == function.__name__ else None

    def lower(context: Any, builder: Any, owner: _Kinded, value: Any) -> Any:
        signature, codegen = typer(owner)
        return codegen(context, builder, signature, [value])

    lower_getattr(_Kinded, function.__name__)(lower)


def method(function: Callable[..., Lowering]) -> None:
    """Make `function` a method of every value that has a Kind."""
    served = _device_function(function)

    @functools.cache
    def resolved(*arguments: Any) -> Any:
        signature, codegen = served.typed(*arguments)  # type: ignore[misc]
        lower_builtin(served, *signature.args)(codegen)
        return signature.replace(pysig=served.signature).as_method()

    class Call(AbstractTemplate):
        key = served

        def generic(self, args: Any, kws: Any) -> Any:
            if kws or len(args) != len(served.signature.parameters) - 1:
                _, *names = served.signature.parameters
                raise Mismatch(f"{served.__name__} takes ({', '.join(names)}); pass that, by position")
            return resolved(self.this, *map(types.unliteral, args))

    @infer_getattr
    class Template(AttributeTemplate):
        key = _Kinded

        def generic_resolve(self, owner: _Kinded, name: str) -> Any:
            return types.BoundFunction(Call, owner) if name == function.__name__ else None


@functools.cache
def _attaching(kind: Kind) -> DeviceFunction:
    return _device_function(lambda value: Lowering(None, kind))


def _device_function(function: Callable[..., Lowering]) -> DeviceFunction:
    @functools.wraps(function)
    def python(*_: Any, **__: Any) -> None:
        raise TypeError(f"{function.__name__} works only inside a compiled `@cuda.jit` kernel; call it there")

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        # A tuple stands for *args, and None for an argument that was left out.
        flat = [each for argument in arguments for each in (argument if isinstance(argument, tuple) else [argument])]
        lowering = function(*map(_described, flat))
        given = dict(zip(inspect.signature(function).parameters, map(_numba_type, arguments), strict=True))
        return _typed(lowering, given)

    return DeviceFunction(python, typer, literals=True)


def _numba_type(argument: Any) -> Any:
    return types.StarArgTuple(argument) if isinstance(argument, tuple) else argument or types.none


def _described(argument: Any) -> Kind | Plain | None:
    match argument:
        case None | types.NoneType():
            return None
        case _Kinded():
            return argument.kind
        case types.Module():
            return Plain(f"the declaration {argument.pymod!r}")
        case types.NumberClass() | types.DType():
            return Plain(f"the type {_name(argument.dtype)}", _name(argument.dtype))
        case types.IntegerLiteral():
            return Plain(str(argument.literal_value), argument.literal_value, "int64")
        case types.StringLiteral():
            return Plain(repr(argument.literal_value), text=argument.literal_value)
        case types.Number() | types.Boolean():
            return Plain(f"a run-time {argument}", dtype=str(types.unliteral(argument)))
        case types.Array():
            name = f"a {argument.ndim}-D {'' if argument.mutable else 'read-only '}array of {_name(argument.dtype)}"
            return Plain(name, dtype=_name(argument.dtype), ndim=argument.ndim, writable=argument.mutable)
        case types.Type(bits=types.Array() as bits):  # a Coded array
            name = str(argument.dtype_name)
            return replace(_described(bits), name=f"a {bits.ndim}-D array of {name}", dtype=name)  # type: ignore[type-var]
        case types.BaseTuple() if all(isinstance(field, types.Integer) for field in argument):
            literals = tuple(getattr(field, "literal_value", None) for field in argument)
            return Plain(f"{len(argument)} integers", literals)
    return Plain(str(argument), callable=isinstance(argument, types.Callable), holds_kinds=_holds_kinds(argument))


def _holds_kinds(argument: Any) -> bool:
    return isinstance(argument, _Kinded) or (isinstance(argument, types.BaseTuple) and any(map(_holds_kinds, argument)))


def _name(number_type: Any) -> str:
    """NumPy's name for a Numba number type."""
    return str(number_type).removeprefix("__nv_")


def _registers(kind: Kind) -> Registers:
    return Registers(from_dtype(np.dtype(kind.word)), kind.words)


def _bare(argument: Any) -> Any:
    """The Numba type of an argument without its Kind, which is the type that a device function sees."""
    if isinstance(argument, _Kinded):
        return _registers(argument.kind) if argument.kind.words else argument.payload
    if isinstance(argument, types.BaseAnonymousTuple):
        return types.Tuple([_bare(field) for field in argument])
    return types.unliteral(argument)


def _unwrapped(context: Any, builder: Any, argument: Any, value: Any) -> Any:
    bare = _bare(argument)
    if isinstance(argument, _Kinded):
        if not argument.kind.words:
            return value
        builder.store(value, array := reserve_registers(context, builder, bare))
        return cgutils.gep_inbounds(builder, array, 0, 0)
    if isinstance(argument, types.BaseAnonymousTuple):
        fields = zip(argument, cgutils.unpack_tuple(builder, value, len(argument)), strict=True)
        return context.make_tuple(builder, bare, [_unwrapped(context, builder, *field) for field in fields])
    return context.cast(builder, value, argument, bare)


def _typed(lowering: Lowering, given: dict[str, Any]) -> tuple[Any, Codegen]:
    function, kind, shared_bytes, complaint, group = lowering
    if function is None:
        assert kind
        first = next(iter(given.values()))

        def relabel(context: Any, builder: Any, _: Any, values: Any) -> Any:
            if complaint:
                raise Mismatch(complaint)
            return values[0]

        return _Kinded(kind, getattr(first, "payload", first))(*given.values()), relabel
    words = kind.words if kind else 0
    wanted = function.signature.parameters
    extra = {"out": _registers(kind or Kind()), "shared": types.int32, "groups": types.int32}
    inner, call = function.typer(*(_bare(given[name]) if name in given else extra[name] for name in wanted))
    payload = types.UniTuple(extra["out"].dtype, words) if words else inner.return_type

    def codegen(context: Any, builder: Any, _: Any, values: Any) -> Any:
        if complaint:
            raise Mismatch(complaint)
        pairs = zip(given.items(), values, strict=True)
        passed = {name: _unwrapped(context, builder, type, value) for (name, type), value in pairs if name in wanted}
        if words:
            out = reserve_registers(context, builder, extra["out"])
            passed["out"] = cgutils.gep_inbounds(builder, out, 0, 0)
        groups = max(BLOCK_THREADS.get() // group, 1) if group else 1
        passed["shared"] = reserve_shared(builder, groups * shared_bytes)
        passed["groups"] = context.get_constant(types.int32, groups)
        returned = call(context, builder, inner, [passed[name] for name in wanted])
        return builder.load(out) if words else returned

    return (_Kinded(kind, payload) if kind else payload)(*given.values()), codegen
