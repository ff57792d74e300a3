"""The epilogue and the scales, on every kernel."""

import functools

import numpy as np
import pytest
from fusion_cases import (
    ACTIVATIONS,
    by_place,
    check_fused,
    dequantized,
    each_option,
    is_blocked,
    powers,
    random_options,
)
from support import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    GPU,
    I8,
    I32,
    fenced,
    integers,
    kernel_case,
    on_device,
    operands,
    poison,
    some,
    wide,
)

import numbagemm as ng
from numbagemm.kernels import fp64, register_tile, sm90, sm100

pytestmark = pytest.mark.usefixtures("device")

# The options that pick a kernel, the type of its inputs, those of its results, and whether it takes block scales.
KERNELS = {
    "wgmma-bf16": ({"kernel": "wgmma"}, BF16, [BF16, F32, E4M3, F16], False),
    "wgmma-fp8": ({"kernel": "wgmma"}, E4M3, [E5M2, BF16, F32], True),
    "wgmma-wide": ({"config": sm90.CONFIGS[1]}, E5M2, [BF16, E4M3], True),
    "wgmma-int8": ({"kernel": "wgmma"}, I8, [F32, BF16], True),
    "mma-f16": ({"kernel": "mma"}, F16, [F16, E4M3, F32], False),
    "mma-fp8": ({"kernel": "mma"}, E4M3, [BF16, F32, E4M3], True),
    "mma-int8": ({"kernel": "mma"}, I8, [F32, F16], True),
    "mma_turing": ({"kernel": "mma_turing"}, F16, [F32, F16], False),
    "register_tile": ({"kernel": "register_tile"}, BF16, [BF16, F32], False),
    "dmma": ({"config": fp64.CONFIGS[2]}, F64, [F64], False),
    "sliced": ({"kernel": "sliced"}, F64, [F64], False),
    "gemv": ({"kernel": "gemv"}, F64, [F64], False),
    "simt": ({"kernel": "simt"}, F32, [F32, E5M2, F64], True),
    "tcgen05-bf16": ({"kernel": "tcgen05"}, BF16, [BF16, F32, E4M3, F16], False),
    "tcgen05-wide": ({"config": sm100.CONFIGS[1]}, E4M3, [E5M2, BF16, F32], False),
    "each-warp": ({"config": register_tile.ByWarp(16, 32, 32)}, F16, [F16, F32], False),
}
USUAL = ("wgmma-bf16", "wgmma-fp8", "mma-f16", "gemv", "simt", "tcgen05-bf16")
STACK, M, N, K = (2,), 133, 144, 272
FORMS = [(name, i) for name, forms in each_option(STACK, M, N, K).items() for i in range(len(forms))]


def cases(values, usual):
    """Each kernel with each value. Those that `usual` does not pick are wide."""
    return [kernel_case(kernel, value, usual=usual(kernel, value)) for kernel in KERNELS for value in values]


@pytest.mark.parametrize(("kernel", "form"), cases(FORMS, lambda *_: False), ids=str)
def test_each_option_alone(kernel, form):
    choice, dtype, results, takes_blocks = KERNELS[kernel]
    options, arrays = (
        each_option(STACK, M, N, K)[form[0]][form[1]],
        operands(M, N, K, dtype, results[0], "NT", (STACK, ())),
    )
    if is_blocked(options) and not takes_blocks:
        with pytest.raises(ValueError, match="block scales"):
            on_device(*arrays, **choice, **options)
    else:
        check_fused(*arrays, **choice, **options)


@pytest.mark.parametrize(("kernel", "seed"), cases(range(4), lambda kernel, seed: seed == 0 and kernel in USUAL))
def test_random_combinations(kernel, seed):
    choice, dtype, results, takes_blocks = KERNELS[kernel]
    random = np.random.default_rng([seed, list(KERNELS).index(kernel)])
    m, n, k = map(int, random.integers(1, 700 if GPU else 150, 3))
    k += 128 * takes_blocks
    n, stack = -(-n // 16) * 16 if random.random() < 0.6 else n, [(), (2,), (2, 2)][random.integers(3 if GPU else 2)]
    layout = "".join(random.choice(list("NT"), 3))
    arrays = operands(m, n, k, dtype, results[seed % len(results)], layout, (stack, stack[1:]))
    check_fused(*arrays, **choice, **random_options(random, stack, m, n, k, takes_blocks))


def everything(stack, m, n, k):
    """With the last form of each, but for block scales."""
    options = functools.reduce(dict.__or__, (forms[-1] for forms in each_option(stack, m, n, k).values()))
    return options | {"scale_a": fenced(powers((m, 1))), "scale_b": fenced(powers((1, n)))}


def test_the_epilogue_follows_a_split_along_k():
    arrays, options = operands(20, 24, 2048, F64), everything((), 20, 24, 2048)
    assert "parts" in str(ng.plan(*arrays, **options, kernel="dmma"))
    check_fused(*arrays, **options, kernel="dmma")


def counted(x, at, counts):
    counts[at.batch, at.row, at.col] += 1
    return x + 1


@pytest.mark.parametrize(
    ("kernel", "order"), cases("NT", lambda *case: case in [("wgmma-bf16", "T"), ("mma-f16", "N")])
)
def test_a_function_meets_each_element_once_and_padding_never(kernel, order):
    choice, dtype, *_ = KERNELS[kernel]
    a, b, out = operands(37, 21, 32, dtype, F64 if dtype == F64 else F32, "NT" + order, ((2, 1), (3,)))
    counts, amax = fenced(np.zeros((6, 37, 21), I32)), fenced(poison((1,), F32))
    a[...], b[...] = -3, 3
    bias = fenced(np.full(21, 1000, F32))  # which gives padding the largest x, even if the function skips it
    on_device(a, b, out, bias=bias, epilogue=counted, epilogue_args=(counts,), amax=amax, **choice)
    assert (counts == 1).all() and (out == 1001 - 9 * 32).all() and amax[0] == 1001 - 9 * 32


@pytest.mark.parametrize("name", ACTIVATIONS)
@pytest.mark.parametrize("kernel", some(["mma", "simt"], 1))
def test_activations_are_accurate_over_their_whole_range(kernel, name):
    x = np.concatenate([np.linspace(-12, 12, 1001), [-1e30, -200, -90, 1e-30, 90, 1e30, np.inf, np.nan]]).astype(F32)
    a, b, out = operands(1, len(x), 0, F16, F32)
    on_device(a, b, out, bias=fenced(x), epilogue=name, kernel=kernel)
    # Only gelu forms 1 + erf(x), as PyTorch does.
    np.testing.assert_allclose(out[0], ACTIVATIONS[name](wide(x)), rtol=1e-5, atol=5e-7 if name == "gelu" else 1e-14)


def test_amax_is_set_afresh_and_keeps_nan():
    (a, b, out), amax = operands(40, 48, 32), fenced(np.array([1e9], F32))
    check_fused(a, b, out, amax=amax)
    a[39, 0] = np.nan
    check_fused(a, b, out, amax=amax)
    assert np.isnan(amax[0])
    check_fused(*operands(0, 48, 32), amax=amax)


def test_amax_may_be_the_scale_of_the_same_call():
    (a, b, out), shared = operands(40, 48, 32, F32), fenced(np.array([0.5], F32))
    on_device(a, b, out, scale_a=shared, amax=shared)
    np.testing.assert_array_equal(out, a @ b / 2)
    assert shared[0] == abs(out).max()


def test_with_no_k_the_bias_and_the_epilogue_still_apply():
    options = {"bias": fenced(integers((3,), F32)), "epilogue": "relu", "scale_a": fenced(powers((2, 0)))}
    check_fused(*operands(2, 3, 0, E4M3, F32, stacks=((3,), (3,))), **options)


def test_a_scale_is_transposed_with_its_operand():
    a, b, out = operands(3, 136, 272, F32)
    scale_a, scale_b = powers((3, 3)), powers((3, 2))
    expected = dequantized(a, scale_a) @ dequantized(b, scale_b)
    on_device(a.T, b.T, out, transpose_a=True, transpose_b=True, scale_a=fenced(scale_a.T), scale_b=fenced(scale_b.T))
    np.testing.assert_array_equal(out, expected)


def test_short_integers_are_summed_exactly_before_they_become_floats():
    a, b = np.array([[30001, 30000]], np.int16), np.array([[30001], [-30002]], np.int16)
    assert ng.matmul(a, b, epilogue="relu") == 1


@pytest.mark.wide
def test_unsigned_integers_keep_their_upper_half():
    amax, one = np.zeros(1, F32), np.ones((1, 1), np.uint64)
    assert ng.matmul(one * 3 << 62, one, scale_a=1.0) == ng.matmul(one * 3 << 62, one, amax=amax) == amax == 3 << 62


def test_a_vector_is_one_row_or_one_column():
    matrix, vector = integers((5, 5), F32), integers((5,), F32)
    extras = np.arange(5, dtype=F32), 8 * np.arange(5, dtype=F32)[None], 1
    options = {"epilogue": by_place, "epilogue_args": extras}
    np.testing.assert_array_equal(ng.matmul(matrix, vector, **options), matrix @ vector + extras[0])
    np.testing.assert_array_equal(ng.matmul(vector, matrix, **options), vector @ matrix - extras[1][0])
