"""The Calls of spectral elements: they check the arrays, and reduce them to a Job."""

import numbers
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import FLOAT64
from ..core.tracing import pinned
from ..core.views import dense
from ..dispatch.call import Call
from ..dispatch.dispatcher import dispatch
from ..planning.shapes import broadcasts, element_strides
from ..runtime.libraries.native import untraced
from .jobs import POINTS, Contracting, Operating, Strides, checked_config

ARRAYS = ("d", "u", "out", "c")  # which are never numbers


class Request(NamedTuple):
    """The arguments of one call of a public operator."""

    kind: type["_ElementCall"]
    given: Mapping[str, Any]  # arrays and numbers, by name
    options: tuple[Any, ...]
    stream: Any

    def call(self) -> Call:
        return self.kind(self.given, self.stream, *self.options)

    @untraced
    def run(self) -> Any:
        arrays, numbers = _arrays_and_numbers(self.given)
        form = self.kind, *numbers, *self.options
        return dispatch(form, tuple(arrays), tuple(arrays.values()), numbers or None, self.stream, self.call, ())


def _arrays_and_numbers(given: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, float]]:
    arrays = {name: x for name, x in given.items() if type(x) is not float or name in ARRAYS}
    return arrays, {name: x for name, x in given.items() if name not in arrays}


def named(name: str, given: Any, stack: tuple[int, ...], into: dict[str, Any]) -> Any:
    """Add the numbers and arrays of a coefficient to `into`, by name. Returns a Coefficient, or tuples of them.

    `given` is a number, an array whose first axes are `stack`, or a sequence for each of those axes.
    """
    if stack and isinstance(given, tuple | list):
        if len(given) != stack[0]:
            raise ValueError(f"{name} has {len(given)} arrays; pass {stack[0]}")
        return tuple(named(f"{name}[{i}]", member, stack[1:], into) for i, member in enumerate(given))
    if stack and isinstance(given, numbers.Real):
        raise TypeError(f"{name}={given!r} is one number; pass a stack or a sequence of {stack[0]}")
    into[name] = float(given) if isinstance(given, numbers.Real) else given
    return Coefficient(name, stack)


class Coefficient(NamedTuple):
    name: str
    stack: tuple[int, ...]


class _ElementCall(Call):
    def __init__(self, given: Mapping[str, Any], stream: Any, *options: Any) -> None:
        arrays, numbers = _arrays_and_numbers(given)
        super().__init__(arrays, "u", stream)
        self.scalars, self.options = self.scalars_for(numbers), options
        for name, view in self.layouts.items():
            if view.dtype != FLOAT64:
                raise TypeError(f"{name} is {view.dtype}, and spectral elements are float64; convert it")
        self.describe()

    @property
    def u(self) -> tuple[int, ...]:
        """The shape of `u`. All of it but the number of elements is compiled in."""
        shape = self.layouts["u"].shape
        return tuple(extent if axis == len(shape) - 4 else pinned(extent) for axis, extent in enumerate(shape))

    @property
    def d(self) -> tuple[int, ...]:
        return pinned(self.layouts["d"].shape)

    def scalars_for(self, numbers: Mapping[str, Any]) -> dict[str, Any]:
        return {name: np.float64(number) for name, number in numbers.items()}

    def admit(self) -> None:
        if not self.device.chip.runs_ptx:
            raise RuntimeError(f"spectral operators are built on PTX, which {self.device.chip.name} cannot run")
        self.device.admit_points("u", self.u)

    def expect_result(self, shape: tuple[int, ...]) -> None:
        self.result = self.layouts.setdefault("out", dense(shape, FLOAT64))
        if self.result.shape != shape:
            raise ValueError(f"out has shape {self.result.shape}, and the result {shape}; pass an out of that shape")

    def strides(self, name: str, shape: tuple[int, ...], stack: tuple[int, ...] = ()) -> Any:
        """The Strides of the array `name`, broadcast to `shape`. With leading axes `stack`, tuples of Strides."""
        view = self.layouts[name]
        own, rest = view.shape[: len(stack)], view.shape[len(stack) :]
        # With fewer axes, a value for each element could be mistaken for a value for each point along i.
        ranks = (len(shape),) if stack else (0, 3, len(shape))
        if own != stack or len(rest) not in ranks or not broadcasts(rest, shape):
            raise ValueError(
                f"{name} has shape {view.shape}, which does not suit u's {self.u}; pass {(*stack, *shape)}"
            )
        each = view._replace(shape=rest, strides=view.strides[len(stack) :])
        steps = element_strides(view, view.shape)[: len(stack)]
        return _unstacked(Strides(name, 0, tuple(element_strides(each, shape))), stack, steps)


def _unstacked(first: Strides, stack: tuple[int, ...], steps: list[int]) -> Any:
    if not stack:
        return first
    starts = (first.start + i * steps[0] for i in range(stack[0]))
    return tuple(_unstacked(first._replace(start=start), stack[1:], steps[1:]) for start in starts)


def _require_points(name: str, shape: tuple[int, ...], sizes: tuple[int, ...]) -> None:
    if not all(size in POINTS for size in sizes):
        raise ValueError(
            f"{name} has shape {shape}; use {POINTS[0]} to {POINTS[-1]} points along each axis of an element"
        )


class ContractCall(_ElementCall):
    def describe(self) -> None:
        (axis, transpose, config), u, d = self.options, self.u, self.d
        if len(u) != 4:
            raise ValueError(f"u has shape {u}; pass (elements, n, n, n)")
        _require_points("u", u, u[1:])
        if len(d) != 2 or d[not transpose] != u[axis]:
            wanted = f"{u[axis]} {'rows, as it is transposed' if transpose else 'columns'}"
            raise ValueError(f"d has shape {d}, and u {u[axis]} points along axis {axis}; pass a matrix of {wanted}")
        _require_points("d", d, d)
        rows, matrix = d[transpose], self.strides("d", d)
        matrix = matrix._replace(strides=matrix.strides[:: -1 if transpose else 1])
        self.expect_result(shape := (*u[:axis], rows, *u[axis + 1 :]))
        arrays = (
            self.strides("u", u),
            self.strides("c", shape) if "c" in self.views else None,
            self.strides("out", shape),
        )
        self.job = Contracting(u, matrix, checked_config(config, rows, u[axis]), axis, rows, *arrays)


class OperatorCall(_ElementCall):
    def describe(self) -> None:
        (formula, terms, config), u = self.options, self.u
        stack: tuple[int, ...] = (3,) if formula.takes_vectors and len(u) == 5 else ()
        shape = u[len(stack) :]
        if len(shape) != 4 or len(set(shape[1:])) != 1 or u[: len(stack)] != stack:
            or_three = ", or a stack of 3" if formula.takes_vectors else ""
            raise ValueError(f"u has shape {u}; pass (elements, n, n, n){or_three}")
        _require_points("u", u, shape[1:])
        if self.d != shape[2:]:
            raise ValueError(f"d has shape {self.d}, and u has shape {u}; pass a matrix of {shape[2:]}")
        results = (3,) if formula.gives_vector else stack
        self.expect_result((*results, *shape))

        def described(term: Any) -> Any:
            if not isinstance(term, Coefficient):
                return tuple(map(described, term))
            return term.name if term.name in self.scalars else self.strides(term.name, shape, term.stack)

        fields, out = (
            self.strides(name, shape, x) if x else (self.strides(name, shape),)
            for name, x in (("u", stack), ("out", results))
        )
        config = checked_config(config, *self.d)
        self.job = Operating(shape, self.strides("d", self.d), config, formula, fields, described(terms), out)
