"""The product grouped along K, which makes the weights' gradient of `grouped_matmul`."""

import itertools

import numpy as np
import pytest
import tcgen05_cases
from support import GPU, backing_bytes, chip_for, fenced, integers, kernel_case, on_device, poison, rounded, wide
from wgmma_cases import ALL_CONFIGS

import numbagemm as ng
from numbagemm.api.matmul import unpacked
from numbagemm.core.dtypes import BFLOAT16, DOUBLES, FLOAT16, FLOAT32, FP8, INT32, SINGLES
from numbagemm.runtime.emulated import ARCHITECTURES

pytestmark = pytest.mark.usefixtures("device")

K = 317
OFFSETS = [[0, 0, 1, 65, 65, 300, 316, 317, 317], [5, 133, 290], [0, 317], [9, 9, 9]]
BAD_OFFSETS = [[-5, 200, 100, 2**31 - 1, 3], [2**31 - 1, 0, 5], [7, -(2**31), 50, 318, 400]]
KERNELS = ["wgmma", "tcgen05", "mma", "mma_turing", "register_tile", "simt"]


def multiply(a, b, offsets, out=None, **options):
    product, *values = unpacked("multiply", options, k_offsets=offsets)
    return product.run(a, b, out, *values)


def check(offsets, m=72, n=40, k=K, types=(BFLOAT16, BFLOAT16, BFLOAT16), layout="TNN", spoilt=None, **options):
    """All of K that is in no group is NaN, and so is the group `spoilt`."""
    bounds = np.maximum.accumulate(offsets).clip(0, k)
    a, b = integers((m, k), types[0], 1), integers((k, n), types[1], 2)
    for part in slice(bounds[0]), slice(bounds[-1], k), slice(*(0,) if spoilt is None else bounds[spoilt:][:2]):
        a[:, part] = b[part] = np.nan
    exact = np.stack([wide(a[:, i:j]) @ wide(b[i:j]) for i, j in itertools.pairwise(bounds)])
    out = fenced(poison(exact.shape, types[2]), layout[2])
    if spoilt is not None:
        out[spoilt] = 0
    before, fence = out.copy(), backing_bytes(out).copy()
    given = fenced(np.array(offsets, INT32), "S" if "S" in layout else "N")
    on_device(fenced(a, layout[0]), fenced(b, layout[1]), given, out, function=multiply, **options)
    np.testing.assert_array_equal(wide(out), wide(rounded(exact, types[2])))
    out[...] = before
    assert np.array_equal(backing_bytes(out), fence), "wrote outside the result"


def check_offsets(**options):
    for offsets in OFFSETS + BAD_OFFSETS:
        check(offsets, **options)
    check(OFFSETS[0], spoilt=2, **options)


@pytest.mark.parametrize("kernel", [kernel_case(x) for x in KERNELS])
def test_a_group_takes_only_its_own_part_of_k(kernel):
    check_offsets(kernel=kernel)


@pytest.mark.parametrize(
    "config",
    [
        pytest.param(config, marks=[chip_for(kernel), *[pytest.mark.wide] * (config != ALL_CONFIGS[1])])
        for kernel, configs in [("wgmma", ALL_CONFIGS), ("tcgen05", tcgen05_cases.ALL_CONFIGS)]
        for config in configs
    ],
    ids=str,
)
def test_every_config(config):
    check_offsets(config=config)
    m, n, k, groups = (1032, 1544, 9000, 40) if GPU else (264, 264, 400, 3)
    check(np.sort(np.random.default_rng(0).integers(0, k, groups + 1)), m, n, k, config=config)


@pytest.mark.parametrize(("kernel", "layout"), [kernel_case(*x) for x in itertools.product(KERNELS, ["NTT", "SRS"])])
def test_any_layout(kernel, layout):
    check(OFFSETS[0], k=320, types=(FLOAT16, FLOAT16, FLOAT32), layout=layout, spoilt=4, kernel=kernel)


@pytest.mark.parametrize("kernel", [kernel_case(x) for x in ("wgmma", "tcgen05", "mma", "simt")])
def test_thin_operands(kernel):
    for m, n, k in (1, 1, 1), (1, 16, 24), (9, 1, 24), (8, 8, 1):
        check([0, 1, 1, 19], m, n, k, kernel=kernel)


TYPES = [(x, x, x) for x in SINGLES + DOUBLES] + [
    (FP8[0], BFLOAT16, BFLOAT16),
    (BFLOAT16, FLOAT32, FLOAT32),
    (*FP8, FLOAT32),
]


@pytest.mark.wide
@pytest.mark.parametrize("types", TYPES, ids=str)
def test_every_type(types):
    for precision in "full", "fast":
        check(OFFSETS[0], types=types, spoilt=2, precision=precision)


@pytest.mark.wide
@pytest.mark.filterwarnings("ignore:.*has not been checked")
@pytest.mark.parametrize("arch", ARCHITECTURES)
def test_every_architecture(arch):
    a, b = integers((40, 24), FLOAT16).T, integers((40, 16), FLOAT16)
    with ng.emulate(arch):
        result = multiply(a, b, np.array([3, 3, 38]))
    np.testing.assert_array_equal(result, [np.zeros((24, 16)), wide(a[:, 3:38]) @ wide(b[3:38])])


@pytest.mark.gpu
def test_a_k_that_other_products_cut_into_chunks():
    check([1, 70_000, 70_001, 150_000], k=150_001, types=(BFLOAT16, BFLOAT16, FLOAT32))


@pytest.mark.hopper
def test_new_sizes_and_offsets_take_the_quick_path(runs):
    for k, offsets in (100, [0, 7, 100]), (100, [50, 99, 99]), (150, [1, 2, 3, 140]):
        a, b = integers((k, 72), BFLOAT16), integers((k, 40), BFLOAT16)
        result = multiply(*map(ng.to_device, (a, b, np.array(offsets, INT32))), transpose_a=True, config=ALL_CONFIGS[1])
        exact = np.stack([wide(a[i:j].T) @ wide(b[i:j]) for i, j in itertools.pairwise(offsets)])
        np.testing.assert_array_equal(wide(ng.to_host(result)), wide(rounded(exact, BFLOAT16)))
    assert len(runs) == 1
