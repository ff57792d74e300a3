"""Single elements of any type and stride, in plain Python that runs on any GPU and the simulator."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..core import dtypes
from ..core.launch import Pointer
from ..core.problem import Operand
from ..jit import device, int64, uint32
from .codecs import codec


class Strided(NamedTuple):
    """An `Operand` as a kernel argument."""

    data: Any
    batch_strides: tuple[int, ...]
    row_stride: int
    col_stride: int


def strided(operand: Operand) -> Strided:
    data = Pointer(operand.name, codec(operand.dtype).storage)
    batch_strides = tuple(map(int64, operand.batch_strides))
    return Strided(data, batch_strides, int64(operand.row_stride), int64(operand.col_stride))


@device
def matrix_start(array: Strided, batch: Any) -> int:
    """The offset of the matrix whose coordinates in the stack are `stack`."""
    start = 0
    for axis in range(len(array.batch_strides)):
        start += batch[axis] * array.batch_strides[axis]
    return start


@device
def index(place: int) -> int:
    """An int32 that is never negative. The compiler then makes an address of it in one instruction."""
    return int64(uint32(place))


def in_real_units(operand: Operand) -> Operand:
    """With the type and strides of its real parts."""
    if operand.dtype.kind != "c":
        return operand
    *batch, rows, cols = (2 * stride for stride in (*operand.batch_strides, operand.row_stride, operand.col_stride))
    return replace(
        operand, dtype=dtypes.real(operand.dtype), batch_strides=tuple(batch), row_stride=rows, col_stride=cols
    )


@dataclass(frozen=True)
class Rows:
    """Finds the real rows of `a`, or of the transpose of `b`, in a Strided that is in real units."""

    doubled: bool

    @device
    def start(self, array: Strided, row: int) -> int:
        return (row >> 1) * array.row_stride + (row & 1) if self.doubled else row * array.row_stride
