"""A user's scalar function as an operation."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

from ..core.dtypes import INT32, INT64, NARROW_FLOATS, DType
from ..core.launch import Array, Pointer, Scalar
from ..core.problem import Extra, Problem
from ..core.tracing import as_int64
from ..core.views import dense
from ..jit import device, int64, unroll
from ..jit.snapshots import Snapshot
from ..tensors.codecs import codec
from .operation import Elementwise, Site

FAULT = Pointer("fault", INT32, written=True)  # takes the code of what a user's function raises


class At(NamedTuple):
    """Where an element is, as a user's function sees it."""

    row: int
    col: int
    batch: int


class UserArguments(NamedTuple):
    batch_strides: tuple[int, ...]  # that make `At.batch`; after a fold, last the rows or columns of each matrix
    origin: tuple[int, ...]  # of a panel: its first matrix, row and column
    extras: tuple[Any, ...]
    passed: tuple[Any, ...]
    fault: Any


@dataclass(frozen=True)
class UserFunction(Elementwise):
    """Calls the function for each element that is no padding, with `at` as it was before lowering."""

    snapshot: Snapshot
    takes_place: bool
    swapped: bool
    batch_axes: int
    folded_into: str | None
    in_panel: bool

    needs_coordinates = reads_much = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        spec = problem.epilogue
        if not isinstance(spec.function, Snapshot):
            return None
        into = problem.fold.into if problem.fold and spec.takes_place else None
        in_panel = bool(problem.origin)
        return cls(site, spec.function, spec.takes_place, problem.swapped, len(problem.batch), into, in_panel)

    def arguments(self, problem: Problem) -> UserArguments:
        strides, fold, spec = dense(problem.batch, np.dtype(bool)).strides, problem.fold, problem.epilogue
        if fold:
            strides = (*(stride * fold.matrices for stride in strides), fold.length)
        batch_strides = tuple(map(as_int64, strides)) if self.takes_place else ()
        extras, passed = tuple(map(_extra, spec.extras)), tuple(map(_extra, spec.passed))
        return UserArguments(batch_strides, tuple(map(as_int64, problem.origin)), extras, passed, FAULT)

    @property
    def function(self) -> Any:
        return _catching(self.snapshot, self.site.number)

    @property
    def missing(self) -> Any:
        """The value that stands for an element whose function raised."""
        return self.number(math.nan if self.site.number.kind in "fc" else 0)

    @device
    def apply(self, x: Any, arguments: UserArguments, batch: Any, row: int, col: int, inside: bool) -> Any:
        if not inside:
            return x
        if self.takes_place:
            at = self.at(arguments.batch_strides, arguments.origin, batch, row, col)
            code, result = self.function(arguments.passed, x, at, *arguments.extras)
        else:
            code, result = self.function(arguments.passed, x)
        if code:
            arguments.fault[0] = code
        return self.missing if code else self.number(result)

    @device
    def at(self, strides: Any, origin: Any, batch: Any, row: int, col: int) -> At:
        matrix = 0
        for axis in unroll(self.batch_axes):
            matrix += batch[axis] * strides[axis]
        at = At(int64(col), int64(row), matrix) if self.swapped else At(int64(row), int64(col), matrix)
        if self.folded_into == "rows":
            folded, place = divmod(at.row, strides[self.batch_axes])
            at = At(place, at.col, matrix + folded)
        elif self.folded_into == "columns":
            folded, place = divmod(at.col, strides[self.batch_axes])
            at = At(at.row, place, matrix + folded)
        if self.in_panel:
            at = At(at.row + origin[1], at.col + origin[2], at.batch + origin[0])
        return at


@functools.lru_cache(maxsize=64)
def _catching(snapshot: Snapshot, number: DType) -> Any:
    return snapshot.restore().catching(number)


def users_arguments(number: DType, takes_place: bool, extras: Iterable[Extra]) -> tuple[Any, ...]:
    """What a user's function is called with, as the arguments of a Launch."""
    x, index = Scalar("x", number), Scalar("at", INT64)
    return (x, At._make([index] * 3), *map(_extra, extras)) if takes_place else (x,)


def _extra(extra: Extra) -> Array | Scalar:
    if extra.shape is None:
        return Scalar(extra.name, extra.dtype)
    coded = codec(extra.dtype) if extra.dtype in NARROW_FLOATS else None
    return Array(extra.name, extra.dtype, extra.shape, extra.strides, extra.writable, coded)
