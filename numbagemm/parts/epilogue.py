"""What happens to each sum before it is stored, whichever kernel made it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..dtypes import DType
from ..jit import device
from ..launch import Scalar
from ..problem import Problem
from .elements import Codec, codec, matrix_start, strided


class Terms(NamedTuple):
    """The epilogue's run-time arguments."""

    alpha: Any
    beta: Any
    c: Any  # a Strided, or () if it is not read


@dataclass(frozen=True)
class Epilogue:
    """`alpha * x + beta * c`, less the terms that the call does not use."""

    accumulator: DType
    scaled: bool
    c: Codec | None

    @classmethod
    def of(cls, problem: Problem) -> "Epilogue":
        c = codec(problem.c.dtype) if problem.c else None
        return cls(problem.accumulator, problem.scaled or c is not None, c)

    def terms(self, problem: Problem) -> Terms:
        c = strided(problem.c) if problem.c else ()
        return Terms(Scalar("alpha", self.accumulator), Scalar("beta", self.accumulator), c)

    @device
    def apply(self, x: Any, terms: Terms, stack: Any, row: int, col: int) -> Any:
        """`stack`, `row` and `col` must lie inside the result."""
        if self.scaled:
            x = self.accumulator.type(terms.alpha * x)
        if self.c is not None:
            c = terms.c
            stored = c.data[matrix_start(c, stack) + row * c.row_stride + col * c.col_stride]
            x = self.accumulator.type(x + terms.beta * self.accumulator.type(self.c.decode(stored)))
        return x
