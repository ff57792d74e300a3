"""A user's Python function as a device function, with short errors that point at its source."""

import linecache
import re
import traceback
from pathlib import Path
from types import FunctionType
from typing import Any

from numba.cuda import types
from numba.cuda.np.numpy_support import from_dtype
from numba.cuda.typing.typeof import typeof

from .bridge.calls import Codegen, DeviceFunction, subroutine
from .dispatchers import as_if_on


class Uncompilable(TypeError):
    """Numba lets it through, and would bury an error of its own under every function of ours that led to it."""

    def __init__(self, function: Any, reason: str, line: int | None = None) -> None:
        file, line = function.__code__.co_filename, line or function.__code__.co_firstlineno
        place = f'File "{file}", line {line}\n    {linecache.getline(file, line).strip()}'
        super().__init__(f"the epilogue cannot be compiled: {reason}\n  {place.rstrip()}")


def guest(function: FunctionType) -> DeviceFunction:
    compiled = subroutine(function, lambda: function, aborts=True)

    def typer(*arguments: Any) -> tuple[Any, Codegen]:
        try:
            with as_if_on((7, 5)):
                return compiled.typer(*map(_numba_type, arguments))
        except Uncompilable:
            raise
        except Exception as error:  # Numba's have no common base
            raise Uncompilable(function, _reason(error), _line(function, error)) from None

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
    return argument if isinstance(argument, types.Type) else typeof(argument)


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
