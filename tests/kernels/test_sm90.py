import functools

import numpy as np
import pytest
from support import (
    BF16,
    F16,
    F32,
    GPU,
    LAYOUTS,
    check,
    fenced,
    integers,
    on_device,
    operands,
    placed,
    poison,
    some,
    sweep,
    wide,
)
from wgmma_cases import ALL_CONFIGS, EDGES, PERSISTENT_IN_THE_EMULATOR, PERSISTENT_ON_A_GPU, UNGROUPED

import numbagemm as ng
from numbagemm.kernels.sm90 import CONFIGS

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]
run = functools.partial(on_device, kernel="wgmma")

PERSISTENT = PERSISTENT_ON_A_GPU if GPU else PERSISTENT_IN_THE_EMULATOR
# Neither rows nor columns of the result end on 16 bytes, so TMA cannot store them.
ODD = [(1, 1, 1), (2, 9, 8), (63, 65, 63), (129, 257, 65), (2101, 4203, 70) if GPU else (261, 515, 70)]


@pytest.mark.parametrize(("config", "layout"), sweep(ALL_CONFIGS + UNGROUPED, LAYOUTS, usual=(1, 18)), ids=str)
def test_every_config_and_layout(config, layout):
    for shape in EDGES + PERSISTENT:
        check(*operands(*shape, layout=layout), run, config=config)


@pytest.mark.parametrize("config", some(CONFIGS), ids=str)
def test_every_config_with_float32_results_and_c(config):
    for m, n, k in EDGES + PERSISTENT:
        c = fenced(integers((m, n), F32, 3))
        check(*operands(m, n, k, F16, F32, "NT"), run, config=config, alpha=0.5, beta=-2, c=c)


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "layout"), sweep([F16, BF16], [F16, BF16, F32], LAYOUTS, usual=(1,)), ids=str
)
def test_every_type_and_layout(dtype, out_dtype, layout):
    for shape in EDGES + PERSISTENT[:1]:
        check(*operands(*shape, dtype, out_dtype, layout), run, config=CONFIGS[0])


@pytest.mark.parametrize("layout", some(LAYOUTS, 0, 1))
def test_column_major_results(layout):
    for n, m, k in EDGES:
        check(*operands(m, n, k, layout=layout + "T"), run, config=CONFIGS[0])


@pytest.mark.parametrize(("config", "out_dtype"), sweep([CONFIGS[-1], CONFIGS[0]], [BF16, F32, F16], usual=1), ids=str)
def test_results_that_tma_cannot_store(config, out_dtype, pytestconfig):
    for shape in ODD:
        check(*operands(*shape, BF16, out_dtype, "NT"), run, config=config)
    for order in "NTRS" if config == CONFIGS[-1] or GPU or pytestconfig.getoption("wide") else "":
        a, b, out = operands(136, 264, 72, BF16, out_dtype, "NT", stacks=((2,), ()))
        out = fenced(integers(out.shape, out_dtype, 3), order, shift=1)
        check(a, b, out, run, config=config, beta=2)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("size", some([1, 7, 8, 1025, 4097, 16383, 16384]))
def test_one_long_or_short_axis(axis, size):
    shape = [200, 136, 72]
    shape[axis] = size
    check(*operands(*shape, layout="NT"), run)


@pytest.mark.parametrize(
    ("a", "b"), some([((5,), (5,)), ((7,), ()), ((), (3,)), ((2, 1), (3,)), ((2, 1, 4), (3, 1))]), ids=str
)
def test_stacks_in_one_launch(a, b):
    for layout in "NT", "TN":
        check(*operands(304, 272, 100, layout=layout, stacks=(a, b)), run, config=CONFIGS[0])


def test_vectors():
    vector, matrix = fenced(integers((200,), BF16)), fenced(integers((200, 200), BF16))
    check(vector, matrix, fenced(poison((200,), BF16)), run)
    check(matrix, vector, fenced(poison((200,), BF16)), run)
    check(vector, vector, fenced(poison((), BF16)), run)


@pytest.mark.parametrize(
    ("c_shape", "layout"), sweep([(2, 304, 272), (272,), (304, 1), (2, 1, 1), ()], ["NNN", "NNT"], usual=()), ids=str
)
def test_c_broadcasts_with_any_strides(c_shape, layout):
    for order in "NTRS" if c_shape else "N":
        c = fenced(integers(c_shape, BF16, 3), order, shift=1)
        check(*operands(304, 272, 100, layout=layout, stacks=((2,), ())), run, config=CONFIGS[0], c=c, alpha=-2)


@pytest.mark.wide
def test_adding_to_out():
    a, b, out = operands(*PERSISTENT[0])
    out[...] = integers(out.shape, BF16, 3)
    check(a, b, out, run, beta=3)


def test_alpha_alone_and_c_unread():
    check(*operands(129, 264, 65), run, alpha=0.25, beta=0, c=fenced(poison((129, 264), BF16)))


def test_nan_and_infinity_stay_where_they_belong():
    a, b, out = operands(32, 64, 33)
    a[2:], a[1, 0], b[0] = np.nan, np.inf, 1
    check(a, b, out, run)


@pytest.mark.parametrize("dtype", some([F16, BF16]), ids=str)
def test_random_numbers_are_summed_in_float32_the_same_way_each_time(dtype):
    random = np.random.default_rng(0)
    m, n, repeats = (520, 776, 20) if GPU else (64, 72, 2)
    a, b = (random.standard_normal(shape).astype(dtype) for shape in ((m, 8192), (8192, n)))
    arrays = ng.to_device(a), ng.to_device(b)
    results = [ng.to_host(ng.matmul(*arrays, out_dtype=F32, kernel="wgmma")) for _ in range(repeats)]
    exact = wide(a) @ wide(b)
    assert np.linalg.norm(results[0] - exact) < 2e-5 * np.linalg.norm(exact)
    assert all(np.array_equal(result, results[0]) for result in results)


@pytest.mark.gpu
def test_each_call_sees_the_one_before():
    """A grid may start before the previous one ends."""
    values = integers((2048, 2048), BF16)
    shift = ng.to_device(np.roll(np.eye(2048, dtype=BF16), 1, axis=0))
    here, there = ng.to_device(values), ng.to_device(poison(values.shape, BF16))
    for _ in range(300):
        here, there = ng.matmul(shift, here, there, kernel="wgmma"), here
    np.testing.assert_array_equal(wide(ng.to_host(here)), wide(np.roll(values, 300, axis=0)))


@pytest.mark.wide
@pytest.mark.parametrize(("shifted", "order"), sweep(range(2), "NTRS"))
def test_only_the_operand_that_tma_cannot_address_is_repacked(shifted, order):
    for shape in (130, 136, 72), (1, 8, 7), (67, 72, 1), (259, 264, 333):
        arrays = list(operands(*shape, layout="NT", stacks=((2,), (2,))))
        arrays[shifted] = fenced(arrays[shifted], order, shift=1)
        plan = ng.plan(*map(placed, arrays), config=CONFIGS[-1])
        assert f"copies     {'ab'[shifted]} repacked to be aligned\n" in str(plan)
        check(*arrays, config=CONFIGS[-1])


@pytest.mark.parametrize("layout", some(LAYOUTS, 1))
def test_dense_arrays_of_odd_sizes(layout):
    for m, n, k in ODD[2:]:
        a = integers((m, k | 1), BF16) if layout[0] == "N" else integers((k | 1, m), BF16).T
        b = integers((k | 1, n), BF16, 1) if layout[1] == "N" else integers((n, k | 1), BF16, 1).T
        check(a, b, poison((m, n), BF16), run, config=CONFIGS[-1])
