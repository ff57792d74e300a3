"""The product of one patch of a small result, from shared memory: by a thread, or by a warp on tensor cores."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from ...core.dtypes import BFLOAT16
from ...jit import device, int32, uint32, unroll
from ...tensors.arithmetic import Arithmetic
from ...tensors.instructions import m16n8k16_halves
from .staging import Staged

LONGEST_UNROLLED = 16  # of K


@dataclass(frozen=True)
class Side:
    """How the rows of `a`, or the columns of `b`, are dealt out in patches of `extent`.

    A patch has adjacent rows where that lets a vector load them, and else rows in turn, which meet in fewer banks.
    Rows past the edge reach no result that is stored. A thread reads whatever follows, and a warp the last row again.
    """

    matrices: Staged
    strides: tuple[int, int, int]  # in shared memory: of matrices, rows and K
    rows: int
    extent: int

    @property
    def patches(self) -> int:
        return -(-self.rows // self.extent)

    @property
    def size(self) -> int:
        """The elements of shared memory that the patches of threads may read."""
        return self.matrices.size + (self.patches * self.extent - self.rows) * self.strides[1]

    @device
    def row(self, patch: int, i: int) -> int:
        return int32(patch + i * self.patches if self.strides[1] > 1 else patch * self.extent + i)

    @device
    def at(self, matrix: int, row: int, k: int) -> int:
        return uint32(matrix * self.strides[0] + row * self.strides[1] + k * self.strides[2])

    @device
    def starts(self, matrix: int, patch: int, lane: int, k: int) -> Any:
        """Of a lane's row in each block of 8 of a warp's patch."""
        rows = tuple(int32(patch * self.extent + i + (lane >> 2)) for i in unroll(0, self.extent, 8))
        return tuple(
            self.at(matrix, min(rows[i], int32(self.rows - 1)) if self.rows % self.extent else rows[i], k)
            for i in unroll(self.extent // 8)
        )


@dataclass(frozen=True)
class MultiplyAdds:
    """A thread makes a patch of one product."""

    a: Side
    b: Side
    k: int
    arithmetic: Arithmetic

    team = 1  # the threads that share a patch

    @property
    def sizes(self) -> tuple[int, int]:
        return self.a.size, self.b.size

    @property
    def count(self) -> int:
        return self.a.extent * self.b.extent

    @device
    def place(self, down: int, across: int, lane: int, i: int) -> tuple[int, int]:
        return self.a.row(down, i // self.b.extent), self.b.row(across, i % self.b.extent)

    @device
    def multiply(self, acc: Any, a: Any, b: Any, matrix: int, down: int, across: int, lane: int) -> None:
        a_at = self.a.at(matrix, self.a.row(down, 0), 0)
        b_at = self.b.at(matrix, self.b.row(across, 0), 0)
        if self.k <= LONGEST_UNROLLED:
            for k in unroll(self.k):
                self.step(acc, a, b, a_at, b_at, k)
        else:
            for first in range(0, self.k - self.k % 8, 8):
                for k in unroll(8):
                    self.step(acc, a, b, a_at, b_at, first + k)
            for k in unroll(self.k - self.k % 8, self.k):
                self.step(acc, a, b, a_at, b_at, k)

    @device
    def step(self, acc: Any, a: Any, b: Any, a_at: int, b_at: int, k: int) -> None:
        left = tuple(
            self.arithmetic.a.value(a[a_at + self.a.at(0, self.a.row(0, i), k)]) for i in unroll(self.a.extent)
        )
        right = tuple(
            self.arithmetic.b.value(b[b_at + self.b.at(0, self.b.row(0, j), k)]) for j in unroll(self.b.extent)
        )
        for i in unroll(self.count):
            acc[i] = self.arithmetic.multiply_add(left[i // self.b.extent], right[i % self.b.extent], acc[i])


@dataclass(frozen=True)
class TensorCores:
    """A warp makes a patch of one 16-bit product. Its lanes gather their fragments, so no size needs to be aligned."""

    a: Side
    b: Side
    k: int
    arithmetic: Arithmetic

    team = 32

    @property
    def sizes(self) -> tuple[int, int]:
        return self.a.matrices.size, self.b.matrices.size

    @property
    def across(self) -> int:
        return self.b.extent // 8

    @property
    def count(self) -> int:
        return self.a.extent * self.b.extent // 32

    @device
    def place(self, down: int, across: int, lane: int, i: int) -> tuple[int, int]:
        row = down * self.a.extent + i // 4 // self.across * 16 + (i & 2) * 4 + (lane >> 2)
        return int32(row), int32(across * self.b.extent + i // 4 % self.across * 8 + 2 * (lane & 3) + (i & 1))

    @device
    def multiply(self, acc: Any, a: Any, b: Any, matrix: int, down: int, across: int, lane: int) -> None:
        own = 2 * (lane & 3)
        a_at, b_at = self.a.starts(matrix, down, lane, own), self.b.starts(matrix, across, lane, own)
        for k in unroll(0, self.k, 16):
            self.step(acc, a, b, a_at, b_at, k, int32(self.k - k - own))

    @device
    def step(self, acc: Any, a: Any, b: Any, a_at: Any, b_at: Any, k: int, left: int) -> None:
        rows = tuple(
            self.pair(a, a_at[i // 2] + self.a.at(0, 0, k + i % 2 * 8), self.a.strides[2], left - i % 2 * 8)
            for i in unroll(self.a.extent // 4)
        )
        cols = tuple(
            self.pair(b, b_at[i // 2] + self.b.at(0, 0, k + i % 2 * 8), self.b.strides[2], left - i % 2 * 8)
            for i in unroll(self.b.extent // 4)
        )
        for t in unroll(self.count // 4):
            acc[4 * t], acc[4 * t + 1], acc[4 * t + 2], acc[4 * t + 3] = m16n8k16_halves(
                tuple(rows[t // self.across * 4 + i % 2 * 2 + i // 2] for i in unroll(4)),
                (cols[t % self.across * 2], cols[t % self.across * 2 + 1]),
                tuple(acc[4 * t + i] for i in unroll(4)),
                self.a.matrices.dtype == BFLOAT16,
            )

    @device
    def pair(self, shared: Any, at: int, step: int, left: int) -> int:
        """Two neighbours along K, of which `left` remain. Past the end they are zeros."""
        if self.k % 2:
            return uint32(
                (shared[at] if left > 0 else np.uint16(0)) | (shared[at + step] if left > 1 else np.uint16(0)) << 16
            )
        return uint32(shared[at] | shared[at + step] << 16) if left > 0 else uint32(0)
