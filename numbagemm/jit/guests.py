"""A user's Python function as a device function, with short errors that point at its source."""

import functools
import linecache
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FunctionType
from typing import Any

from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype

from .bridge.calls import Codegen, DeviceFunction, call_or_abort, compiled_to_ir
from .dispatchers import as_if_on


class Uncompilable(TypeError):
    """Numba lets it through, and would bury an error of its own under every function of ours that led to it."""

    def __init__(self, function: Any, reason: str, line: int | None = None) -> None:
        file, line = function.__code__.co_filename, line or function.__code__.co_firstlineno
        place = f'File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        super().__init__(f"the epilogue cannot be compiled: {reason}\n  {place.rstrip()}")


def guest(function: FunctionType, original: Any, signatures: Sequence[Any]) -> DeviceFunction:
    """`function` is a copy of `original`. Given `signatures`, it is compiled for the one that fits best."""

    @functools.cache
    def compiled_for(arguments: tuple[Any, ...]) -> Any:
        if _is_overloaded(original):
            raise Uncompilable(function, "it has an `@overload`; call a plain function in its place")
        if not signatures:
            return compiled_to_ir(function, arguments)
        if not (declared := _context().resolve_overload(function, signatures, arguments, {})):
            raise Uncompilable(function, f"no signature of it takes {arguments}")
        return compiled_to_ir(function, declared.args, declared.return_type)

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        try:
            with as_if_on((7, 5)):
                compiled = compiled_for(tuple(map(_numba_type, arguments)))
        except Uncompilable:
            raise
        except Exception as error:  # Numba's have no common base
            raise Uncompilable(function, _reason(error), _line(function, error)) from None
        if compiled.library._linking_files:
            raise Uncompilable(function, "it needs code to be linked, as arithmetic in 16 bits does; use float32")
        return compiled.signature, call_or_abort(compiled)

    return DeviceFunction(function, typer)


def giving(number: Any, function: DeviceFunction) -> DeviceFunction:
    """The same function, refused unless what it returns can be stored as the dtype `number`."""
    kinds = (types.Number if number.kind == "c" else (types.Integer, types.Float), types.Boolean)

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        signature, codegen = function.typer(*arguments)
        if not isinstance(result := signature.return_type, kinds):
            raise Uncompilable(function.python, f"it returns {result}; return a number such as {from_dtype(number)}")
        return signature, codegen

    return DeviceFunction(function.python, typer)


def _numba_type(argument: Any) -> Any:
    """Of an argument, or of the default that stands for it."""
    if isinstance(argument, tuple):
        return types.BaseTuple.from_types(list(map(_numba_type, argument)), type(argument))
    return types.unliteral(argument) if isinstance(argument, types.Type) else _context().resolve_value_type(argument)


def _context() -> Any:
    from numba.cuda.descriptor import cuda_target  # which the simulator lacks

    cuda_target.typing_context.refresh()
    return cuda_target.typing_context


def _is_overloaded(function: Any) -> bool:
    """Whether Numba has other code for it than its own, which is all that `register_jitable` gives."""
    templates = getattr(_context()._get_global_type(function), "templates", ())
    return any("register_jitable" not in repr(getattr(each, "_overload_func", None)) for each in templates)


def _reason(error: Exception) -> str:
    text = re.sub(r"\x1b\[\d+m", "", str(error))
    if call := re.search(r"No implementation of function .*\s+>>> (.*)", text):
        return f"Numba has no {call[1]}"
    return next((line for line in text.splitlines() if line.strip() and not line.startswith("Failed in")), text)


def _line(function: FunctionType, error: Exception) -> int | None:
    """An error of Numba's own names it. Otherwise the part of Numba that was at work knows."""
    file = function.__code__.co_filename
    if named := re.search(rf'{re.escape(Path(file).name)}(?: \(|", line )(\d+)', str(error)):
        return int(named[1])
    workers = (frame.f_locals.get("self") for frame, _ in traceback.walk_tb(error.__traceback__))
    places = [getattr(each, "loc", None) for each in (*workers, error)]
    return next((place.line for place in reversed(places) if place and place.filename == file), None)
