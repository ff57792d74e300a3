"""Scales that are extreme, or whose shape could mean two things."""

import math

import numpy as np
import pytest
from fusion_cases import dequantized
from support import BF16, E4M3, E5M2, F32, F64, ROOT, assert_equal, integers, kernel_case, placed, wide

import numbagemm as ng

pytestmark = pytest.mark.usefixtures("device")
FORMS = {
    "blocks": ((40, 3), (3, 1)),
    "blocks of each column": ((40, 3), (3, 24)),
    "rows and columns": ((40, 1), (1, 24)),
    "tensors": ((1, 1), (1, 1)),
    "an array and a number": ((40, 1), ()),
    "a number and an array": ((), (1, 24)),
    "numbers": ((), ()),
}
CASES = [(kernel, form) for kernel in ("wgmma", "mma", "simt") for form in FORMS]
CASES += [("tcgen05", form) for form in FORMS if "blocks" not in form]


@pytest.mark.parametrize(
    ("kernel", "form"),
    [kernel_case(*x, usual=x == ("wgmma", "blocks")) for x in CASES],
)
def test_two_scales_may_underflow_or_overflow_together(kernel, form):
    """The result is in range each time. Powers of two leave it exact."""
    for size, (first, second) in (64, (-76, -75)), (2**-6, (66, 64)), (64, (-100, 100)), (64, (100, -100)), (1, (0, 1)):
        a, b = (
            (integers((40, 384), F32, 1) * size * 2**8).astype(E5M2),
            (integers((384, 24), F32, 2) * size).astype(E4M3),
        )
        if size < 1:
            a = (wide(a) * 2**-16).astype(E5M2)
        scales = [
            np.full(shape, 2.0**power, F32)[()] for shape, power in zip(FORMS[form], (first, second), strict=True)
        ]
        exact = dequantized(a, scales[0]) @ dequantized(b, scales[1])
        assert np.finfo(F32).tiny < abs(exact).max() and abs(exact).max() < np.finfo(F32).max
        result = ng.matmul(a, b.T.copy().T, scale_a=scales[0], scale_b=scales[1], out_dtype=F32, kernel=kernel)
        assert_equal(result, exact)


@pytest.mark.wide
@pytest.mark.parametrize(("dtype", "power"), [(BF16, 50), (F64, 400)], ids=str)
def test_the_same_for_wider_inputs(dtype, power):
    a, b, small = integers((40, 64), dtype, 1), integers((64, 24), dtype, 2), 2.0 ** (-2 * power)
    large = [(wide(x) * 2.0**power).astype(dtype) for x in (a, b)]
    result = ng.matmul(*large, scale_a=np.full((40, 1), small), scale_b=np.full((1, 24), small))
    assert_equal(result, (wide(a) @ wide(b) * small).astype(dtype))


@pytest.mark.wide
def test_tiny_inputs_that_are_quantized_in_blocks():
    x, w = (
        3e-20 * np.random.default_rng(i).uniform(1, 2, shape).astype(F32)
        for i, shape in enumerate([(8, 384), (384, 16)])
    )
    (a, scale_a), (b, scale_b) = ng.quantize(x, E5M2, (1, 128)), ng.quantize(w, E4M3, (128, 128))
    result = ng.matmul(a, b, scale_a=scale_a, scale_b=scale_b, out_dtype=F32)
    np.testing.assert_allclose(result, dequantized(a, scale_a) @ dequantized(b, scale_b), rtol=2e-3)


def test_a_scale_for_each_group_is_not_taken_for_blocks():
    a, b, offsets = np.ones((6, 256)), np.ones((2, 256, 4)), [0, 2, 6]
    scales = np.arange(8.0).reshape(2, 4)
    both = r"scale_b has shape \(2, \d\), .* or group .* blocks .* `scale_b\[..., None, :\]` .* `scale_b\[None\]`"
    for scale in scales, scales[:, :1]:
        with pytest.raises(ValueError, match=both):
            ng.grouped_matmul(a, b, offsets, scale_b=scale)
        with pytest.raises(ValueError, match=both):
            ng.matmul(a, b, scale_b=scale)
    with pytest.raises(ValueError, match=r"`scale_a\[..., None\]`"):
        ng.matmul(np.ones((2, 256, 8)), np.ones((8, 4)), scale_a=scales[:, :1])


@pytest.mark.wide
def test_each_way_to_spell_it():
    a, b, scales = np.ones((6, 256)), np.ones((2, 256, 4)), np.arange(8.0).reshape(2, 4)
    assert_equal(ng.grouped_matmul(a, b, [0, 2, 6], scale_b=scales[..., None, :]), 256 * scales.repeat([2, 4], 0))
    assert_equal(ng.grouped_matmul(a, b, [0, 2, 6], scale_b=scales[None]), np.tile(128 * scales.sum(0), (6, 1)))


@pytest.mark.parametrize("block", [(1, 100), (100, 1), (150, 128), (None, 199)], ids=str)
def test_quantize_makes_no_scales_that_matmul_would_misread(block):
    with pytest.raises(ValueError, match=r"block=.* would take for blocks of 128; use 128, or reshape"):
        ng.quantize(np.ones((200, 200), F32), E4M3, block)


@pytest.mark.parametrize("peak", [0, 1e-44, math.inf, math.nan, 7])
def test_the_manuals_delayed_scaling_stays_finite(peak):
    text = (ROOT / "docs/fp8.md").read_text(encoding="utf-8")
    exec(text[text.index("def next_scale") :].partition("\n\n\n")[0], scope := {"math": math})
    amax, one, scale = (placed(np.full((1, 1), x, F32)) for x in (peak, 1, 3))
    ng.matmul(amax, one, scale, epilogue=scope["next_scale"], epilogue_args=(scale,))
    assert ng.to_host(scale).item() == (64 if peak == 7 else 3)
