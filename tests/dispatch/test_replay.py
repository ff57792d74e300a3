"""The quick path of a repeated call, which only launches."""

import numpy as np
import pytest
from support import E4M3, F32, F64, assert_equal, integers, overwrite, poison

import numbagemm as ng
from numbagemm.dispatch import dispatcher
from numbagemm.dispatch.call import Call
from numbagemm.kernels.fp64.small import ByThread

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]
A, B = integers((4, 4), F64, 1), integers((4, 4), F64, 2)
QUICK = {"config": ByThread()}


@pytest.fixture
def runs(monkeypatch):
    """Each call that does not take the quick path."""
    runs, run = [], Call.run
    monkeypatch.setattr(Call, "run", lambda call, *arguments: runs.append(call) or run(call, *arguments))
    dispatcher._cached.cache_clear()
    return runs


def repeat(call, a, out, expected, runs):
    """It follows the contents of its arrays."""
    for step in range(3):
        overwrite(a, (A + step).astype(a.dtype).reshape(a.shape))
        overwrite(out, poison(out.shape, out.dtype))
        assert call() is out
        assert_equal(out, expected(A + step))
    assert len(runs) == 1


@pytest.mark.parametrize("way", ["matmul", "plan", "plan with values"])
def test_a_product(way, runs):
    a, b, out = map(ng.to_device, (A, B, A))
    plan = ng.plan(a, b, out, alpha=2, **QUICK)
    call = {
        "matmul": lambda: ng.matmul(a, b, out, alpha=2, **QUICK),
        "plan": lambda: plan(a, b, out),
        "plan with values": lambda: plan(a, b, out, alpha=2.0),
    }[way]
    repeat(call, a, out, lambda a: 2 * a @ B, runs)


def test_amax_is_set_afresh(runs):
    a, b, out, amax = map(ng.to_device, (A, B, A, np.zeros(1, F32)))
    repeat(lambda: ng.matmul(a, b, out, amax=amax, **QUICK), a, out, lambda a: a @ B, runs)
    overwrite(a, 0 * A)
    ng.matmul(a, b, out, amax=amax, **QUICK)
    assert ng.to_host(amax) == 0


@pytest.mark.wide
def test_a_workspace_is_taken_anew(runs):
    a, b, out = map(ng.to_device, (A.astype(E4M3), B.astype(E4M3), A.astype(F32)))
    repeat(lambda: ng.matmul(a, b, out), a, out, lambda a: a @ B, runs)
    assert len(runs[0].loaded.kernels) > 1


@pytest.mark.wide
def test_groups(runs):
    a, b, offsets, out = map(ng.to_device, (A, B[None], np.array([0, 4]), A))
    repeat(lambda: ng.grouped_matmul(a, b, offsets, out), a, out, lambda a: a @ B, runs)


def test_a_spectral_operator(runs):
    d, u, out = map(ng.to_device, (B, A.reshape(1, 2, 2, 4), A.reshape(1, 2, 2, 4)))
    repeat(lambda: ng.spectral.contract(d, u, 3, out), u, out, lambda u: (u @ B.T).reshape(out.shape), runs)


def test_a_call_that_differs_is_not_replayed(runs):
    a, b, out, other = map(ng.to_device, (A, B, A, B))
    calls = [
        ((a, b, out), 2, 2 * A @ B),
        ((a, b, out), 3, 3 * A @ B),
        ((b, a, out), 2, 2 * B @ A),
        ((a, b, other), 2, 2 * A @ B),
    ]
    for arrays, alpha, expected in calls * 2:
        assert_equal(ng.matmul(*arrays, alpha=alpha, **QUICK), expected)
    assert len(runs) == len(calls)


def test_a_call_that_needs_a_copy_is_never_replayed(runs):
    a, b = map(ng.to_device, (A, B))
    for _ in range(2):
        overwrite(a, A)
        assert_equal(ng.matmul(a, b, a, alpha=2, **QUICK), 2 * A @ B)
    assert len(runs) == 2


def test_another_emulated_gpu_does_not_replay_it(runs):
    with ng.emulate():
        arrays = [ng.to_device(x) for x in (A, B, A)]
    for seed in None, 1, None:
        with ng.emulate(seed=seed):
            assert_equal(ng.matmul(*arrays, alpha=2, **QUICK), 2 * A @ B)
    assert [call.device.seed for call in runs] == [None, 1]


def test_the_emulators_arrays_are_numpys_too():
    with ng.emulate():
        x = ng.to_device(A)
        assert type(ng.matmul(x, x, alpha=2, **QUICK)) is type(x) and type(ng.to_host(x)) is np.ndarray
    assert isinstance(x, np.ndarray) and type(x + 1) is np.ndarray and type(x.sum()) is np.float64
