"""Plans in other processes, and in later releases."""

import math
import pickle
import subprocess
import sys
import types

import numpy as np
import pytest
from numba import cuda
from support import F16, F32, F64, ROOT, assert_equal, integers, some, wide
from wgmma_cases import SWAPPED

import numbagemm as ng
from numbagemm.api import stored_plan
from numbagemm.kernels import gemv, register_tile, sliced, stack
from numbagemm.runtime import compiler, devices

pytestmark = pytest.mark.usefixtures("device")
A, B, BIAS = integers((48, 64), F16, 1), integers((64, 40), F16, 2), np.ones(40, F16)
SHIFT = 3


@cuda.jit(device=True)
def shifted(x):
    return x + SHIFT


def test_a_plan_comes_back_whole_with_no_device_or_compiler(monkeypatch):
    plan = ng.plan(A, B)
    with monkeypatch.context() as patch:
        patch.setattr(devices, "of", None)
        patch.setattr(compiler, "compiled", None)
        copy = pickle.loads(pickle.dumps(plan))
    assert (str(copy), copy.kernel, copy.config, copy.ptx) == (str(plan), plan.kernel, plan.config, plan.ptx)
    assert_equal(copy(A[:8], B), A[:8] @ B)
    with pytest.raises(ValueError, match="this plan is for row-major float16"):
        copy(A.astype(F32), B.astype(F32))


def test_a_gate_and_its_scale_travel():
    gate = integers(B.shape, F16, 3)
    plan = pickle.loads(pickle.dumps(ng.plan(A, B, gate=gate, scale_b=2.0, scale_gate=0.5, out_dtype=F32)))
    assert_equal(plan(A, B, gate=gate, scale_b=4.0), 2 * wide(A @ gate) * wide(A @ B))
    with pytest.raises(TypeError, match="gate must be passed to both"):
        plan(A, B)


def test_an_epilogue_travels_with_the_values_that_were_planned(monkeypatch):
    settings, table = types.ModuleType("settings"), np.arange(40, dtype=F32)
    settings.gain = 2

    def epilogue(x, at, step):
        return settings.gain * shifted(math.floor(x)) + table[at.col] + step

    a, b = A.astype(F32), B.astype(F32)
    plan = ng.plan(a, b, alpha=2, epilogue=epilogue, epilogue_args=(5,))
    expected = 2 * (2 * wide(A @ B) + 3) + table + 5
    settings.gain, table[:] = 7, 0
    monkeypatch.setitem(globals(), "SHIFT", 100)
    script = "import pickle, sys; plan, *x = pickle.load(sys.stdin.buffer); pickle.dump(plan(*x), sys.stdout.buffer)"
    printed = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps((plan, a, b)), cwd=ROOT)
    assert_equal(pickle.loads(printed), expected)


@pytest.mark.wide
@pytest.mark.hopper
@pytest.mark.parametrize("config", [gemv.Config(), stack.Config(), sliced.REAL_CONFIGS[-1]], ids=range(3))
def test_each_form_of_a_config(config):
    plan = ng.plan(wide(A), wide(B), config=config, epilogue=abs)
    copy = pickle.loads(pickle.dumps(plan))
    assert copy.config == config
    assert_equal(copy(wide(A), wide(B)), abs(wide(A @ B)))


@pytest.mark.hopper
@pytest.mark.parametrize("config", some([register_tile.ByWarp(32, 16, 32), SWAPPED]), ids=str)
def test_the_forms_for_small_stacks_and_few_rows(config):
    copy = pickle.loads(pickle.dumps(ng.plan(A, B, config=config)))
    assert copy.config == config
    assert_equal(copy(A, B), A @ B)


@pytest.mark.hopper
@pytest.mark.parametrize("format", range(1, stored_plan.FORMAT + 1))
def test_a_plan_of_each_format_still_opens(format):
    """`ng.plan(A, B, alpha=2, bias=BIAS, epilogue="relu")`, for an emulated sm_90a."""
    plan = pickle.loads((ROOT / f"tests/stored/plan_{format}.pickle").read_bytes())
    assert plan.kernel == "wgmma"
    assert_equal(plan(A, B, bias=BIAS), np.maximum(2 * A @ B + 1, 0))


@pytest.mark.hopper
@pytest.mark.parametrize(("form", "n"), [("ByThread", 4), ("ByWarp", 8)])
def test_a_plan_with_a_retired_form_of_dmma_takes_the_default(form, n, monkeypatch):
    """`ng.plan(x, y, alpha=2)` for 5000 float64 matrices of n x n, on an emulated sm_90a. ByWarp's names its kernel."""
    pickled = (ROOT / f"tests/stored/plan_{form}.pickle").read_bytes()
    assert form.encode() in pickled
    with monkeypatch.context() as patch:
        patch.setattr(devices, "of", None)
        patch.setattr(compiler, "compiled", None)
        plan = pickle.loads(pickled)
    assert plan.kernel == "stack" and "registers  not known" in str(plan) and "Config for those" not in str(plan)
    assert str(pickle.loads(pickle.dumps(plan))) == str(plan)
    for count, m, k in (1100, n, n), (2, 70, 90), (3, n, 0):
        a, b = integers((count, m, k), F64, 1), integers((count, k, m), F64, 2)
        assert_equal(plan(a, b), 2 * a @ b)


@pytest.mark.parametrize("kernel", [None, "gemv"])
def test_a_plan_for_a_vector_leaves_a_matrix_to_another_kernel_unless_its_own_was_named(kernel, runs):
    a, b = integers((40, 24), "i4", 1), integers((24, 600), "i4", 2)
    plan = ng.plan(a[:1], b, kernel="gemv")
    plan = ng.plans.Plan(plan._planned._replace(named=bool(kernel)))
    for rows in 1, 40:
        assert_equal(plan(a[:rows], b), a[:rows] @ b)
    assert [call.job.choice(call.device.chip).kernel for call in runs] == ["gemv", kernel or "simt"]


def test_what_cannot_be_read_says_why():
    stored = ng.plan(A, B).__getstate__()
    with pytest.raises(ValueError, match="format 99, by a later numbagemm; upgrade"):
        stored_plan.PlanState.of(stored | {"format": 99})
    with pytest.raises(ValueError, match=r"bytecode of Python 3\.0, .* make the plan again"):
        stored_plan.PlanState.of(stored | {"epilogue": ("3.0", b"")})
