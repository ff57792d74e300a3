"""The result as a flat list of elements, for kernels in which a thread finishes one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..jit import device, int32, registers, uint32
from ..problem import Problem
from .elements import Codec, Strided, codec, matrix_start, strided
from .epilogue import Epilogue, Terms
from .scheduler import divide, place_in_stack


class Elements(NamedTuple):
    array: Strided
    size: int
    stack: tuple[int, ...]
    m: int
    n: int
    terms: Terms


@dataclass(frozen=True)
class Result:
    epilogue: Epilogue
    codec: Codec

    @classmethod
    def of(cls, problem: Problem) -> "Result":
        return cls(Epilogue.of(problem), codec(problem.out.dtype))

    def arguments(self, problem: Problem) -> Elements:
        size, m, n, *stack = map(int32, (problem.batches * problem.m * problem.n, problem.m, problem.n, *problem.stack))
        return Elements(strided(problem.out), size, tuple(stack), m, n, self.epilogue.terms(problem))

    @device
    def locate(self, out: Elements, element: int) -> tuple[Any, int, int]:
        """Its place in the stack, its row and its column."""
        rows, col = divide(element, out.n)
        batch, row = divide(rows, out.m)
        return place_in_stack(batch, out.stack), row, col

    @device
    def store(self, total: Any, out: Elements, stack: Any, row: int, col: int) -> None:
        array, peak = out.array, registers(1, uint32)
        self.epilogue.open(peak)
        value = self.codec.encode(self.epilogue.apply(total, out.terms, peak, stack, row, col, True))
        array.data[matrix_start(array, stack) + row * array.row_stride + col * array.col_stride] = value
        self.epilogue.close(peak, out.terms)
