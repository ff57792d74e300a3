"""A matrix times a few vectors: every type and layout, the edges of a block, and the split along K."""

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
    in_parts,
    named,
)
from support import (
    BF16,
    C64,
    C128,
    E4M3,
    E5M2,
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
    poison,
    problem_of,
    some,
    splits_k,
)

import numbagemm as ng
from numbagemm.kernels import gemv
from numbagemm.planning.selection import choose

pytestmark = [pytest.mark.hopper, pytest.mark.usefixtures("device")]

HOW = {"kernel": "gemv"}
TYPES = [
    *((x, x) for x in (BF16, C128, I8, F16, F32, F64, C64, E4M3, I32, "u1", "i2", "u8")),
    (F32, C64),
    (C128, F16),
    (E5M2, BF16),
    (I8, F64),
    ("?", I32),
    (I8, I8, F32),
    (BF16, BF16, F64),
    (F32, F32, E4M3),
    (F64, F64, C128),
]


@pytest.mark.parametrize("types", some([(x,) for x in TYPES], 0, 1, 2, 12), ids=named)
def test_every_type(types):
    for shape, layout in [((37, 3, 301), "nnn"), ((130, 4, 9), "TSR"), ((21, 3, 70), "ooo")]:
        check(*arrays(shape, types, layout), **HOW)


@pytest.mark.parametrize("layout", ["nnn", "ttt", "NTS", "TNR", "RSN", "SRT", "ooo", "znn", "nzn"])
def test_any_strides_and_stacks_with_the_vectors_on_either_side(layout):
    for shape in (45, 2, 70), (2, 45, 70):
        check(*arrays(shape, F32, layout, ((2, 1), (3,))), **HOW)


@pytest.mark.parametrize("n", some([1, 2, 5, 8, 19], 0, 4))
def test_rows_and_k_on_either_side_of_a_blocks_edge(n):
    edges = [(1, 1), (1, 511), (31, 65), (33, 255), (129, 64), (1025, 1), (257, 3)]
    for m, k in edges + [(4099, 4097), (300_001, 5), (32, 2049)] * bool(GPU):
        for layout in "nnn", "tnn":
            check(*arrays((m, n, k), F32, layout), **HOW)


def test_arrays_with_one_axis():
    matrix, vector = fenced(integers((40, 40), F32)), fenced(integers((40,), F32), "S")
    for a, b in (matrix, vector), (vector, matrix), (vector, vector):
        check(a, b, fenced(poison(np.shape(a @ b), F32)), **HOW)


@pytest.mark.parametrize(
    ("shape", "dtype", "layout", "stack"),
    some(
        [
            ((1, 1, 40_001), F32, "nnn", ()),
            ((9, 2, 9001), BF16, "tnS", ()),
            ((3, 5, 9001), C128, "RSN", (2,)),
            ((8, 1, 20_001), I8, "ooo", ()),
        ],
        0,
    ),
    ids=named,
)
@pytest.mark.usefixtures("planned_afresh")
def test_a_split_along_k_applies_the_epilogue_once(shape, dtype, layout, stack, monkeypatch):
    in_parts(monkeypatch)
    m, n, k = shape
    a, b, out = arrays((m, n, k * 21 if GPU else k), dtype, layout, (stack, stack))
    assert splits_k(choice_for(a, b, out, gemv.Config()))
    check(a, b, out, alpha=2, beta=-1, c=fenced(integers((n,), out.dtype, 3)), **HOW)


@pytest.mark.parametrize(("dtype", "layout"), some([(F32, "NNN"), (F32, "tnn"), (F16, "nTn"), (F64, "ooo")], 0, 1))
def test_nan_and_infinity_stay_where_they_belong(dtype, layout):
    check_special_values(*arrays((21, 2, 77), dtype, layout, ((2,), (2,))), **HOW)


@pytest.mark.parametrize(
    ("types", "conj_a", "conj_b"),
    some([(C64, True, False), (C64, False, True), (C128, True, True), ((F64, C128), True, True)], 0),
    ids=named,
)
def test_conjugates(types, conj_a, conj_b):
    for shape in (20, 2, 33), (2, 20, 33):
        check_conjugated(*arrays(shape, types), conj_a, conj_b, **HOW)


@pytest.mark.parametrize("dtype", some(["i4", "u1", "i2", "u4", "i8", "u8"], 0))
def test_integers_wrap(dtype):
    for k in 50, 100_000 if GPU else 3000:
        check_wrapping(*arrays((5, 2, k), (dtype,) * 3), **HOW)


@pytest.mark.parametrize(
    ("shape", "stacks"),
    some([((2, 9, 20), ((), (3,))), ((9, 3, 20), ((3,), ())), ((2, 37, 20), ((2, 1), (3,)))], 0, 2),
    ids=named,
)
def test_a_function_sees_the_callers_places_however_the_product_is_folded(shape, stacks):
    check_places(*arrays(shape, F32, "ntt" if not stacks[0] else "nnn", stacks), **HOW)


@pytest.mark.parametrize(("seed", "types"), some([(0, BF16), (1, F32), (2, (E4M3, E4M3, F16)), (3, (I8,) * 3)], 0))
def test_fused_options(seed, types):
    check_random_options(seed, *arrays((37, 3, 50), types, "NTN", ((2,), (2,))), **HOW)


@pytest.mark.parametrize("dtype", some([F32, F16, C64], 0), ids=str)
def test_equal_rows_give_equal_bits_and_a_gram_matrix_is_symmetric(dtype):
    check_equal_rows((5003 if GPU else 67, 2, 301), dtype, **HOW)
    for k in 301, 200_000 if GPU else 3000:
        check_symmetric((7, k), dtype, **HOW)


@pytest.mark.parametrize("dtype", [F32, F64, C128, I32], ids=str)
def test_it_is_the_default_for_a_dot_product(dtype):
    vector = np.empty(10**6, dtype)
    assert choose(problem_of(vector, vector), H100).kernel == "gemv"


def test_it_is_the_default_for_a_complex128_matrix_and_a_vector_on_either_side():
    matrix, vector = np.empty((1500, 1500), C128), np.empty(1500, C128)
    assert {choose(problem_of(*pair), H100).kernel for pair in [(matrix, vector), (vector, matrix)]} == {"gemv"}


@pytest.mark.parametrize(
    ("shape", "dtype", "reason"), [((4, 1, 0), F32, "no axis of length 0"), ((4, 1, 4), "?", "two bool arrays")]
)
def test_what_it_refuses(shape, dtype, reason):
    with pytest.raises(ValueError, match=reason):
        ng.matmul(*arrays(shape, dtype)[:2], **HOW)


@pytest.mark.parametrize(
    ("arch", "dtype"), some([("sm_75", BF16), ("sm_80", F16), ("sm_86", E4M3), ("sm_120", F64)], 0)
)
def test_other_architectures_in_the_emulator(arch, dtype):
    with ng.emulate(arch, seed=1):
        check(*arrays((37, 3, 301), dtype), **HOW)


@pytest.mark.gpu
@pytest.mark.parametrize(("arch", "dtype"), [("sm_75", BF16), ("sm_75", F16), ("sm_80", C64)], ids=str)
def test_ptx_for_older_chips_on_this_gpu(arch, dtype, as_older_chip):
    as_older_chip(arch)
    for shape, layout in ((1001, 3, 777), "nnn"), ((1001, 3, 777), "tnn"), ((5, 3, 50_001), "ntn"):
        check(*arrays(shape, dtype, layout), **HOW)


@pytest.mark.gpu
def test_rows_that_are_far_apart():
    check_far_apart(**HOW)
