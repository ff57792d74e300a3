"""Tiles of `a` and `b` in shared memory: how TMA lays them out, and how tensor cores read them."""

import math
from dataclasses import dataclass
from typing import Any, Self

from ..dtypes import FLOAT32
from ..isa import tcgen05, tma
from ..isa.descriptors import (
    SHARED_ADDRESS_MASK,
    SWIZZLES,
    TMA_ALIGNMENT,
    TensorMap,
    addressing_fault,
    matrix_descriptor,
)
from ..jit import device, unroll
from ..launch import Mapped
from ..problem import Operand

DEPTH_BYTES = 128  # of K in one tile
SLICE_BYTES = 32  # of K in one tensor-core instruction
L2_LINE = 128


def _tensor(operand: Operand, stack: tuple[int, ...], rows: int, cols: int) -> tuple[tuple[int, ...], ...]:
    """The shape and outer strides of a tensor map. An axis of length 1 may have had any stride."""
    shape = (cols, rows, *reversed(stack))
    strides = (operand.row_stride, *reversed(operand.stack_strides))
    axes = zip(shape[1:], strides, strict=True)
    return shape, tuple(stride * operand.dtype.itemsize if extent > 1 else 0 for extent, stride in axes)


def tma_fault(operand: Operand, stack: tuple[int, ...], rows: int, cols: int) -> str | None:
    """Why TMA cannot copy this operand row by row."""
    if not operand.aligned:
        return f"it does not start on a {TMA_ALIGNMENT}-byte boundary"
    if operand.col_stride != 1 and cols > 1:
        return "neither its rows nor its columns are contiguous"
    return addressing_fault(*_tensor(operand, stack, rows, cols))


def is_k_major(operand: Operand, stack: tuple[int, ...], length: int, k: int) -> bool:
    """Whether TMA copies `a`, or the transpose of `b`, along K."""
    return not tma_fault(operand, stack, length, k)


def mapped(
    operand: Operand, stack: tuple[int, ...], rows: int, cols: int, box: tuple[int, int], tf32: bool = False
) -> Mapped:
    """The kernel argument for copying boxes of `box` rows and columns."""
    shape, strides = _tensor(operand, stack, rows, cols)
    extents = (box[1], box[0]) + (1,) * len(stack)
    return Mapped(operand.name, TensorMap(operand.dtype.itemsize, shape, strides, extents, tf32=tf32))


def widest_swizzle(row_bytes: int) -> int:
    return math.gcd(row_bytes, max(SWIZZLES))


@dataclass(frozen=True)
class OperandTile:
    """`extent` rows of `a`, or columns of `b`, by 128 bytes of K.

    It keeps the order that it has in global memory, cut into boxes one swizzle wide: a single box
    if it is K-major, else several side by side. Blocks that need the same tile each fetch an equal
    share of the rows of every box, and multicast it.
    """

    extent: int
    itemsize: int
    k_major: bool
    sharers: int = 1
    cores: str = "wgmma"  # which read it
    paired: bool = False  # whether they read it with the other block's half, and so wait on one barrier for both

    @classmethod
    def of(cls, operand: Operand, stack: tuple[int, ...], length: int, k: int, extent: int, **how: Any) -> Self:
        """For `a` or the transpose of `b`: `length` rows by `k` columns."""
        return cls(extent, operand.dtype.itemsize, is_k_major(operand, stack, length, k), **how)

    def map(self, operand: Operand, stack: tuple[int, ...], length: int, k: int) -> Mapped:
        box = (self.box_rows // self.sharers, self.box_cols)
        if self.k_major:
            return mapped(operand, stack, length, k, box, tf32=operand.dtype == FLOAT32)
        return mapped(operand.transposed, stack, k, length, box)

    @property
    def depth(self) -> int:
        return DEPTH_BYTES // self.itemsize

    @property
    def size(self) -> int:
        return self.extent * DEPTH_BYTES

    @property
    def swizzle(self) -> int:
        return DEPTH_BYTES if self.k_major else widest_swizzle(self.extent * self.itemsize)

    @property
    def box_rows(self) -> int:
        return self.extent if self.k_major else self.depth

    @property
    def box_cols(self) -> int:
        return self.swizzle // self.itemsize

    @property
    def box_bytes(self) -> int:
        return self.box_rows * self.swizzle

    @property
    def descriptor(self) -> int:
        leading = 16 if self.k_major else self.box_bytes  # unused if K-major
        return matrix_descriptor(leading, 8 * self.swizzle, self.swizzle, self.cores)

    @property
    def slice_step(self) -> int:
        """What to add to a descriptor to reach the next instruction's slice of K."""
        return (SLICE_BYTES if self.k_major else SLICE_BYTES // self.itemsize * self.swizzle) >> 4

    @device
    def load(
        self, target: int, barrier: int, source: int, start: int, k: int, stack: tuple[int, ...], rank: int
    ) -> None:
        """One thread starts this block's share of the copy."""
        row, col = (start, k) if self.k_major else (k, start)
        if self.sharers > 1:
            row += rank * (self.box_rows // self.sharers)
            target += rank * (self.box_bytes // self.sharers)
        for box in unroll(self.size // self.box_bytes):
            to, left = target + box * self.box_bytes, col + box * self.box_cols
            if self.sharers > 1:
                tma.multicast(to, barrier, 2**self.sharers - 1, source, left, row, stack[2], stack[1], stack[0])
            elif self.paired:
                tcgen05.load_for_pair(to, barrier, source, left, row, stack[2], stack[1], stack[0])
            else:
                tma.load(to, barrier, source, left, row, stack[2], stack[1], stack[0])

    @device
    def describe(self, address: int, first: int) -> int:
        """The descriptor of the tile at `address`, from row or column `first`, a multiple of 64, or if K-major of 8."""
        return self.descriptor | ((address + first * DEPTH_BYTES) & SHARED_ADDRESS_MASK) >> 4
