"""Single instructions, against values worked out from the PTX manual and against exact arithmetic."""

import math
from fractions import Fraction

import numpy as np
import pytest
from raw_ptx import applied, dtype_of, emulated

NAN, INF = math.nan, math.inf
LANES = np.arange(32)


@pytest.mark.parametrize(
    ("opcode", "types", "result", "operands"),
    [
        ("div.s32", "s32 s32 s32", -3, (-7, 2)),
        ("rem.s32", "s32 s32 s32", -1, (-7, 2)),
        ("div.u64", "u64 u64 u64", (2**64 - 1) // 3, (2**64 - 1, 3)),
        ("mul.hi.u64", "u64 u64 u64", 2**64 - 2, (2**64 - 1, 2**64 - 1)),
        ("mul.hi.s32", "s32 s32 s32", -1, (-2, 3)),
        ("mul.wide.s32", "s64 s32 s32", -(2**32), (-(2**31), 2)),
        ("mad.wide.u16", "u32 u16 u16 u32", 65535**2 + 1, (65535, 65535, 1)),
        ("shl.b32", "b32 b32 u32", 0, (1, 32)),
        ("shr.s32", "s32 s32 u32", -1, (-5, 2**31)),
        ("shr.u16", "u16 u16 u32", 0, (65535, 65536)),
        ("shf.l.wrap.b32", "b32 b32 b32 u32", 0x3456789A, (0x9A000000, 0x12345678, 40)),
        ("bfe.s32", "s32 s32 u32 u32", -2, (0xE0, 4, 4)),
        ("bfi.b32", "b32 b32 b32 u32 u32", 0xF5F, (0x35, 0xFFF, 4, 4)),
        ("prmt.b32", "b32 b32 b32 b32", 0xFF881155, (0x44332211, 0x88776655, 0xF704)),
        ("dp2a.hi.u32.s32", "s32 b32 b32 s32", 100 + 3 * 5 - 2, (0x00020003, 0xFF050909, 100)),
        ("clz.b64", "u32 b64", 61, (5,)),
        ("brev.b32", "b32 b32", 0xC0000000, (3,)),
        ("bfind.u32", "s32 u32", -1, (0,)),
        ("cvt.s32.s8", "s32 s8", -128, (-128,)),
        ("cvt.rzi.s32.f32", "s32 f32", 2**31 - 1, (1e20,)),
        ("cvt.rzi.u32.f32", "u32 f32", 0, (-5.5,)),
        ("cvt.rni.s32.f32", "s32 f32", 2, (2.5,)),
        ("cvt.rmi.f32.f32", "f32 f32", -3, (-2.5,)),
        ("cvt.rn.f32.s64", "f32 s64", 2.0**62 + 2.0**39, (2**62 + 2**38 + 1,)),
        ("cvt.rz.f16.f32", "f16 f32", 65504, (1e9,)),
        ("cvt.rn.bf16.f64", "bf16 f64", 1 + 2**-7, (1 + 2**-8 + 2**-40,)),
        ("cvt.rn.f16x2.f32", "b32 f32 f32", 0x3C00C000, (1, -2)),
        ("cvt.sat.f32.f32", "f32 f32", 0, (NAN,)),
        ("add.rp.f32", "f32 f32 f32", 1 + 2**-23, (1, 1e-30)),
        ("add.ftz.f32", "f32 f32 f32", 0, (1e-40, 1e-40)),
        ("fma.rn.f32", "f32 f32 f32 f32", 2**24 + 2, (1 + 2**-23, 1 - 2**-23, 2**24 + 2)),
        ("fma.rn.f64", "f64 f64 f64 f64", INF, (INF, 1, 1)),
        ("fma.rn.f64", "f64 f64 f64 f64", -INF, (1e200, 1e200, -INF)),
        ("fma.rn.f64", "f64 f64 f64 f64", -INF, (1e200, -1e200, 1)),
        ("fma.rn.f64", "f64 f64 f64 f64", 2.0**1023, (2.0**1023, 2, -(2.0**1023))),
        ("fma.rn.f64", "f64 f64 f64 f64", -0.0, (1e-200, -1e-200, 0.0)),
        ("fma.rn.f64", "f64 f64 f64 f64", -0.0, (0.0, -1, -0.0)),
        ("min.f32", "f32 f32 f32", 1, (NAN, 1)),
        ("max.f32", "f32 f32 f32", 0.0, (-0.0, 0.0)),
        ("setp.ne.f32", "pred f32 f32", False, (NAN, 1)),
        ("setp.ltu.f64", "pred f64 f64", True, (NAN, 1)),
        ("setp.lt.u32", "pred u32 u32", False, (2**31, 1)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_awkward_case(opcode, types, result, operands):
    found = applied(emulated, opcode, types.split(), [[operand] for operand in operands])
    assert found.tobytes() == np.array(result, dtype_of(types.split()[0])).tobytes()


@pytest.mark.parametrize("scales", [(1, 1), (1e-160, 1e-150), (1e305, 1e-20), (1e-310, 1e200)], ids=str)
def test_fma_rounds_once(scales):
    a, b = (np.random.default_rng(0).standard_normal((1000, 2)) * scales).T
    c = -a * b * np.exp2(np.arange(1000) % 100 - 50)
    exact = [float(Fraction(x) * Fraction(y) + Fraction(z)) for x, y, z in zip(a, b, c, strict=True)]
    assert applied(emulated, "fma.rn.f64", ["f64"] * 4, [a, b, c]).tolist() == exact != (a * b + c).tolist()


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("shfl.sync.up.b32 r0, thread, 3, 0, -1;", np.where(LANES < 3, LANES, LANES - 3)),
        ("shfl.sync.down.b32 r0, thread, 3, 0x181f, -1;", np.where(LANES % 8 > 4, LANES, LANES + 3)),
        ("shfl.sync.bfly.b32 r0, thread, 5, 31, -1;", LANES ^ 5),
        ("shfl.sync.idx.b32 r0, thread, 2, 0x101f, -1;", LANES // 16 * 16 + 2),
        ("setp.lt.u32 p0, thread, 3; vote.sync.ballot.b32 r0, !p0, -1;", -8),
        ("elect.sync r1|p0, -1; selp.b32 r0, 7, r1, p0;", np.where(LANES, 0, 7)),
        ("add.cc.u32 r1, thread, -16; addc.u32 r0, 0, 0;", LANES >= 16),
        ("setp.lt.u32 p0, thread, 5; bar.red.popc.u32 r0, 0, p0;", 5),
        ("atom.add.u32 r0, [data+4], 1;", LANES),
        (
            "mov.u32 r0, 0; again: add.u32 r0, r0, 2; setp.lt.u32 p0, r0, thread; @p0 bra again;",
            (LANES + 1 & ~1).clip(2),
        ),
        ("", -1),  # a register starts poisoned
        ("ld.shared.b32 r0, [tile];", -1),  # as does shared memory
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_a_warp_computes(body, expected):
    found = emulated(f"{body} st.b32 [own], r0;", np.zeros((32, 16), np.int32))[:, 0]
    np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize("transposed", [False, True])
def test_stmatrix_puts_each_fragment_in_its_rows(transposed):
    matrices = np.arange(128, dtype=np.uint16).reshape(2, 8, 8)
    data = np.zeros((32, 32), np.uint16)
    data[:, :4] = np.hstack(matrices.reshape(2, 32, 2))
    body = f"""
        ld.v2.b32 {{r0, r1}}, [own]; mov.u32 r2, tile; mad.lo.u32 r2, thread, 16, r2;
        stmatrix.sync.aligned.m8n8.x2{".trans" * transposed}.shared.b16 [r2], {{r0, r1}};
        bar.sync 0; ld.shared.v2.b64 {{d0, d1}}, [r2]; st.v2.b64 [own], {{d0, d1}};"""
    np.testing.assert_array_equal(
        emulated(body, data)[:16, :8].reshape(2, 8, 8), matrices.mT if transposed else matrices
    )
