"""The quick path of a call whose signature has come before."""

import numpy as np
import pytest
from support import BF16, E4M3, F32, F64, assert_equal, integers, overwrite, poison

import numbagemm as ng
from numbagemm.dispatch import dispatcher
from numbagemm.kernels import gemv

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]
A, B = integers((4, 4), F64, 1), integers((4, 4), F64, 2)
QUICK = {"config": gemv.Config()}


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
    repeat(lambda: ng.matmul(a, b, out, kernel="wgmma"), a, out, lambda a: a @ B, runs)
    assert len(runs[0].load().kernels) > 1


@pytest.mark.wide
def test_groups(runs):
    a, b, offsets, out = map(ng.to_device, (A, B[None], np.array([0, 4]), A))
    repeat(lambda: ng.grouped_matmul(a, b, offsets, out), a, out, lambda a: a @ B, runs)


def test_a_spectral_operator(runs):
    d, u, out = map(ng.to_device, (B, A.reshape(1, 2, 2, 4), A.reshape(1, 2, 2, 4)))
    repeat(lambda: ng.spectral.contract(d, u, 3, out), u, out, lambda u: (u @ B.T).reshape(out.shape), runs)


def test_addresses_and_numbers_are_in_no_key(runs):
    a, b, out, other = map(ng.to_device, (A, B, A, B))
    calls = [
        ((a, b, out), 2, 2 * A @ B),
        ((a, b, out), 3, 3 * A @ B),
        ((b, a, out), 2, 2 * B @ A),
        ((a, b, other), -0.5, -0.5 * A @ B),
    ]
    for arrays, alpha, expected in calls * 2:
        assert_equal(ng.matmul(*arrays, alpha=alpha, **QUICK), expected)
    assert len(runs) == len(dispatcher.SIZED) == 1


def test_tensor_maps_follow_new_addresses_and_sizes(runs):
    products = [
        (integers((m, 64), BF16, i), integers((48, 64), BF16, i).T, poison((m, 48), BF16))
        for i, m in enumerate([40, 40, 40, 56, 56, 40])
    ]
    for (a, b, _), (x, w, out) in zip(products, [list(map(ng.to_device, each)) for each in products], strict=True):
        assert_equal(ng.matmul(x, w, out, kernel="wgmma"), a.astype(F64) @ b.astype(F64))
    assert len(runs) == 1


def test_a_bad_number_is_refused_as_in_a_first_call(runs):
    a, b, out = map(ng.to_device, (A, B, A))
    ng.matmul(a, b, out, alpha=2, **QUICK)
    with pytest.raises(ValueError, match="alpha=1j cannot scale"):
        ng.matmul(a, b, out, alpha=1j, **QUICK)
    assert_equal(out, 2 * A @ B)


def test_each_new_result_is_its_own(runs):
    b = ng.to_device(B)
    results = [ng.matmul(ng.to_device(A + step), b, alpha=2, **QUICK) for step in range(3)]
    for step, result in enumerate(results):
        assert_equal(result, 2 * (A + step) @ B)
    assert len(runs) == 1


def test_an_overlap_leaves_the_route(runs):
    a, b, out = map(ng.to_device, (A, B, A))
    ng.matmul(a, b, out, alpha=2, **QUICK)
    for _ in range(2):
        overwrite(a, A)
        assert_equal(ng.matmul(a, b, a, alpha=2, **QUICK), 2 * A @ B)
    assert len(runs) == 3


def test_quantize_with_and_without_out(runs):
    x = ng.to_device(A.astype(F32))
    out = ng.to_device(poison((4, 4), E4M3)), ng.to_device(poison((4, 1), F32))
    for step in range(3):
        overwrite(x, (A + step).astype(F32))
        made, given = ng.quantize(x, E4M3, (1, None)), ng.quantize(x, E4M3, (1, None), out=out)
        assert given[0] is out[0] and given[1] is out[1]
        np.testing.assert_allclose(ng.to_host(made[1]), abs(A + step).max(1, keepdims=True) / 448, rtol=1e-6)
        for ours, theirs in zip(made, given, strict=True):
            assert_equal(theirs, ng.to_host(ours))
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
