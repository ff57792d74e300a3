"""One instruction of a warp's tensor cores on tuples of registers, made of several on a chip that lacks it."""

from typing import Any

from ..isa import dmma, mma
from ..jit import device, float32, float64, registers, reinterpret, target_chip, uint32, unroll


@device
def m16n8k8_doubles(a: Any, b: Any, acc: Any) -> Any:
    """It needs sm_80."""
    if target_chip() < 90:
        for i in unroll(2):
            acc = dmma.m8n8k4(a[2 * i], b[i], acc[0], acc[1]) + dmma.m8n8k4(a[2 * i + 1], b[i], acc[2], acc[3])
        return acc
    left, right, d = registers(4, float64), registers(2, float64), registers(4, float64)
    left[0], left[1], left[2], left[3] = a
    right[0], right[1] = b
    d[0], d[1], d[2], d[3] = acc
    dmma.m16n8(d, left, right, 8)
    return d[0], d[1], d[2], d[3]


@device
def m16n8k16_halves(a: Any, b: Any, acc: Any, bfloat16: bool) -> Any:
    """It needs sm_80. `a` and `b` are pairs of numbers, and `acc` is float32."""
    c = tuple(reinterpret(acc[i], uint32) for i in unroll(4))
    if bfloat16:
        d = mma.m16n8k16(a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3], "bf16")
    else:
        d = mma.m16n8k16(a[0], a[1], a[2], a[3], b[0], b[1], c[0], c[1], c[2], c[3], "f16")
    return tuple(reinterpret(d[i], float32) for i in unroll(4))
