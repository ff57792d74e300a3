"""CuPy, PyTorch and other exporters: their arrays, streams and graphs."""

import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.core import Device
from support import BF16, F16, integers, poison, wide

import numbagemm as ng

pytestmark = pytest.mark.gpu
A, B = integers((48, 64), F16, 1), integers((64, 40), F16, 2)
SPIN_CYCLES = 200_000_000  # about 100 ms


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float8_e4m3fn"])
def test_tensors(torch, dtype):
    a, w = (torch.tensor(x, device="cuda").to(getattr(torch, dtype)) for x in (A, B.T.copy()))
    result = ng.matmul(a, torch.nn.Parameter(w).T, out_dtype=torch.float32)
    assert type(result) is torch.Tensor and result.dtype == torch.float32
    np.testing.assert_array_equal(result.cpu(), A @ B)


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


def test_a_repeated_call_with_cupy_arrays_sets_amax_afresh(cupy):
    a, b, out, gate = map(cupy.asarray, (A, B, A @ B, np.ones(40, BF16)))
    amax, options = cupy.zeros(1, "f4"), {"epilogue": lambda x, at, gate: x * gate[at.col], "epilogue_args": (gate,)}
    for scale in 1, 0.5, 0.25:
        gate.set(np.full(40, scale, BF16))
        ng.matmul(a, b, out, amax=amax, **options)
        assert amax.item() == scale * abs(A @ B).max()
    ng.tune(ng.matmul, a, a.T.astype("f4"), amax=amax)
    assert amax.item() == 0.25 * abs(A @ B).max()


def test_cupy_arrays_are_quantized(cupy):
    values, scales = ng.quantize(cupy.asarray(A).T, "float8_e4m3fn", (None, 1))
    assert type(values) is type(scales) is cupy.ndarray and values.flags.f_contiguous
    np.testing.assert_allclose(wide(ng.to_host(values)) * scales.get(), A.T, rtol=1 / 16)


def test_a_lazy_conjugate(torch):
    values = integers((5, 5), np.complex64)
    x, out = torch.tensor(values, device="cuda"), torch.empty(5, 5, dtype=torch.complex64, device="cuda")
    ng.matmul(x.T, x, out)
    np.testing.assert_array_equal(ng.matmul(x.mH, x, out).cpu(), values.conj().T @ values)


def test_a_host_tensor_is_refused(torch):
    with pytest.raises(TypeError, match=r"b is a .* on cpu"):
        ng.matmul(A, torch.tensor(B))


@pytest.mark.parametrize("dtype", [F16, BF16], ids=str)
def test_cupy_arrays(cupy, dtype):
    a, b = cupy.asarray(A.astype(dtype)), cupy.asarray(B.astype(dtype))
    for rows in slice(None), slice(None, None, -2):
        result = ng.matmul(a[rows], b)
        assert type(result) is cupy.ndarray and result.dtype == dtype
        np.testing.assert_array_equal(wide(result.get()), A[rows] @ B)


def test_a_mix_of_libraries(torch, cupy):
    out = torch.empty(48, 40, device="cuda")
    assert ng.matmul(cupy.asarray(A), ng.to_device(B), out, c=np.ones(40)) is out
    np.testing.assert_array_equal(out.cpu(), A @ B + 1)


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
