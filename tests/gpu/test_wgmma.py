import functools
import itertools

import numpy as np
import pytest
from support import BF16, F16, F32, LAYOUTS, check, fenced, integers, on_gpu, operands, poison, upload, wide

import numbagemm as ng
from numbagemm.kernels.wgmma import CONFIGS, Config

pytestmark = [pytest.mark.gpu, pytest.mark.hopper]
run = functools.partial(on_gpu, kernel="wgmma")

EDGES = [(1, 8, 1), (2, 16, 8), (63, 72, 63), (129, 264, 65), (257, 120, 333), (384, 512, 640)]
# Neither rows nor columns of the result end on 16 bytes, so TMA cannot store them.
ODD = [(1, 1, 1), (2, 9, 8), (63, 65, 63), (129, 257, 65), (2101, 4203, 70)]
# More tiles than SMs, with fewer and with more steps along K than a tile has chunks to store.
PERSISTENT = [(2100, 4200, 70), (2900, 2504, 520)]
UNUSUAL = [
    Config(128, 128, 1, persistent=False),
    Config(128, 256, 2, (1, 2)),
    Config(128, 176, 5, (2, 1)),
    Config(64, 16, 3, (2, 1)),
    Config(64, 256, 5, (1, 2)),
]


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("config", [*CONFIGS, *UNUSUAL], ids=str)
def test_every_config_and_layout(config, layout):
    for shape in EDGES + PERSISTENT:
        check(*operands(*shape, layout=layout), run, config=config)


@pytest.mark.parametrize("config", CONFIGS, ids=str)
def test_every_config_with_float32_results_and_c(config):
    for m, n, k in EDGES + PERSISTENT:
        c = fenced(integers((m, n), F32, 3))
        check(*operands(m, n, k, F16, F32, "NT"), run, config=config, alpha=0.5, beta=-2, c=c)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("dtype", "out_dtype"), list(itertools.product([F16, BF16], [F16, BF16, F32])), ids=str)
def test_every_type_and_layout(dtype, out_dtype, layout):
    for shape in EDGES + PERSISTENT[:1]:
        check(*operands(*shape, dtype, out_dtype, layout), run, config=CONFIGS[0])


@pytest.mark.parametrize("layout", LAYOUTS)
def test_column_major_results(layout):
    for n, m, k in EDGES:
        check(*operands(m, n, k, layout=layout + "T"), run, config=CONFIGS[0])


@pytest.mark.parametrize("out_dtype", [F16, BF16, F32], ids=str)
@pytest.mark.parametrize("config", [CONFIGS[0], CONFIGS[-1]], ids=str)
def test_results_that_tma_cannot_store(config, out_dtype):
    for shape in ODD:
        check(*operands(*shape, BF16, out_dtype, "NT"), run, config=config)
    for order in "NTRS":
        a, b, out = operands(136, 264, 72, BF16, out_dtype, "NT", stacks=((2,), ()))
        out = fenced(integers(out.shape, out_dtype, 3), order, shift=1)
        check(a, b, out, run, config=config, beta=2)


@pytest.mark.parametrize("axis", range(3))
@pytest.mark.parametrize("size", [1, 7, 8, 4097, 16383, 16384])
def test_one_long_or_short_axis(axis, size):
    shape = [200, 136, 72]
    shape[axis] = size
    check(*operands(*shape, layout="NT"), run)


@pytest.mark.parametrize("stacks", [((5,), (5,)), ((7,), ()), ((), (3,)), ((2, 1), (3,)), ((2, 1, 4), (3, 1))], ids=str)
def test_stacks_in_one_launch(stacks):
    for layout in "NT", "TN":
        check(*operands(304, 272, 100, layout=layout, stacks=stacks), run, config=CONFIGS[0])


def test_vectors():
    vector, matrix = fenced(integers((200,), BF16)), fenced(integers((200, 200), BF16))
    check(vector, matrix, fenced(poison((200,), BF16)), run)
    check(matrix, vector, fenced(poison((200,), BF16)), run)
    check(vector, vector, fenced(poison((), BF16)), run)


@pytest.mark.parametrize("c_shape", [(2, 304, 272), (272,), (304, 1), (2, 1, 1), ()], ids=str)
@pytest.mark.parametrize("layout", ["NNN", "NNT"])
def test_c_broadcasts_with_any_strides(c_shape, layout):
    for order in "NTRS" if c_shape else "N":
        c = fenced(integers(c_shape, BF16, 3), order, shift=1)
        check(*operands(304, 272, 100, layout=layout, stacks=((2,), ())), run, config=CONFIGS[0], c=c, alpha=-2)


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


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_random_numbers_are_summed_in_float32_the_same_way_each_time(dtype):
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(dtype) for shape in ((520, 8192), (8192, 776)))
    on_device = ng.to_device(a), ng.to_device(b)
    results = [ng.to_host(ng.matmul(*on_device, out_dtype=F32, kernel="wgmma")) for _ in range(20)]
    exact = wide(a) @ wide(b)
    assert np.linalg.norm(results[0] - exact) < 2e-5 * np.linalg.norm(exact)
    assert all(np.array_equal(result, results[0]) for result in results)


def test_each_call_sees_the_one_before():
    """A grid may start before the previous one ends."""
    values = integers((2048, 2048), BF16)
    shift = ng.to_device(np.roll(np.eye(2048, dtype=BF16), 1, axis=0))
    here, there = ng.to_device(values), ng.to_device(poison(values.shape, BF16))
    for _ in range(300):
        here, there = ng.matmul(shift, here, there, kernel="wgmma"), here
    np.testing.assert_array_equal(wide(ng.to_host(here)), wide(np.roll(values, 300, axis=0)))


@pytest.mark.parametrize("shifted", range(2))
def test_a_misaligned_array_is_refused_by_name_and_right_by_default(shifted):
    arrays = list(operands(26, 40, 64, F16))
    arrays[shifted] = fenced(arrays[shifted], shift=1)
    with pytest.raises(ValueError, match=f"cannot address {'ab'[shifted]}: .* 16-byte boundary"):
        ng.matmul(*(upload(array)[0] for array in arrays), kernel="wgmma")
    check(*arrays)
