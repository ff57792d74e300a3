"""The emulator and a real Hopper must give the same bits."""

import itertools

import numpy as np
import pytest
from raw_ptx import applied, dtype_of, emulated, on_the_gpu
from recording import encoded
from support import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    I8,
    I32,
    LAYOUTS,
    backing_bytes,
    fenced,
    integers,
    on_device,
    operands,
)
from wgmma_cases import ALL_CONFIGS, EDGES, PERSISTENT_IN_THE_EMULATOR, SPLITS

import numbagemm as ng
from numbagemm.core import dtypes
from numbagemm.core.tensor_map import TensorMap
from numbagemm.kernels import fp64, register_tile, simt, sm75, sm80
from numbagemm.runtime import gpu
from numbagemm.runtime.emulated_driver import DRIVER as EMULATED_DRIVER

pytestmark = [pytest.mark.gpu, pytest.mark.hopper]


def assert_same_bits(make_arrays, seed=None, **options):
    on_device(*(real := make_arrays()), **options)
    with ng.emulate(seed=seed):
        on_device(*(imitated := make_arrays()), **options)
    np.testing.assert_array_equal(backing_bytes(imitated[2]), backing_bytes(real[2]))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("config", ALL_CONFIGS, ids=str)
def test_every_wgmma_config(config, layout):
    for shape, seed in zip(EDGES + PERSISTENT_IN_THE_EMULATOR, itertools.cycle([None, 1])):
        assert_same_bits(lambda shape=shape: operands(*shape, layout=layout), seed, config=config)


@pytest.mark.parametrize("config", SPLITS, ids=str)
def test_every_split_along_k(config):
    assert_same_bits(lambda: operands(40, 56, 1100, layout="NT"), 1, config=config)


@pytest.mark.parametrize("config", [*sm80.CONFIGS, *sm75.CONFIGS, *register_tile.CONFIGS], ids=str)
def test_every_config_of_the_kernels_built_from_tiles(config):
    for shape, seed in [((136, 264, 200), None), ((129, 257, 65), 1)]:
        assert_same_bits(lambda shape=shape: operands(*shape), seed, config=config)


@pytest.mark.parametrize("type", ["f16", "bf16"])
@pytest.mark.parametrize(("k", "a", "b"), [(8, "r0, r1", "r4"), (16, "r0, r1, r2, r3", "r4, r5")])
def test_mma_takes_each_element_from_the_same_lane_and_register(k, a, b, type):
    data = integers((64, 32), dtype_of(type)).view(F32)
    data[:, 8:12] = integers((64, 4), F32)
    body = f""".reg .f32 c<4>;
        ld.v4.b32 {{r0, r1, r2, r3}}, [own]; ld.v2.b32 {{r4, r5}}, [own+16]; ld.v4.f32 {{c0, c1, c2, c3}}, [own+32];
        mma.sync.aligned.m16n8k{k}.row.col.f32.{type}.{type}.f32
            {{c0, c1, c2, c3}}, {{{a}}}, {{{b}}}, {{c0, c1, c2, c3}};
        st.v4.f32 [own+32], {{c0, c1, c2, c3}};"""
    np.testing.assert_array_equal(emulated(body, data, 64)[:, 8:12], on_the_gpu(body, data, 64)[:, 8:12])


@pytest.mark.parametrize(
    ("form", "a", "b", "d"),
    [
        ("m16n8k32.row.col.f32.e4m3.e5m2.f32", "r0, r1, r2, r3", "r4, r5", "c0, c1, c2, c3"),
        ("m16n8k32.row.col.s32.s8.s8.s32", "r0, r1, r2, r3", "r4, r5", "c0, c1, c2, c3"),
        ("m8n8k16.row.col.s32.s8.s8.s32", "r0", "r4", "c0, c1"),
    ],
)
def test_mma_of_bytes_deals_alike(form, a, b, d):
    types = (E4M3, E5M2, F32) if "f32" in form else (I8, I8, I32)
    data = np.hstack(
        [
            integers((64, 16 * size // dtype.itemsize), dtype).view(np.uint8)
            for dtype, size in zip(types, (1, 1, 2), strict=True)
        ]
    )
    body = f""".reg .b32 c<4>;
        ld.v4.b32 {{r0, r1, r2, r3}}, [own]; ld.v2.b32 {{r4, r5}}, [own+16]; ld.v4.b32 {{c0, c1, c2, c3}}, [own+32];
        mma.sync.aligned.{form} {{{d}}}, {{{a}}}, {{{b}}}, {{{d}}};
        st.v4.b32 [own+32], {{c0, c1, c2, c3}};"""
    np.testing.assert_array_equal(emulated(body, data, 64).view(types[2]), on_the_gpu(body, data, 64).view(types[2]))


@pytest.mark.parametrize("kernel", ["wgmma", "mma"])
def test_tf32_is_rounded_alike(kernel):
    def arrays():
        a, b, out = operands(4096, 8, 1, F32)
        a[:, 0], b[...] = samples("f32", np.random.default_rng(0)).repeat(4), 1
        a.view(np.uint32)[::2] &= 0xFFFFF000  # half of which are ties
        a[np.isnan(a)] = 1
        return a, b, out

    assert_same_bits(arrays, kernel=kernel, precision="fast")


@pytest.mark.parametrize("config", fp64.CONFIGS, ids=str)
def test_every_dmma_config(config):
    assert_same_bits(lambda: operands(130, 66, 202, F64), 1, config=config)


@pytest.mark.parametrize(("m", "k"), [(8, 4), (16, 4), (16, 8), (16, 16)])
def test_dmma_deals_and_rounds_alike(m, k):
    def listed(start, count):
        return "{" + ", ".join(f"f{i}" for i in range(start, start + count)) + "}"

    loads = "".join(f"ld.f64 f{i}, [own+{i // 8 * 2048 + i % 8 * 8}];" for i in range(16))
    a, b, d = listed(0, m * k // 32), listed(8, k // 4), listed(12, m // 4)
    body = f""".reg .f64 f<16>; {loads}
        mma.sync.aligned.m{m}n8k{k}.row.col.f64.f64.f64.f64 {d}, {a}, {b}, {d};
        st.v2.f64 [own], {{f12, f13}}; st.v2.f64 [own+16], {{f14, f15}};"""
    data = np.random.default_rng(0).standard_normal((64, 8))
    np.testing.assert_array_equal(emulated(body, data), on_the_gpu(body, data))


@pytest.mark.parametrize("how", ["", ".trans"])
@pytest.mark.parametrize("count", [1, 2, 4])
def test_cp_async_fills_with_zeros_and_ldmatrix_deals_alike(count, how):
    """Each thread copies from 0 to 16 bytes, and names another's row."""
    body = f"""
        mov.u32 r4, tile; mad.lo.u32 r4, thread, 16, r4; rem.u32 r5, thread, 17;
        cp.async.cg.shared.global [r4], [own], 16, r5; cp.async.wait_all; bar.sync 0; xor.b32 r4, r4, 0x2b0;
        mov.u32 r1, 0; mov.u32 r2, 0; mov.u32 r3, 0;
        ldmatrix.sync.aligned.m8n8.x{count}{how}.shared.b16 {{{", ".join(f"r{i}" for i in range(count))}}}, [r4];
        st.v4.b32 [own+16], {{r0, r1, r2, r3}};"""
    data = np.random.default_rng(0).integers(0, 2**16, (64, 32), np.uint16)
    np.testing.assert_array_equal(emulated(body, data, 64), on_the_gpu(body, data, 64))


@pytest.mark.parametrize("n", [264, 263])
@pytest.mark.parametrize("out_dtype", [F16, BF16, F32], ids=str)
def test_every_store_and_the_epilogue(out_dtype, n):
    c = fenced(integers((129, n), F32, 3))
    assert_same_bits(lambda: operands(129, n, 200, F16, out_dtype, "NT"), kernel="wgmma", alpha=0.5, beta=-2, c=c)


@pytest.mark.parametrize("tile", [16, 32, 64])
@pytest.mark.parametrize("dtype", dtypes.SUPPORTED.values(), ids=str)
def test_every_simt_config_and_type(dtype, tile):
    assert_same_bits(lambda: operands(70, 33, 40, dtype), config=simt.Config(tile))


def instructions():
    """Each opcode, and the types of its result and operands."""
    whole = [f"{sign}{bits}" for sign in "su" for bits in (16, 32, 64)]
    floats, roundings = ["f16", "f32", "f64"], ["rn", "rz", "rm", "rp"]
    for t in whole:
        yield from ((f"{name}.{t}", [t] * 3) for name in ("add", "sub", "mul.lo", "mul.hi", "div", "rem", "min", "max"))
        yield from ((f"{name}.{t}", [t] * 4) for name in ("mad.lo", "mad.hi"))
        yield from ((f"setp.{name}.{t}", ["pred", t, t]) for name in ("lt", "ne"))
        yield f"shr.{t}", [t, t, "u32"]
        yield from ((f"cvt.{to}.{t}", [to, t]) for to in whole)
        yield from ((f"cvt.{r}i.{t}.{source}", [t, source]) for source in floats for r in ("rn", "rz"))
        yield from (
            (f"cvt.{r}.{to}.{t}", [to, t]) for r, to in [("rn", "f16"), ("rn", "f32"), ("rm", "f32"), ("rn", "f64")]
        )
    for t in "b32", "b64":
        yield from ((f"{name}.{t}", ["u32", t]) for name in ("popc", "clz"))
        yield from [(f"brev.{t}", [t, t]), (f"shl.{t}", [t, t, "u32"]), (f"bfi.{t}", [t, t, t, "u32", "u32"])]
    for t in "s32", "u32", "s64", "u64":
        yield f"bfe.{t}", [t, t, "u32", "u32"]
    yield from ((name, ["b32"] * 4) for name in ("prmt.b32", "shf.l.wrap.b32", "shf.r.clamp.b32"))
    yield from ((name, ["b32"] * 4) for name in ("dp2a.lo.u32.u32", "dp2a.hi.s32.u32", "dp4a.u32.s32"))
    yield from [
        ("bfind.u64", ["u32", "u64"]),
        ("bfind.shiftamt.u32", ["u32"] * 2),
        ("mul.wide.s32", ["s64", "s32", "s32"]),
    ]
    for t in [*floats, "bf16"]:
        yield from ((f"{name}.{t}", [t] * 3) for name in ("add.rn", "sub.rn", "mul.rn", "min", "max"))
        yield from [(f"fma.rn.{t}", [t] * 4), (f"neg.{t}", [t, t]), (f"abs.{t}", [t, t])]
        yield from ((f"setp.{name}.{t}", ["pred", t, t]) for name in ("ne", "le", "equ", "gtu", "nan"))
    for t in "f32", "f64":
        yield from ((f"{name}.{t}", [t] * count) for name, count in [("div.rn", 3), ("sqrt.rn", 2), ("copysign", 3)])
    for r in roundings:
        yield from ((f"{name}.{r}.f32", ["f32"] * count) for name, count in [("add", 3), ("mul", 3), ("fma", 4)])
        yield from ((f"cvt.{r}.{to}.{source}", [to, source]) for to, source in itertools.combinations(floats, 2))
        yield from [(f"cvt.{r}i.f32.f32", ["f32"] * 2), (f"cvt.{r}.bf16.f32", ["bf16", "f32"])]
    yield from ((f"cvt.rn.{half}x2.f32", ["b32", "f32", "f32"]) for half in ("f16", "bf16"))
    yield from ((f"cvt.rn.satfinite.{byte}x2.f32", ["b16", "f32", "f32"]) for byte in ("e4m3", "e5m2"))
    yield from ((f"cvt.{r}.tf32.f32", ["b32", "f32"]) for r in ("rn", "rna"))
    yield from [("set.eq.f16.f16", ["f16"] * 3), ("set.lt.u32.f32", ["u32", "f32", "f32"])]
    yield from [("add.ftz.f32", ["f32"] * 3), ("fma.rn.sat.f32", ["f32"] * 4), ("cvt.f32.f16", ["f32", "f16"])]


def samples(type, random):
    """Random bits, small numbers and the type's edges, shuffled."""
    dtype = dtype_of(type)
    bits = random.integers(0, 256, (1024, dtype.itemsize), np.uint8).view(dtype)[:, 0]
    if dtype.kind in "iu":
        small, edges = random.integers(-3, 70, 1024), np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    else:
        small, edges = random.integers(-99, 99, 1024) / random.integers(1, 9, 1024), [0, -0.0, np.inf, -np.inf, np.nan]
    choices = [bits, small.astype(dtype), random.choice(np.array(edges, dtype), 1024)]
    return np.stack(choices)[random.choice(3, 1024, p=[0.4, 0.4, 0.2]), np.arange(1024)]


@pytest.mark.parametrize(("opcode", "types"), list(instructions()), ids=lambda x: x if isinstance(x, str) else "")
def test_one_instruction(opcode, types):
    random = np.random.default_rng(0)
    columns = [samples(type, random) for type in types[1:]]
    if opcode.startswith(("div", "rem")):
        columns[1][columns[1] == 0] = 3  # the result is unspecified
    if opcode.startswith(("bfe", "bfi.")):
        columns[-2:] = [column % 256 for column in columns[-2:]]  # likewise
    imitated, real = (applied(run, opcode, types, columns).copy() for run in (emulated, on_the_gpu))
    with np.errstate(invalid="ignore"):
        same = (imitated.view(f"u{real.itemsize}") == real.view(f"u{real.itemsize}")) | (real != real) & (
            imitated != imitated
        )
    assert not [row for row in zip(imitated, real, *columns, same, strict=True) if not row[-1]][:5]


@pytest.mark.parametrize("width", [32, 64, 128])
@pytest.mark.parametrize("corner", [(0, 0), (8, 5), (-16, -3), (64, 14)], ids=str)
def test_tma_swizzles_fills_and_clips(width, corner):
    """A box of a 20 x 75 tensor is loaded, copied as it lies to the end of the array, and stored elsewhere."""
    layout = TensorMap(2, (75, 20), (160,), (width // 2, 8))
    body = f"""
        mbarrier.init.shared.b64 [mbar], 1; fence.mbarrier_init.release.cluster;
        mbarrier.arrive.expect_tx.shared.b64 _, [mbar], {8 * width};
        cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes
            [tile], [map_at, {{{corner[0]}, {corner[1]}}}], [mbar];
        retry: mbarrier.try_wait.parity.shared.b64 p0, [mbar], 0; @!p0 bra retry;
        {"".join(f"ld.shared.b64 d0, [tile+{i}]; st.b64 [data+{4096 + i}], d0;" for i in range(0, 8 * width, 8))}
        cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map_at, {{64, 15}}], [tile];
        cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    data = np.arange(1, 4097, dtype=np.uint16)
    imitated = emulated(body, data, 1, lambda address: encoded(layout, address, EMULATED_DRIVER))
    with gpu.get(0):
        real = on_the_gpu(body, data, 1, lambda address: encoded(layout, address, gpu.get(0).driver))
    np.testing.assert_array_equal(imitated, real)
