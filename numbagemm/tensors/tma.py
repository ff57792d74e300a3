"""Whether TMA can address an Operand, and the tensor map with which it does."""

from typing import Any

from ..core.launch import Mapped
from ..core.problem import Operand
from ..core.tensor_map import TMA_ALIGNMENT, TensorMap, addressing_fault

L2_LINE, SECTOR = 128, 32  # bytes. L2 fetches the sectors of a line apart.


def straddles_l2_lines(pitch: int) -> bool:
    """Whether rows or columns that lie so many bytes apart start off the lines of L2. Short ones share a line."""
    return (pitch > L2_LINE) & (pitch % L2_LINE > 0)


def _tensor(operand: Operand, batch: tuple[int, ...], rows: int, cols: int) -> tuple[tuple[int, ...], ...]:
    """The shape and outer strides of a tensor map. An axis of length 1 may have had any stride."""
    shape = (cols, rows, *reversed(batch))
    strides = (operand.row_stride, *reversed(operand.batch_strides))
    axes = zip(shape[1:], strides, strict=True)
    return shape, tuple(stride * operand.dtype.itemsize if extent > 1 else 0 for extent, stride in axes)


def tma_fault(operand: Operand, batch: tuple[int, ...], rows: int, cols: int) -> str | None:
    """Why TMA cannot copy this operand row by row."""
    if not operand.aligned:
        return f"it does not start on a {TMA_ALIGNMENT}-byte boundary"
    if operand.col_stride != 1 and cols > 1:
        return "neither its rows nor its columns are contiguous"
    return addressing_fault(*_tensor(operand, batch, rows, cols))


def is_k_major(operand: Operand, batch: tuple[int, ...], length: int, k: int) -> bool:
    """Whether TMA copies `a`, or the transpose of `b`, along K."""
    return not tma_fault(operand, batch, length, k)


def mapped(operand: Operand, batch: tuple[int, ...], rows: int, cols: int, box: tuple[int, int], **how: Any) -> Mapped:
    """The kernel argument for copying boxes of `box` rows and columns."""
    shape, strides = _tensor(operand, batch, rows, cols)
    extents = (box[1], box[0]) + (1,) * len(batch)
    return Mapped(operand.name, TensorMap(operand.dtype.itemsize, shape, strides, extents, **how), operand.offset)
