"""The check behind `numbagemm run` passes a right result, and no wrong one."""

import numpy as np
import pytest
from support import BF16, F16, F32, integers, wide

from numbagemm.cli import files, verify
from numbagemm.core import dtypes

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((20, 4096)), RANDOM.standard_normal((4096, 30))


@pytest.mark.parametrize("dtype", [BF16, F16, F32, np.dtype(np.complex64)], ids=str)
@pytest.mark.parametrize("fault", [None, np.nan, np.inf, 3])
def test_floats(dtype, fault):
    a, b = A.astype(dtype), B.astype(dtype)
    accumulator = dtypes.accumulator(dtype, dtype, dtype)
    result = (a.astype(accumulator) @ b.astype(accumulator)).astype(dtype)
    result[-1, -1] += dtype.type(fault or 0)
    assert verify.against_float64(a, b, result, accumulator, random=True).right == (fault is None)


@pytest.mark.parametrize("fault", [0, 1])
def test_integers(fault):
    a = integers((6, 6), np.int8)
    result = (wide(a) @ wide(a)).astype(np.int32)
    result[2, 3] += fault
    assert verify.against_float64(a, a, result, np.dtype(np.int32)).right == (fault == 0)


def test_a_large_product_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(verify, "CHECKED_FLOP", 10**6)
    result = A @ B
    assert verify.against_float64(A, B, result, result.dtype)[1:] == (True, "4 of 20 rows", 0)
    result[-1, 0] += 1
    assert not verify.against_float64(A, B, result, result.dtype).right


def test_fp8_sums_may_lose_what_tensor_cores_drop_and_no_more():
    line = np.array([256] + [1] * 4095, dtypes.FP8[0])
    verdicts = (verify.against_float64(line[None], line[:, None], np.float32([[x]]), F32) for x in (69504, 65536))
    assert [verdict.right for verdict in verdicts] == [True, False]


@pytest.mark.parametrize(("k", "lost", "right"), [(16384, 9.8e-5, True), (262144, 1.5e-3, True), (16384, 3e-3, False)])
def test_positive_sums_may_lose_what_tensor_cores_truncate(k, lost, right):
    a = RANDOM.random((2, k)).astype(F16)
    assert verify.against_float64(a, a.T, (wide(a) @ wide(a).T * (1 - lost)).astype(F32), F32).right == right


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize(("dtype", "stored"), [(F16, np.inf), (dtypes.FP8[0], 448), (np.dtype(np.int16), 0)], ids=str)
def test_a_result_that_overflows_is_counted_and_is_an_error(dtype, stored):
    a, b = np.array([[256], [1]], dtype), np.array([[256]], dtype)
    verdict = verify.against_float64(a, b, np.array([[stored], [256]], dtype), dtypes.accumulator(dtype, dtype, dtype))
    assert verdict.right and verdict.overflows == 1 and verdict.error > 0.9


def test_integers_overflow_past_64_bits_and_no_sooner():
    a, b = np.full((2, 3), 2**40), np.full((2, 2), 2**31, np.uint64)
    assert verify.against_float64(a, a.T, a @ a.T, a.dtype) == (1, True, "the whole result", 4)
    assert verify.against_float64(b, b, b @ b, a.dtype) == (0, True, "the whole result", 0)
    assert verify.against_float64(a[0], a[0], np.array(a[0] @ a[0]), a.dtype).overflows == 1


def test_products_may_underflow():
    a = np.full((2, 256), 3e-23, F32)
    assert verify.against_float64(a, a.T, (a * a).sum(1) * np.ones((2, 1), F32), F32).right


def test_an_infinite_input_is_no_overflow():
    a = np.array([[np.inf], [1]], F32)
    assert verify.against_float64(a, a[1:], a, F32) == (0, True, "the whole result", 0)


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED.values(), ids=str)
def test_the_command_line_reads_what_numpy_and_itself_save(dtype, tmp_path):
    values = integers((3, 5), dtype)
    for save, array in (np.save, values), (np.save, values.T), (files.save, values):
        save(path := tmp_path / "values.npy", array)
        np.testing.assert_array_equal(files.load(str(path), dtype), array, strict=True)
    np.save(path, values.astype(np.complex128 if dtype.kind == "c" else np.float64))
    np.testing.assert_array_equal(files.load(str(path), dtype), values, strict=True)


@pytest.mark.parametrize(
    ("values", "dtype"), [(np.ones(2, BF16), F16), (np.ones(2, dtypes.FP8[0]), dtypes.INT8), ([np.inf], dtypes.FP8[0])]
)
def test_the_command_line_changes_no_value(values, dtype, tmp_path):
    np.save(path := tmp_path / "values.npy", values)
    with pytest.raises(ValueError, match="npy holds"):
        files.load(str(path), dtype)
