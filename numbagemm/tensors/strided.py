"""An Operand of any strides as a kernel argument, in plain Python that runs on any GPU and in the simulator."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..core.launch import Pointer
from ..core.problem import Operand
from ..core.tracing import as_int64
from ..jit import device, int64, uint32
from .codecs import codec


class Strided(NamedTuple):
    """An `Operand` as a kernel argument."""

    data: Any
    batch_strides: tuple[int, ...]
    row_stride: int
    col_stride: int


def strided(operand: Operand, written: bool = False) -> Strided:
    data = Pointer(operand.name, codec(operand.dtype).storage, written, operand.offset)
    batch_strides = tuple(map(as_int64, operand.batch_strides))
    return Strided(data, batch_strides, as_int64(operand.row_stride), as_int64(operand.col_stride))


@device
def matrix_start(array: Strided, batch: Any) -> int:
    """The offset of the matrix whose coordinates are `batch`."""
    start = 0
    for axis in range(len(array.batch_strides)):
        start += batch[axis] * array.batch_strides[axis]
    return start


@device
def index(place: int) -> int:
    """An int32 that is never negative, widened. The compiler then makes an address of it in one instruction."""
    return int64(uint32(place))


@dataclass(frozen=True)
class Rows:
    """Finds the rows of `a`, or of the transpose of `b`, in a Strided whose rows may be interleaved."""

    doubled: bool

    @device
    def start(self, array: Strided, row: int) -> int:
        return (row >> 1) * array.row_stride + (row & 1) if self.doubled else row * array.row_stride
