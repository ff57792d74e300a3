"""One warp's product of register tiles, on `mma.sync`, for each type."""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from ..core.dtypes import PTX_TYPES
from ..isa import conversions, dmma, mma, mma_bytes
from ..jit import device, float32, float64, registers, reinterpret, target_chip, uint32, unroll
from .fragments import Fragments
from .kinds import ALL_LANES, WARP, thread_among


@dataclass(frozen=True)
class Product:
    """One warp's product, counted in 8 x 8 blocks. An instruction updates two accumulator blocks, one above another."""

    a: Fragments
    b: Fragments  # transposed
    acc: Fragments

    @property
    def down(self) -> int:
        return self.acc.down

    @property
    def across(self) -> int:
        return self.acc.across

    @property
    def depth(self) -> int:
        return self.a.across

    @device
    def of(self, a: Any, b: Any, out: Any) -> None:
        for i in range(self.acc.words):
            out[i] = 0
        self.accumulate(a, b, out)

    @device
    def added_to(self, a: Any, b: Any, c: Any, out: Any) -> None:
        for i in range(self.acc.words):
            out[i] = c[i]
        self.accumulate(a, b, out)

    def accumulate(self, a: Any, b: Any, acc: Any) -> None:
        raise NotImplementedError


class Halves(Product):
    @property
    def type(self) -> str:
        return PTX_TYPES[self.a.dtype]

    @device
    def accumulate(self, a: Any, b: Any, acc: Any) -> None:
        self.columns(a, b, acc)

    @device
    def columns(self, a: Any, b: Any, acc: Any) -> None:
        for k in unroll(0, self.depth, 2):
            self.slice(a, b, acc, k)

    @device
    def slice(self, a: Any, b: Any, acc: Any, k: int) -> None:
        for col in unroll(self.across):
            self.column(a, b, acc, col, k)

    @device
    def column(self, a: Any, b: Any, acc: Any, col: int, k: int) -> None:
        # Down one column and up the next, so that successive instructions always share an operand.
        for row in unroll(0, self.down, 2):
            self.multiply(a, b, acc, self.down - 2 - row if col & 1 else row, col, k)

    @device
    def words(self, row: int, col: int, k: int) -> tuple[int, int, int, int, int]:
        """An instruction's first words: in the upper and lower block of `a`, in `b`, and in each accumulator block."""
        top, low, i = row * self.depth + k, (row + 1) * self.depth + k, col * self.depth + k
        return top, low, i, 2 * (row * self.across + col), 2 * ((row + 1) * self.across + col)

    @device
    def multiply(self, a: Any, b: Any, d: Any, row: int, col: int, k: int) -> None:
        """Multiply blocks k and k + 1 of K, or block k alone if it is the last."""
        top, low, i, u, v = self.words(row, col, k)
        acc = d[u], d[u + 1], d[v], d[v + 1]
        if k + 1 < self.depth and target_chip() >= 80:
            a0, a1, a2, a3 = a[top], a[low], a[top + 1], a[low + 1]
            acc = mma.m16n8k16(a0, a1, a2, a3, b[i], b[i + 1], acc[0], acc[1], acc[2], acc[3], self.type)
        else:
            acc = mma.m16n8k8(a[top], a[low], b[i], acc[0], acc[1], acc[2], acc[3], self.type)
            if k + 1 < self.depth:
                acc = mma.m16n8k8(a[top + 1], a[low + 1], b[i + 1], acc[0], acc[1], acc[2], acc[3], self.type)
        d[u], d[u + 1], d[v], d[v + 1] = acc


@dataclass(frozen=True)
class Bytes(Halves):
    """The 8-bit product.

    numbagemm's own kernels pass 16-bit tiles of two 8-bit numbers to an element, and for int8 a float32 accumulator
    that holds the bits of int32.
    """

    types: tuple[str, ...]

    @property
    def form(self) -> str:
        acc = "s32" if "s8" in self.types else "f32"
        return ".".join((acc, *self.types, acc))

    @device
    def multiply(self, a: Any, b: Any, d: Any, row: int, col: int, k: int) -> None:
        top, low, i, u, v = self.words(row, col, k)
        if k + 1 < self.depth and target_chip() >= 80:
            d[u], d[u + 1], d[v], d[v + 1] = mma_bytes.m16n8k32(
                a[top], a[low], a[top + 1], a[low + 1], b[i], b[i + 1], d[u], d[u + 1], d[v], d[v + 1], self.form
            )
        else:  # only int8 has m8n8k16
            for j in range(min(2, self.depth - k)):
                d[u], d[u + 1] = mma_bytes.m8n8k16(a[top + j], b[i + j], d[u], d[u + 1])
                d[v], d[v + 1] = mma_bytes.m8n8k16(a[low + j], b[i + j], d[v], d[v + 1])


class PromotedBytes(Bytes):
    """The FP8 product in full precision. Tensor cores would keep too few bits of `c`, so it is added afterwards."""

    @device
    def added_to(self, a: Any, b: Any, c: Any, out: Any) -> None:
        self.of(a, b, out)
        for i in unroll(self.acc.words):
            out[i] = reinterpret(reinterpret(c[i], float32) + reinterpret(out[i], float32), uint32)


class Tf32(Halves):
    """The TF32 product. A word is one number, and the order of K is free, so an instruction takes any two of a row.

    The tiles are float32. numbagemm's own kernels may also pass 16-bit tiles that hold the halves of each float32.
    """

    @property
    def depth(self) -> int:
        return self.a.words // self.a.down

    @device
    def accumulate(self, a: Any, b: Any, acc: Any) -> None:
        left, right = registers(self.a.words, uint32), registers(self.b.words, uint32)
        for i in range(self.a.words):
            left[i] = conversions.to_tf32(a[i])
        for i in range(self.b.words):
            right[i] = conversions.to_tf32(b[i])
        self.columns(left, right, acc)

    @device
    def multiply(self, a: Any, b: Any, d: Any, row: int, col: int, k: int) -> None:
        top, low, i, u, v = self.words(row, col, k)
        d[u], d[u + 1], d[v], d[v + 1] = mma.m16n8k8_tf32(
            a[top], a[low], a[top + 1], a[low + 1], b[i], b[i + 1], d[u], d[u + 1], d[v], d[v + 1]
        )


class Doubles(Product):
    """The float64 product.

    The order of K is free, so the first elements of a block's runs make one step of 4 along K, and the second
    elements make the other.
    """

    @device
    def accumulate(self, a: Any, b: Any, acc: Any) -> None:
        for k in unroll(self.depth):
            for row in unroll(0, self.down, 2):
                self.rows(a, b, acc, row, k)

    @device
    def rows(self, a: Any, b: Any, acc: Any, row: int, k: int) -> None:
        """Multiply two rows of blocks, or one row if it is the last."""
        for col in unroll(self.across):
            if row + 1 < self.down and target_chip() >= 90:
                self.two_blocks(a, b, acc, row, col, k)
            else:
                self.block(a, b, acc, row, col, k)
                if row + 1 < self.down:
                    self.block(a, b, acc, row + 1, col, k)

    @device
    def block(self, a: Any, b: Any, acc: Any, row: int, col: int, k: int) -> None:
        first, second = self.acc.get(acc, row, 2 * col), self.acc.get(acc, row, 2 * col + 1)
        for i in unroll(2):
            first, second = m8n8k4(self.a.get(a, row, 2 * k + i), self.b.get(b, col, 2 * k + i), first, second)
        self.acc.put(acc, row * self.across + col, first, second)

    @device
    def two_blocks(self, a: Any, b: Any, acc: Any, row: int, col: int, k: int) -> None:
        left, right, d = registers(4, float64), registers(2, float64), registers(4, float64)
        for i in unroll(4):
            left[i] = self.a.get(a, row + i % 2, 2 * k + i // 2)
            d[i] = self.acc.get(acc, row + i // 2, 2 * col + i % 2)
        right[0], right[1] = self.b.get(b, col, 2 * k), self.b.get(b, col, 2 * k + 1)
        dmma.m16n8(d, left, right, 8)
        self.acc.put(acc, row * self.across + col, d[0], d[1])
        self.acc.put(acc, (row + 1) * self.across + col, d[2], d[3])


@device
def m8n8k4(a: float, b: float, first: float, second: float) -> tuple[float, float]:
    """The float64 `mma.m8n8k4`. Turing lacks the instruction, so there it is made of shuffles and multiply-adds."""
    if target_chip() >= 80:
        return dmma.m8n8k4(a, b, first, second)
    lane = thread_among(WARP)
    for k in unroll(4):
        left = cuda.shfl_sync(ALL_LANES, a, (lane & 28) + k)
        first += left * cuda.shfl_sync(ALL_LANES, b, (lane & 3) * 8 + k)
        second += left * cuda.shfl_sync(ALL_LANES, b, (lane & 3) * 8 + 4 + k)
    return first, second


@device
def m16n8k4(top: float, low: float, b: float, acc: Any) -> tuple[float, float, float, float]:
    """Two `m8n8k4` products with the same `b`. On sm_90 they are one instruction, which takes the time of one."""
    if target_chip() < 90:
        return m8n8k4(top, b, acc[0], acc[1]) + m8n8k4(low, b, acc[2], acc[3])
    left, right, d = registers(2, float64), registers(1, float64), registers(4, float64)
    left[0], left[1], right[0] = top, low, b
    d[0], d[1], d[2], d[3] = acc
    dmma.m16n8(d, left, right, 4)
    return d[0], d[1], d[2], d[3]
