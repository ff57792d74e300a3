"""Calls inside CUDA graphs."""

import contextlib
import gc
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver
from cuda.core import Device
from numba import cuda
from support import E4M3, F16, F32, assert_equal, eventually, integers, poison, python, wide

import numbagemm as ng
from numbagemm.runtime.status import checked

pytestmark = pytest.mark.gpu
A, B = integers((48, 64), F16, 1), integers((64, 40), F16, 2)


class Graph:
    """Through the driver, with none of the allowances that PyTorch makes."""

    def __init__(self):
        self.stream = cuda.stream()
        self.handle = int(self.stream.handle)

    @contextlib.contextmanager
    def capture(self):
        gc.collect()
        cuda.synchronize()
        with cuda.defer_cleanup():
            modes = driver.CUstreamCaptureMode  # a thread of JAX's own breaks any long capture in the global one
            mode = (
                modes.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
                if "jax" in sys.modules
                else modes.CU_STREAM_CAPTURE_MODE_GLOBAL
            )
            checked(driver.cuStreamBeginCapture(self.handle, mode))
            try:
                yield self.stream
            finally:
                graph = checked(driver.cuStreamEndCapture(self.handle))
        self.ready = checked(driver.cuGraphInstantiate(graph, 0))
        checked(driver.cuGraphDestroy(graph))

    def replay(self):
        checked(driver.cuGraphLaunch(self.ready, self.handle))
        self.stream.synchronize()


def test_a_graph_quantizes_and_multiplies_tensors_and_sets_amax_afresh(torch):
    x, w = (torch.tensor(values, device="cuda") for values in (A, B.T.copy()))
    amax, offsets = torch.zeros(1, device="cuda"), torch.tensor([0, 48], device="cuda")

    def layer():
        (a, scale_a), (b, scale_b) = ng.quantize(x, torch.float8_e4m3fn), ng.quantize(w.T, "float8_e5m2", (None, 1))
        assert (a.stride(), b.stride(), scale_b.shape) == ((64, 1), (1, 64), (1, 40))
        result = ng.grouped_matmul(a, b[None], offsets, scale_a=scale_a, scale_b=scale_b, amax=amax, out_dtype="f4")
        return result, (a.double() * scale_a) @ (b.double() * scale_b)

    layer()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result, exact = layer()
    for _ in range(2):
        x /= 2
        graph.replay()
        torch.testing.assert_close(result.double(), exact, rtol=0, atol=1e-3 * amax.item())
        assert amax == result.abs().max() > 0


def test_a_graph_keeps_its_own_tensor_maps(torch):
    a, b = torch.tensor(np.stack([A, A]), device="cuda"), torch.tensor(B, device="cuda")
    out, graph = ng.matmul(a, b), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        ng.matmul(a[0], b, out[0])
        second = ng.matmul(a[1], b)
    others = torch.zeros(1200, 48, 64, dtype=torch.float16, device="cuda")
    for other in others:
        ng.matmul(other, b, out[1])
    a[0] *= 2
    a[1] *= -1
    graph.replay()
    np.testing.assert_array_equal(out[0].cpu(), 2 * A @ B)
    np.testing.assert_array_equal(second.cpu(), -A @ B)


def test_a_split_and_an_operator_replay_in_a_graph(torch, cupy):
    a, u = (torch.tensor(integers(shape, np.float64), device="cuda") for shape in [(65536, 16), (9, 4, 4, 4)])
    d, graph = a[:4, :4], torch.cuda.CUDAGraph()
    gram, out = ng.matmul(a.T, a), ng.spectral.contract(d, u, 3)
    assert type(out) is torch.Tensor and type(ng.spectral.contract(d, cupy.asarray(u), 3)) is cupy.ndarray
    with torch.cuda.graph(graph):
        ng.matmul(a.T, a, gram)
        ng.spectral.contract(d, u, 3, out)
    for _ in range(2):
        a *= 2
        graph.replay()
        assert torch.equal(gram, a.T @ a) and torch.equal(out, u @ d.T)


def test_a_result_may_be_dropped_during_a_capture(torch):
    a, b = ng.to_device(A), ng.to_device(B)
    out, earlier, graph = ng.matmul(a, b), ng.matmul(a, b), torch.cuda.CUDAGraph()
    reference = weakref.ref(earlier)
    with torch.cuda.graph(graph):
        del earlier
        assert reference() is None
        ng.matmul(a, b, out, stream=torch.cuda.current_stream())
    out.copy_to_device(poison(out.shape, F16))
    graph.replay()
    np.testing.assert_array_equal(ng.to_host(out), A @ B)


def test_new_results_and_scratch_memory_are_the_graphs_own():
    a, b = (ng.to_device(x.astype(E4M3)) for x in (A, B))  # `b` is repacked
    square, graph = ng.to_device(np.eye(40, dtype=F32)), Graph()
    with graph.capture() as stream:
        result = ng.matmul(ng.matmul(a, b, out_dtype=F32, stream=stream), square, stream=stream)
    for sign in 1, -1, 1:
        others = [ng.matmul(a, b, out_dtype=F32, stream=stream) for _ in range(1000)]
        a.copy_to_device(ng.to_device((sign * A).astype(E4M3)))
        graph.replay()
        assert_equal(result, sign * A @ B)
    assert_equal(others[0], -A @ B)


def test_a_repeated_call_takes_its_scratch_memory_anew_in_and_out_of_graphs():
    a, b, out = map(ng.to_device, (A.astype(F32), B.astype(F32), poison((48, 40), F32)))
    graph = Graph()
    with graph.capture() as stream:
        for _ in range(3):
            ng.matmul(a, b, out, kernel="mma", stream=stream)
    for sign in 1, -1:
        a.copy_to_device(sign * A.astype(F32))
        for call in graph.replay, lambda: ng.matmul(a, b, out, kernel="mma", stream=stream):
            out.copy_to_device(poison(out.shape, F32))
            call()
            cuda.synchronize()
            assert_equal(out, sign * A @ B)


def test_a_graph_keeps_a_numpy_input_as_long_as_it_lives():
    a, b, out, bias, graph = *map(ng.to_device, (A, B, poison((48, 40), F16))), np.ones(40, F16), Graph()
    reference = weakref.ref(bias)
    with graph.capture() as stream:
        ng.matmul(a, b, out, bias=bias, stream=stream)
        with pytest.raises(TypeError, match=r"a is a NumPy array, which a graph cannot give back"):
            ng.matmul(A, b, stream=stream)
    del bias
    assert not eventually(lambda: reference() is None, 0.3)
    graph.replay()
    assert_equal(out, A @ B + 1)
    checked(driver.cuGraphExecDestroy(graph.ready))
    assert eventually(lambda: reference() is None)


@pytest.mark.parametrize("own_stream", [False, True])
def test_a_result_may_be_dropped_while_its_stream_is_barred(own_stream):
    a, b, out, graph = *map(ng.to_device, (A, B, poison((48, 40), F16))), Graph()
    earlier = ng.matmul(a, b, stream=graph.stream if own_stream else None)
    with graph.capture() as stream:
        del earlier
        ng.matmul(a, b, out, stream=stream)
    graph.replay()
    assert_equal(out, A @ B)


def test_a_named_stream_joins_the_graph_of_the_arrays_own(torch):
    a, b = torch.tensor(A, device="cuda"), torch.tensor(B, device="cuda")
    side, out = torch.cuda.Stream(), ng.matmul(a, b)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        ng.matmul(2 * a, b, out, stream=side)
        torch.cuda.current_stream().wait_stream(side)
    a *= -1
    graph.replay()
    assert_equal(out, -2 * A @ B)


@pytest.mark.parametrize("library", ["numba", "cupy"])
def test_other_arrays_join_pytorchs_capture(torch, cupy, library):
    make = ng.to_device if library == "numba" else cupy.asarray
    a, b, out, planned, u = map(make, (A, B, A @ B, A @ B, np.ones((1, 2, 2, 2))))
    d, contracted, plan = make(np.eye(2)), make(np.ones((1, 2, 2, 2))), ng.plan(a, b, out)

    def calls():
        ng.matmul(a, b, out), plan(a, b, planned), ng.spectral.contract(d, u, 3, contracted)

    calls(), calls()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        calls()
        new = ng.matmul(ng.to_device(a), b)
    for scale in 2, -1:
        ng.to_device(a).copy_to_device(scale * A), ng.to_device(u).copy_to_device(np.full(u.shape, float(scale)))
        torch.cuda._sleep(100_000_000)
        graph.replay()
        for result in new, out, planned:
            assert_equal(result, scale * A @ B)
        assert (ng.to_host(contracted) == scale).all()
    ng.to_device(a).copy_to_device(A)
    calls()
    assert_equal(out, A @ B)


def test_numba_arrays_join_cupys_capture(cupy):
    a, b, out = map(ng.to_device, (A, B, A @ B))
    ng.matmul(a, b, out), cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        ng.matmul(a, b, out)
        graph = stream.end_capture()
    a.copy_to_device(-A)
    graph.launch()
    assert_equal(out, -A @ B)


def test_results_may_be_dropped_while_another_thread_captures(torch):
    x, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
    a, b = ng.to_device(A), ng.to_device(B)
    ng.matmul(a, b), x + 1
    with ThreadPoolExecutor(1) as pool, torch.cuda.graph(graph, capture_error_mode="thread_local"):
        y = x + 1
        pool.submit(lambda: [ng.matmul(a, b).shape for _ in range(50)]).result()
    graph.replay()
    assert (y == 2).all()


def test_results_may_be_dropped_while_a_daemon_captures(torch):
    x, graph, meeting, made = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph(), threading.Barrier(2, timeout=30), []

    def capture():
        with torch.cuda.graph(graph, capture_error_mode="thread_local"):
            made.append(x + 1)
            meeting.wait(), meeting.wait()

    a, b = ng.to_device(A), ng.to_device(B)
    ng.matmul(a, b), x + 1
    (thread := threading.Thread(target=capture, daemon=True)).start(), meeting.wait()
    for _ in range(50):
        ng.matmul(a, b)
    meeting.wait(), thread.join()
    graph.replay()
    assert (made[0] == 2).all()


@pytest.mark.parametrize("rows", [12_000, 24_000])
def test_a_large_result_may_be_dropped_during_a_capture_that_we_cannot_see(rows):
    Device().set_current()
    column, stream = ng.to_device(np.ones((rows, 8), F16)), Device().create_stream()
    result, handle = ng.matmul(column, column, transpose_b=True), int(stream.handle)
    checked(driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL))
    del result
    assert driver.cuStreamEndCapture(handle)[0] == driver.CUresult.CUDA_SUCCESS


@pytest.mark.parametrize("way", ["torch", "driver"])
def test_a_large_result_may_be_replaced_during_a_capture(torch, way):
    Device().set_current()
    column, stream = ng.to_device(np.ones((12_000, 8), F16)), Device().create_stream()
    result = ng.matmul(column, column, transpose_b=True)
    cuda.synchronize()
    if way == "torch":
        with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
            del result
            result = ng.matmul(column, column, transpose_b=True)
        graph.replay()
    else:
        handle = int(stream.handle)
        checked(driver.cuStreamBeginCapture(handle, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL))
        result = ng.matmul(column, column, transpose_b=True, stream=stream)
        ready = checked(driver.cuGraphInstantiate(checked(driver.cuStreamEndCapture(handle)), 0))
        checked(driver.cuGraphLaunch(ready, handle))
    assert (ng.to_host(result[-8:]) == 8).all()


def positive(x):
    if x < 0:
        raise ValueError("a negative sum")
    return x


def test_an_exception_in_a_graph_comes_from_the_next_call():
    a, b, out, graph = *map(ng.to_device, (abs(A), abs(B), A @ B)), Graph()
    with graph.capture() as stream:
        ng.matmul(a, b, out, epilogue=positive, stream=stream)
    graph.replay()
    assert_equal(out, abs(A) @ abs(B))
    a.copy_to_device(-abs(A))
    graph.replay()
    with pytest.raises(ValueError, match="a negative sum"):
        ng.matmul(a, b, out)
    assert_equal(ng.matmul(a, b, out), -abs(A) @ abs(B))


def test_with_no_memory_pools():
    script = """
import time, numpy as np, torch
from cuda.bindings import driver
driver.cuMemPoolCreate = driver.cuMemAllocFromPoolAsync = lambda *_: (driver.CUresult.CUDA_ERROR_NOT_SUPPORTED, None)
import numbagemm as ng
host = np.ones((2048, 2048), "f4")
a = ng.to_device(host)
print(ng.matmul(host, a).min(), "pieces" in str(ng.plan(a, a)))
for _ in range(100):
    result = ng.matmul(ng.matmul(a, a), a)
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    result = ng.matmul(ng.matmul(a, a), a)
time.sleep(1)
a.copy_to_device(2 * host)
litter = [ng.matmul(a, a) for _ in range(4)]
graph.replay()
print(ng.to_host(result).min() / 2048**2, ng.to_host(litter[0]).max() / 2048)
"""
    run = python("-c", script)
    assert (run.stdout, run.returncode) == ("2048.0 True\n8.0 4.0\n", 0), run.stderr


def test_cupys_graphs(cupy):
    a, b = cupy.asarray(A), cupy.asarray(B)
    cuda.synchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        stream.begin_capture()
        result = ng.matmul(a, b)
        graph = stream.end_capture()
        for _ in range(2):
            a *= -1
            graph.launch()
            assert_equal(result, wide(a.get()) @ B)


def test_the_first_call_of_a_process_can_be_captured():
    script = """
import torch, numbagemm as ng
a = torch.ones(16, 65536, dtype=torch.float64, device="cuda")
with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
    result = ng.matmul(a, a.T)
graph.replay()
print(result.min().item())
"""
    run = python("-c", script)
    assert (run.stdout, run.returncode) == ("65536.0\n", 0), run.stderr
