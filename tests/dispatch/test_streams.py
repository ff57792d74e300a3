"""The order of work among streams, and memory that must outlast it."""

import gc
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core import Device
from numba import cuda
from support import F16, F32, F64, assert_equal, chip_for, eventually, integers

import numbagemm as ng
from numbagemm.kernels.registry import KERNELS
from numbagemm.runtime import gpu, pools

pytestmark = pytest.mark.gpu
A, B = integers((48, 64), F16, 1), integers((64, 40), F16, 2)
SPIN_CYCLES = 200_000_000  # about 100 ms


def spin(torch, stream, times=5):
    """Gives an event for the end of it."""
    with torch.cuda.stream(stream):
        torch.cuda._sleep(times * SPIN_CYCLES)
        return stream.record_event()


@pytest.mark.parametrize("protocol", [["__cuda_array_interface__"], ["__dlpack__", "__dlpack_device__"]])
def test_other_exporters_and_their_streams(torch, cupy, protocol):
    a, b = cupy.zeros((256, 256), F16), ng.to_device(np.ones((256, 256), F16))
    ng.matmul(a, b), a.fill(0)  # compile now
    cupy.cuda.Device().synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream, torch.cuda.stream(torch.cuda.ExternalStream(stream.ptr)):
        torch.cuda._sleep(SPIN_CYCLES)
        a.fill(1)
        result = ng.matmul(SimpleNamespace(**{name: getattr(a, name) for name in protocol}), b)
    assert (result.copy_to_host() == 256).all()


@pytest.mark.parametrize("kind", ["current", "torch", "cupy", "core"])
def test_the_producers_stream_is_waited_for_and_the_host_is_not(torch, cupy, kind):
    a, b = (torch.full((256, 256), value, dtype=torch.float16, device="cuda") for value in (0, 1))
    Device().set_current()
    stream = {
        "current": None,
        "torch": torch.cuda.Stream(),
        "cupy": cupy.cuda.Stream(non_blocking=True),
        "core": Device().create_stream(),
    }[kind]
    producer = torch.cuda.Stream()
    with torch.cuda.stream(producer):
        ng.matmul(a, b, stream=stream)  # compile, and fill the allocator's pool
        torch.cuda.synchronize()
        torch.cuda._sleep(5 * SPIN_CYCLES)
        a.fill_(1)
        result = ng.matmul(a, b, stream=stream)
    assert not producer.query()
    torch.cuda.synchronize()
    assert (result == 256).all()


def test_a_cupy_result_on_another_stream(torch, cupy):
    stream = torch.cuda.Stream()
    result = ng.matmul(cupy.asarray(A), cupy.asarray(B), stream=stream)
    stream.synchronize()
    np.testing.assert_array_equal(result.get(), A @ B)


def test_an_exporters_stream_waits_for_the_product(torch, cupy):
    a, b, out = ng.to_device(A), ng.to_device(B), cupy.zeros((48, 40), F16)
    ng.matmul(a, b, cupy.empty_like(out)), out.copy(), cuda.synchronize()
    spin(torch, torch.cuda.default_stream())
    with cupy.cuda.Stream(non_blocking=True):
        ng.matmul(a, b, SimpleNamespace(__cuda_array_interface__=out.__cuda_array_interface__))
        np.testing.assert_array_equal(out.copy().get(), A @ B)


def test_a_repeated_call_still_waits_for_another_stream_and_is_waited_for(torch, cupy):
    a, b, out, stream = torch.tensor(A, device="cuda"), cupy.asarray(B), ng.to_device(A @ B), torch.cuda.Stream()
    b.fill(0), a.neg_(), torch.cuda.synchronize()
    with torch.cuda.stream(stream), cupy.cuda.Stream(non_blocking=True):
        for sign in 1, -1, 1:
            b.set(B), torch.cuda.synchronize()
            spin(torch, stream, 1)
            ng.matmul(a.neg_(), b, out)
            b.fill(0)
            assert_equal(out, sign * A @ B)


def test_two_libraries_on_two_streams_wait_for_each_other(torch, cupy):
    a, b = torch.tensor(A, device="cuda"), cupy.asarray(B)
    ng.matmul(a, b), b.fill(0), b.set(B), cuda.synchronize()
    spin(torch, stream := torch.cuda.Stream())
    with torch.cuda.stream(stream), cupy.cuda.Stream(non_blocking=True):
        result = ng.matmul(a, b)
        b.fill(0)
    cuda.synchronize()
    assert_equal(result, A @ B)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_a_consumer_of_dlpack_waits_for_the_product(request, torch, library):
    module, stream, a, b = request.getfixturevalue(library), torch.cuda.Stream(), ng.to_device(A), ng.to_device(B)
    take = getattr(module, "numpy", module).from_dlpack
    ng.to_host(take(ng.matmul(a, b, alpha=2, stream=stream)) + 1)
    spin(torch, stream)
    assert_equal(take(ng.matmul(a, b, alpha=3, stream=stream)) + 1, 3 * A @ B + 1)


def test_jax_is_waited_for_and_waits_and_its_temporaries_last(torch, jax):
    jnp, ones = jax.numpy, np.ones((2048, 2048), F16)
    slow = jax.jit(lambda x: jax.lax.fori_loop(0, 500, lambda _, y: y @ x / 2048, x))

    def product(value):
        result = ng.matmul(slow(jnp.asarray(ones)) * value, jnp.asarray(ones), out_dtype=F32)
        litter = [jnp.zeros_like(ones) + i for i in range(8)]  # would take the memory of the inputs
        return result + 1, litter

    jax.block_until_ready(product(1))
    assert (product(2)[0] == 4097).all()
    spin(torch, torch.cuda.default_stream(), 10)
    assert (product(3)[0] == 6145).all()


def test_a_jax_array_may_be_donated_after_the_call(torch, jax):
    clear, b = jax.jit(lambda x: x * 0, donate_argnums=0), jax.numpy.asarray(B)
    for times in 0, 5:
        a = jax.block_until_ready(jax.numpy.asarray(A) + 0)
        spin(torch, torch.cuda.default_stream(), times)
        result = ng.matmul(a, b)
        assert not clear(a).any()
        assert_equal(result, A @ B)
        assert not clear(result).any()


def test_a_result_that_is_bound_afresh_is_offered_on_its_new_stream(torch):
    a, b, first, second = ng.to_device(A), ng.to_device(B), torch.cuda.Stream(), torch.cuda.Stream()
    ng.matmul(a, b, alpha=2)
    result = ng.matmul(a, b, stream=first).bind(cuda.external_stream(second.cuda_stream))
    torch.cuda.synchronize()
    spin(torch, second)
    assert_equal(torch.from_dlpack(ng.matmul(a, b, result, alpha=2)), 2 * A @ B)


def test_a_dropped_result_is_not_held(torch):
    a, b = torch.tensor(A, device="cuda"), torch.tensor(B, device="cuda")
    spin(torch, stream := torch.cuda.Stream())
    reference = weakref.ref(ng.matmul(a, b, stream=stream))
    assert reference() is None


@pytest.mark.parametrize("way", ["stream", "exporter", "to_device"])
def test_an_input_lives_until_the_product_is_done_and_no_longer(torch, way):
    b, stream = ng.to_device(B), torch.cuda.Stream() if way == "stream" else torch.cuda.default_stream()
    a = torch.tensor(A, device="cuda")
    ng.matmul(a, b, stream=stream), torch.cuda.synchronize()
    if way != "stream":
        a = type("Exporter", (), {})()
        a.owner = ng.to_device(A)
        a.__cuda_array_interface__ = a.owner.__cuda_array_interface__
    gc.collect()
    gpu.get(0).reclaim()  # earlier tests' dropped results, which could make the product wait for the spin
    end, reference = spin(torch, stream, 20), weakref.ref(a)
    result = ng.matmul(ng.to_device(a) if way == "to_device" else a, b, stream=stream if way == "stream" else None)
    del a
    time.sleep(0.05)
    assert not end.query() and reference() is not None
    torch.cuda.synchronize()
    assert eventually(lambda: reference() is None)
    assert_equal(result, A @ B)


@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
@pytest.mark.parametrize("repeated", [False, True])
def test_an_input_may_be_dropped_when_the_named_stream_is_also_the_current_one(torch, cupy, library, repeated):
    module = cupy if library == "cupy" else torch
    make = cupy.asarray if library == "cupy" else lambda x: torch.tensor(x, device="cuda")
    stream, square = torch.cuda.Stream(), np.ones((64, 64), F16)
    a, b, out = map(make, (square, square, square))
    if library == "numba":
        a = ng.to_device(a)
    ng.matmul(make(square), b, out), module.full_like(b, 9), torch.cuda.synchronize()
    with torch.cuda.stream(stream), cupy.cuda.Stream.from_external(stream):
        for _ in range(repeated):
            ng.matmul(a, b, out, stream=stream), torch.cuda.synchronize()
        end = spin(torch, stream)
        ng.matmul(a, b, out, stream=stream)
    reference = weakref.ref(a)
    del a
    litter = [module.full_like(b, 9) for _ in range(8)]
    assert not end.query()
    torch.cuda.synchronize()
    assert (ng.to_host(out) == 64).all() and litter and eventually(lambda: reference() is None)


@pytest.mark.parametrize("threads", [False, True], ids=["alone", "beside a thread"])
@pytest.mark.parametrize("side", [64, 12_000], ids=["small", "large"])
def test_a_dropped_result_is_not_reused_while_another_stream_reads_it(torch, side, threads, monkeypatch):
    with gpu.get(0) as device:  # a new pool has no other free memory that it could prefer
        monkeypatch.setattr(device, "memory", pools.memory_of(device))
    a, stream, addresses = ng.to_device(np.ones((side, 8), F16)), torch.cuda.Stream(), set()
    with ThreadPoolExecutor(1) as pool:
        if threads:
            pool.submit(int).result()
        ng.matmul(a, a, transpose_b=True, alpha=3)
        result = ng.matmul(a, a, transpose_b=True, alpha=2)
        copy = torch.as_tensor(result, device="cuda").clone().zero_()
        torch.cuda.synchronize()
        spin(torch, stream)
        with torch.cuda.stream(stream):
            copy.copy_(torch.as_tensor(result, device="cuda"))
        del result
        for _ in range(3 * pools.MOST_DROPPED if side == 64 else 100):
            addresses.add(ng.matmul(a, a, transpose_b=True, alpha=3).device_ctypes_pointer.value)
        torch.cuda.synchronize()
    assert (copy == 16).all() and len(addresses) <= (2 * pools.MOST_DROPPED if side == 64 else 4)


def test_a_large_dropped_result_is_free_for_other_libraries(torch):
    column = ng.to_device(np.ones((2**15, 8), F16))
    result = ng.matmul(column, column, transpose_b=True)
    used = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_USED_MEM_CURRENT
    before = int(driver.cuMemPoolGetAttribute(gpu.get(0).memory._pool, used)[1])
    del result
    torch.cuda.synchronize()
    assert before - int(driver.cuMemPoolGetAttribute(gpu.get(0).memory._pool, used)[1]) >= 2**31


def test_a_pinned_input_is_read_after_the_copy_that_fills_it_and_before_the_call_returns(torch):
    pinned, b, stream = cuda.pinned_array(A.shape, F16), ng.to_device(B), cuda.stream()
    a, out = ng.to_device(A), ng.matmul(ng.to_device(A), b)
    pinned[...] = 0
    ng.matmul(pinned, b, out, stream=stream), cuda.synchronize()
    spin(torch, torch.cuda.default_stream())
    a.copy_to_host(pinned, stream=stream)
    ng.matmul(pinned, b, out, stream=stream)
    pinned[...] = 9
    cuda.synchronize()
    assert_equal(out, A @ B)


def test_an_exporter_that_hides_its_stream_may_use_its_arrays_at_once(torch, cupy):
    a, b, out = ng.to_device(A), ng.to_device(B), cupy.zeros((48, 40), F16)
    ng.matmul(a, b, cupy.empty_like(out)), out.copy(), cuda.synchronize()
    spin(torch, torch.cuda.default_stream())
    with cupy.cuda.Stream(non_blocking=True):
        ng.matmul(a, b, SimpleNamespace(__dlpack__=out.__dlpack__, __dlpack_device__=out.__dlpack_device__))
        np.testing.assert_array_equal(out.copy().get(), A @ B)


def test_a_large_numpy_input_does_not_block_the_host(torch):
    a, b = np.ones((8192, 2048), F16), ng.to_device(np.ones((2048, 64), F16))
    out = ng.matmul(ng.to_device(a), b)
    end = spin(torch, torch.cuda.default_stream(), 20)
    a[:] = 2
    ng.matmul(a, b, out)
    a[:] = 0
    assert not end.query() and (ng.to_host(out) == 4096).all()


@pytest.mark.parametrize("kernel", [pytest.param(name, marks=chip_for(name)) for name in KERNELS])
def test_results_do_not_vary_on_two_streams_at_once(torch, kernel):
    random, streams = np.random.default_rng(0), [torch.cuda.Stream() for _ in range(2)]
    shapes = [(4096, 16, 16)] * 2 if kernel == "stack" else [(16, 65536), (65536, 16)]
    dtype = F64 if kernel == "dmma" else F16
    a, b = (ng.to_device(random.standard_normal(shape).astype(dtype)) for shape in shapes)
    options = {"kernel": kernel, "out_dtype": np.promote_types(dtype, F32)}
    results = [ng.matmul(a, b, stream=streams[i % 2], **options) for i in range(100)]
    assert len({ng.to_host(result).tobytes() for result in results}) == 1
    np.testing.assert_allclose(ng.to_host(results[0]), ng.to_host(a).astype(F64) @ ng.to_host(b), atol=0.2)
