"""`matmul`, `plan` and the transfers."""

import gc
import weakref
from dataclasses import replace

import numpy as np
import pytest
from numba import cuda
from support import BF16, F16, F32, GPU, assert_equal, fenced, integers, overwrite, placed, poison, some, wide

import numbagemm as ng
from numbagemm import cli
from numbagemm.core import dtypes

pytestmark = pytest.mark.usefixtures("device")
A, B = integers((48, 64), F16, 1), integers((64, 40), F16, 2)


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED.values(), ids=str)
def test_transfers_keep_the_type(dtype):
    values = integers((5, 7), dtype)
    for array in values, values.T, values[::-1, ::2], values[:0], values[0, 0, ...]:
        on_device = ng.to_device(array)
        assert cuda.is_cuda_array(on_device) if GPU else not np.shares_memory(on_device, array)
        assert on_device.dtype == ng.to_host(on_device).dtype == dtype
        assert_equal(on_device, array)


def test_a_mask_is_never_dropped():
    masked = np.ma.masked_less(A, 0)
    for array, name in (masked, "array"), ([A, masked], r"array\[1\]"), ([[1.0, np.ma.masked]], r"array\[0\]\[1\]"):
        with pytest.raises(TypeError, match=f"{name} is a masked array"):
            ng.to_device(array)
    with pytest.raises(TypeError, match="the epilogue captures the masked array `masked`"):
        ng.matmul(A, B, epilogue=lambda x: x + masked[0, 0])
    with pytest.raises(TypeError, match="points is a masked array"):
        ng.spectral.derivative_matrix(masked[0])


@pytest.mark.parametrize("order", "NTRS")
def test_to_host_takes_any_strides(order):
    assert_equal(placed(fenced(A, order)), A)


@pytest.mark.parametrize("kernel", some(["simt", None], 0))
def test_numpy_arrays_of_any_layout(kernel):
    for a in A, np.asfortranarray(A), fenced(A, "R"), fenced(A, "S"), A.astype(">f2"), np.broadcast_to(A, (3, 48, 64)):
        result = ng.matmul(a, B, kernel=kernel)
        assert type(result) is np.ndarray and result.dtype == F16
        assert_equal(result, a @ B)
    out = fenced(np.ones((48, 40), F32), "R")
    assert ng.matmul(ng.to_device(A), B, out, beta=2, kernel=kernel) is out
    assert_equal(out, A @ B + 2)
    unaligned = np.zeros((48, 40), [("gap", "u1"), ("value", F32)])["value"]
    for out in unaligned, poison((48, 40), ">f4"):
        assert_equal(ng.matmul(A, B, out, kernel=kernel), A @ B)
    assert_equal(ng.matmul(unaligned, B.T, kernel=kernel), wide(A @ B) @ wide(B.T))
    assert ng.matmul(A[0], A[1]) == A[0] @ A[1] and np.isscalar(ng.matmul(A[0], A[1]))


def test_transposes():
    assert_equal(ng.matmul(ng.to_device(B), ng.to_device(A), transpose_a=True, transpose_b=True), B.T @ A.T)


@pytest.mark.parametrize(("a", "b"), [((5, 0, 7), (5, 7, 9)), ((3, 2, 0), (3, 0, 3)), ((0,), (0,)), ((4, 3), (3, 0))])
@pytest.mark.parametrize("place", [np.asarray, ng.to_device])
def test_empty_axes(a, b, place):
    a, b = np.ones(a, F16), np.ones(b, F16)
    assert_equal(ng.matmul(place(a), place(b), c=place(np.ones((), F16))), np.asarray(a @ b + 1))


def test_out_may_be_an_input():
    dtype, size = F16, 2048 if GPU else 264
    values = integers((2, size, size), dtype)
    a = ng.to_device(values)
    for _ in range(2):  # a repeated call must copy again
        overwrite(a, values)
        assert_equal(ng.matmul(a, a, a), (wide(values) @ wide(values)).astype(dtype))


def test_out_may_overlap_c():
    values = integers((49, 40), F16)
    both = ng.to_device(values)
    assert_equal(ng.matmul(ng.to_device(A), ng.to_device(B), both[1:], c=both[:-1]), A @ B + values[:-1])


def test_blocks_of_one_matrix_are_not_copied():
    values = integers((96, 96), F32)
    x = ng.to_device(values)
    update = ng.plan(x[32:, :32], x[:32, 32:], x[32:, 32:], alpha=-1, beta=1)
    assert "copies     none" in str(update)
    update(x[32:, :32], x[:32, 32:], x[32:, 32:])
    values[32:, 32:] -= values[32:, :32] @ values[:32, 32:]
    assert_equal(x, values)


def test_a_repeated_call_follows_new_contents_and_numbers():
    a, b, out = map(ng.to_device, (A, B, poison((48, 40), F16)))
    for step, alpha in enumerate([1, 1, 2, 2, 3, 1]):
        overwrite(a, A + F16.type(step))
        assert_equal(ng.matmul(a, b, out, alpha=alpha), alpha * (wide(A + step) @ wide(B)))


def test_a_plan_takes_other_arrays_sizes_and_numbers():
    a, b, c = map(ng.to_device, (A, B, np.ones(40, F16)))
    plan = ng.plan(a, b, alpha=1, c=c)
    assert_equal(plan(a, b, c=c), A @ B + 1)
    assert_equal(plan(a[:8], b, alpha=2, beta=3, c=c), 2 * A[:8] @ B + 3)
    assert_equal(plan(ng.to_device(A[:0]), b, c=c), A[:0] @ B)
    assert_equal(plan(a, b, beta=0, c=ng.to_device(poison((40,), F16))), A @ B)
    assert_equal(plan(ng.to_device(A[:, :0]), ng.to_device(B[:0]), c=c), np.ones((48, 40)))
    assert_equal(ng.matmul(a, b, config=plan.config), A @ B)
    assert f".entry numbagemm_{plan.kernel}" in plan.ptx
    assert all(word in str(plan) for word in (plan.kernel, "tile", "blocks", "registers", "copies", "why"))


def test_a_plan_refuses_what_it_did_not_plan():
    a, b = ng.to_device(A), ng.to_device(B)
    plan = ng.plan(a, b)
    for values in {"alpha": 2}, {"beta": 1}, {"c": a}:
        with pytest.raises(TypeError, match="`plan`"):
            plan(a, b, **values)
    with pytest.raises(ValueError, match="a is row-major bfloat16, and this plan is for row-major float16"):
        plan(ng.to_device(A.astype(BF16)), ng.to_device(B.astype(BF16)))
    with pytest.raises(ValueError, match="b is column-major float16, and this plan is for row-major"):
        plan(a, ng.to_device(np.asfortranarray(B)))


def test_a_plan_takes_the_values_of_its_epilogue():
    a, b, bias, amax = map(ng.to_device, (A, B, np.ones(40, F16), np.ones(1, F32)))
    plan = ng.plan(a, b, bias=bias, scale_a=2, amax=amax, epilogue=lambda x, at, y: x + y, epilogue_args=(1,))
    assert_equal(plan(a, b, bias=bias, amax=amax), 2 * A @ B + 2)
    assert_equal(plan(a[:8], b, bias=bias, amax=amax, scale_a=1, epilogue_args=(5,)), A[:8] @ B + 6)
    assert_equal(amax, abs(A[:8] @ B + 6).max().reshape(1))
    for values, name in ({}, "bias"), ({"bias": bias, "scale_b": 2}, "scale_b"), ({"epilogue": "relu"}, "epilogue"):
        with pytest.raises(TypeError, match=f"{name} .*`plan`"):
            plan(a, b, amax=amax, **values)


def test_a_plan_holds_no_array():
    arrays = [ng.to_device(x) for x in (A, B, A @ B)]
    plan, references = ng.plan(*arrays), list(map(weakref.ref, arrays))
    plan(*arrays)
    del arrays
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


@pytest.mark.wide
@pytest.mark.hopper
def test_the_default_kernel():
    assert ng.plan(A, B).kernel == "wgmma"
    assert ng.plan(A, B, config=replace(ng.plan(A, B).config, stages=2)).config.stages == 2
    assert ng.plan(A, B[:, :39].copy()).kernel in ("sliced", "mma")
    assert ng.plan(A, B.astype(F32)).kernel in ("sliced", "simt")
    assert ng.plan(A.astype("i4"), B.astype("i4")).kernel == "simt"


def test_the_command_line(tmp_path, capsys):
    paths = [str(tmp_path / f"{name}.npy") for name in "abc"]
    np.save(paths[0], A.astype(BF16))
    np.save(paths[1], B)
    cli.main(["run", *paths[:2], "--dtype", "bfloat16", "--out-dtype", "float32", "--out", paths[2]])
    assert_equal(np.load(paths[2]), A @ B)
    cli.main(["run", "--shape", "100x30x77", "--dtype", "int8"])
    cli.main(["info"])
    printed = capsys.readouterr().out
    assert printed.count("TFLOP/s" if GPU else "not measured") == printed.count("error: 0.00e+00") == 2
    assert ("SMs" if GPU else "emulated") in printed


@pytest.mark.wide
def test_the_command_line_reads_e5m2_and_tells_of_an_overflow(tmp_path, capsys):
    np.save(path := str(tmp_path / "a.npy"), np.full((16, 16), 256, dtypes.FP8[1]))
    cli.main(["run", path, path, "--out-dtype", "float16"])
    printed = capsys.readouterr().out
    assert "error: inf" in printed and "overflow: 256 element(s) are too large for float16" in printed
