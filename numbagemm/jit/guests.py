"""A user's Python function as a device function, with short errors that point at its source."""

import builtins
import functools
import inspect
import linecache
import re
import traceback
import zlib
from collections.abc import Sequence
from pathlib import Path
from types import CellType, FunctionType, ModuleType
from typing import Any, NamedTuple

from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

from .bridge.calls import Codegen, DeviceFunction, call_for_status, compiled_to_ir, return_if_raised
from .bridge.subroutines import Subroutine
from .captures import Captures, has_passed, with_hidden
from .dispatchers import as_if_on


class Raise(NamedTuple):
    """An exception that a function can raise."""

    kind: str  # the `class_name` of the exception
    message: str
    place: str  # the file and line in the user's source, or empty if Numba's own code raises it

    @property
    def code(self) -> int:
        """The number that a kernel stores for this exception.

        The number is the same in every process, and above Numba's own codes.
        """
        return zlib.crc32(repr(self).encode()) >> 2 | 2**30


def class_name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__qualname__}"


class Uncompilable(TypeError):
    """The error for a user's function that cannot be compiled.

    Numba lets a TypeError through, and would bury one of its own errors under every function of ours that led to it.
    """

    def __init__(self, function: Any, reason: str, line: int | None = None, subject: str = "the epilogue") -> None:
        file, line = function.__code__.co_filename, line or function.__code__.co_firstlineno
        place = f'File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        super().__init__(f"{subject} cannot be compiled: {reason}\n  {place.rstrip()}")

    @classmethod
    def of(cls, function: FunctionType, error: Exception, subject: str = "the epilogue") -> "Uncompilable":
        """One of Numba's errors, in short."""
        return cls(function, _reason(error), _line(function, error), subject)


class Guests:
    """The functions of one snapshot. An exception in any of them passes up to the outermost, as a code."""

    def __init__(self, passed: Sequence[Any]) -> None:
        self.captures = Captures(passed)
        self.raises: set[Raise] = set()  # the exceptions of all the functions compiled so far

    def wrap(self, function: FunctionType, original: Any, signatures: Sequence[Any]) -> "Guest":
        """A Guest for `function`, a copy of `original`.

        Given `signatures`, it is compiled for the one that fits best.
        """
        return Guest(self, _with_pythons_extremes(function), original, signatures)


class Guest(DeviceFunction):
    """One of a user's functions, as a device function that the user's other functions can call."""

    def __init__(self, guests: Guests, function: FunctionType, original: Any, signatures: Sequence[Any]) -> None:
        super().__init__(function, self._nested)
        self.guests, self._captures = guests, guests.captures
        self._function, self._original, self._signatures = function, original, signatures
        self._compiled = functools.cache(self._compile)

    def catching(self, number: Any) -> DeviceFunction:
        """This function in the form that a kernel calls, which takes the passed values first.

        That form returns a pair: 0 or an exception's code, and the result. The result must suit the dtype `number`.
        """
        kinds = (types.Number if number.kind == "c" else (types.Integer, types.Float), types.Boolean)

        def python(_passed: Any, *arguments: Any) -> tuple[int, Any]:
            return 0, self.python(*arguments)

        def typer(_passed: Any, *arguments: Any) -> tuple[Any, Codegen]:
            compiled = self._compiled_for(arguments)
            if not isinstance(result := compiled.signature.return_type, kinds):
                raise Uncompilable(self.python, f"it returns {result}; return a number such as {from_dtype(number)}")

            def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
                pair = self._call(context, builder, compiled, values[0], arguments, values[1:])
                return context.make_tuple(builder, signature.return_type, pair)

            pair_type = types.BaseTuple.from_types([types.int32, result])
            return pair_type(self._captures.type, *_as_called(compiled, arguments)), codegen

        vars(python)["__signature__"] = with_hidden(self.python)
        return DeviceFunction(python, typer)

    def result_type(self, *arguments: Any) -> Any:
        bound = inspect.signature(self.python).bind(*arguments)
        bound.apply_defaults()
        return self._compiled_for(tuple(bound.arguments.values())).signature.return_type

    def _nested(self, *arguments: Any) -> tuple[Any, Codegen]:
        compiled = self._compiled_for(arguments)

        def codegen(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            hidden = self._captures.hidden(context, builder)
            code, result = self._call(context, builder, compiled, hidden, arguments, values)
            return_if_raised(builder, code)
            return result

        return compiled.signature.return_type(*_as_called(compiled, arguments)), codegen

    def _call(self, context: Any, builder: Any, compiled: Any, hidden: Any, arguments: Any, values: Any) -> Any:
        def filled(argument: Any, value: Any, kind: Any) -> Any:
            if not has_passed(argument):
                return value
            value = self._captures.lowered(context, builder, hidden, argument)
            return context.cast(builder, value, self._captures.type_of(argument), kind)

        values = [hidden, *map(filled, arguments, values, compiled.signature.args[1:])]
        return call_for_status(context, builder, compiled, values, {i: x.code for i, x in _raises(compiled).items()})

    def _compiled_for(self, arguments: tuple[Any, ...]) -> Any:
        """Compile the function for `arguments`, each of which is a Numba type or a parameter's default value."""
        try:
            with as_if_on((7, 5)):
                return self._compiled(
                    tuple(self._captures.type_of(x) if has_passed(x) else numba_type_of(x) for x in arguments)
                )
        except Uncompilable:
            raise
        except Exception as error:  # Numba's errors have no common base
            raise Uncompilable.of(self._function, error) from None

    def _compile(self, arguments: tuple[Any, ...]) -> Any:
        function = self._function
        arguments, result = as_declared(function, self._original, self._signatures, arguments)
        compiled = compiled_to_ir(self._captures.given_to(function), (self._captures.type, *arguments), result)
        if compiled.library._linking_files:
            raise Uncompilable(function, "it needs code to be linked, as arithmetic in 16 bits does; use float32")
        if line := _line_of_a_forbidden_store(compiled):
            raise Uncompilable(function, "it writes to a read-only array; pass a writable one in `epilogue_args`", line)
        self.guests.raises.update(_raises(compiled).values())
        return compiled


def as_declared(
    function: FunctionType, original: Any, signatures: Sequence[Any], arguments: Any, subject: str = "the epilogue"
) -> tuple[Any, Any]:
    """The types of the arguments and of the result, or None for that, with which to compile a copy of `original`."""
    if _is_overloaded(original):
        raise Uncompilable(function, "it has an `@overload`; call a plain function in its place", subject=subject)
    if not signatures:
        return arguments, None
    if not (declared := _context().resolve_overload(function, signatures, arguments, {})):
        raise Uncompilable(function, f"no signature of it takes {arguments}", subject=subject)
    return declared.args, declared.return_type


def _as_called(compiled: Any, arguments: tuple[Any, ...]) -> list[Any]:
    """The types that Numba casts the arguments to. A default that is passed at run time is filled in afterwards."""
    pairs = zip(arguments, compiled.signature.args[1:], strict=True)
    return [types.none if has_passed(argument) else kind for argument, kind in pairs]


def _line_of_a_forbidden_store(compiled: Any) -> int | None:
    """The line at which a function writes to a read-only array, if there is one.

    Numba refuses to assign to such an array, but lets `flat`, an atomic or a store with a cache hint write it.
    """
    typed = compiled.type_annotation
    for call, signature in typed.calltypes.items():
        target = signature.args[0] if "target" in vars(call) else None  # set for an assignment to an item
        if isinstance(target, types.NumpyFlatType) and not target.array_type.mutable:
            return int(call.loc.line)
        if getattr(call, "op", None) == "call" and signature.args and not getattr(signature.args[0], "mutable", True):
            callee = getattr(typed.typemap[call.func.name], "typing_key", None)
            if re.fullmatch(r"atomic\.\w+|st(cg|cs|wb|wt)", getattr(callee, "__qualname__", "")):
                return int(call.loc.line)
    return None


def _like_python(builtin: Any) -> DeviceFunction:
    """`max` or `min` with Python's rule for NaN. Numba's keep that rule for a tuple, but skip NaN in two floats."""

    def python(*values: Any) -> Any:
        return builtin(*values)

    of_several = Subroutine(python, lambda: lambda values: builtin(values))
    of_one = Subroutine(python, lambda: lambda values: builtin(values[0]))
    python.__name__ = builtin.__name__
    return DeviceFunction(python, lambda values: (of_several if values[1:] else of_one).typer(numba_type_of(values)))


EXTREMES = {"max": _like_python(max), "min": _like_python(min)}
BUILTINS = ModuleType("copy of builtins")
vars(BUILTINS).update(vars(builtins) | EXTREMES | {"__name__": BUILTINS.__name__})


def _with_pythons_extremes(function: FunctionType) -> FunctionType:
    def swapped(value: Any) -> Any:
        if value is builtins:
            return BUILTINS
        return EXTREMES[value.__name__] if value is max or value is min else value

    scope = EXTREMES | {name: swapped(value) for name, value in function.__globals__.items()}
    cells = tuple(CellType(swapped(cell.cell_contents)) for cell in function.__closure__ or ())
    return FunctionType(function.__code__, scope, None, tuple(map(swapped, function.__defaults__ or ())) or None, cells)


def _raises(compiled: Any) -> dict[int, Raise]:
    def place(where: Any) -> str:
        return f'File "{where[1]}", line {where[2]}' if where else ""

    return {
        own: Raise(class_name(kind or RuntimeError), ", ".join(map(str, arguments or ())), place(where))
        for own, (kind, arguments, where) in compiled.call_helper.exceptions.items()
    }


def numba_type_of(argument: Any) -> Any:
    """The Numba type of an argument, which is given as a type or as a parameter's default value."""
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types(list(map(numba_type_of, argument)), type(argument))
    return types.unliteral(argument) if isinstance(argument, types.Type) else _context().resolve_value_type(argument)


def _context() -> Any:
    from numba.cuda.descriptor import cuda_target  # Numba's simulator lacks this module

    cuda_target.typing_context.refresh()
    return cuda_target.typing_context


def _is_overloaded(function: Any) -> bool:
    """Whether `function` has an `@overload` with other code than its own. `register_jitable` does not count."""
    templates = getattr(_context()._get_global_type(function), "templates", ())
    return any("register_jitable" not in repr(getattr(each, "_overload_func", None)) for each in templates)


def _reason(error: Exception) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if call := re.search(r"No implementation of function .*\s+>>> (.*)", text):
        return f"Numba has no {call[1]}"
    return next((line for line in text.splitlines() if line.strip() and not line.startswith("Failed in")), text)


def _line(function: FunctionType, error: Exception) -> int | None:
    """The line of `function` that caused `error`, from its message, or else from the compiler pass that was at work."""
    file = function.__code__.co_filename
    if named := re.search(rf'{re.escape(Path(file).name)}(?: \(|", line )(\d+)', str(error)):
        return int(named[1])
    workers = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    places = [getattr(each, "loc", None) for each in (*workers, error)]
    return next((place.line for place in reversed(places) if place and place.filename == file), None)
