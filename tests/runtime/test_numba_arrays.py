"""Numba's device arrays and streams."""

import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numba import cuda
from support import F16, F32, assert_equal, integers, poison

import numbagemm as ng
from numbagemm.runtime import gpu, pools

pytestmark = pytest.mark.gpu
A, B = integers((48, 64), F16, 1), integers((64, 40), F16, 2)


def test_gpu_arrays_are_refused_in_the_emulator_even_by_a_repeated_call():
    a, b, out = map(ng.to_device, (A, B, poison((48, 40), F16)))
    ng.matmul(a, b, out)
    with ng.emulate():
        with pytest.raises(TypeError, match=r"out is on a GPU.*pass `to_host\(out\)`"):
            ng.matmul(a, b, out)
        assert_equal(ng.matmul(ng.to_host(a), ng.to_host(b)), A @ B)
    assert_equal(ng.matmul(a, b, out), A @ B)


def test_the_result_is_an_ordinary_numba_array():
    result = ng.matmul(cuda.to_device(A), cuda.to_device(B))
    rows = result[8:16]
    assert isinstance(result, type(cuda.to_device(A))) and cuda.is_cuda_array(result) and result.dtype == F16
    del result
    gc.collect()
    ng.matmul(cuda.to_device(A + 1), cuda.to_device(B))  # would reuse the memory, were it free
    np.testing.assert_array_equal(rows.copy_to_host(), (A @ B)[8:16])


@pytest.mark.parametrize("cut", [np.s_[8:], np.s_[::2], np.s_[::-1], np.s_[5:30:3, ::-1], np.s_[7]], ids=str)
def test_numbas_own_slices(cut):
    assert_equal(ng.matmul(cuda.to_device(A)[cut], cuda.to_device(B)), A[cut] @ B)


def test_a_result_has_the_attributes_that_numba_would_give_it():
    result, like = ng.matmul(cuda.to_device(A), cuda.to_device(B)), cuda.to_device(A @ B)
    assert all(hasattr(result, name) for name in vars(like))
    for name in "ndim", "shape", "strides", "dtype", "size", "alloc_size", "nbytes", "stream", "flags":
        assert getattr(result, name) == getattr(like, name)
    np.testing.assert_array_equal(result.reshape(40, 48)[3:, 2].copy_to_host(), (A @ B).reshape(40, 48)[3:, 2])


@pytest.mark.parametrize("named", [False, True], ids=["default stream", "own streams"])
def test_threads_that_drop_most_results_keep_the_rest_whole(named):
    def work(step):
        stream = cuda.stream() if named else 0
        a, b = cuda.to_device(A + step, stream), cuda.to_device(B, stream)
        results = (ng.matmul(a[: 48 - i % 32], b) for i in range(3 * pools.MOST_DROPPED))
        return list(itertools.islice(results, 0, None, 7))

    with ThreadPoolExecutor(4) as pool:
        kept = list(pool.map(work, range(4)))
    cuda.synchronize()
    for step, results in enumerate(kept):
        for result in results:
            assert_equal(result, ((A + step) @ B)[: len(result)])


def test_a_result_takes_over_the_memory_of_one_of_about_its_size(monkeypatch):
    a, b = cuda.to_device(A), cuda.to_device(B)
    with gpu.get(0) as device:
        monkeypatch.setattr(device, "memory", pools.memory_of(device))
    dropped = {ng.matmul(a[:46], b).device_ctypes_pointer.value for _ in range(pools.MOST_DROPPED)}
    larger = ng.matmul(a, b)
    assert larger.device_ctypes_pointer.value in dropped
    assert len(device.memory._spares[larger.nbytes]) == len(dropped) - 1
    smaller = ng.matmul(a[:20], b)  # which frees one spare, and no more
    assert len(device.memory._spares[larger.nbytes]) == len(dropped) - 2
    assert_equal(larger, A @ B)
    assert_equal(smaller, A[:20] @ B)


def test_a_numba_stream_is_used_and_kept_alive():
    stream = cuda.stream()
    for result in ng.matmul(cuda.to_device(A, stream), B), ng.matmul(cuda.to_device(A), B, stream=stream):
        assert result.stream is stream
    result, reference = ng.matmul(result, np.eye(40, dtype=F16)), weakref.ref(stream)
    del stream
    gc.collect()
    assert result.stream is reference()
    assert_equal(result, A @ B)


@pytest.mark.parametrize("named", [False, True], ids=["the stream of b", "a named stream"])
def test_every_result_of_a_route_keeps_its_stream(named, runs):
    stream = cuda.stream()
    a, b = cuda.to_device(A), cuda.to_device(B, 0 if named else stream)
    for rows in 48, 48, 32:
        result = ng.matmul(a[:rows], b, stream=stream if named else None)
        assert result.stream is stream
        assert_equal(result, A[:rows] @ B)
    assert len(runs) == 1


def test_threads_need_no_context_of_their_own():
    a, b = ng.to_device(A), ng.to_device(B)
    outs = [ng.to_device(poison((48, 40), F16)) for _ in range(8)]
    ng.matmul(a, b, outs[0])
    with ThreadPoolExecutor(8) as pool:
        for result in pool.map(lambda out: ng.matmul(a, b, out), [*outs, None, None]):
            assert_equal(result, A @ B)


def test_running_out_of_memory_raises_and_the_next_call_works():
    column = ng.to_device(np.ones((2**20, 1), F32))
    with pytest.raises(MemoryError, match="out of memory"):
        ng.matmul(column, column, transpose_b=True)
    assert_equal(ng.matmul(A, B), A @ B)


def test_a_repeated_plan_keeps_its_own_numbers_and_refusals():
    a, b, out = map(ng.to_device, (A, B, poison((48, 40), F16)))
    plan = ng.plan(a, b, out, alpha=2)
    for values in [{}, {"alpha": 1.0}, {}, {"alpha": 3}, {}]:
        assert_equal(plan(a, b, out, **values), values.get("alpha", 2) * A @ B)
    with ng.emulate(), pytest.raises(TypeError, match="out is on a GPU"):
        plan(a, b, out)


@pytest.mark.parametrize("make", [cuda.managed_array, cuda.mapped_array])
def test_managed_and_mapped_arrays_are_used_in_place(make):
    a, b, out = (make(x.shape, F16) for x in (A, B, A @ B))
    a[...], b[...], out[...] = A, B, np.nan
    for rows in slice(None), slice(8, None, 2):
        assert "copies     none" in str(ng.plan(a[rows], b, out[rows]))
    assert ng.matmul(a, b, out) is out
    np.testing.assert_array_equal(np.asarray(out), A @ B)  # with no wait of ours
    assert ng.to_device(a).device_ctypes_pointer.value == a.ctypes.data
    result = ng.matmul(a[8:], b)
    assert cuda.is_cuda_array(result)
    assert_equal(result, A[8:] @ B)
    assert_equal(ng.matmul(a + a, b), 2 * A @ B)  # which is in ordinary memory, under the same class
