"""`spectral.contract` and the device function, against `einsum`."""

import itertools

import numpy as np
import pytest
from numba import cuda
from spectral_cases import EINSUM, assert_close, maker, results, run
from support import GPU, launch, sweep

import numbagemm as ng
from numbagemm.spectral import Config, contraction

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.filterwarnings("ignore:.*Grid size")]
FLAGS = list(itertools.product([False, True], repeat=2))  # transpose, accumulate


def check(d, u, axis, transpose=False, accumulate=False, order=None, **options):
    expected = EINSUM.contract(d.T if transpose else d, u, axis)
    out = results(expected.shape, order)
    if accumulate:
        out[...] = maker(seed=1)(out.shape)
        expected += out
    flags = {"transpose": transpose, "accumulate": accumulate}
    assert_close(run("contract", out, d=d, u=u, axis=axis, **flags, **options), expected)


def with_a_tail(n):
    return 512 // n**3 + 1 + 2 * (n > 6)


@pytest.mark.parametrize(
    ("n", "axis", "flags", "warps"), sweep(range(2, 17), (1, 2, 3), FLAGS, (8, 2, 4), usual=8), ids=str
)
def test_every_order_axis_flag_and_warp_count(n, axis, flags, warps):
    make = maker()
    check(make((n, n)), make((with_a_tail(n), n, n, n)), axis, *flags, config=Config(warps))


@pytest.mark.parametrize(("n", "axis", "flags", "warps"), sweep((2, 4), (1, 2, 3), FLAGS, (8, 2, 4), usual=8), ids=str)
def test_packed_elements_keep_their_nan_and_infinity_to_themselves(n, axis, flags, warps):
    make = maker()
    d, u, config = make((n, n)), make((with_a_tail(n), n, n, n)), Config(warps, packed=True)
    check(d, u, axis, *flags, config=config)
    u[1], u[4, 0, 1, 1], u[-1, 1, 0, 1] = np.nan, np.inf, np.nan
    check(d, u, axis, *flags, config=config)


@pytest.mark.parametrize(
    ("sizes", "axes"), sweep([(8, 12), (8, 10), (3, 16)], [(3, 2, 1), (2,), (1,)], usual=(1,)), ids=str
)
def test_dealiasing_there_and_back(sizes, axes):
    make, (n, m) = maker(), sizes
    d, shape = make((m, n)), [5, n, n, n]
    for transpose, axis in itertools.product([False, True], axes):
        check(d, make(shape), axis, transpose)
        shape[axis] = n if transpose else m


@pytest.mark.parametrize(("order", "axis"), sweep("RST", (1, 2, 3)))
def test_any_strides(order, axis):
    make = maker(order)
    check(make((6, 5)), make((7, 5, 5, 5)), axis, accumulate=True, order=order)


@pytest.mark.parametrize("elements", [0, 1, pytest.param(100_003, marks=pytest.mark.wide)])
@pytest.mark.parametrize("n", [2, 8] if GPU else [2])
def test_element_counts_and_a_new_result(n, elements):
    make = maker()
    d, u = make((n, n)), make((elements, n, n, n))
    result = ng.spectral.contract(d, u, 1)
    assert type(result) is np.ndarray
    assert_close(result, EINSUM.contract(d, u, 1))


def test_in_place_and_a_result_on_the_host():
    make = maker()
    d, u = make((4, 4)), make((20, 4, 4, 4))
    expected, array = u + EINSUM.contract(d, u, 2), ng.to_device(u)
    for x in array, u:
        assert ng.spectral.contract(d, x, 2, x, accumulate=True) is x
        assert_close(ng.to_host(x), expected)


def test_a_users_operator_in_padded_shared_memory():
    """The second derivative along j, added to a dealiased field."""
    config = Config(2)
    along_j = contraction((2, 5, 5, 5), 2, config)
    back = contraction((2, 5, 5, 5), 2, config, rows=7, transpose=True, accumulate=True)

    @cuda.jit
    def kernel(d, wide, u, out):
        first = 2 * cuda.blockIdx.x
        own = u[first : first + 2]
        cube = cuda.shared.array((2, 5, 6, 7), np.float64)[: len(own)]
        along_j(d, own, cube)
        cuda.syncthreads()
        along_j(d, cube, cube)
        cuda.syncthreads()
        back(wide, cube, out[first : first + 2])

    make = maker("N")
    d, wide, u, out = make((5, 5)), make((5, 7)), make((5, 5, 5, 5)), make((5, 5, 7, 5))
    expected = out + EINSUM.contract(wide.T @ d @ d, u, 2)
    launch(kernel, 3, 64, d, wide, u, out)
    assert_close(out, expected)
    with ng.emulate() as gpu, pytest.raises(RuntimeError, match="pass_arrays_that_fit"):
        gpu.launch(kernel, 3, 64, d, wide, u, make((5, 5, 6, 5)))
