"""A block's matrices in shared memory, and the copies that move them in as few, long runs as their strides allow."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

from numba import cuda

from ...core.dtypes import DType
from ...core.problem import Operand
from ...isa import cp_async, moves
from ...jit import device, divide, int32, int64, registers, reinterpret, target_chip, uint32, unroll
from ...tensors.codecs import codec
from ...tensors.order import Order
from ...tensors.strided import Strided, matrix_start
from ...tiles.kinds import VECTOR_BYTES

FORMS = {1: "u8", 2: "u16", 4: "b32", 8: "v2.b32", 16: "v4.b32"}  # of a move, by its bytes


class Level(NamedTuple):
    """An axis at which a run ends, as the next element does not follow in global memory or in shared memory."""

    axis: int  # 0 for the batch, 1 for the lines, 2 for the elements of a line
    size: int  # the bytes of one item along it, with no padding
    pitch: int  # and in shared memory


@dataclass(frozen=True)
class Staged:
    """`count` matrices, each as `lines` lines of `length` elements, in the order that they have in global memory.

    A size that is a multiple of 64 bytes is padded, or threads that take adjacent lines or matrices would share banks.
    """

    dtype: DType
    count: int  # 1 if all the products share the matrix
    lines: int
    length: int
    by_rows: bool  # whether its lines are rows
    runs: tuple[bool, bool, bool]  # along each axis, whether an item follows the one before in global memory
    unit: int  # the bytes that a thread moves at once
    threads: int

    @classmethod
    def of(cls, x: Operand, count: int, rows: int, cols: int, threads: int) -> Self:
        """`rows` and `cols` are plain numbers, and the strides may be traced."""
        by_rows, size = Order.of(x, rows, cols).by_rows, x.dtype.itemsize
        lines, length, pitch, step = (
            (rows, cols, x.row_stride, x.col_stride) if by_rows else (cols, rows, x.col_stride, x.row_stride)
        )
        *outer, apart = x.batch_strides
        count = count if apart else 1
        elements_run = bool(length == 1 or step == 1)
        lines_run = elements_run and bool(lines == 1 or pitch == length)
        matrices_run = lines_run and bool(not apart or apart == lines * length)
        if matrices_run:
            steps = [count * apart or VECTOR_BYTES]
        else:
            steps = [apart, lines * length] if lines_run else [apart, pitch, length] if elements_run else [1]
        units = (unit for unit in (16, 8, 4) if not sum([step * size % unit for step in (*outer, *steps)]))
        unit = next(units, size) if x.aligned else size // 2 if x.dtype.kind == "c" else size
        return cls(x.dtype, count, lines, length, by_rows, (matrices_run, lines_run, elements_run), unit, threads)

    @property
    def itemsize(self) -> int:
        return self.dtype.itemsize

    @property
    def storage(self) -> Any:
        return codec(self.dtype).storage.type

    @property
    def pitch(self) -> int:
        """The elements from one line to the next."""
        return self._padded(self.length) if self.lines > 2 else self.length

    @property
    def apart(self) -> int:
        """The elements from one matrix to the next."""
        return self._padded(self.lines * self.pitch) if self.count > 1 else 0

    def _padded(self, length: int) -> int:
        return length + (0 if length * self.itemsize % 64 else VECTOR_BYTES // self.itemsize)

    @property
    def size(self) -> int:
        return self.count * self.apart or self.lines * self.pitch

    @property
    def strides(self) -> tuple[int, int, int]:
        """Of matrices, rows and columns."""
        return (self.apart, self.pitch, 1) if self.by_rows else (self.apart, 1, self.pitch)

    @property
    def as_rows(self) -> tuple[int, int, int]:
        """The strides of one matrix whose rows these matrices are."""
        return 0, self.apart, self.strides[2]

    @property
    def levels(self) -> tuple[Level, ...]:
        sizes, pitches = (self.lines * self.length, self.length, 1), (self.apart, self.pitch, 1)
        ends = [not self.runs[i] or ((self.count, self.lines, 1)[i] > 1 and pitches[i] != sizes[i]) for i in range(3)]
        axes = range(max((i + 1 for i in range(3) if ends[i]), default=0))
        return tuple(Level(i, sizes[i] * self.itemsize, pitches[i] * self.itemsize) for i in axes)

    @property
    def matrix_bytes(self) -> int:
        return self.lines * self.length * self.itemsize

    @property
    def tail(self) -> "Mover":
        return Mover(self, math.gcd(self.unit, self.matrix_bytes))

    @property
    def body(self) -> "Mover":
        return Mover(self, self.unit)

    @device
    def move(self, array: Strided, batch: Any, shared: int, count: int, loads: bool) -> None:
        """Start to load `count` matrices from the place `batch` on, or store them."""
        size = int32((count if self.count > 1 else 1) * self.matrix_bytes)
        start = reinterpret(array.data, int64) + matrix_start(array, batch) * self.itemsize
        whole = int32(size & -self.unit)
        self.body.move(array, start, shared, int32(0), whole, loads)
        if self.matrix_bytes % self.unit:
            self.tail.move(array, start, shared, whole, size, loads)


@dataclass(frozen=True)
class Mover:
    matrices: Staged
    unit: int

    @property
    def cache(self) -> str:
        return "cg" if self.unit == VECTOR_BYTES else "ca"

    @device
    def move(self, array: Strided, start: int, shared: int, first: int, stop: int, loads: bool) -> None:
        """Move the bytes from `first` up to `stop`, counted as if there were no gaps."""
        strides = (
            array.batch_strides[2],
            array.row_stride if self.matrices.by_rows else array.col_stride,
            array.col_stride if self.matrices.by_rows else array.row_stride,
        )
        byte = int32(first + cuda.threadIdx.x * self.unit)
        while byte < stop:
            far, near, rest = start, shared, byte
            for i in unroll(len(self.matrices.levels)):
                item, rest = divide(rest, int32(self.matrices.levels[i].size))
                far += item * strides[i] * self.matrices.itemsize
                near = int32(near + item * self.matrices.levels[i].pitch)
            self.move_unit(far + rest, int32(near + rest), loads)
            byte = int32(byte + self.matrices.threads * self.unit)

    @device
    def move_unit(self, far: int, near: int, loads: bool) -> None:
        words = registers(-(-self.unit // 4), uint32)
        if not loads:
            moves.load_shared(words, near, 0, FORMS[self.unit])
            moves.store(words, far, 1, "global", FORMS[self.unit])
            return
        if self.unit >= 4:  # noqa: SIM102  (it is folded)
            if target_chip() >= 80:
                cp_async.copy_unit(near, 0, far, 1, 1, self.unit, self.cache)
                return
        moves.load(words, far, 1, "global", FORMS[self.unit])
        moves.store_shared(words, near, 0, FORMS[self.unit])
