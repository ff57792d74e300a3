"""Stores that go from registers straight to global memory, one element at a time, for any type and strides."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from ..core.problem import Problem
from ..core.tracing import as_int32
from ..jit import device, int32, registers, reinterpret, uint32, unroll
from ..tensors.codecs import Codec
from ..tensors.indexing import Tile
from ..tensors.packing import HalfCodec, quick_codec
from ..tensors.strided import Strided, index, matrix_start, strided
from .fusion import PAIR, Epilogue, pair
from .operation import Fragment


class Runs(Protocol):
    """The layout of a thread's accumulators in its tile, as runs of two neighbours in a row."""

    @property
    def runs(self) -> int: ...
    def place(self, run: int) -> tuple[int, int]: ...


@dataclass(frozen=True)
class DirectStore:
    """Applies the epilogue to a thread's accumulators of a tensor-core tile."""

    layout: Runs
    acc_type: Any
    epilogue: Epilogue
    codec: Codec

    @device
    def step(self, acc: Any, run: int, tile: Tile, last_col: int, arguments: Any, state: Any) -> Fragment:
        """One run of accumulators after the epilogue. With a gate, `acc` is those of `b` and the gate's."""
        row, col = self.layout.place(run)
        values = self.run(acc[0], run) + self.run(acc[1], run) if self.epilogue.is_gated else self.run(acc, run)
        fragment = pair(values, tile, index(int32(tile.row + row)), index(int32(tile.col + col)), last_col, True)
        return self.epilogue.step(fragment, arguments, state)

    @device
    def run(self, acc: Any, run: int) -> Any:
        return tuple(reinterpret(acc[PAIR * run + i], self.acc_type) for i in unroll(PAIR))

    @device
    def store(self, acc: Any, out: Strided, tile: Tile, last_col: int, arguments: Any, state: Any) -> None:
        for run in unroll(self.layout.runs):
            self.write(out, self.step(acc, run, tile, last_col, arguments, state))

    @device
    def write(self, out: Strided, result: Fragment) -> None:
        start = matrix_start(out, result.batch) + result.row * out.row_stride
        for i in unroll(self.epilogue.output_width):
            if result.inside[i]:
                out.data[start + result.cols[i] * out.col_stride] = self.codec.encode(result.values[i])


class ElementParams(NamedTuple):
    array: Strided
    size: int
    batch: tuple[int, ...]
    m: int
    n: int
    epilogue: tuple[Any, ...]


@dataclass(frozen=True)
class ElementStore:
    """For kernels whose threads take elements one by one. It can treat the result as a flat list of them."""

    epilogue: Epilogue
    codec: Codec | HalfCodec

    @classmethod
    def of(cls, problem: Problem) -> "ElementStore":
        return cls(Epilogue.of(problem, width=1), quick_codec(problem.out.dtype, problem.accumulator))

    def parameters(self, problem: Problem) -> ElementParams:
        m, n = problem.m, problem.n
        sizes = as_int32(problem.batch_count * m * n), tuple(map(as_int32, problem.batch)), as_int32(m), as_int32(n)
        return ElementParams(strided(problem.out), *sizes, self.epilogue.arguments(problem))

    @device
    def store(self, acc: Any, out: ElementParams, batch: Any, row: int, col: int) -> None:
        array, state = out.array, registers(self.epilogue.state_words, uint32)
        self.epilogue.start(out.epilogue, state)
        offset = matrix_start(array, batch) + row * array.row_stride + col * array.col_stride
        array.data[offset] = self.encoded(acc, batch, row, col, True, out.epilogue, state)
        self.epilogue.end(out.epilogue, state)

    @device
    def encoded(self, acc: Any, batch: Any, row: int, col: int, inside: bool, arguments: Any, state: Any) -> Any:
        """An element after the epilogue, as it is stored. Padding, which is not `inside`, must borrow coordinates."""
        fragment = Fragment((acc,), batch, index(row), (index(col),), (inside,))
        return self.codec.encode(self.epilogue.step(fragment, arguments, state).values[0])
