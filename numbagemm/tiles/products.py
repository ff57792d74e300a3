"""`gemm`: the product of register tiles, on tensor cores."""

import operator
from dataclasses import dataclass, replace
from typing import Any

from ..dtypes import FLOAT32, PTX_TYPES
from ..isa import mma
from ..jit import device, target_chip, unroll
from ..jit.generics import Lowering, Mismatch, generic, overloads
from .fragments import Fragments
from .kinds import BLOCK, require


@dataclass(frozen=True)
class Product:
    """One warp's work, counted in blocks. Each instruction makes two blocks of sums, one above the other."""

    down: int
    across: int
    depth: int
    type: str

    @device
    def of(self, a: Any, b: Any, out: Any) -> None:
        for i in range(2 * self.down * self.across):
            out[i] = 0
        self.accumulate(a, b, out)

    @device
    def added_to(self, a: Any, b: Any, c: Any, out: Any) -> None:
        for i in range(2 * self.down * self.across):
            out[i] = c[i]
        self.accumulate(a, b, out)

    @device
    def accumulate(self, a: Any, b: Any, sums: Any) -> None:
        for k in unroll(0, self.depth, 2):
            for col in unroll(self.across):
                self.column(a, b, sums, col, k)

    @device
    def column(self, a: Any, b: Any, sums: Any, col: int, k: int) -> None:
        # Down one column and up the next, so that successive instructions always share an operand.
        for row in unroll(0, self.down, 2):
            self.multiply(a, b, sums, self.down - 2 - row if col & 1 else row, col, k)

    @device
    def multiply(self, a: Any, b: Any, d: Any, row: int, col: int, k: int) -> None:
        """Blocks k and k + 1 of K, or the last alone."""
        top, low, i = row * self.depth + k, (row + 1) * self.depth + k, col * self.depth + k
        u, v = 2 * (row * self.across + col), 2 * ((row + 1) * self.across + col)
        sums = d[u], d[u + 1], d[v], d[v + 1]
        if k + 1 < self.depth and target_chip() >= 80:
            a0, a1, a2, a3 = a[top], a[low], a[top + 1], a[low + 1]
            sums = mma.m16n8k16(a0, a1, a2, a3, b[i], b[i + 1], sums[0], sums[1], sums[2], sums[3], self.type)
        else:
            sums = mma.m16n8k8(a[top], a[low], b[i], sums[0], sums[1], sums[2], sums[3], self.type)
            if k + 1 < self.depth:
                sums = mma.m16n8k8(a[top + 1], a[low + 1], b[i + 1], sums[0], sums[1], sums[2], sums[3], self.type)
        d[u], d[u + 1], d[v], d[v + 1] = sums


@generic
def gemm(a: Any, b: Any, c: Any = None) -> Lowering:
    """`a @ b + c` as a float32 register tile. `a` is row-major and `b` column-major, both of one 16-bit type."""
    result = _result(a, b)
    product = Product(result.down, result.across, a.across, PTX_TYPES[a.dtype])
    if c is None:
        return Lowering(product.of, result)
    if c != result:
        raise Mismatch(f"tiles.gemm: c is {c}, and the product is {result}; declare c like the product")
    return Lowering(product.added_to, result)


def _no_matmul(a: Any, b: Any) -> Lowering:
    raise Mismatch("tiles have no `@`; use `tiles.gemm(a, b)`")


overloads(operator.matmul, _no_matmul)


def _result(a: Any, b: Any) -> Fragments:
    def check(holds: bool, complaint: str) -> None:
        if not holds:
            raise Mismatch(f"tiles.gemm: {complaint}\n  a is {a}\n  b is {b}")

    for name, operand in ("a", a), ("b", b):
        require("tiles.gemm", name, operand, Fragments, "a register tile, which a RegisterTile's `load` gives")
    check(a.shape[1] == b.shape[0], f"a's {a.shape[1]} columns must match b's {b.shape[0]} rows")
    check(a.dtype == b.dtype and a.dtype in PTX_TYPES, "a and b must both be float16 or bfloat16; use `tiles.cast`")
    check(not a.column_major, 'a must be row-major; declare it with order="C"')
    check(b.column_major, 'b must be column-major; declare it with order="F", whatever the order of its memory')
    check(
        a.spreads[1].parts == 1,
        'each warp needs whole rows of a; declare it with reuse="row", or to feed a product on, use `Warps(n, 1)`',
    )
    check(b.spreads[0].parts == 1, 'each warp needs whole columns of b; declare it with reuse="column"')
    rows, cols = a.spreads[0], b.spreads[1]
    check(a.threads == b.threads and rows.crosses(cols), "a and b have warp layouts that clash; give both one `Warps`")
    check(a.own[0] % (2 * BLOCK) == 0, f"each warp has {a.own[0]} rows of a; give it a multiple of {2 * BLOCK}")
    check(1 not in b.shape, f"the sizes of b must be multiples of {BLOCK}")
    return replace(a, dtype=FLOAT32, shape=(a.shape[0], b.shape[1]), spreads=(rows, cols))
