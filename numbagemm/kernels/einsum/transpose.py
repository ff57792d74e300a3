"""Copies a tensor to another order of its axes, at the speed of memory.

The axes are dealt into two groups, which makes any permutation the transpose of one matrix: its columns start with the
source's innermost axes, and its rows with the target's. An offset is then a row's plus a column's, so a block works out
only those of its tile's two edges.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...core import dtypes
from ...core.chip import Chip
from ...core.cost import LAUNCH, byte_time, clock_slowdown
from ...core.dtypes import DType
from ...core.launch import Launch, LaunchList
from ...jit import device, divide, int32, pointer, registers, unroll
from ...tensors.labelled import Locating, Locator, Tensor, axes_of, merged_labels
from ...tensors.tma import SECTOR

THREADS, EACH = 256, 16  # and the elements of each, which are all in flight at once
TILE, SIDE, THINNEST = THREADS * EACH, 64, 8  # a tile is square, unless the matrix is thin
FEW = 4  # columns that a thread's neighbours take, if the two tensors share a short innermost axis
ELEMENT, EFFICIENCY = 0.2, 0.85  # an SM's fewest nanoseconds for an element; and the share of memory's speed
PARTS = "·"  # the label of the real and imaginary parts


class TransposeParams(NamedTuple):
    source: Any
    target: Any
    col_axes: Any
    row_axes: Any
    cols: int
    rows: int
    tiles_across: int


@dataclass(frozen=True)
class Transpose(Locating):
    unit: DType
    width: int
    abreast: int  # so many columns are written together, as they are neighbours in the target too

    name = "transpose"
    threads = THREADS

    @property
    def height(self) -> int:
        return TILE // self.width

    @property
    def pitch(self) -> int:
        """Of the tile in shared memory, such that the columns of a write lie in different banks."""
        return self.width + self.abreast % self.width

    @device
    def main(self, params: TransposeParams) -> None:
        tile = pointer(cuda.shared.array(self.height * self.pitch, self.unit.type))
        reads = pointer(cuda.shared.array(self.width + self.height, self.integer))  # of the columns, then of the rows
        writes = pointer(cuda.shared.array(self.width + self.height, self.integer))
        thread = int32(cuda.threadIdx.x & THREADS - 1)  # the mask tells the compiler its range
        down, across = divide(int32(cuda.blockIdx.x), params.tiles_across)
        left, top = self.integer(self.integer(across) * self.width), self.integer(self.integer(down) * self.height)
        for first in unroll(0, self.width + self.height, THREADS):
            i = first + thread
            if i < self.width:  # padding borrows the edge's offsets, so that loads need no branch
                reads[i], writes[i], _ = self.locator.offsets(
                    params.col_axes, self.locator.within(left + i, params.cols)
                )
            elif i < self.width + self.height:
                index = self.locator.within(top + i - self.width, params.rows)
                reads[i], writes[i], _ = self.locator.offsets(params.row_axes, index)
        cuda.syncthreads()

        held = registers(EACH, self.unit.type)
        for turn in unroll(EACH):
            row, col = self.place(thread, turn, self.width)
            held[turn] = params.source[self.integer(reads[col] + reads[self.width + row])]
        for turn in unroll(EACH):
            row, col = self.place(thread, turn, self.width)
            tile[row * self.pitch + col] = held[turn]
        cuda.syncthreads()

        rows, cols = int32(min(params.rows - top, self.height)), int32(min(params.cols - left, self.width))
        for turn in unroll(EACH):
            row, col = self.place(thread, turn, self.abreast)
            value, to = tile[row * self.pitch + col], self.integer(writes[col] + writes[self.width + row])
            if (int32(row) < rows) & (int32(col) < cols):
                params.target[to] = value

    @device
    def place(self, thread: int, turn: int, abreast: int) -> tuple[int, int]:
        """The row and column of an element, if the threads go down the tile so many abreast. A turn adds a constant."""
        first, strip = turn * THREADS, abreast * self.height
        row = thread % strip // abreast + first % strip // abreast
        return row, thread // strip * abreast + thread % abreast + (first // strip * abreast + first % abreast)


class Transposition(NamedTuple):
    """The step that copies `source` to `target`, which has the same labels and type."""

    source: Tensor
    target: Tensor

    def nanoseconds(self, chip: Chip) -> float:
        memory = 2 * self.target.dtype.itemsize * byte_time(chip) / EFFICIENCY
        return LAUNCH + self.target.size * max(memory, ELEMENT * clock_slowdown(chip) / chip.sm_count)

    def launches(self, chip: Chip) -> LaunchList:
        source, target = tensors = _as_words(self.source), _as_words(self.target)
        cols, rows = _dealt(source, target)
        groups, m, n = (axes_of(cols, tensors), axes_of(rows, tensors)), source.count(rows), source.count(cols)
        is_thin = min(m, n) <= SIDE // 2 and max(m, n) > SIDE * chip.sm_count
        width = SIDE if not is_thin else THINNEST if n < m else TILE // THINNEST
        shared = groups[0][0].extent if target.labels[0] in cols[:1] else 1
        abreast = 1 if shared == 1 else FEW if shared * source.dtype.itemsize < SECTOR else width
        locator, across = Locator.of(groups, tensors), -(-n // width)
        sizes = locator.integer(n), locator.integer(m), int32(across)
        params = TransposeParams._make((source.pointer, target.pointer, *map(locator.parameters, groups), *sizes))
        program, blocks = Transpose(locator, source.dtype, width, abreast), across * -(-m * width // TILE)
        return LaunchList.of(Launch(program, (params,), blocks, output=target.name))


def _as_words(x: Tensor) -> Tensor:
    """The tensor as unsigned integers, so that one kernel serves each size. A complex number is two of them."""
    unit = np.dtype(f"u{dtypes.real(x.dtype).itemsize}")
    if x.dtype.kind != "c":
        return x._replace(dtype=unit)
    strides = {PARTS: 1} | {label: 2 * stride for label, stride in x.strides.items()}
    return Tensor(x.name, unit, {**x.extents, PARTS: 2}, strides)


def _dealt(source: Tensor, target: Tensor) -> tuple[str, str]:
    """The labels of the columns and of the rows. The shorter side takes the next axis, in its own tensor's order."""
    runs, cols, rows = merged_labels(source.labels, (source, target)), "", ""
    while runs:
        if source.count(cols) <= source.count(rows):
            cols += runs.pop(0)
        else:
            runs.remove(run := min(runs, key=lambda run: target.labels.index(run[0])))
            rows += run
    return cols, rows
