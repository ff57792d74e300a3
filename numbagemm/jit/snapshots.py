"""A user's function, with all that Numba would compile into it: its code, and the values that it captures.

Python looks a global up at each call, and Numba only once. So each call of ours takes a snapshot. Equal snapshots share
a kernel, and a kernel is compiled from its snapshot, whatever has changed since. A captured number or array that is
seen to change is passed to the kernel from then on.
"""

import dis
import enum
import functools
import hashlib
import inspect
import itertools
import marshal
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import CellType, CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import FLOAT32, NARROW_FLOATS, SUPPORTED
from .bridge.calls import DeviceFunction
from .captures import Passed
from .generics import Declaration
from .guests import Guest, Guests, class_name

# The contents of these modules never change, and Numba knows them by identity.
LIBRARIES = ("builtins", "math", "cmath", "operator", "_operator", "numpy", "numba", "ml_dtypes")
LARGEST_CONSTANT = 60_000  # the bytes of one captured array, as a kernel has 64 KiB for all its constants


class Subject(NamedTuple):
    """What a function is to its user."""

    name: str
    way_in: str  # for an array on a device
    takes_tiles: bool


EPILOGUE = Subject("the epilogue", "in `epilogue_args`", False)
KERNEL = Subject("the kernel", "as an argument", True)


class _Builder(NamedTuple):
    wrap: Callable[[FunctionType, Any, Sequence[Any]], Any]  # given a function's copy, the original and any signatures
    values: Sequence[Any]


@dataclass(slots=True)
class _Part:
    form: Hashable  # made of strings and tuples, so that its repr is the same in every process
    rebuild: Callable[[_Builder], Any]


@dataclass(slots=True, unsafe_hash=True)  # not frozen, as that is slower to make and each call makes one
class Snapshot:
    form: Hashable  # everything about the function but the values of its numbers and arrays
    digests: tuple[str | None, ...]  # a digest of each of `values`, or None if it is passed to the kernel
    values: Sequence[Any] = field(compare=False, repr=False)
    rebuild: Callable[[_Builder], Any] = field(compare=False, repr=False)

    @property
    def passed(self) -> list[Any]:
        return [value for value, digest in zip(self.values, self.digests, strict=True) if digest is None]

    def with_changes_passed(self) -> "Snapshot":
        """This snapshot, with each value that has ever changed marked to be passed to the kernel.

        The first values seen for a form are the exception: a snapshot that has exactly those keeps them compiled in.
        """
        history = _history(self.form)
        first = history.first
        if first is None:
            first = history.first = self.digests
        if self.digests == first or history.needs_literals:
            return self
        history.changed.update(i for i, digest in enumerate(self.digests) if digest != first[i])
        return replace(self, digests=tuple(None if i in history.changed else x for i, x in enumerate(self.digests)))

    def keep_values_compiled_in(self) -> None:
        """Pass no value of this function from now on, as Numba needs one that changes as a literal."""
        _history(self.form).needs_literals = True

    def restore(self) -> Guest:
        """The user's function as a device function."""
        return _restored(self)

    def plain(self) -> Any:
        """The user's function as plain Python, with its own copy of the captured values.

        The result holds nothing of ours, so it can be pickled, and given to `snapshot` again.
        """
        return self.wrapped(_plain)

    def wrapped(self, wrap: Callable[[FunctionType, Any, Sequence[Any]], Any]) -> Any:
        """A copy of the user's function, in which it and each function that it reaches has been through `wrap`."""
        return self.rebuild(_Builder(wrap, self.values))


@dataclass(slots=True)
class _History:
    """The captured values that have been seen in the snapshots of one form."""

    first: tuple[str | None, ...] | None = None  # the digests of the first snapshot
    changed: set[int] = field(default_factory=set)  # the indices of the values that have ever differed from the first
    needs_literals: bool = False


@functools.lru_cache(maxsize=1024)
def _history(form: Hashable) -> _History:
    return _History()


@functools.lru_cache(maxsize=64)
def _restored(snapshot: Snapshot) -> Guest:
    guests, places = Guests(snapshot.passed), itertools.count()
    values = [
        x if digest else Passed(next(places)) for x, digest in zip(snapshot.values, snapshot.digests, strict=True)
    ]
    return snapshot.rebuild(_Builder(guests.wrap, values))


def _plain(function: FunctionType, _original: Any, signatures: Sequence[Any]) -> Any:
    declared = SimpleNamespace(py_func=function, _can_compile=False, nopython_signatures=signatures)
    return declared if signatures else function


class _Code(NamedTuple):
    digest: str
    globals: tuple[str, ...]
    names: tuple[str, ...]  # all the names that the code uses, attributes included


@dataclass(slots=True)
class _Walk:
    """The state of a walk over a function's captured values."""

    subject: Subject
    values: list[Any]  # the numbers, arrays and declarations so far
    attributes: tuple[str, ...] = ()  # the names that the function could use of a module
    within: tuple[Any, ...] = ()  # the functions and modules that led here


def snapshot(function: Any, subject: Subject = EPILOGUE) -> Snapshot:
    """Take a Snapshot of a Python function, or of one that Numba has wrapped."""
    whole = _function(function, walk := _Walk(subject, []))
    return Snapshot(whole.form, tuple(map(_digest, walk.values)), walk.values, whole.rebuild)


def _digest(value: Any) -> str:
    return f"{value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}" if type(value) is np.ndarray else repr(value)


def _of(value: Any, name: str, walk: _Walk) -> _Part:
    if isinstance(value, np.ma.MaskedArray):
        array = name.lstrip(".")
        raise TypeError(f"{walk.subject.name} captures the masked array `{array}`; use its `filled(0)`, or `data`")
    if isinstance(value, np.ndarray | np.generic) and value.dtype in NARROW_FLOATS:
        value = value.astype(FLOAT32)
    kind = type(value)
    if isinstance(value, enum.Enum | enum.EnumType):
        members = value if isinstance(value, enum.EnumType) else [value]
        return _Part(tuple(map(repr, members)), lambda _: value)
    if isinstance(value, float | complex | np.number) or (kind is int and -(2**63) <= value < 2**63):
        return _variable(kind.__name__, value, walk)
    if value is None or isinstance(value, int | str | np.generic):
        return _Part((kind.__name__, repr(value)), lambda _: value)
    if isinstance(value, tuple):
        items, make = [_of(item, name, walk) for item in value], getattr(kind, "_make", tuple)
        form = getattr(kind, "_fields", ()), *(item.form for item in items)
        return _Part(form, lambda builder: make(item.rebuild(builder) for item in items))
    if isinstance(value, np.ndarray) and value.nbytes <= LARGEST_CONSTANT:
        copy = np.array(value, order="C")
        if copy.dtype in SUPPORTED.values():
            return _variable((str(copy.dtype), copy.ndim), copy, walk)
        return _Part((str(copy.dtype), _digest(copy)), lambda _: copy)
    if hasattr(kind, "__dlpack__") or hasattr(kind, "__cuda_array_interface__"):
        raise TypeError(f"{walk.subject.name} captures the array `{name.lstrip('.')}`; pass it {walk.subject.way_in}")
    if walk.subject.takes_tiles and (part := _of_ours(value, walk)):
        return part
    if isinstance(getattr(value, "py_func", None), FunctionType):
        return _function(value, walk)
    if (home := _home(value)).partition(".")[0] in LIBRARIES:
        return _Part((home, getattr(value, "__qualname__", None) or repr(value)), lambda _: value)
    if isinstance(value, FunctionType):
        return _function(value, walk)
    if isinstance(value, ModuleType) and value not in walk.within:
        return _module(value, walk)
    if isinstance(value, type) and issubclass(value, tuple):
        return _Part(repr((getattr(value, "_fields", ()), getattr(value, "_field_defaults", {}))), lambda _: value)
    if isinstance(value, type) and issubclass(value, BaseException):
        return _Part(class_name(value), lambda _: value)
    refused = type(kind.__name__, (), {})  # Numba refuses this stand-in, at the line that uses it
    return _Part(kind.__name__, lambda _: refused())


def _of_ours(value: Any, walk: _Walk) -> _Part | None:
    """The _Part for a declaration, module or device function of numbagemm, whose sources the cache's key covers."""
    if isinstance(value, Declaration):
        return _variable(type(value).__name__, value, walk)
    source = inspect.unwrap(value.python) if isinstance(value, DeviceFunction) else value
    if isinstance(value, DeviceFunction | ModuleType) and _home(source).partition(".")[0] == "numbagemm":
        if owner := getattr(source, "__self__", None):
            walk.values.append(owner)
        return _Part((_home(source), source.__name__, source.__doc__), lambda _: value)
    return None


def _variable(form: Hashable, value: Any, walk: _Walk) -> _Part:
    place = len(walk.values)
    walk.values.append(value)
    return _Part(form, lambda builder: builder.values[place])


def _home(value: Any) -> str:
    if isinstance(value, FunctionType):  # a function's `__module__` may have been copied from another
        return value.__globals__.get("__name__") or ""
    return (
        value.__name__
        if isinstance(value, ModuleType)
        else getattr(value, "__module__", None) or type(value).__module__
    )


def _all(values: Mapping[str, Any], walk: _Walk) -> _Part:
    each = {name: _of(value, name, walk) for name, value in values.items()}
    form = tuple([(name, x.form) for name, x in each.items()])
    return _Part(form, lambda builder: {name: x.rebuild(builder) for name, x in each.items()})


def _module(module: ModuleType, walk: _Walk) -> _Part:
    values = {name: vars(module)[name] for name in walk.attributes if name in vars(module)}
    used = _all(values, replace(walk, within=(*walk.within, module)))

    def rebuild(builder: _Builder) -> ModuleType:
        vars(copy := ModuleType(f"copy of {module.__name__}")).update(used.rebuild(builder))
        return copy

    return _Part(used.form, rebuild)


def _function(given: Any, walk: _Walk) -> _Part:
    """The _Part for a Python function or a Numba dispatcher.

    A dispatcher's own cache would keep old values, so only its source and any declared signatures are used.
    """
    function = getattr(given, "py_func", given)
    signatures = () if getattr(given, "_can_compile", True) else tuple(given.nopython_signatures)
    within = [each for each in walk.within if not isinstance(each, ModuleType)]
    if function in within:
        raise TypeError(f"{walk.subject.name}'s {function.__name__} calls itself, which a kernel cannot; use a loop")
    code, scope = function.__code__, function.__globals__
    if code.co_kwonlyargcount and (
        code.co_flags & inspect.CO_VARARGS or len(function.__kwdefaults__ or ()) < code.co_kwonlyargcount
    ):
        raise TypeError(
            f"{walk.subject.name}'s {function.__name__} has a keyword-only parameter; make it an ordinary one"
        )
    facts = _read(code)
    values = {name: scope[name] for name in facts.globals if name in scope}
    # Leading dots keep the names of closure variables and defaults apart from the globals.
    cells = zip(code.co_freevars, function.__closure__ or (), strict=True)
    values |= {f".{name}": cell.cell_contents for name, cell in cells}
    defaults = [*enumerate(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).items()]
    places = [place for place, _ in defaults]
    values |= {f"..{place}": value for place, value in defaults}
    captured = _all(values, _Walk(walk.subject, walk.values, facts.names, (*within, function)))

    def rebuild(builder: _Builder) -> Any:
        values = captured.rebuild(builder)
        cells = tuple(CellType(values[f".{name}"]) for name in code.co_freevars)
        # Numba cannot fill in the default of a keyword-only parameter, so such parameters become ordinary ones.
        plain = code.replace(co_argcount=code.co_argcount + code.co_kwonlyargcount, co_kwonlyargcount=0)
        copy = FunctionType(plain, values | {"__name__": "epilogue"}, closure=cells)
        copy.__defaults__ = tuple(values[f"..{place}"] for place in places) or None
        return builder.wrap(copy, function, signatures)

    return _Part((facts.digest, captured.form, *map(str, signatures)), rebuild)


@functools.lru_cache(maxsize=256)
def _read(code: CodeType) -> _Code:
    def nested(code: CodeType) -> Iterator[CodeType]:
        yield code
        for constant in code.co_consts:
            if isinstance(constant, CodeType):
                yield from nested(constant)

    loads = {x.argval for each in nested(code) for x in dis.get_instructions(each) if x.opname == "LOAD_GLOBAL"}
    names = {name for each in nested(code) for name in each.co_names}
    # Versions of marshal's format after 2 depend on reference counts.
    return _Code(hashlib.sha256(marshal.dumps(code, 2)).hexdigest(), tuple(sorted(loads)), tuple(sorted(names)))
