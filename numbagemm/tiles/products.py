"""`gemm`: the product of register tiles, on tensor cores."""

import operator
from dataclasses import replace
from typing import Any

from ..core.dtypes import FLOAT32, FLOAT64, FP8, INT8, INT32, PTX_BYTES
from ..jit.generics import Lowering, Mismatch, generic, overloads
from .fragments import Fragments
from .kinds import BLOCK, FLOATS, is_fast, require
from .singles import Singles
from .warp_mma import Bytes, Doubles, Halves, Product, PromotedBytes, Tf32


@generic
def gemm(a: Any, b: Any, c: Any = None, precision: Any = None) -> Lowering:
    """`a @ b + c`, in float32; or in float64 for float64, and in int32 for int8. `a` is row-major and `b` column-major.

    With `precision="fast"`, float32 is rounded to TF32, and tensor cores add `c` to an FP8 product in fewer bits.
    """
    fast, result = is_fast("tiles.gemm", precision), _result(a, b)
    product = _product(a, b.upright, result, fast)
    if c is None:
        return Lowering(product.of, result)
    if c != result:
        raise Mismatch(f"tiles.gemm: c is {c}, and the product is {result}; declare c like the product")
    return Lowering(product.added_to, result)


def _product(a: Fragments, b: Fragments, acc: Fragments, fast: bool) -> Product:
    if a.dtype in PTX_BYTES:
        return (Bytes if fast or a.dtype == INT8 else PromotedBytes)(
            a, b, acc, (PTX_BYTES[a.dtype], PTX_BYTES[b.dtype])
        )
    return {FLOAT32: Tf32 if fast else Singles, FLOAT64: Doubles}.get(a.dtype, Halves)(a, b, acc)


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
    check(
        a.dtype == b.dtype or {a.dtype, b.dtype} == {*FP8}, "a and b must be of one type, or both FP8; use `tiles.cast`"
    )
    check(a.dtype in (*FLOATS, *PTX_BYTES), "the only integers that tensor cores take are int8; use `tiles.cast`")
    check(not a.column_major, 'a must be row-major; declare it with order="C"')
    check(b.column_major, 'b must be column-major; declare it with order="F", whatever the order of its memory')
    check(
        a.spreads[1].parts == 1,
        'each warp needs whole rows of a; declare it with reuse="row", or to feed a product on, use `Warps(n, 1)`',
    )
    check(b.spreads[0].parts == 1, 'each warp needs whole columns of b; declare it with reuse="column"')
    rows, cols = a.spreads[0], b.spreads[1]
    check(a.threads == b.threads and rows.crosses(cols), "a and b have warp layouts that clash; give both one `Warps`")
    height = BLOCK if a.dtype == FLOAT64 else 2 * BLOCK
    check(a.own[0] % height == 0, f"each warp has {a.own[0]} rows of a; give it a multiple of {height}")
    check(1 not in b.shape, f"the sizes of b must be multiples of {BLOCK}")
    check(a.dtype not in FP8 or a.shape[1] % 32 == 0, "in FP8, a must have a multiple of 32 columns")
    return replace(
        a, dtype=INT32 if a.dtype == INT8 else a.widened.dtype, shape=(a.shape[0], b.shape[1]), spreads=(rows, cols)
    )
