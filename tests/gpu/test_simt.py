import functools

import numpy as np
import pytest
from simt_cases import SimtCases
from support import F16, check, on_gpu, operands, rounded, wide

import numbagemm as ng
from numbagemm import dtypes

pytestmark = pytest.mark.gpu


@pytest.fixture
def run():
    return functools.partial(on_gpu, kernel="simt")


class TestOnTheGpu(SimtCases):
    def test_many_tiles(self, run):
        check(*operands(1001, 515, 333, F16, layout="TS", stacks=((3,), ())), run)

    @pytest.mark.parametrize("dtype", dtypes.NARROW_FLOATS, ids=str)
    def test_every_narrow_value_survives(self, dtype):
        values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)[:, None]
        result = ng.matmul(values, np.ones((1, 1), dtype), out_dtype=dtype, kernel="simt")
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(wide(result), wide(rounded(wide(values), dtype)))
