"""The check behind `numbagemm run` passes a right result, and no wrong one."""

import numpy as np
import pytest
from support import BF16, F16, F32, integers, wide

from numbagemm import dtypes, verify

RANDOM = np.random.default_rng(0)
A, B = RANDOM.standard_normal((20, 4096)), RANDOM.standard_normal((4096, 30))


@pytest.mark.parametrize("dtype", [BF16, F16, F32, np.dtype(np.complex64)], ids=str)
@pytest.mark.parametrize("fault", [None, np.nan, np.inf, 3])
def test_floats(dtype, fault):
    a, b = A.astype(dtype), B.astype(dtype)
    accumulator = dtypes.accumulator(dtype, dtype, dtype)
    result = (a.astype(accumulator) @ b.astype(accumulator)).astype(dtype)
    result[-1, -1] += dtype.type(fault or 0)
    assert verify.against_float64(a, b, result, accumulator).right == (fault is None)


@pytest.mark.parametrize("fault", [0, 1])
def test_integers(fault):
    a = integers((6, 6), np.int8)
    result = (wide(a) @ wide(a)).astype(np.int32)
    result[2, 3] += fault
    assert verify.against_float64(a, a, result, np.dtype(np.int32)).right == (fault == 0)


def test_a_large_product_is_sampled_and_says_so(monkeypatch):
    monkeypatch.setattr(verify, "CHECKED_FLOP", 10**6)
    result = A @ B
    assert verify.against_float64(A, B, result, result.dtype)[1:] == (True, "4 of 20 rows")
    result[-1, 0] += 1
    assert not verify.against_float64(A, B, result, result.dtype).right


def test_fp8_sums_may_lose_what_tensor_cores_drop_and_no_more():
    line = np.array([256] + [1] * 4095, dtypes.FP8[0])
    verdicts = (verify.against_float64(line[None], line[:, None], np.float32([[x]]), F32) for x in (69504, 65536))
    assert [verdict.right for verdict in verdicts] == [True, False]
