"""`conj_a` and `conj_b`, on every kernel and through every pass."""

import itertools
import pickle

import numpy as np
import pytest
from support import C64, C128, F32, F64, GPU, assert_equal, fenced, integers, on_device, operands, placed, poison, some

import numbagemm as ng
from numbagemm.kernels import fp64, simt, sm80, sm90

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]

BOTH_WAYS = [(True, False), (False, True), (True, True)]
WAYS = [
    (C64, simt.Config(16), "full"),
    (C128, fp64.CONFIGS[-1], "full"),
    (C64, sm90.PIECES_CONFIGS[-1], "full"),
    (C64, sm90.SPLIT_PIECES_CONFIGS[-1], "full"),
    (C64, sm90.Config(64, 32, 16, split=8, swap=True), "fast"),
    (C64, sm80.PIECES_CONFIGS[-1], "full"),
    (C128, None, "full"),
]


def check(a, b, out, conjugates, **options):
    on_device(a, b, out, conj_a=conjugates[0], conj_b=conjugates[1], **options)
    a, b = (x.astype(C128).conj() if wanted else x.astype(C128) for x, wanted in zip((a, b), conjugates, strict=True))
    np.testing.assert_array_equal(out, a @ b)


@pytest.mark.parametrize(
    ("dtype", "config", "precision", "conjugates"),
    some([(*way, conjugates) for way, conjugates in itertools.product(WAYS, BOTH_WAYS)], 0, 3, 4),
    ids=str,
)
def test_every_kernel(dtype, config, precision, conjugates):
    shapes = [(19, 21, 30, "NNN"), (9, 6, 600, "NNT")]  # of which the second is transposed, and has its K split
    for *shape, layout in [*shapes, (700, 500, 300, "TTN")] if GPU else shapes[: 1 + (conjugates != BOTH_WAYS[0])]:
        check(*operands(*shape, dtype, layout=layout), conjugates, config=config, precision=precision)


@pytest.mark.wide
@pytest.mark.parametrize("kernel", [None, "dmma", "simt"])
@pytest.mark.parametrize("types", [(F64, C128), (C128, F32), (C64, C128)], ids=str)
def test_mixed_types(types, kernel):
    a, b = fenced(integers((2, 17, 20), types[0], 1)), fenced(integers((20, 9), types[1], 2))
    for conjugates in BOTH_WAYS:
        check(a, b, fenced(poison((2, 17, 9), C128)), conjugates, kernel=kernel)


@pytest.mark.wide
@pytest.mark.parametrize("shapes", [((300,), (300,)), ((70, 300), (300,)), ((300,), (300, 70)), ((600, 3, 3),) * 2])
def test_vectors_and_small_stacks(shapes):
    a, b = (integers(shape, C64, seed) for seed, shape in enumerate(shapes))
    assert_equal(ng.matmul(a, b, conj_a=True), a.conj() @ b)
    assert_equal(ng.matmul(a, b, conj_b=True), a @ b.conj())


@pytest.mark.wide
def test_groups():
    a, b = integers((7, 5), C64), integers((2, 5, 3), C64)
    expected = np.concatenate([a[:4] @ b[0].conj(), a[4:] @ b[1].conj()])
    assert_equal(ng.grouped_matmul(a, b, [0, 4, 7], conj_b=True), expected)


def test_a_plan_keeps_its_conjugates_and_copies_nothing_for_them():
    a, b = integers((9, 12), C64, 1), integers((12, 5), C64, 2)
    plan = pickle.loads(pickle.dumps(ng.plan(placed(a), placed(b), conj_a=True, config=simt.Config(16))))
    assert "copies     none" in str(plan)
    assert_equal(plan(a, b), a.conj() @ b)


def test_real_operands_take_the_same_kernel():
    a, b, _ = map(placed, operands(8, 8, 8, F32))
    plans = ng.plan(a, b, kernel="simt"), ng.plan(a, b, conj_a=True, conj_b=True, kernel="simt")
    assert plans[0].ptx == plans[1].ptx


def test_a_bad_flag_is_named():
    with pytest.raises(TypeError, match="conj_b='yes'"):
        ng.matmul(*operands(2, 2, 2, C64), conj_b="yes")
