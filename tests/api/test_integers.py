"""Products of integers with a scale or an epilogue: which become floats, and which stay exact."""

import math
import pickle

import numpy as np
import pytest
from support import F32, F64, I8, I32, integers, some

import numbagemm as ng

pytestmark = pytest.mark.usefixtures("device")
I16, I64, U8, U64, BOOL = map(np.dtype, ("int16", "int64", "uint8", "uint64", "bool"))
CASES = [
    (I16, {"scale_a": 0.01}, F32, lambda t: 0.01 * t),
    (I64, {"epilogue": lambda t: math.exp(-t)}, F64, lambda t: np.exp(-t)),
    (I32, {"scale_b": np.full((1, 1), 0.5)}, F64, lambda t: t / 2),
    (U8, {"scale_out": 0.25}, F32, lambda t: t / 4),
    (BOOL, {"epilogue": lambda t: t / 2}, F32, lambda t: t / 2),
    (I32, {"epilogue": "silu"}, F64, lambda t: t / (1 + np.exp(-t))),
    (I32, {"epilogue": lambda t: t + 1, "alpha": 0.5}, F64, lambda t: t / 2 + 1),
    (I8, {"epilogue": lambda t: t + 1}, F32, lambda t: t + 1),
    (I16, {"epilogue": "relu"}, I16, lambda t: t.clip(0)),
    (I32, {"epilogue": lambda t: t & 3, "alpha": 3}, I32, lambda t: 3 * t.astype(int) & 3),
    (I16, {"epilogue": lambda t: 10_000 * t}, I16, lambda t: (10_000 * t).clip(-(2**15), 2**15 - 1)),
    (U64, {"epilogue": "relu", "alpha": -1}, F64, lambda t: 0 * t),
    (U64, {"epilogue": "relu", "bias": np.full(6, -2)}, F64, lambda t: (t - 2).clip(0)),
    (BOOL, {"epilogue": lambda t: 5 * t}, I32, lambda t: 5 * t),
    (I16, {"scale_a": 0.3, "out_dtype": I16}, I16, lambda t: np.rint(F32.type(0.3) * t.astype(F32))),
]


@pytest.mark.parametrize(("dtype", "options", "wanted", "model"), some(CASES, 0, 1))
def test_the_type_of_the_result(dtype, options, wanted, model):
    a, b = integers((5, 7), dtype, 1), integers((7, 6), dtype, 2)
    result = ng.matmul(a, b, **options)
    assert result.dtype == wanted
    np.testing.assert_allclose(result, model((a @ b).astype(float)), rtol=1e-6)


@pytest.mark.parametrize(
    ("dtype", "value"), some([(I64, 2**30 + 1), (U64, 2**31 + 1), (I32, 2**29 + 1), (I16, 30_001)], 0), ids=str
)
def test_an_epilogue_of_integers_sees_the_exact_sum(dtype, value):
    a, modulus = np.full((2, 3), value, dtype), dtype.type(10_007)
    plan = pickle.loads(pickle.dumps(ng.plan(a, a.T, epilogue=lambda t: t % modulus & dtype.type(0x3FFF))))
    result = plan(a, a.T)
    assert result.dtype == dtype and (result == 3 * value**2 % 10_007).all() and plan.ptx
