"""Long batches of small matrices, and tall times small: the copies for every layout, and both kinds of patch."""

import itertools

import numpy as np
import pytest
from specialist_cases import (
    arrays,
    check_conjugated,
    check_equal_rows,
    check_far_apart,
    check_places,
    check_random_options,
    check_special_values,
    check_symmetric,
    check_wrapping,
    choice_for,
    named,
)
from support import (
    BF16,
    C64,
    C128,
    E4M3,
    F16,
    F32,
    F64,
    GPU,
    H100,
    I8,
    I32,
    check,
    fenced,
    integers,
    pinned,
    poison,
    problem_of,
    some,
)

import numbagemm as ng
from numbagemm.kernels import stack
from numbagemm.kernels.stack.patches import TensorCores
from numbagemm.planning.selection import choose

pytestmark = [pytest.mark.hopper, pytest.mark.usefixtures("device")]

HOW = {"kernel": "stack"}
TYPES = [
    *((x, x) for x in (BF16, C128, I8, F16, F32, F64, C64, E4M3, I32, "u1", "i2", "u8")),
    (F32, C64),
    (C128, F16),
    (E4M3, BF16),
    (F16, BF16),
    (I8, I8, F32),
    (F32, F32, E4M3),
    (F64, F64, C128),
]


def program_for(*given):
    return choice_for(*given, stack.Config()).launch.program.program


def stacked(shape, types, layout="nnn"):
    """With full blocks, and then one that has a single product."""
    each = program_for(*arrays(shape, types, layout, ((3,), (3,)))).count
    count = each * (301 if GPU else min(2, 4095 // each)) + 1  # the emulator takes 4096 products
    return arrays(shape, types, layout, ((count,), (count,)))


@pytest.mark.parametrize("types", some([(x,) for x in TYPES], 0, 1, 2, 12), ids=named)
def test_every_type_with_matrices_that_end_off_a_vector(types):
    check(*stacked((3, 5, 7), types), **HOW)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    some(
        [
            ((4, 4, 4), F32, "nnn"),  # whose matrices are padded
            ((5, 16, 16), F32, "tnN"),  # and whose lines are
            ((3, 5, 7), F16, "RSS"),
            ((3, 2, 3), C64, "ooo"),
            ((7, 6, 27), F64, "znt"),
            ((3, 2, 3), C128, "ooo"),
            ((3, 5, 7), I8, "ooo"),
            ((3, 5, 7), BF16, "ttt"),
            ((6, 2, 4), F16, "NTN"),
            ((8, 8, 8), F64, "TNT"),
            ((4, 4, 4), C128, "SRR"),
            ((4, 3, 5), F32, "nzn"),
            ((1, 1, 1), I8, "nnn"),
            ((1, 1, 33), F32, "nnn"),
            ((9, 1, 9), F32, "tSn"),
            ((1, 9, 9), F64, "nnS"),
            ((11, 13, 1), F32, "nnn"),
            ((37, 37, 37), F64, "ntn"),
            ((64, 64, 64), (I8, I8, I32), "nnn"),
        ],
        *range(5),
    ),
    ids=named,
)
def test_every_layout_and_alignment(shape, dtype, layout):
    check(*stacked(shape, dtype, layout), **HOW)


@pytest.mark.parametrize(
    ("shape", "types", "layout"),
    some(
        [
            ((9, 9, 9), BF16, "nnn"),
            ((35, 41, 18), (F16, F16, F32), "ttt"),
            ((16, 16, 16), F16, "nnn"),
            ((32, 32, 32), BF16, "ntn"),
            ((23, 23, 23), F16, "ooo"),
            ((17, 3, 40), BF16, "RSS"),
            ((10, 33, 1), BF16, "NTN"),
            ((65, 65, 65), BF16, "tnn"),
            ((18, 5, 736), BF16, "nnn"),
        ],
        0,
        1,
    ),
    ids=named,
)
def test_16_bit_patches_on_tensor_cores(shape, types, layout):
    given = stacked(shape, types, layout)
    assert type(program_for(*given).cores) is TensorCores
    check(*given, **HOW)


@pytest.mark.parametrize(
    ("n", "k", "dtype", "layout"),
    some(
        [
            (3, 3, F32, "nnn"),
            (9, 11, BF16, "nnn"),
            (16, 16, F64, "NTN"),
            (1, 7, I8, "ooo"),
            (5, 2, C64, "tnt"),
            (32, 32, F16, "RSS"),
            (4, 5, F32, "znn"),
            (1, 9, ("i2", "u1"), "nnn"),
        ],
        0,
        1,
    ),
    ids=named,
)
def test_tall_times_small_and_small_times_wide(n, k, dtype, layout):
    for m in [40, 1001] + [100_003] * bool(GPU):
        a, b, out = arrays((m, n, k), dtype, layout)
        check(a, b, out, **HOW)
    check(b.T, a.T, out.T, **HOW)


def test_padding_does_not_reach_an_out_whose_stride_is_zero():
    check(*arrays((1, 1, 5), F32)[:2], fenced(poison((1,), F32))[None], **HOW)


@pytest.mark.parametrize(
    ("stacks", "layout"),
    some([(((2, 1, 70), (3, 1)), "nnn"), (((70,), ()), "NnN"), (((), (2, 70)), "nnn")], 0),
    ids=str,
)
def test_stacks_with_several_axes_and_shared_matrices(stacks, layout):
    a, b, out = arrays((3, 4, 5), F32, layout, stacks)
    out[...] = integers(out.shape, F32, 3)
    check(a, b, out, alpha=0.5, beta=2, **HOW)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    some([((9, 9, 9), BF16), ((3, 5, 7), BF16), ((10, 9, 18), F16), ((7, 7, 19), F64)], 0, 1),
    ids=named,
)
def test_nan_and_infinity_stay_where_they_belong(shape, dtype):
    a, b, out = stacked(shape, dtype)
    a[1::3], b[1::3] = np.nan, np.nan
    check_special_values(a, b, out, **HOW)


@pytest.mark.parametrize(
    ("types", "conj_a", "conj_b"),
    some([(C64, True, False), (C64, False, True), (C128, True, True), ((F64, C128), True, True)], 1),
    ids=named,
)
def test_conjugates(types, conj_a, conj_b):
    check_conjugated(*stacked((2, 3, 4), types), conj_a, conj_b, **HOW)


@pytest.mark.parametrize(
    ("k", "types"),
    some(
        [(26, I8), (2, I8), (2, ("u1", "u1", F64)), (2, (I8, I8, "i8")), (6, ("u1", "u1", "u4")), (6, (I8, "i2", I32))],
        0,
    ),
    ids=named,
)
def test_bytes_at_a_stride_of_two_are_not_taken_for_16_bit_numbers(k, types):
    check(*stacked((2, 2, k), types), **HOW)


@pytest.mark.parametrize("dtype", some(["i2", "u1", "i4", "i8", "u8"], 0))
def test_integers_wrap(dtype):
    check_wrapping(*stacked((3, 3, 5), (dtype,) * 3), **HOW)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "stacks"),
    some(
        [
            ((3, 5, 4), F32, "nnn", ((2, 1), (70,))),
            ((3, 5, 4), F32, "ntt", ((), (70,))),
            ((9, 9, 9), (BF16, BF16, F32), "nnn", ((70,), ())),
            ((9, 9, 9), (BF16, BF16, F32), "nnn", ((70,), (70,))),
        ],
        0,
        1,
    ),
    ids=named,
)
def test_a_function_sees_the_callers_places_however_the_product_is_folded(shape, dtype, layout, stacks):
    check_places(*arrays(shape, dtype, layout, stacks), **HOW)


@pytest.mark.parametrize(("seed", "types"), some([(0, BF16), (1, F32), (2, (E4M3, E4M3, F16)), (3, (I8,) * 3)], 0))
def test_fused_options(seed, types):
    check_random_options(seed, *arrays((10, 9, 6), types, "nnn", ((33,), (33,))), **HOW)


@pytest.mark.parametrize("dtype", some([F32, F16, C64], 0), ids=str)
def test_equal_rows_give_equal_bits_and_a_gram_matrix_is_symmetric(dtype):
    check_equal_rows((11, 3, 19), dtype, (25,), **HOW)
    check_symmetric((25, 11, 19), dtype, **HOW)


def test_whatever_it_takes_fits_static_shared_memory():
    sides, sizes = (1, 9, 17, 32, 33, 65, 400), []
    for m, n, dtype, order in itertools.product(sides, sides, (BF16, F32, C128), "nt"):
        longest = (stack.MOST_BYTES // dtype.itemsize - m * n) // (m + n)
        for k in {k for k in (longest, longest // 32 * 32) if k > 0}:
            x = pinned(problem_of(*arrays((m, n, k), dtype, order * 3, ((2,), (2,)))), stack.Config()).launch.program
            sizes.append((sum(x.program.sizes) + x.program.out.size) * dtype.itemsize)
    assert stack.MOST_BYTES < max(sizes) <= 48 * 1024 - 32


@pytest.mark.parametrize("dtype", [BF16, F32], ids=str)
def test_a_tall_product_leaves_room_for_its_b(dtype):
    for n, size in itertools.product((32, 61, 64), range(12_000, 20_000, 500)):
        a, b = np.empty((999, k := size // dtype.itemsize // n), dtype), np.empty((k, n), dtype)
        x = pinned(problem_of(a, b), stack.Config()).launch.program.program
        assert (sum(x.sizes) + x.out.size) * dtype.itemsize <= 1.25 * stack.MOST_BYTES


def test_it_refuses_large_matrices():
    with pytest.raises(ValueError, match="bytes for each product, or tall times small"):
        ng.matmul(*arrays((128, 128, 128), F64, stacks=((2,), (2,))), **HOW)


@pytest.mark.parametrize("dtype", [BF16, F32, C64, I32], ids=str)
def test_it_is_the_default_for_a_million_tiny_products(dtype):
    matrices = np.empty((10**6, 3, 3), dtype)
    assert choose(problem_of(matrices, matrices), H100).kernel == "stack"


@pytest.mark.parametrize(
    ("arch", "dtype"), some([("sm_75", BF16), ("sm_80", F16), ("sm_86", F64), ("sm_120", BF16)], 0)
)
def test_other_architectures_in_the_emulator(arch, dtype):
    with ng.emulate(arch, seed=1):
        check(*arrays((9, 10, 11), dtype, stacks=((35,), (35,))), **HOW)


@pytest.mark.gpu
@pytest.mark.parametrize(("arch", "dtype"), [("sm_75", BF16), ("sm_75", C64), ("sm_80", F16)], ids=str)
def test_ptx_for_older_chips_on_this_gpu(arch, dtype, as_older_chip):
    as_older_chip(arch)
    check(*arrays((9, 10, 11), dtype, stacks=((5003,), (5003,))), **HOW)
    check(*arrays((50_001, 3, 3), dtype), **HOW)


@pytest.mark.gpu
def test_rows_that_are_far_apart():
    check_far_apart(**HOW)
