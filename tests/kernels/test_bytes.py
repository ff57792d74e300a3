"""FP8 and int8 on tensor cores."""

import numpy as np
import pytest
from fusion_cases import check_fused, powers
from support import (
    BF16,
    E4M3,
    E5M2,
    F32,
    GPU,
    I8,
    I32,
    check,
    fenced,
    integers,
    marked,
    on_device,
    operands,
    poison,
    some,
    sweep,
)
from wgmma_cases import ALL_CONFIGS, EDGES, PERSISTENT_IN_THE_EMULATOR, PERSISTENT_ON_A_GPU

import numbagemm as ng
from numbagemm.kernels import register_tile, simt, sm75, sm80, sm90

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]

SHAPES = EDGES + (PERSISTENT_ON_A_GPU[1:] if GPU else PERSISTENT_IN_THE_EMULATOR[1:])
MODES = {"full": (E4M3, BF16, {}), "fast": (E5M2, F32, {"precision": "fast"}), "int8": (I8, I32, {})}


@pytest.mark.parametrize(
    ("config", "mode"),
    marked(
        [(config, mode) for config in (*ALL_CONFIGS, *sm80.CONFIGS, sm80.PROMOTING_CONFIGS[0]) for mode in MODES]
        + [(config, "int8") for config in (*sm75.CONFIGS, *register_tile.CONFIGS)],
        [(sm90.CONFIGS[1], "full"), (sm90.CONFIGS[-1], "fast")],
    ),
    ids=str,
)
def test_every_config(config, mode):
    dtype, out_dtype, options = MODES[mode]
    for shape in SHAPES:
        check(*operands(*shape, dtype, out_dtype, "NT"), config=config, **options)


@pytest.mark.parametrize(
    "config", [pytest.param(x, marks=pytest.mark.wide) for x in (*ALL_CONFIGS, *sm80.CONFIGS[1:])], ids=str
)
def test_every_config_with_block_scales(config):
    for m, n, k in SHAPES[-3:]:
        scales = fenced(powers((m, -(-k // 128)))), fenced(powers((-(-k // 128), -(-n // 128))))
        check_fused(*operands(m, n, k, E4M3, F32, "NT"), config=config, scale_a=scales[0], scale_b=scales[1])


@pytest.mark.parametrize(
    ("kernel", "types"), sweep(["wgmma", "mma"], [(E4M3, E5M2), (E5M2, E4M3)], usual=(1,)), ids=str
)
def test_mixed_types_and_every_finite_value(kernel, types):
    for dtype, other, order in (*types, 1), (*types[::-1], -1):
        values = np.arange(256, dtype=np.uint8).view(dtype)
        values = np.where(np.isfinite(values), values, 0).astype(dtype).reshape(16, 16)
        a, b = (values, np.eye(16).astype(other))[::order]
        check(fenced(a), fenced(b, "T"), fenced(poison((16, 16), F32)), kernel=kernel)


@pytest.mark.parametrize(
    ("kernel", "case"),
    sweep(
        ["wgmma", "mma"],
        [(130, 40, 300, "TN"), (3, 264, 1, "RS"), (70, 8, 129, "SR"), (1, 16, 77, "NT")],
        usual=(1,),
    ),
    ids=str,
)
def test_any_layout_is_repacked(kernel, case):
    m, n, k, orders = case
    a, b = fenced(integers((2, 1, m, k), I8), orders[0], shift=1), fenced(integers((3, k, n), I8), orders[1])
    check(a, b, fenced(poison((2, 3, m, n), I32)), kernel=kernel)


@pytest.mark.parametrize("kernel", some(["wgmma", "mma"]))
def test_the_plan_says_what_is_repacked(kernel):
    check(*operands(132, 260, 144, I8, I32, "TN"), kernel=kernel)  # whose lines are whole words
    for layout, copies in ("NT", "none"), ("NN", "b repacked to be K-major"), ("TT", "a repacked to be K-major"):
        arrays = (ng.to_device(x.copy("K")) for x in operands(64, 64, 64, I8, I32, layout))
        assert f"copies     {copies}\n" in str(ng.plan(*arrays, kernel=kernel))


@pytest.mark.wide
def test_result_types():
    a, b = integers((16, 32), I8), integers((32, 16), I8)
    for options, dtype in ({}, I32), ({"scale_b": 1.0}, F32), ({"epilogue": "relu"}, F32):
        assert f"out row-major {dtype}" in str(ng.plan(a, b, config=simt.Config(16), **options))


@pytest.mark.parametrize("kernel", some(["wgmma", "mma", "simt"], 0))
def test_fp8_results_saturate(kernel):
    a, b, out = operands(1, 16, 16, E4M3, E4M3, "NT")
    a[...], values = 0, np.array([464, 465, 1000, -1000, np.inf, np.nan, 2**-10, 17] * 2, F32)
    on_device(a, b, out, bias=fenced(values), kernel=kernel)
    np.testing.assert_array_equal(out[0, :8].astype(F32), [448, 448, 448, -448, 448, np.nan, 0, 16])


@pytest.mark.parametrize(
    ("kernel", "dtype"), some([("mma", E4M3), ("mma_turing", I8), ("register_tile", I8)], 0), ids=str
)
def test_mma_sync_stores_bytes_in_whole_vectors_up_to_the_edges(kernel, dtype):
    check(*operands(37, 80, 32, dtype, dtype, "NT"), kernel=kernel)


@pytest.mark.parametrize(
    ("kernel", "out_dtype"),
    marked([(x, y) for x in ("wgmma", "mma", "simt") for y in (I8, I32)], [("wgmma", I8)]),
    ids=str,
)
def test_a_scaled_integer_result_rounds_and_saturates(kernel, out_dtype):
    arrays = operands(40, 64, 128, I8, out_dtype, "NT")
    check_fused(*arrays, kernel=kernel, scale_out=2.5 if out_dtype == I8 else 2.0**25, bias=fenced(powers((64,))))


def test_int8_uses_its_whole_range():
    a, b, out = operands(16, 16, 4096, I8, I32, "NT")
    a[...], b[:, :8], b[:, 8:] = -128, -128, 127
    check(a, b, out, config=sm90.CONFIGS[-2])


@pytest.mark.gpu
@pytest.mark.parametrize("kernel", ["wgmma", "mma"])
def test_full_precision_outlasts_the_tensor_cores_short_sums(kernel):
    line = np.array([256] + [1] * 4095, E4M3)
    a, b = np.tile(line, (128, 1)), np.tile(line, (128, 1)).T
    result = ng.matmul(a, b, out_dtype=F32, kernel=kernel)
    assert result.min() >= 69504 and result.max() <= 69631
    if kernel == "wgmma":
        assert ng.matmul(a, b, out_dtype=F32, kernel=kernel, precision="fast").max() < 69504


@pytest.mark.parametrize(
    ("arch", "dtype", "kernel"),
    marked(
        [
            ("sm_75", I8, "mma_turing"),
            ("sm_80", I8, "mma"),
            ("sm_86", E4M3, "simt"),
            ("sm_89", E4M3, "mma"),
            ("sm_120", E5M2, "mma"),
        ],
        [("sm_86", E4M3, "simt")],
    ),
    ids=str,
)
def test_other_chips(arch, dtype, kernel):
    arrays = operands(70, 72, 200, dtype, I32 if dtype == I8 else E4M3)
    with ng.emulate(arch):
        assert ng.plan(*arrays).kernel == kernel
        check(*arrays)
