"""The result as a flat list of elements, for kernels in which a thread finishes one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.problem import Problem
from ..jit import device, int32, registers, uint32
from ..tensors.codecs import Codec, codec
from ..tensors.indexing import batch_coordinates, divide
from ..tensors.strided import Strided, matrix_start, strided
from .fusion import Epilogue, Terms


class Elements(NamedTuple):
    array: Strided
    size: int
    batch: tuple[int, ...]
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
        size, m, n, *batch = map(
            int32, (problem.batch_count * problem.m * problem.n, problem.m, problem.n, *problem.batch)
        )
        return Elements(strided(problem.out), size, tuple(batch), m, n, self.epilogue.terms(problem))

    @device
    def locate(self, out: Elements, element: int) -> tuple[Any, int, int]:
        """Its place in the stack, its row and its column."""
        rows, col = divide(element, out.n)
        batch_index, row = divide(rows, out.m)
        return batch_coordinates(batch_index, out.batch), row, col

    @device
    def store(self, total: Any, out: Elements, batch: Any, row: int, col: int) -> None:
        array, amax = out.array, registers(1, uint32)
        self.epilogue.open(amax)
        value = self.codec.encode(self.epilogue.apply(total, out.terms, amax, batch, row, col, True))
        array.data[matrix_start(array, batch) + row * array.row_stride + col * array.col_stride] = value
        self.epilogue.close(amax, out.terms)
