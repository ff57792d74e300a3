"""The plain kernel's own source, run by Numba's simulator. Needs NUMBA_ENABLE_CUDASIM=1."""

import numpy as np
import pytest
from fusion_cases import check_fused, random_options
from numba import cuda
from numba.cuda.cudadrv.devicearray import FakeCUDAArray
from simt_cases import SimtCases
from support import BF16, F16, assert_equal, fenced, integers, operands, some, wide

import numbagemm as ng
from numbagemm.kernels.simt import Config

pytestmark = pytest.mark.filterwarnings("ignore:overflow encountered")  # integers wrap, as on a GPU
A, B = integers((8, 16), F16, 1), integers((16, 8), F16, 2)


def simulate(a, b, out, c=None, config=Config(16), **options):  # noqa: B008
    ng.matmul(*map(FakeCUDAArray, (a, b, out)), c=None if c is None else FakeCUDAArray(c), config=config, **options)


@pytest.fixture
def run():
    return simulate


class TestInTheSimulator(SimtCases):
    pass


def test_the_result_is_of_the_kind_of_a():
    result = ng.matmul(cuda.to_device(A), cuda.to_device(B), stream=cuda.stream())
    assert isinstance(result, FakeCUDAArray)
    assert_equal(result.copy_to_host(), A @ B)
    assert type(ng.matmul(A, cuda.to_device(B))) is np.ndarray


def test_transfers_plans_and_overlap():
    square = integers((8, 8), BF16)
    x = ng.to_device(square)
    plan = ng.plan(x, x, x)
    assert isinstance(x, FakeCUDAArray) and "simt on Numba's simulator" in str(plan)
    assert_equal(plan(x, x, x), wide(square) @ wide(square))
    assert_equal(square, integers((8, 8), BF16))


@pytest.mark.parametrize("seed", some(range(6), 0, 1))
def test_fused_and_grouped_products(seed):
    stack, offsets = ((), None) if seed % 2 else ((2,), fenced(np.array([1, 3, 7])))
    a, b, out = operands(8, 9, 130, F16, stacks=((), stack))
    check_fused(a, b, out[0] if stack else out, offsets, config=Config(16), **random_options(seed, stack, 8, 9, 130))


def test_what_needs_ptx_says_so():
    with pytest.raises(ValueError, match="it is built on PTX, which Numba's simulator cannot run"):
        ng.matmul(cuda.to_device(A), cuda.to_device(B), kernel="wgmma")
    for action in ng.emulate, lambda: ng.plan(A, B).ptx:
        with pytest.raises(RuntimeError, match="NUMBA_ENABLE_CUDASIM=1; unset it"):
            action()


def test_a_large_product_is_refused():
    with pytest.raises(ValueError, match=r"too large for Numba's simulator, which takes up to 256\*\*3"):
        ng.matmul(np.ones((257, 256)), np.ones((256, 256)))


def test_integers_stay_so_only_if_the_epilogue_returns_them():
    a = np.full((1, 2), 3, np.int64)
    results = [ng.matmul(a, a.T, config=Config(16), epilogue=f) for f in (lambda t: t % 7, lambda t: t / 4)]
    assert [(x.dtype, x.item()) for x in results] == [(np.int64, 4), (np.float64, 4.5)]


@pytest.mark.parametrize("n", [5, 34])
def test_a_hermitian_product_is_mirrored(n):
    x = integers((n, 3), np.complex128)
    assert_equal(ng.matmul(x, x.T, conj_a=True, config=Config(16)), x.conj() @ x.T)
