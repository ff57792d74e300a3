"""What happens to each sum before it is stored, whichever kernel made it."""

import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ..core.dtypes import FLOAT32, INT32, INT64, NARROW_FLOATS, PTX_BYTES, DType
from ..core.launch import Array, Pointer, Scalar
from ..core.problem import Extra, Problem
from ..core.views import dense
from ..jit import atomic_max, device, float32, int64, reinterpret, uint32, unroll
from ..jit.snapshots import Snapshot
from ..tensors.codecs import Codec, Native, codec
from ..tensors.terms import Factor, Term, argument, factor
from .activations import Activations, Quick
from .scaling import Scaling, times_in_bytes

AMAX = Pointer("amax", np.dtype(np.uint32), written=True)
FAULT = Pointer("fault", INT32, written=True)  # takes the code of what a user's function raises


class Terms(NamedTuple):
    """The epilogue's run-time arguments. Each that the call lacks is ()."""

    carry: Any
    alpha: Any
    beta: Any
    c: Any
    bias: Any
    scale_a: Any
    scale_b: Any
    batch_strides: Any
    extras: Any
    passed: Any
    fault: Any
    amax: Any
    scale_out: Any


class At(NamedTuple):
    """Where an element is, as a user's function sees it."""

    row: int
    col: int
    batch: int


@dataclass(frozen=True)
class Users:
    """Calls a user's function."""

    snapshot: Snapshot
    number: DType
    takes_place: bool
    swapped: bool
    batch_axes: int
    folded_into: str | None  # if so, the last of `batch_strides` is how many of them each matrix has

    @property
    def function(self) -> Any:
        return _catching(self.snapshot, self.number)

    @property
    def missing(self) -> Any:
        """What stands for an element whose function raised."""
        return self.number.type(math.nan if self.number.kind in "fc" else 0)

    @device
    def call(self, x: Any, terms: Terms, batch: Any, row: int, col: int) -> Any:
        if self.takes_place:
            batch_index = 0
            for axis in unroll(self.batch_axes):
                batch_index += batch[axis] * terms.batch_strides[axis]
            at = At(int64(col), int64(row), batch_index) if self.swapped else At(int64(row), int64(col), batch_index)
            if self.folded_into == "rows":
                matrix, place = divmod(at.row, terms.batch_strides[self.batch_axes])
                at = At(place, at.col, batch_index + matrix)
            elif self.folded_into == "columns":
                matrix, place = divmod(at.col, terms.batch_strides[self.batch_axes])
                at = At(at.row, place, batch_index + matrix)
            code, result = self.function(terms.passed, x, at, *terms.extras)
        else:
            code, result = self.function(terms.passed, x)
        if code:
            terms.fault[0] = code
        return self.missing if code else self.number.type(result)


@functools.lru_cache(maxsize=64)
def _catching(snapshot: Snapshot, number: DType) -> Any:
    return snapshot.restore().catching(number)


def users_arguments(number: DType, takes_place: bool, extras: Iterable[Extra]) -> tuple[Any, ...]:
    """What a user's function is called with, as the arguments of a Launch."""
    x, index = Scalar("x", number), Scalar("at", INT64)
    return (x, At._make([index] * 3), *map(_extra, extras)) if takes_place else (x,)


@dataclass(frozen=True)
class Epilogue:
    """`scale_out * f(alpha * scale_a * scale_b * x + beta * c + bias)`, less what the call does not use.

    A thread keeps the bits of its largest magnitude in `peak`, from `open` to `close`.
    """

    accumulator: DType
    carry: Term | None
    sums_bytes: bool  # whether a sum is of 8-bit products, in float32, and not yet scaled
    scaled: bool
    scale_a: Factor
    scale_b: Factor
    c: Term | None
    bias: Term | None
    activations: Activations
    activation: str | None
    users: Users | None
    amax: Any  # the scalar type that x is read as for it, or None
    scale_out: Codec | None
    scale_out_is_array: bool
    limits: tuple[Any, Any] | None  # of an integer result that x is rounded to, or saturates at

    @classmethod
    def of(cls, problem: Problem, uses_ptx: bool = True) -> "Epilogue":
        number, spec, c, bias = problem.accumulator, problem.epilogue, problem.c, problem.bias
        users = scale_out = None
        saturates = number.kind == "f" or spec.function is not None
        unsigned = number.kind == "i" and problem.a.dtype.kind == problem.b.dtype.kind == problem.out.dtype.kind == "u"
        if isinstance(spec.function, Snapshot):
            into = problem.fold.into if problem.fold and spec.takes_place else None
            users = Users(spec.function, number, spec.takes_place, problem.swapped, len(problem.batch), into)
        if spec.scale_out:
            scale_out = Native(number) if spec.scale_out.shape is None else codec(spec.scale_out.dtype)
        return cls(
            number,
            Term(codec(number), number, len(problem.batch)) if problem.carry else None,
            problem.in_bytes and problem.b.dtype in PTX_BYTES and number == FLOAT32 and not problem.blocked,
            problem.scaled or c is not None,
            factor(problem.scale_a, number, blocked=False),
            factor(problem.scale_b, number, blocked=False),
            Term(codec(c.dtype), number, len(problem.batch)) if c else None,
            Term.of(bias, number) if bias else None,
            (Quick if uses_ptx and number == FLOAT32 and problem.out.dtype.itemsize <= 2 else Activations)(number.type),
            None if users else spec.function,
            users,
            (np.dtype(f"u{number.itemsize}") if unsigned else number).type if spec.amax else None,
            scale_out,
            bool(spec.scale_out and spec.scale_out.shape is not None),
            _limits(problem.out.dtype, number) if problem.out.dtype.kind in "iu" and saturates else None,
        )

    def terms(self, problem: Problem) -> Terms:
        scale_out: Any = () if self.scale_out is None else Scalar("scale_out", self.accumulator)
        return Terms(
            argument(problem.carry),
            Scalar("alpha", self.accumulator),
            Scalar("beta", self.accumulator),
            argument(problem.c),
            argument(problem.bias),
            argument(problem.scale_a),
            argument(problem.scale_b),
            tuple(map(int64, _batch_strides(problem))) if self.users and self.users.takes_place else (),
            tuple(map(_extra, problem.epilogue.extras)),
            tuple(map(_extra, problem.epilogue.passed)),
            FAULT if self.users else (),
            () if self.amax is None else AMAX,
            Pointer("scale_out", self.scale_out.storage) if self.scale_out and self.scale_out_is_array else scale_out,
        )

    @property
    def number(self) -> Any:
        return self.accumulator.type

    @property
    def activate(self) -> Any:
        return getattr(self.activations, str(self.activation))

    @property
    def has_scales(self) -> bool:
        return isinstance(self.scale_a, Term) or isinstance(self.scale_b, Term)

    @property
    def has_scale_b(self) -> bool:
        return isinstance(self.scale_b, Term)

    @property
    def sums_bytes_by_column(self) -> bool:
        return self.sums_bytes and not self.scale_b.uniform

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.accumulator)

    @property
    def changes_nothing(self) -> bool:
        later = self.bias, self.activation, self.users, self.amax, self.scale_out, self.limits
        return not any((self.carry, self.scaled, self.has_scales, *later))

    @property
    def needs_place(self) -> bool:
        """Whether it matters where a sum is, or if it is padding."""
        return any((self.carry, self.has_scales, self.c, self.bias, self.users, self.amax))

    @device
    def prefetch(self, terms: Terms, batch: Any, row: int, col: int) -> None:
        """Bring the vectors' values for this place into the caches."""
        self.scale_a.prefetch(terms.scale_a, batch, row, 0)
        self.scale_b.prefetch(terms.scale_b, batch, col, 0)
        if self.bias is not None:
            self.bias.prefetch(terms.bias, batch, row, col)

    @device
    def open(self, amax: Any) -> None:
        amax[0] = 0

    @device
    def apply(self, total: Any, terms: Terms, amax: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        """`stack`, `row` and `col` must lie in the result. Padding borrows a place there, and is not `inside`."""
        x = self.number(total)
        if self.carry is not None:
            x = self.number(x + self.carry.read(terms.carry, batch, row, col))
        x = self.scale(x, terms, batch, row, col)
        if self.c is not None:
            x = self.number(x + self.times(terms.beta, self.c.read(terms.c, batch, row, col)))
        if self.bias is not None:
            x = self.number(x + self.bias.read(terms.bias, batch, row, col))
        if self.activation is not None:
            x = self.number(self.activate(x))
        if self.users is not None:  # noqa: SIM102  (the outer one is folded)
            if inside:
                x = self.number(self.users.call(x, terms, batch, row, col))
        if self.amax is not None:  # the bits of magnitudes are in their order, with NaN last
            amax[0] = max(amax[0], reinterpret(self.magnitude(x), uint32) if inside else uint32(0))
        if self.scale_out is not None:
            stored = terms.scale_out[0] if self.scale_out_is_array else terms.scale_out
            x = self.number(x * self.number(self.scale_out.decode(stored)))
        if self.limits is not None:
            x = min(max(x, self.number(self.limits[0])), self.number(self.limits[1])) if x == x else self.number(0)
            if self.accumulator.kind == "f":
                x = self.number(round(x)) if x < 2.0**52 else x  # `round` stops at int64, and from here all are whole
        return x

    @device
    def scale(self, x: Any, terms: Terms, batch: Any, row: int, col: int) -> Any:
        alpha = terms.alpha if self.scaled else self.number(1)
        by_row = self.scale_a.read(terms.scale_a, batch, row, 0)
        if self.sums_bytes_by_column:
            return times_in_bytes(x, by_row * alpha, self.scale_b.read(terms.scale_b, batch, col, 0))
        elif self.has_scale_b:
            return self.scaling.times(x, by_row * alpha, self.scale_b.read(terms.scale_b, batch, col, 0))
        elif self.has_scales:  # alpha includes a scale that is a number
            return self.scaling.times(x, by_row, alpha)
        else:
            return self.number(self.times(alpha, x)) if self.scaled else x

    @device
    def times(self, factor: Any, x: Any) -> Any:
        if self.accumulator.kind == "c":  # 1 + 0j would make NaN of an infinity
            return x if factor == 1 else factor * x
        else:
            return factor * x

    @device
    def magnitude(self, x: Any) -> Any:
        return float32(abs(x)) if self.accumulator.kind == "c" else abs(float32(self.amax(x)))

    @device
    def close(self, amax: Any, terms: Terms) -> None:
        if self.amax is not None:  # noqa: SIM102
            if amax[0] > terms.amax[0]:  # as it soon is for few, which spares the rest an atomic
                atomic_max(terms.amax, amax[0])


def _batch_strides(problem: Problem) -> tuple[int, ...]:
    strides, fold = dense(problem.batch, np.dtype(bool)).strides, problem.fold
    return (*(stride * fold.matrices for stride in strides), fold.length) if fold else strides


def _extra(extra: Extra) -> Array | Scalar:
    if extra.shape is None:
        return Scalar(extra.name, extra.dtype)
    coded = codec(extra.dtype) if extra.dtype in NARROW_FLOATS else None
    return Array(extra.name, extra.dtype, extra.shape, extra.strides, extra.writable, coded)


def _limits(dtype: DType, number: DType) -> tuple[Any, Any]:
    """Of `dtype`, as values of `number`."""
    limits = np.iinfo(dtype)
    if number.kind != "f":
        return number.type(max(limits.min, np.iinfo(number).min)), number.type(min(limits.max, np.iinfo(number).max))
    return float(limits.min), min(float(limits.max), math.nextafter(limits.max + 1, 0))
