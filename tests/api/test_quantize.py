import itertools

import ml_dtypes
import numpy as np
import pytest
from support import BF16, E4M3, E5M2, F16, F32, F64, GPU, fenced, marked, placed, poison, rounded, wide

import numbagemm as ng

pytestmark = pytest.mark.usefixtures("device")

BLOCKS = [None, (1, 128), (128, 128), (None, 1), (1, None), (128, 1), (3, 5), (1, 1), (None, None)]
OUT_BLOCKS = [((1, 128), (136, 3)), ((128, 128), (2, 3)), ((None, 1), (1, 272)), (None, (1, 1))]
ARRAYS = [
    (BF16, E4M3, "N", (2, 136, 272)),
    (F32, E5M2, "T", (144, 264)),
    (F16, E4M3, "S", (130, 131)),
    (F64, E4M3, "R", (2, 2, 9, 7)),
]


def check_quantized(x, dtype, block, out=None):
    values, scales = map(ng.to_host, ng.quantize(placed(x), dtype, block, out=out and tuple(map(placed, out))))
    peaks, sizes = (
        abs(x.astype(F32)),
        [size or extent for size, extent in zip(block or (0, 0), x.shape[-2:], strict=True)],
    )
    for axis, size in zip((-2, -1), sizes, strict=True):
        peaks = np.maximum.reduceat(peaks, range(0, x.shape[axis], size), axis)
    peaks = peaks if block else peaks.max(keepdims=True)
    expected = np.where(peaks == 0, 1, np.maximum(peaks / F32.type(ml_dtypes.finfo(dtype).max), np.finfo(F32).tiny))
    np.testing.assert_array_equal(scales, expected, strict=True)
    each = expected.repeat(sizes[0], -2).repeat(sizes[1], -1)[..., : x.shape[-2], : x.shape[-1]]
    assert values.dtype == dtype
    quotients = x.astype(F32) / np.where(np.isfinite(each), each, np.nan)
    np.testing.assert_array_equal(wide(values), wide(rounded(quotients, dtype)))


@pytest.mark.parametrize(
    ("block", "case"),
    marked(
        itertools.product(BLOCKS, ARRAYS),
        [(None, ARRAYS[0]), ((1, 128), ARRAYS[0]), ((128, 128), ARRAYS[2]), ((None, 1), ARRAYS[1])],
    ),
    ids=str,
)
def test_every_kind_of_block(block, case):
    wider, dtype, order, shape = case
    random = np.random.default_rng(0)
    x = random.standard_normal(shape) * 10 ** random.uniform(-3, 3, (shape[-2], 1))
    x[..., 1, :] = 0
    check_quantized(fenced(x.astype(wider), order), dtype, block)


@pytest.mark.gpu
@pytest.mark.parametrize("block", BLOCKS[:6], ids=str)
def test_a_large_array(block):
    check_quantized(fenced(np.random.default_rng(0).standard_normal((3000, 9000), F32).astype(BF16)), E4M3, block)


@pytest.mark.parametrize(
    ("orders", "block", "scales"),
    marked(
        [(orders, *case) for orders in ("NNN", "NTT", "TNS", "TTR", "NSN", "NRT") for case in OUT_BLOCKS],
        [("NNN", *OUT_BLOCKS[0]), ("NTT", *OUT_BLOCKS[0])],
    ),
    ids=str,
)
def test_out_may_have_any_strides(orders, block, scales):
    x = fenced(np.random.default_rng(0).standard_normal((136, 272), F32).astype(BF16), orders[0])
    check_quantized(x, E4M3, block, (fenced(poison(x.shape, E4M3), orders[1]), fenced(poison(scales, F32), orders[2])))


@pytest.mark.parametrize(
    ("out", "error", "message"),
    [
        (np.empty((4, 8), E4M3), TypeError, r"out is a ndarray, not a pair of arrays; pass `\(values, scales\)`"),
        ((np.empty((4, 8), F16), np.empty((4, 1), F32)), TypeError, r"out\[0\] is float16; pass .* float8_e4m3fn"),
        ((np.empty((4, 8), E4M3), np.empty(4, F32)), ValueError, r"out\[1\] has shape \(4,\); pass .* \(4, 1\)"),
        (((both := np.empty((4, 2), F32)).view(E4M3), both[:, :1]), ValueError, "values and scales overlap"),
    ],
    ids=["one array", "type", "shape", "overlap"],
)
def test_a_bad_out_is_refused(out, error, message):
    with pytest.raises(error, match=message):
        ng.quantize(np.ones((4, 8), F32), E4M3, (1, None), out=out)


def test_what_is_not_finite_spoils_only_its_block():
    x = np.ones((136, 272), BF16)
    x[0, 0], x[1, 130], x[2], x[3] = np.nan, -np.inf, 1e-38, 3e38
    check_quantized(fenced(x), E4M3, (1, 128))


def test_chips_that_cannot_convert_to_fp8():
    with ng.emulate("sm_80"):
        check_quantized(fenced(np.random.default_rng(0).standard_normal((8, 16), F32)), E5M2, (1, None))


def test_an_empty_array():
    values, scales = ng.quantize(np.empty((0, 300), BF16), E4M3, (1, 128))
    assert (values.shape, scales.shape) == ((0, 300), (0, 3))


@pytest.mark.wide
def test_from_weights_to_a_product_with_no_copy():
    random, size = np.random.default_rng(0), 1024 if GPU else 272
    x, w = (random.standard_normal((rows, size)).astype(BF16) for rows in (136, size))
    (a, scale_a), (b, scale_b) = (
        ng.quantize(ng.to_device(x), E4M3, (1, 128)),
        ng.quantize(ng.to_device(w.T), E4M3, (128, 128)),
    )
    plan, exact = ng.plan(a, b, scale_a=scale_a, scale_b=scale_b), wide(x) @ wide(w).T
    assert "copies     none" in str(plan)
    result = ng.to_host(plan(a, b, scale_a=scale_a, scale_b=scale_b))
    assert np.linalg.norm(wide(result) - exact) < 0.045 * np.linalg.norm(exact)
