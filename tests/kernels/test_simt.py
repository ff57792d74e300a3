import functools

import numpy as np
import pytest
from simt_cases import SimtCases
from support import (
    C64,
    C128,
    F16,
    F32,
    F64,
    GPU,
    check,
    fenced,
    integers,
    marked,
    on_device,
    operands,
    problem_of,
    rounded,
    some,
    splits_k,
    wide,
)

import numbagemm as ng
from numbagemm.core import dtypes
from numbagemm.planning.selection import choose
from numbagemm.runtime import devices
from numbagemm.runtime.emulated import ARCHITECTURES

pytestmark = pytest.mark.usefixtures("device")


@pytest.fixture
def run():
    return functools.partial(on_device, kernel="simt")


class TestCompiled(SimtCases):
    @pytest.mark.filterwarnings("ignore:.*tcgen05 has not been checked")
    @pytest.mark.parametrize("arch", marked([(arch,) for arch in ARCHITECTURES], [("sm_75",)]))
    def test_other_architectures_in_the_emulator(self, run, arch):
        with ng.emulate(arch, seed=1):
            check(*operands(70, 9, 40, F16), run)
            assert f".target {arch}" in ng.plan(*operands(70, 9, 40, F16)).ptx

    def test_many_tiles(self, run):
        check(*operands(*((1001, 515, 333) if GPU else (130, 70, 33)), F16, layout="TS", stacks=((3,), ())), run)

    @pytest.mark.parametrize("dtype", some([F32, F16, F64, C64, C128], 0), ids=str)
    def test_a_long_k_is_split(self, run, dtype):
        a, b, out = operands(5, 7, 6100, dtype, stacks=((2,), (2,)))
        assert splits_k(choose(problem_of(a, b, out), devices.current().chip, "simt"))
        check(a, b, out, run, alpha=2, c=fenced(integers((5, 7), dtype)))

    @pytest.mark.parametrize("dtype", some(dtypes.NARROW_FLOATS, 0, 2), ids=str)
    def test_every_narrow_value_survives(self, dtype):
        values = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)[:, None]
        values = values if GPU or dtype.itemsize == 1 else values[::31]
        result = ng.matmul(values, np.ones((1, 1), dtype), out_dtype=dtype, kernel="simt")
        with np.errstate(invalid="ignore"):
            np.testing.assert_array_equal(wide(result), wide(rounded(wide(values), dtype)))
