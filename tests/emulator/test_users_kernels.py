"""Ordinary `@cuda.jit` kernels, which must do the same in the emulator as on a GPU."""

import math

import numpy as np
import pytest
from numba import cuda
from support import F16, F32, integers, launch, poison

from numbagemm import isa

pytestmark = pytest.mark.filterwarnings("ignore:.*(Grid size|Host array used)")
TABLE = np.array([2, 3, 5, 7], np.int16)


def test_a_tiled_product_on_a_grid_of_two_axes():
    @cuda.jit(device=True)
    def element(array, row, col):
        return array[row, col] if row < array.shape[0] and col < array.shape[1] else 0

    @cuda.jit
    def kernel(a, b, out):
        left, right = cuda.shared.array((8, 8), np.float32), cuda.shared.array((8, 8), np.float32)
        (col, row), x, y, total = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y, 0.0
        for k in range(0, a.shape[1], 8):
            left[y, x], right[y, x] = element(a, row, k + x), element(b, k + y, col)
            cuda.syncthreads()
            for i in range(8):
                total += left[y, i] * right[i, x]
            cuda.syncthreads()
        if row < out.shape[0] and col < out.shape[1]:
            out[row, col] = total

    a, b, out = integers((13, 21), F32), integers((18, 21), F32).T, poison((13, 18), F32)
    launch(kernel, (3, 2), (8, 8), a, b, out)
    np.testing.assert_array_equal(out, a @ b)


def test_each_kind_of_argument():
    @cuda.jit
    def kernel(out, flag, small, pair, number, nested):
        out[0], out[1], out[2], out[3] = flag, small, pair[0] + pair[1], number
        out[4] = nested[0][1] + nested[1]

    out = poison((5,), np.complex128)
    launch(kernel, 1, 1, out, True, np.int8(-3), (2**40, F32.type(0.5)), 1 - 2j, (np.arange(3), 7))
    assert out.tolist() == [1, -3, 2**40 + 0.5, 1 - 2j, 8]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_math_library(dtype):
    @cuda.jit
    def kernel(values, out):
        x, row = values[cuda.grid(1)], out[cuda.grid(1)]
        row[0], row[1], row[2], row[3] = math.exp(x), math.log(x), math.tanh(x), math.erf(x)
        row[4], row[5], row[6], row[7] = math.sin(x * 2**20), x**x, math.atan2(x, 2), math.sqrt(x)
        row[8], row[9], row[10], row[11] = math.floor(x), x % 0.75, math.lgamma(x), math.hypot(x, x)

    values, out = np.linspace(0.1, 9, 64, dtype=dtype), poison((64, 12), dtype)
    launch(kernel, 2, 32, values, out)
    first = [math.exp, math.log, math.tanh, math.erf, lambda x: math.sin(x * 2**20), lambda x: x**x]
    rest = [lambda x: math.atan2(x, 2), math.sqrt, math.floor, lambda x: x % 0.75, math.lgamma, lambda x: x * 2**0.5]
    expected = [[function(x) for function in first + rest] for x in values.tolist()]
    np.testing.assert_allclose(out, expected, rtol=8 * np.finfo(dtype).eps, atol=8 * np.finfo(dtype).eps)


def test_float16_arithmetic():
    @cuda.jit
    def kernel(x, out):
        i = cuda.grid(1)
        out[i] = x[i] * x[i] + x[i] if x[i] > x[0] else -x[i]

    x, out = integers((32,), F16), poison((32,), F16)
    launch(kernel, 1, 32, x, out)
    np.testing.assert_array_equal(out, np.where(x > x[0], x * x + x, -x))


def test_atomics_and_dynamic_shared_local_and_constant_memory():
    @cuda.jit
    def kernel(values, counts, largest):
        bins, own, thread = cuda.shared.array(0, np.int32), cuda.local.array(4, np.int32), cuda.threadIdx.x
        if thread < len(bins):
            bins[thread] = 0
        for i in range(4):
            own[i] = cuda.const.array_like(TABLE)[i]
        cuda.syncthreads()
        cuda.atomic.add(bins, own[values[cuda.grid(1)] % 4], 1)
        cuda.atomic.max(largest, 0, values[cuda.grid(1)])
        cuda.syncthreads()
        if thread < len(bins):
            cuda.atomic.add(counts, thread, bins[thread])

    values, counts, largest = np.random.default_rng(0).integers(99, size=300), np.zeros(8), np.zeros(1, F32)
    launch(kernel, 3, 100, values, counts, largest, shared_bytes=32)
    assert counts.tolist() == np.bincount(TABLE[values % 4]).tolist() and largest == values.max()


def test_warps_that_diverge_and_meet_again():
    @cuda.jit
    def kernel(out):
        thread = cuda.threadIdx.x
        steps, n = 0, thread + 1
        while n > 1:
            steps, n = steps + 1, 3 * n + 1 if n % 2 else n // 2
        out[thread, 0], out[thread, 1] = steps, cuda.match_any_sync(0xFFFFFFFF, steps)
        for distance in 16, 8, 4, 2, 1:
            steps += cuda.shfl_xor_sync(0xFFFFFFFF, steps, distance)
        out[thread, 2], out[thread, 3] = steps, cuda.syncthreads_count(np.int32(thread % 3 == 0))

    def collatz(n):
        return 0 if n == 1 else 1 + collatz(3 * n + 1 if n % 2 else n // 2)

    launch(kernel, 1, 64, out := poison((64, 4), np.uint32))
    warps = np.reshape([collatz(n + 1) for n in range(64)], (2, 32))
    assert out.tolist() == [[x, (warp == x) @ 2 ** np.arange(32), warp.sum(), 22] for warp in warps for x in warp]


@pytest.mark.hopper
def test_our_ptx_routines():
    @cuda.jit
    def kernel(out):
        lane = cuda.threadIdx.x
        barrier = isa.conversions.shared_address(cuda.shared.array(1, np.uint64).ctypes.data)
        if isa.barriers.elect():
            isa.barriers.init(barrier, 32)
        cuda.syncthreads()
        out[lane] = isa.conversions.pack(np.float32(lane), np.float32(isa.barriers.uniform(lane + 5)), "f16")
        isa.barriers.arrive(barrier)
        isa.barriers.wait(barrier, 0)

    launch(kernel, 1, 32, out := np.zeros(32, np.uint32))
    assert out.view(np.float16).reshape(32, 2).tolist() == [[lane, 5] for lane in range(32)]
