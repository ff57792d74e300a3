import itertools

import numpy as np
import pytest
import tcgen05_cases
from fusion_cases import check_fused, random_options
from support import (
    BF16,
    E4M3,
    F16,
    F32,
    F64,
    GPU,
    I8,
    I32,
    chip_for,
    fenced,
    integers,
    kernel_case,
    placed,
    poison,
    wide,
)
from wgmma_cases import ALL_CONFIGS

import numbagemm as ng

pytestmark = pytest.mark.usefixtures("device")

OFFSETS = [[0, 0, 1, 17, 17, 300, 316, 317, 317], [5, 140, 290], [0, 317], [9, 9, 9]]
KERNELS = {
    "wgmma-bf16": ("wgmma", BF16, BF16),
    "wgmma-fp8": ("wgmma", E4M3, BF16),
    "mma-f16": ("mma", F16, F32),
    "simt": ("simt", F64, F64),
    "wgmma-int8": ("wgmma", I8, F32),
    "mma-fp8": ("mma", E4M3, E4M3),
    "mma_turing": ("mma_turing", F16, F16),
    "register_tile": ("register_tile", BF16, BF16),
    "tcgen05-bf16": ("tcgen05", BF16, BF16),
    "tcgen05-fp8": ("tcgen05", E4M3, F32),
}
USUAL = [("wgmma-fp8", 0)]


def arrays(groups, dtype=BF16, out_dtype=BF16, layout="NTN", m=317, n=144, k=144):
    shapes = (m, k), (groups, k, n)
    a, b = (fenced(integers(shape, dtype), order) for shape, order in zip(shapes, layout, strict=False))
    return a, b, fenced(poison((m, n), out_dtype), layout[2])


@pytest.mark.parametrize(
    ("name", "seed"),
    [kernel_case(*case, usual=case in USUAL) for case in itertools.product(KERNELS, range(4))],
)
def test_every_kernel_with_random_options(name, seed):
    kernel, dtype, out_dtype = KERNELS[name]
    offsets = np.array(OFFSETS[seed], [I32, np.int64, np.uint16][seed % 3])
    groups, layout = len(offsets) - 1, ["NTN", "NNN", "TNT", "NTS"][seed]
    blocks = dtype.itemsize in (1, 8) and kernel != "tcgen05"
    options = random_options([seed, len(name)], (groups,), 317, 144, 144, blocks)
    check_fused(*arrays(groups, dtype, out_dtype, layout), fenced(offsets, "NS"[seed % 2]), kernel=kernel, **options)


ODD_KERNELS = KERNELS | {"default": (None, F16, F16), "wgmma-f32": ("wgmma", F32, F32), "mma-f32": ("mma", F32, F32)}
ODD_KERNELS |= {"mma-bf16": ("mma", BF16, BF16), "mma_turing-int8": ("mma_turing", I8, I32)}
COLUMNS = {  # in which the columns of `a` or of the result are contiguous and aligned, and a group starts in between
    "a vector": ("NNT", (16, 1, 36), [0, 3, 16]),
    "columns": ("TTT", (320, 72, 72), [0, 100, 250, 251, 317]),
}


@pytest.mark.parametrize(
    ("name", "case"),
    [kernel_case(*x, usual=x == ("mma-bf16", "columns")) for x in itertools.product(ODD_KERNELS, COLUMNS)],
)
def test_groups_start_at_odd_offsets(name, case):
    (kernel, dtype, out_dtype), (layout, shape, offsets) = ODD_KERNELS[name], COLUMNS[case]
    check_fused(
        *arrays(len(offsets) - 1, dtype, out_dtype, layout, *shape), fenced(np.array(offsets, I32)), kernel=kernel
    )


@pytest.mark.wide
def test_plain_arrays_at_odd_offsets():
    a, b = np.ones((16, 36), F16), np.ones((2, 36, 1), F16)
    assert (ng.grouped_matmul(a, b, [0, 3, 16]) == 36).all()
    a, b = np.ones((36, 256), F16), np.ones((3, 36, 40), F16)
    assert (ng.grouped_matmul(a, b, [0, 100, 250, 256], transpose_a=True) == 36).all()


@pytest.mark.wide
@pytest.mark.parametrize(
    "config",
    [
        pytest.param(config, marks=chip_for(kernel))
        for kernel, configs in [("wgmma", ALL_CONFIGS), ("tcgen05", tcgen05_cases.ALL_CONFIGS)]
        for config in configs
    ],
    ids=str,
)
def test_every_config(config):
    for offsets in OFFSETS:
        check_fused(*arrays(len(offsets) - 1), fenced(np.array(offsets, I32)), config=config)
    m, n, groups = (9000, 1032, 40) if GPU else (900, 264, 4)
    offsets = np.sort(np.random.default_rng(0).integers(0, m, groups + 1, I32))
    check_fused(*arrays(groups, m=m, n=n, k=72), fenced(offsets), config=config)


def test_rows_of_no_group_are_zero_in_a_new_result_and_kept_in_an_old_one():
    a, b, _ = arrays(2, F64, m=20, n=8, k=8)
    expected, out = np.zeros((20, 8)), np.ones((20, 8))
    expected[3:4], expected[4:15] = a[3:4] @ b[0], a[4:15] @ b[1]
    np.testing.assert_array_equal(ng.to_host(ng.grouped_matmul(placed(a), placed(b), [3, 4, 15])), expected)
    assert ng.grouped_matmul(a, b, (3, 4, 15), out) is out
    expected[:3] = expected[15:] = 1
    np.testing.assert_array_equal(out, expected)
    assert not ng.grouped_matmul(a.astype(I8), b[:0].astype(I8), [0]).any()


@pytest.mark.hopper
@pytest.mark.parametrize(
    "kernel", ["wgmma", pytest.param("mma", marks=pytest.mark.wide), pytest.param("simt", marks=pytest.mark.wide)]
)
def test_bad_offsets_on_the_device_stay_inside_the_arrays(kernel):
    """Each is held between the one before it and the number of rows."""
    for offsets in [-5, 200, 100, 2**31 - 1, 3], [2**31 - 1, 0, 5, 9, 9], [7, -(2**31), 50, 318, 400]:
        a, b, out = arrays(4)
        config = {"config": ALL_CONFIGS[1]} if kernel == "wgmma" else {"kernel": kernel}
        result = ng.grouped_matmul(placed(a), placed(b), placed(fenced(np.array(offsets, I32))), **config)
        bounds, expected = np.maximum.accumulate(offsets).clip(0, 317), np.zeros(out.shape)
        for group, (start, stop) in enumerate(itertools.pairwise(bounds)):
            expected[start:stop] = wide(a[start:stop]) @ wide(b[group])
        np.testing.assert_array_equal(wide(ng.to_host(result)), wide(expected.astype(BF16)))
