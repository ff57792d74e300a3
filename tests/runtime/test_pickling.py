"""Kernels, and users' functions in them, on their way to a worker."""

import enum
import math
import pickle
import types
from typing import NamedTuple

import numpy as np
import pytest
from numba.cuda.extending import overload
from support import H100

import numbagemm as ng
from numbagemm.dispatch.call import CALL_MAKERS
from numbagemm.jit.snapshots import snapshot
from numbagemm.kernels import gemv
from numbagemm.runtime import compiler, pickling
from numbagemm.runtime.workers import Worker

TABLE, SETTINGS = np.arange(4.0), types.ModuleType("settings")
SETTINGS.gain = 3


def job_of(dtype, **options):
    with ng.emulate():
        return CALL_MAKERS[ng.matmul](np.ones((300, 200), dtype), np.ones((200, 100), dtype), **options).job


def test_a_worker_compiles_what_this_process_would():
    def halved(x):
        return x / 2

    def epilogue(x, at):
        if x < 0:
            raise ValueError("negative")
        return halved(math.exp(x)) * SETTINGS.gain + TABLE[at.row % 4]

    (launch,) = job_of("f8", config=gemv.Config(), epilogue=epilogue).launches(H100).launches
    build, worker = compiler.build(launch, H100, "cubin"), Worker()
    try:
        assert worker.run(build.make, background=False) == build.make()
    finally:
        worker.stop()


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8", "c8", "i1", "i4"])
@pytest.mark.parametrize("options", [{}, {"epilogue": "gelu", "alpha": 2}, {"bias": np.ones(100, "i1")}], ids=str)
def test_a_pickled_launch_keeps_its_key(dtype, options):
    if dtype == "c8":
        options = options | {"epilogue": None}
    for launch in job_of(dtype, **options).launches(H100).launches:
        copy = pickle.loads(pickling.dumps(launch))
        assert compiler.build(copy, H100, "cubin").key == compiler.build(launch, H100, "cubin").key


def test_a_snapshot_keeps_its_passed_values_and_local_classes():
    class Mode(enum.IntEnum):
        ON = 1

    class Pair(NamedTuple):
        low: float
        high: float

    def scaling(gain, pair=Pair(0.0, 1.0)):  # noqa: B008
        return snapshot(lambda x: gain * x * Mode.ON + pair.high).with_changes_passed()

    _, changed = scaling(2.0), scaling(3.0)
    copy = pickle.loads(pickling.dumps(changed))
    assert repr(copy) == repr(changed) and copy.passed == [3.0]


def test_a_function_that_needs_a_users_module_stays_in_this_process():
    with pytest.raises(pickle.UnpicklingError, match=r"needs _?pytest"):
        pickle.loads(pickling.dumps(snapshot(lambda x, code=pytest.ExitCode.OK: x + code)))


def test_a_function_that_numba_refuses_stays_in_this_process():
    def twice(x):
        return 2 * x

    overload(twice)(lambda x: lambda x: 3 * x)
    job = job_of("f8", config=gemv.Config(), epilogue=lambda x: twice(x))
    with pytest.raises(pickle.PicklingError, match="cannot be compiled"):
        pickling.dumps(job)
