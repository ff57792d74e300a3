"""A user's function, with all that Numba would compile into it: its code, and the values that it captures.

Python looks a global up at each call, and Numba only once. So each call of ours takes a snapshot. Equal ones share a
kernel, and a kernel is compiled from its snapshot, whatever has changed since.
"""

import dis
import enum
import functools
import hashlib
import marshal
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import CO_VARARGS
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..dtypes import FLOAT32, NARROW_FLOATS
from .guests import guest

# What these hold never changes, and Numba knows it by identity.
LIBRARIES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "ml_dtypes")
LARGEST_CONSTANT = 60_000  # bytes of an array, as a kernel has 64 KiB for all

# It is given the copy of a function, the original and any signatures.
Wrap = Callable[[FunctionType, Any, Sequence[Any]], Any]


@dataclass(frozen=True)
class Snapshot:
    identity: Hashable  # of strings and tuples, so that its repr is the same in every process
    rebuild: Callable[[Wrap], Any] = field(compare=False, repr=False)

    def restore(self) -> Any:
        """As a device function."""
        return self.rebuild(guest)

    def plain(self) -> Any:
        """As Python with values of its own, and nothing of ours: it can be pickled, and given to `snapshot` again."""
        return self.rebuild(_plain)


def _plain(function: FunctionType, _original: Any, signatures: Sequence[Any]) -> Any:
    declared = SimpleNamespace(py_func=function, _can_compile=False, nopython_signatures=signatures)
    return declared if signatures else function


class _Code(NamedTuple):
    digest: str
    globals: tuple[str, ...]
    names: tuple[str, ...]  # attributes among them


def snapshot(function: Any) -> Snapshot:
    """Of a Python function, or one that Numba has wrapped."""
    return _function(function, ())


def _of(value: Any, name: str, attributes: tuple[str, ...], within: tuple[Any, ...]) -> Snapshot:
    """Of a module, only `attributes` can be used. `within` are the functions and modules that led here."""
    if isinstance(value, np.ndarray | np.generic) and value.dtype in NARROW_FLOATS:
        value = value.astype(FLOAT32)
    kind = type(value)
    if isinstance(value, enum.Enum | enum.EnumType):
        members = value if isinstance(value, enum.EnumType) else [value]
        return Snapshot(tuple(map(repr, members)), lambda _: value)
    if value is None or isinstance(value, int | float | complex | str | np.generic):
        return Snapshot((kind.__name__, repr(value)), lambda _: value)
    if isinstance(value, tuple):
        items, make = [_of(item, name, attributes, within) for item in value], getattr(kind, "_make", tuple)
        identity = getattr(kind, "_fields", ()), *(item.identity for item in items)
        return Snapshot(identity, lambda wrap: make(item.rebuild(wrap) for item in items))
    if isinstance(value, np.ndarray) and value.nbytes <= LARGEST_CONSTANT:
        copy = np.array(value, order="C")
        return Snapshot((str(copy.dtype), copy.shape, hashlib.sha256(copy.tobytes()).hexdigest()), lambda _: copy)
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"):
        raise TypeError(f"the epilogue captures the array `{name.lstrip('.')}`; pass it in `epilogue_args`")
    if isinstance(getattr(value, "py_func", None), FunctionType):
        return _function(value, within)
    if (home := _home(value)).partition(".")[0] in LIBRARIES:
        return Snapshot((home, getattr(value, "__qualname__", None) or repr(value)), lambda _: value)
    if isinstance(value, FunctionType):
        return _function(value, within)
    if isinstance(value, ModuleType) and value not in within:
        return _module(value, attributes, within)
    if isinstance(value, type) and issubclass(value, tuple):
        return Snapshot(repr((getattr(value, "_fields", ()), getattr(value, "_field_defaults", {}))), lambda _: value)
    refused = type(kind.__name__, (), {})  # by Numba, at the line that uses it
    return Snapshot(kind.__name__, lambda _: refused())


def _home(value: Any) -> str:
    if isinstance(value, FunctionType):  # whose `__module__` may be borrowed
        return value.__globals__.get("__name__") or ""
    return (
        value.__name__
        if isinstance(value, ModuleType)
        else getattr(value, "__module__", None) or type(value).__module__
    )


def _all(values: Mapping[str, Any], attributes: tuple[str, ...], within: tuple[Any, ...]) -> Snapshot:
    each = {name: _of(value, name, attributes, within) for name, value in values.items()}
    identity = tuple([(name, x.identity) for name, x in each.items()])
    return Snapshot(identity, lambda wrap: {name: x.rebuild(wrap) for name, x in each.items()})


def _module(module: ModuleType, attributes: tuple[str, ...], within: tuple[Any, ...]) -> Snapshot:
    used = _all(
        {name: vars(module)[name] for name in attributes if name in vars(module)}, attributes, (*within, module)
    )

    def rebuild(wrap: Wrap) -> ModuleType:
        vars(copy := ModuleType(f"copy of {module.__name__}")).update(used.rebuild(wrap))
        return copy

    return Snapshot(used.identity, rebuild)


def _function(given: Any, within: tuple[Any, ...]) -> Snapshot:
    """A dispatcher's own cache would keep old values, so only its source and any declared signatures are used."""
    function = getattr(given, "py_func", given)
    signatures = () if getattr(given, "_can_compile", True) else tuple(given.nopython_signatures)
    within = tuple(each for each in within if not isinstance(each, ModuleType))
    if function in within:
        raise TypeError(f"the epilogue's {function.__name__} calls itself, which a kernel cannot; use a loop")
    code, scope = function.__code__, function.__globals__
    if code.co_kwonlyargcount and (
        code.co_flags & CO_VARARGS or len(function.__kwdefaults__ or ()) < code.co_kwonlyargcount
    ):
        raise TypeError(f"the epilogue's {function.__name__} has a keyword-only parameter; make it an ordinary one")
    facts = _read(code)
    values = {name: scope[name] for name in facts.globals if name in scope}
    # Dots keep these apart from the globals.
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    values |= {f".{name}": cell.cell_contents for name, cell in cells}
    defaults = [*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
    places = [place for place, _ in defaults]
    captured = _all(values | {f"..{place}": value for place, value in defaults}, facts.names, (*within, function))

    def rebuild(wrap: Wrap) -> Any:
        values = captured.rebuild(wrap)
        cells = tuple(CellType(values[f".{name}"]) for name in code.co_freevars)
        # Numba cannot fill in the default of a keyword-only parameter, so they become ordinary ones.
        plain = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
        copy = FunctionType(plain, values | {"__name__": "epilogue"}, closure=cells)
        copy.__defaults__ = tuple(values[f"..{place}"] for place in places) or None
        return wrap(copy, function, signatures)

    return Snapshot((facts.digest, captured.identity, *map(str, signatures)), rebuild)


@functools.lru_cache(maxsize=256)
def _read(code: CodeType) -> _Code:
    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    loads = {x.argval for each in nested(code) for x in dis.get_instructions(each) if x.opname == "LOAD_GLOBAL"}
    names = {name for each in nested(code) for name in each.co_names}
    # Later versions of the format depend on reference counts.
    return _Code(hashlib.sha256(marshal.dumps(code, 2)).hexdigest(), tuple(sorted(loads)), tuple(sorted(names)))
