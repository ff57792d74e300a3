"""Operands of two types, converted to one for the tensor cores."""

import numpy as np
import pytest
from fusion_cases import check_fused
from support import (
    BF16,
    C64,
    C128,
    E4M3,
    E5M2,
    F16,
    F32,
    F64,
    H100,
    I8,
    I32,
    check,
    fenced,
    integers,
    kernel_case,
    on_device,
    placed,
    poison,
    wide,
    workspaces,
)

import numbagemm as ng
from numbagemm.core.views import dense
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import describe

pytestmark = pytest.mark.usefixtures("device")
U8, BOOL = np.dtype(np.uint8), np.dtype(bool)


@pytest.mark.parametrize(
    ("a", "b", "kernel", "copies"),
    [
        (I8, F16, "wgmma", ["a converted"]),
        (BF16, E4M3, "wgmma", ["b converted"]),
        (E4M3, E5M2, "wgmma", ["b repacked"]),
        (F16, BF16, "sliced", ["a converted", "b converted"]),  # whose pieces would take five times the inputs
        (I8, I32, "simt", []),
    ],
    ids=str,
)
def test_what_a_large_product_converts(a, b, kernel, copies):
    choice = choose(describe(dense((2048, 2048), a), dense((2048, 2048), b), None, None)[0], H100)
    assert (choice.kernel, [x.name for x in choice.launches.workspaces]) == (kernel, copies)


@pytest.mark.parametrize(
    ("a", "b", "copies"), [(F32, F64, ["a converted"]), (F64, C128, ["a converted", "a converted repacked"])], ids=str
)
def test_dmma_converts_what_sliced_takes_as_it_is(a, b, copies):
    problem, _ = describe(dense((2048, 2048), a), dense((2048, 2048), b), None, None)
    assert [workspaces(choose(problem, H100, kernel)) for kernel in ("dmma", "sliced")] == [copies, []]
    assert choose(problem, H100).kernel in ("dmma", "sliced")


def test_no_specialist_copies_more_than_twice_the_inputs():
    problem, _ = describe(dense((100_000, 2048), I8), dense((2048, 256), F64), None, None)
    assert not choose(problem, H100).copies and choose(problem, H100, "sliced").copies


def test_a_small_one_needs_no_copy():
    assert not workspaces(choose(describe(dense((8, 8), I8), dense((8, 8), F16), None, None)[0], H100))


@pytest.mark.parametrize(
    ("kernel", "a_type", "b_type", "out_type", "layout"),
    [
        kernel_case("register_tile", I8, F16, F32, "TN", usual=True),
        kernel_case("wgmma", BF16, E5M2, F32, "NS"),
        kernel_case("wgmma", F16, BF16, F32, "RT"),
        kernel_case("wgmma", F32, C64, C64, "NN"),
        kernel_case("tcgen05", U8, BF16, BF16, "NT"),
        kernel_case("mma", F16, BOOL, F16, "TT"),
        kernel_case("mma", E4M3, I8, F32, "NT"),
        kernel_case("mma_turing", F16, E4M3, F32, "SR"),
        kernel_case("dmma", F32, F64, F64, "NT"),
        kernel_case("dmma", I32, F32, F64, "TN"),
        kernel_case("dmma", C64, F64, C128, "NN"),
    ],
    ids=str,
)
def test_each_pair_of_types(kernel, a_type, b_type, out_type, layout):
    for stacks, (m, n, k) in (((), ()), (131, 37, 70)), (((2, 1), (3,)), (5, 1, 9)), (((3,), ()), (1, 8, 1)):
        a = fenced(integers((*stacks[0], m, k), a_type, 1), layout[0])
        b = fenced(integers((*stacks[1], k, n), b_type, 2), layout[1])
        check(a, b, fenced(poison((*np.broadcast_shapes(*stacks), m, n), out_type)), kernel=kernel)


@pytest.mark.wide
@pytest.mark.parametrize("wider", [F16, BF16], ids=str)
@pytest.mark.parametrize("narrow", [I8, U8, E4M3, E5M2], ids=str)
def test_every_8_bit_number_is_converted_exactly(narrow, wider):
    numbers, out = np.arange(256, dtype=U8).view(narrow)[:, None], fenced(poison((256, 1), F32))
    on_device(fenced(numbers), fenced(np.ones((1, 1), wider)), out, kernel="mma")
    np.testing.assert_array_equal(wide(out), wide(numbers))


@pytest.mark.wide
@pytest.mark.hopper
def test_groups():
    a, b = fenced(integers((70, 40), BF16), "T"), fenced(integers((2, 40, 24), I8))
    check_fused(a, b, fenced(poison((70, 24), BF16)), fenced(np.array([3, 21, 67], I32)), kernel="wgmma")


@pytest.mark.wide
def test_a_plan_lists_the_conversion():
    a, b = placed(fenced(integers((16, 16), I8))), placed(fenced(integers((16, 16), F16)))
    assert "a converted to float16" in str(ng.plan(a, b, kernel="mma"))
