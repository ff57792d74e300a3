"""Inputs that broke other GEMM libraries, on each kernel that can meet them.

The large ones are in `gpu/test_large.py`, those of streams and graphs beside it, those of FP8 in `test_bytes.py`, and
those of the cache in `test_cache.py`.
"""

import functools

import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from support import (
    BF16,
    F16,
    F32,
    F64,
    GPU,
    assert_equal,
    check,
    fenced,
    integers,
    kernel_case,
    on_device,
    operands,
    placed,
    poison,
    some,
    wide,
)

import numbagemm as ng
from numbagemm.kernels.registry import KERNELS
from numbagemm.runtime import devices

pytestmark = pytest.mark.usefixtures("device")
NEED_TMA = ("wgmma", "tcgen05")  # which cannot describe an empty axis
SPECIALISTS = tuple(name for name, kernel in KERNELS.items() if kernel.competes)  # which leave it to other kernels


def kernels(but=()):
    """The default, and with `--wide` or a GPU each by name."""
    named = (kernel_case(name) for name in KERNELS if name not in but)
    return pytest.mark.parametrize("kernel", [None, *named])


def typed(kernel, dtype=F16):
    return F64 if kernel == "dmma" else dtype


def filled(shape, dtype, value=1, **how):
    return fenced(np.full(shape, value, dtype), **how)


@kernels()
@pytest.mark.parametrize("shifted", some(["a", "b", "bias", "out"], 3))
def test_misaligned_pointers(kernel, shifted):
    dtype = typed(kernel, F32 if kernel == "sliced" else F16)  # which takes no misaligned 16-bit operand
    n, k = (40, 160) if kernel == "stack" else (5120 if GPU else 40, 2560)
    a, w, bias, out = (
        filled(shape, dtype, value, shift=name == shifted)
        for name, shape, value in [("a", (26, k), 1), ("b", (n, k), 1), ("bias", n, 2), ("out", (26, n), np.nan)]
    )
    on_device(a, w.T, out, bias=bias, kernel=kernel)
    assert (out == k + 2).all()


@kernels()
@pytest.mark.parametrize("order", ["C", pytest.param("F", marks=pytest.mark.wide)])
def test_an_odd_leading_dimension(kernel, order):
    a, b = np.ones((1, 107), typed(kernel)), np.ones((107, 105), typed(kernel), order)
    assert_equal(ng.matmul(ng.to_device(a), ng.to_device(b), kernel=kernel), np.full((1, 105), 107))


@kernels()
def test_a_single_row_and_column_may_have_any_stride(kernel):
    a, b = filled((16,), typed(kernel, F16 if kernel else F64)), filled((16,), typed(kernel, F16 if kernel else F64), 2)
    row, column = as_strided(a, (1, 16), (3 * a.itemsize, a.itemsize)), b.reshape(16, 1)
    assert_equal(ng.matmul(placed(row), placed(column), kernel=kernel), np.full((1, 1), 32))


@kernels(but=NEED_TMA + SPECIALISTS)
def test_with_no_k_the_bias_and_epilogue_still_apply(kernel):
    a, b, out = operands(2, 3, 0, typed(kernel), stacks=((3,), (3,)))
    on_device(a, b, out, bias=fenced(np.array([-1, 0, 2], F32)), epilogue="relu", kernel=kernel)
    assert_equal(out, np.broadcast_to([0, 0, 2], (3, 2, 3)))


@kernels(but=NEED_TMA)
def test_an_empty_result_launches_nothing(kernel, monkeypatch):
    monkeypatch.setattr(type(devices.current()), "load", None)
    a, b = (ng.to_device(np.ones(shape, typed(kernel))) for shape in [(5, 0, 7), (5, 7, 9)])
    assert ng.matmul(a, b, kernel=kernel).shape == (5, 0, 9)


@kernels()
@pytest.mark.parametrize("k", [40, pytest.param(8192, marks=pytest.mark.wide)])  # at which dmma splits K
def test_beta_zero_never_reads_c(kernel, k):
    a, b, out = operands(33, 24, min(k, 256) if kernel == "stack" else k, typed(kernel))
    check(a, b, out, c=fenced(poison(out.shape, out.dtype)), beta=0, kernel=kernel)
    check(a, b, out, beta=0, kernel=kernel)


@kernels()
def test_out_may_be_both_inputs(kernel):
    size = (999 if kernel in (None, "dmma") else 1000) if GPU and kernel != "stack" else 72
    a = placed(filled((2, size, size), typed(kernel, F16 if kernel else F64)))
    assert ng.matmul(a, a, out=a, kernel=kernel) is a
    assert (ng.to_host(a) == size).all()


@kernels()
def test_a_broadcast_is_not_copied(kernel):
    dtype = typed(kernel, F16 if kernel else F32)
    a, b = np.broadcast_to(filled((1, 32, 32), dtype), (32, 32, 32)), filled((32, 32, 32), dtype)
    check(a, b, fenced(poison((32, 32, 32), dtype)), kernel=kernel)
    assert "copies     none" in str(ng.plan(placed(a), placed(b), kernel=kernel))


@kernels()
@pytest.mark.parametrize("axis", [0, *(pytest.param(axis, marks=pytest.mark.wide) for axis in (1, 2))])
def test_out_may_have_a_stride_of_zero(kernel, axis):
    """Its elements then share memory, so the inputs must give them all one value."""
    a, b = filled((3, 24, 40), typed(kernel)), filled((3, 40, 16), typed(kernel))
    own = fenced(poison([1 if i == axis else extent for i, extent in enumerate((3, 24, 16))], a.dtype))
    strides = [0 if i == axis else stride for i, stride in enumerate(own.strides)]
    result = ng.matmul(placed(a), placed(b), placed(as_strided(own, (3, 24, 16), strides)), kernel=kernel)
    assert (ng.to_host(result) == 40).all()


@kernels()
@pytest.mark.parametrize("place", [fenced, pytest.param(np.array, marks=pytest.mark.wide)])
def test_the_tail_of_k_reads_no_neighbour(kernel, place):
    a = np.full((32, 33), np.nan, typed(kernel, BF16))
    a[0] = 1
    a, b = place(a), filled((33, 64), a.dtype)
    check(a, b, fenced(poison((32, 64), a.dtype)), kernel=kernel)


@kernels()
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
def test_nan_and_infinity_appear_where_numpy_has_them(kernel):
    a, b, out = operands(33, 24, 41, typed(kernel))
    a[32, 40], a[1, 0], a[2, 7], b[40, 23], b[3, 5] = np.inf, -np.inf, np.nan, np.inf, np.nan
    a[4], b[:, 6] = 60000, 60000  # whose sums overflow float16
    check(a, b, out, functools.partial(on_device, kernel=kernel))


@pytest.mark.parametrize("inputs", [F32, pytest.param(np.complex64, marks=pytest.mark.wide)])
def test_a_complex_infinity_makes_no_nan_of_its_own(inputs):
    a, b = np.array([[np.inf], [1]], inputs), np.array([[1 + 1j if inputs != F32 else 1]], inputs)
    c = np.array([[1], [np.inf]], np.complex64)
    expected = (a[:, :1] * b + c).view(F32)
    np.testing.assert_array_equal(ng.matmul(a, b, c=c, out_dtype=np.complex64).view(F32), expected)
    assert not np.isnan(expected).any()


@pytest.mark.parametrize("size", [46, pytest.param(2048, marks=pytest.mark.gpu)])
def test_float32_keeps_every_bit(size):
    values = np.arange(size * size, dtype=F32).reshape(size, size)
    np.testing.assert_array_equal(ng.matmul(np.eye(size, dtype=F32), values), values)


def test_fields_of_packed_records_are_copied_in_and_out():
    def field(values):
        records = fenced(poison((*values.shape[:-1], values.shape[-1] * 5), np.uint8))
        view = records.view([("gap", "u1"), ("value", F32)])["value"]
        view[...] = values
        return view

    a, b = field(integers((9, 7), F32, 1)), np.broadcast_to(field(integers((7, 5), F32, 2)[::-1])[::-1], (2, 7, 5))
    check(a, b, field(poison((2, 9, 5), F32)))
    check(a, b, field(integers((2, 9, 5), F32, 3)), beta=2)
    assert_equal(ng.plan(placed(a.copy().T), placed(a.copy()))(placed(a.T), placed(a)), a.T @ a)
    assert "a is not aligned to its elements" in str(ng.plan(placed(a), placed(b)))


def test_as_many_axes_as_numpy_allows():
    a, b = integers((2, 3, 4), F32).reshape(2, *[1] * 61, 3, 4), integers((5, 4, 2), F32)
    assert_equal(ng.matmul(a, b), (wide(a).reshape(2, 1, 3, 4) @ wide(b)).reshape(2, *[1] * 60, 5, 3, 2))


@pytest.mark.wide
def test_a_numpy_result_has_the_very_type_of_its_inputs():
    for dtype in np.int64, np.longlong:
        assert type(ng.matmul(np.ones(2, dtype), np.ones(2, dtype))) is dtype
