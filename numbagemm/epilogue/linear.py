"""The linear combination `alpha * scale_a * scale_b * (x + carry) + beta * c + bias`, an operation for each term."""

from dataclasses import dataclass
from typing import Any, Self

from ..core.dtypes import FLOAT32, PTX_BYTES
from ..core.launch import Scalar
from ..core.problem import Problem
from ..jit import device
from ..tensors.codecs import codec
from ..tensors.scaling import Scaling, times_in_bytes
from ..tensors.strided import Strided
from ..tensors.terms import Factor, Term, argument, factor
from .operation import Elementwise, Site


class Linear(Elementwise):
    needs_coordinates = True

    @device
    def times(self, factor: Any, x: Any) -> Any:
        if self.site.number.kind == "c":  # 1 + 0j would make NaN of an infinity
            return x if factor == 1 else factor * x
        else:
            return factor * x


@dataclass(frozen=True)
class AddCarry(Linear):
    """Adds the product of the earlier chunks of K."""

    carry: Term

    reads_much = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        carry = problem.carry
        return cls(site, Term(codec(carry.dtype), site.number, len(problem.batch))) if carry else None

    def arguments(self, problem: Problem) -> Any:
        return argument(problem.carry)

    @device
    def apply(self, x: Any, carry: Strided, batch: Any, row: int, col: int, inside: bool) -> Any:
        return x + self.carry.read(carry, batch, row, col)


class Alpha(Linear):
    """Multiplies by `alpha`, where no array of scales does. A call with `c` always has it, which saves a variant."""

    needs_coordinates = False

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        return cls(site) if _has_alpha(problem) and not _has_scales(problem) else None

    def arguments(self, problem: Problem) -> Any:
        return Scalar(problem.alpha, self.site.number)

    @device
    def apply(self, x: Any, alpha: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        return self.times(alpha, x)


@dataclass(frozen=True)
class Scales(Linear):
    """Multiplies by `alpha` and by the scales of rows and columns. Block scales are the mainloop's to apply."""

    scale_a: Factor
    scale_b: Factor
    has_alpha: bool
    of_bytes: bool  # whether `x` is a float32 sum of 8-bit products that nothing has scaled yet

    prefetches = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        if not _has_scales(problem):
            return None
        scale_a, scale_b = (factor(scale, site.number, blocked=False) for scale in (problem.scale_a, problem.scale_b))
        of_bytes = problem.in_bytes and problem.b.dtype in PTX_BYTES and site.number == FLOAT32 and not problem.blocked
        return cls(site, scale_a, scale_b, _has_alpha(problem), of_bytes)

    def arguments(self, problem: Problem) -> Any:
        return Scalar(problem.alpha, self.site.number), argument(problem.scale_a), argument(problem.scale_b)

    @property
    def scaling(self) -> Scaling:
        return Scaling(self.site.number)

    @property
    def has_scale_b(self) -> bool:
        return isinstance(self.scale_b, Term)

    @device
    def prefetch(self, arguments: Any, batch: Any, row: int, col: int) -> None:
        self.scale_a.prefetch(arguments[1], batch, row, 0)
        self.scale_b.prefetch(arguments[2], batch, col, 0)

    @device
    def apply(self, x: Any, arguments: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        alpha = arguments[0] if self.has_alpha else self.number(1)
        by_row, by_col = self.scale_a.read(arguments[1], batch, row, 0), self.scale_b.read(arguments[2], batch, col, 0)
        if self.of_bytes and not self.scale_b.uniform:
            return times_in_bytes(x, by_row * alpha, by_col)
        elif self.has_scale_b:
            return self.scaling.times(x, by_row * alpha, by_col)
        else:  # a `scale_b` that is a number is part of `alpha`
            return self.scaling.times(x, by_row, alpha)


@dataclass(frozen=True)
class AddC(Linear):
    c: Term
    is_gate: bool  # that was stored, and multiplies

    reads_much = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        if not problem.c:
            return None
        return cls(site, Term(codec(problem.c.dtype), site.number, len(problem.batch)), problem.epilogue.times_c)

    def arguments(self, problem: Problem) -> Any:
        return Scalar("beta", self.site.number), argument(problem.c)

    @device
    def apply(self, x: Any, arguments: Any, batch: Any, row: int, col: int, inside: bool) -> Any:
        beta, c = arguments
        element = self.c.read(c, batch, row, col)
        return x * element if self.is_gate else x + self.times(beta, element)


@dataclass(frozen=True)
class AddBias(Linear):
    bias: Term

    prefetches = True

    @classmethod
    def of(cls, problem: Problem, site: Site) -> Self | None:
        return cls(site, Term.of(problem.bias, site.number)) if problem.bias else None

    def arguments(self, problem: Problem) -> Any:
        return argument(problem.bias)

    @device
    def prefetch(self, bias: Strided, batch: Any, row: int, col: int) -> None:
        self.bias.prefetch(bias, batch, row, col)

    @device
    def apply(self, x: Any, bias: Strided, batch: Any, row: int, col: int, inside: bool) -> Any:
        return x + self.bias.read(bias, batch, row, col)


def _has_alpha(problem: Problem) -> bool:
    return problem.scaled or problem.c is not None


def _has_scales(problem: Problem) -> bool:
    return any(scale and not scale.blocked for scale in (problem.scale_a, problem.scale_b))
