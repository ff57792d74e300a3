"""A matrix applied along one axis of a cube of spectral elements, on the float64 tensor cores.

The cube is a list of lines along that axis, of which a warp takes 8 in a turn. Lane l holds line l // 4,
and in that line the *slots* l % 4, l % 4 + 4 and so on. Lines and matrix are padded with zeros as they load, so
padding costs no memory, and lines never meet.

Packing is the exception. Lines of 2 or 4 then share the 8 slots of a row, and the matrix is repeated along a
diagonal. As 0 * NaN is NaN, a warp that finds NaN in its results does those lines again, unpacked.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from ..jit import device, divide, int32, unroll
from ..tiles.kinds import ALL_LANES, BLOCK, QUAD, WARP, thread_among
from ..tiles.warp_mma import m16n8k4
from .fields import Field, gap

IN_FLIGHT = 8  # loads that a thread starts before it multiplies


@dataclass(frozen=True)
class Contraction:
    """`out[.., m, ..] = old[.., m, ..] + sum(d[m, l] * u[.., l, ..])`. `old` or `u` may be `out` itself."""

    shape: tuple[int, int, int, int]  # of `u`: the most elements, and one element's points along each axis
    axis: int
    rows: int  # of the matrix
    accumulate: bool
    warps: int
    packed: bool

    @property
    def length(self) -> int:
        return self.shape[self.axis]

    @property
    def outer(self) -> int:
        """The outer of the two axes that are not contracted. Those two axes number the lines."""
        return 2 if self.axis == 1 else 1

    @property
    def inner(self) -> int:
        return 2 if self.axis == 3 else 3

    @property
    def lines(self) -> int:
        """The number of lines in one element."""
        return math.prod(self.shape[1:]) // self.length

    @property
    def pack(self) -> int:
        """The number of lines that share a row of 8 slots."""
        return BLOCK // self.length if self.packed else 1

    @property
    def steps(self) -> int:
        """The number of slots that a lane reads."""
        return -(-self.length * self.pack // QUAD)

    @property
    def results(self) -> int:
        """The number of slots that a lane writes."""
        return -(-self.rows * self.pack // QUAD)

    @property
    def pairs(self) -> int:
        """The number of pairs of slots that a lane writes, as an instruction makes two results."""
        return -(-self.results // 2)

    @property
    def turns(self) -> int:
        """The number of turns that each warp takes to cover the cube's lines."""
        return -(-self.shape[0] * self.lines // (BLOCK * self.pack * self.warps))

    @property
    def batch(self) -> int:
        """The number of turns whose loads are issued together. It is even, as an instruction takes two turns."""
        return 2 * min(-(-self.turns // 2), max(1, IN_FLIGHT // (2 * self.steps)))

    @property
    def unpacked(self) -> "Contraction":
        return replace(self, packed=False)

    @device
    def apply(self, d: Field, u: Field, old: Field, out: Field, elements: int) -> None:
        """Contract a cube, with all threads of the warps. The last cube may have fewer `elements` than fit in it."""
        self.apply_loaded(self.matrix(d), d, u, old, out, elements)

    @device
    def apply_loaded(self, matrix: Any, d: Field, u: Field, old: Field, out: Field, elements: int) -> None:
        end = int32(elements * self.lines)
        for turn in range(0, self.turns, self.batch):
            loaded = tuple(self.load(u, old, self.first_line(turn + i), end) for i in unroll(self.batch))
            acc = tuple(self.multiply(matrix, loaded[i], loaded[i + 1]) for i in unroll(0, self.batch, 2))
            for i in unroll(self.batch):
                self.finish(acc[i // 2][i % 2], d, u, old, out, self.first_line(turn + i), end)

    @device
    def first_line(self, turn: int) -> int:
        return int32((turn * self.warps + (thread_among(self.warps * WARP) >> 5)) * (BLOCK * self.pack))

    @device
    def finish(self, acc: Any, d: Field, u: Field, old: Field, out: Field, first: int, end: int) -> None:
        if self.packed:  # noqa: SIM102, as the outer test is made at compile time
            if cuda.any_sync(ALL_LANES, math.isnan(acc[0][0]) | math.isnan(acc[0][1])):
                for line in range(first, int32(first + BLOCK * self.pack), 2 * BLOCK):
                    self.unpacked.redo(d, u, old, out, int32(line), end)
                return
        self.store(acc, out, first, end)

    @device
    def redo(self, d: Field, u: Field, old: Field, out: Field, first: int, end: int) -> None:
        second = int32(first + BLOCK)
        top, low = self.multiply(self.matrix(d), self.load(u, old, first, end), self.load(u, old, second, end))
        self.store(top, out, first, end)
        self.store(low, out, second, end)

    @device
    def matrix(self, d: Field) -> Any:
        """The operands `b` for each pair of results, along K."""
        return tuple(tuple(self.entry(d, pair, step) for step in unroll(self.steps)) for pair in unroll(self.pairs))

    @device
    def entry(self, d: Field, pair: int, step: int) -> float:
        """This lane's entry of the matrix. The rows are permuted so that each lane writes the slots that it read."""
        lane = thread_among(WARP)
        row, col = int32(pair * BLOCK + (lane >> 3) + (lane & QUAD)), int32(step * QUAD + (lane & 3))
        if self.packed:
            (down, row), (across, col) = divide(row, self.length), divide(col, self.length)
            inside = down == across
        else:
            inside = (row < self.rows) & (col < self.length)
        return d.data[d.start + row * d.strides[0] + col * d.strides[1]] if inside else 0.0

    @device
    def place(self, x: Field, first: int, i: int, length: int, end: int) -> tuple[int, bool]:
        """The index of this lane's i-th slot in `x`, whose lines have this `length`, and whether the slot exists."""
        lane = thread_among(WARP)
        line, slot = int32(first + (lane >> 2)), int32(i * QUAD + (lane & 3))
        if self.packed:
            part, slot = divide(slot, self.length)
            line = int32(line + part * BLOCK)
        rows, elements = divide(line, self.shape[self.inner])[0], divide(line, self.lines)[0]
        start = x.start + line * x.strides[self.inner] + rows * gap(x, self.outer, self.inner, self.shape[self.inner])
        start += elements * gap(x, 0, self.outer, self.shape[self.outer])
        return start + slot * x.strides[self.axis], (line < end) & (slot < length)

    @device
    def read(self, x: Field, first: int, i: int, length: int, end: int) -> float:
        at, inside = self.place(x, first, i, length, end)
        return x.data[at] if inside else 0.0

    @device
    def load(self, u: Field, old: Field, first: int, end: int) -> tuple[Any, Any]:
        """This lane's slots of the lines, and the initial values of its accumulators."""
        values = tuple(self.read(u, first, i, self.length, end) for i in unroll(self.steps))
        return values, tuple(self.start(old, first, pair, end) for pair in unroll(self.pairs))

    @device
    def start(self, old: Field, first: int, pair: int, end: int) -> tuple[float, float]:
        if self.accumulate:
            return self.read(old, first, 2 * pair, self.rows, end), self.read(old, first, 2 * pair + 1, self.rows, end)
        else:
            return 0.0, 0.0

    @device
    def multiply(self, matrix: Any, top: Any, low: Any) -> tuple[Any, Any]:
        """Multiply what two turns loaded by the matrix. Returns each turn's pairs of results."""
        fours = tuple(self.four(matrix[i], top[0], low[0], top[1][i] + low[1][i]) for i in unroll(self.pairs))
        return tuple(fours[i][:2] for i in unroll(self.pairs)), tuple(fours[i][2:] for i in unroll(self.pairs))

    @device
    def four(self, matrix: Any, top: Any, low: Any, acc: Any) -> Any:
        for step in unroll(self.steps):
            acc = m16n8k4(top[step], low[step], matrix[step], acc)
        return acc

    @device
    def store(self, acc: Any, out: Field, first: int, end: int) -> None:
        for i in unroll(self.results):
            at, inside = self.place(out, first, i, self.rows, end)
            if inside:
                out.data[at] = acc[i // 2][i % 2]
