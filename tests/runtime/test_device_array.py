"""`@`, `.mT` and the views of the arrays that `to_device` and the products give."""

import gc
import operator
import weakref
from types import SimpleNamespace

import numpy as np
import pytest
from cuda.bindings.driver import CUdeviceptr
from numba import cuda
from support import BF16, F32, assert_equal, integers, wide

import numbagemm as ng
from numbagemm.runtime import dlpack, gpu
from numbagemm.runtime.libraries.device_array import DeviceArray, adopted
from numbagemm.runtime.libraries.numba_arrays import Numba
from numbagemm.runtime.memory import host_view

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size")
A, B, SQUARE, STACK = (integers(shape, F32) for shape in [(12, 8), (8, 20), (8, 8), (3, 6, 8)])
VIEWS = {
    "mT": lambda x: x.mT,
    "mT twice": lambda x: x.mT.mT,
    "mT of a matrix": lambda x: x[1].mT,
    "mT of a slice": lambda x: x[1:, 2:5, ::2].mT,
    "a matrix of mT": lambda x: x.mT[2],
    "a slice of mT": lambda x: x.mT[::2, 1:, 3],
    "reversed, and cut": lambda x: x[:, ::-1][:, 1:4].mT,
    "reshaped": lambda x: x.reshape(-1, 4).mT,
    "mT reshaped": lambda x: x.mT.reshape((3, 2, 4, 6)),
    "in Fortran's order": lambda x: x[0].mT.reshape(4, 12, order="F"),
    "raveled": lambda x: x.ravel(),
    "squeezed": lambda x: x[1:2].mT.squeeze(),
    "of another type": lambda x: x.view(np.int32).mT,
}
EACH_VIEW = pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)


def bare(array):
    return SimpleNamespace(__cuda_array_interface__=array.__cuda_array_interface__, owner=array)


@pytest.mark.usefixtures("device")
class TestOperators:
    def test_they_run_our_product(self, runs):
        a, b = ng.to_device(A), ng.to_device(B)
        results = a @ b, a @ B, A @ b
        assert list(map(type, results)) == [type(a), type(a), np.ndarray] and len(runs) == 3
        for result in results:
            assert_equal(result, A @ B)

    def test_results_and_transposes_multiply_too(self):
        a, b = ng.to_device(A), ng.to_device(B)
        assert_equal((a @ b)[2:] @ b.mT, (A @ B)[2:] @ B.T)

    def test_in_place(self, runs):
        a = before = ng.to_device(A)
        a @= ng.to_device(SQUARE)
        assert a is before and len(runs) == 1
        assert_equal(a, A @ SQUARE)

    @pytest.mark.parametrize("shape", [(8,), (8, 1), (8, 20), (2, 8, 8)], ids=str)
    def test_in_place_keeps_the_shape(self, shape):
        a = ng.to_device(SQUARE)
        with pytest.raises(ValueError, match="shape"):
            a @= ng.to_device(integers(shape, F32))
        assert_equal(a, SQUARE)

    def test_in_place_keeps_integers(self):
        a = ng.to_device(SQUARE.astype(np.int32))
        with pytest.raises(TypeError, match="int32"):
            a @= SQUARE
        assert_equal(a, SQUARE)

    def test_what_is_no_array_gets_its_turn(self):
        class Other:
            def __rmatmul__(self, _):
                return "its own"

        a = ng.to_device(A)
        assert a @ Other() == operator.imatmul(a, Other()) == "its own"
        for pair in (a, 2), (2, a), (a, None), (a, B.tolist()):
            with pytest.raises(TypeError, match="unsupported operand"):
                operator.matmul(*pair)

    def test_a_tensor_on_either_side(self, torch):
        a, b = ng.to_device(A), ng.to_device(B)
        left, right = (torch.tensor(x, device="cpu" if isinstance(a, np.ndarray) else "cuda") for x in (A, B))
        assert type(left @ b) is torch.Tensor and type(a @ right) is type(a)
        assert_equal(left @ b, A @ B)
        assert_equal(a @ right, A @ B)


def test_outside_emulate_its_arrays_are_numpys(runs):
    with ng.emulate():
        a, b = ng.to_device(A), ng.to_device(B)
    assert type(a @ b) is np.ndarray
    assert_equal(a @ b, A @ B)
    a @= SQUARE
    assert_equal(a, A @ SQUARE)
    assert not runs


class TestOverHostMemory:
    """Numba's arrays only describe their memory, so these need no GPU."""

    @pytest.fixture(autouse=True)
    def no_driver(self, monkeypatch):
        monkeypatch.setattr(gpu, "count", lambda: 1)
        monkeypatch.setattr(DeviceArray, "__getitem__", DeviceArray._do_getitem)  # which asks for no context
        monkeypatch.setattr(DeviceArray, "copy_to_host", lambda self: self.gpu_data.owner.copy())

    @staticmethod
    def plain(host):
        memory = cuda.cudadrv.driver.MemoryPointer(None, CUdeviceptr(host.ctypes.data), host.nbytes, host)
        return cuda.devicearray.DeviceNDArray(host.shape, host.strides, host.dtype, gpu_data=memory)

    @EACH_VIEW
    def test_a_view_is_numpys(self, view):
        ours, expected = view(ng.to_device(self.plain(STACK))), host_view(view(STACK), 0)
        assert type(ours) is DeviceArray and Numba().view(ours) == expected
        assert dlpack.read("x", ours.__dlpack__())[0] == expected and ours.__dlpack_device__() == (dlpack.CUDA, 0)
        assert ours.flags == {name: view(STACK).flags[name] for name in ours.flags}

    @EACH_VIEW
    def test_a_view_keeps_its_stream_and_its_memory_and_is_in_no_cycle(self, view):
        host, stream = STACK.copy(), object()
        ours, memory = view(adopted(self.plain(host)).bind(stream)), weakref.ref(host)
        del host
        assert ours.stream is stream and memory() is not None
        del ours
        assert memory() is None

    def test_numbas_own_array_and_class_are_not_changed(self):
        plain = self.plain(A)
        before, ours = vars(plain).copy(), ng.to_device(plain)
        assert vars(plain) == before and not any(hasattr(plain, x) for x in ("mT", "__matmul__", "__dlpack__"))
        assert all(getattr(ours, name) == value for name, value in before.items())
        assert ours._numba_type_ is plain._numba_type_ and ng.to_device(ours) is ours

    def test_what_is_no_view_is_refused(self):
        a = adopted(self.plain(A))
        with pytest.raises(ValueError, match=r"\.mT swaps the last two axes, and the array has the shape \(8,\)"):
            _ = a[0].mT
        with pytest.raises(ValueError, match="copy"):
            a.mT.reshape(-1)
        with pytest.raises(IndexError):
            a[12]
        for index in [0, 1], np.ones(12, bool), (0, None):
            with pytest.raises(TypeError, match="cannot index a Numba array; use integers and slices"):
                a[index]

    def test_one_element_reshapes_to_no_axes(self):
        one = adopted(self.plain(A))[2:3, 4]
        assert Numba().view(one.reshape()) == host_view(A[2, 4, ...], 0)

    def test_numpy_hands_over_its_products(self, monkeypatch):
        calls, plain, host = [], self.plain(SQUARE), SQUARE.copy()
        monkeypatch.setattr(DeviceArray, "_product", lambda a, b, out=None: calls.append((id(a), id(b), id(out))))
        ours = adopted(plain)
        _ = host @ ours, plain @ ours, operator.imatmul(host, ours), np.matmul(ours, host, out=plain)
        expected = (host, ours, None), (plain, ours, None), (host, ours, host), (ours, host, plain)
        assert calls == [tuple(map(id, each)) for each in expected]
        with pytest.raises(TypeError, match="matmul"):
            np.matmul(host, ours, dtype=np.float64)

    def test_numpys_other_functions_take_a_host_copy(self):
        ours, host = adopted(self.plain(A)), A.copy()
        host += ours
        assert (host - ours == ours).all() and np.sum(ours) == A.sum() and np.allclose(np.abs(ours), abs(A))
        for write in lambda: np.negative(A, out=ours), lambda: np.add.at(ours, 0, 1):
            with pytest.raises(TypeError):
                write()


@pytest.mark.gpu
class TestOnTheGpu:
    def test_other_arrays_on_either_side(self, cupy, jax):
        a, b = ng.to_device(A), ng.to_device(B)
        for other in cuda.to_device(B), cupy.asarray(B), jax.numpy.asarray(B), bare(b):
            assert type(a @ other) is DeviceArray
            assert_equal(a @ other, A @ B)
        for other in cuda.to_device(A), jax.numpy.asarray(A), bare(a):
            assert_equal(other @ b, A @ B)

    def test_cupys_arithmetic_still_takes_them(self, cupy):
        assert_equal(cupy.asarray(A) + ng.to_device(A), 2 * A)
        assert_equal(ng.to_device(A) + cupy.asarray(A), 2 * A)

    def test_a_numpy_array_in_place(self):
        host = before = A.copy()
        host @= ng.to_device(SQUARE)
        assert host is before
        assert_equal(host, A @ SQUARE)

    @EACH_VIEW
    def test_a_view_reaches_the_host(self, view):
        ours, expected = view(ng.to_device(STACK)), view(STACK)
        assert_equal(ours, expected)
        assert ours[(1,) * ours.ndim] == expected[(1,) * ours.ndim]
        if min(ours.strides) > 0:  # else Numba refuses
            assert_equal(ours.copy_to_host(), expected)

    @pytest.mark.parametrize("name", ["mT", "mT of a matrix", "mT of a slice", "a matrix of mT"])
    def test_other_libraries_take_a_view(self, name, cupy, torch):
        ours, expected = VIEWS[name](ng.to_device(STACK)), VIEWS[name](STACK)
        for take in cupy.asarray, cupy.from_dlpack, torch.from_dlpack:
            assert_equal(take(ours), expected)
        assert_equal(torch.from_dlpack(VIEWS[name](ng.to_device(STACK.astype(BF16)))), expected)

    @pytest.mark.parametrize("name", ["mT of a matrix", "a matrix of mT", "a slice of mT"])
    def test_a_users_kernel_takes_a_view(self, name):
        @cuda.jit
        def number(x):
            x[cuda.blockIdx.x, cuda.threadIdx.x] = 100 * cuda.blockIdx.x + cuda.threadIdx.x

        ours, expected = ng.to_device(STACK), STACK.copy()
        rows, cols = VIEWS[name](expected).shape
        number[rows, cols](VIEWS[name](ours))
        VIEWS[name](expected)[...] = 100 * np.arange(rows)[:, None] + np.arange(cols)
        assert_equal(ours, expected)

    def test_assignment_through_a_view(self):
        ours, expected = ng.to_device(STACK), STACK.copy()
        for x in ours, expected:
            x.mT[1] = integers((8, 6), F32)
            x.mT[2, ::-1, 3] = np.arange(8, dtype=F32)
            x[0, ::-1][1:3] = np.arange(8, dtype=F32)
            x.mT[0, 7, 5] = F32.type(9)
        assert_equal(ours, expected)

    def test_stacks_empty_arrays_and_copies(self):
        stack = ng.to_device(STACK)
        assert_equal(stack.mT @ stack, wide(STACK).mT @ wide(STACK))
        assert_equal(stack[:, :0].mT @ stack[:, :0], np.zeros((3, 8, 8)))
        assert_equal(stack[0].T @ stack[0].T.mT, STACK[0].T @ STACK[0])
        assert [type(x) for x in stack.ravel().split(100)] == [DeviceArray] * 2

    def test_mt_keeps_the_stream_and_the_memory_of_a_result(self):
        stream = cuda.stream()
        a, b = cuda.to_device(A, stream), cuda.to_device(B, stream)
        transposed = ng.matmul(a, b).mT
        gc.collect()
        for _ in range(600):  # which would reuse the memory, were it free
            ng.matmul(a, b, alpha=2)
        assert transposed.stream is stream
        assert_equal(transposed, (A @ B).T)
