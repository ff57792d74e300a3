"""Runs a spectral function on fenced arrays, on whichever device is current, beside the formula in NumPy."""

import numpy as np
from support import F64, backing_bytes, fenced, placed, poison, upload

import numbagemm as ng
from bench.common.spectral_formulas import Formulas
from numbagemm.runtime import devices
from numbagemm.runtime.cpu import Cpu

EINSUM = Formulas(np)


def maker(order=None, seed=0):
    """Gives random arrays: dense, or fenced in this order."""
    random = np.random.default_rng(seed)
    return lambda shape: fenced(random.standard_normal(shape), order) if order else random.standard_normal(shape)


def results(shape, order=None):
    return fenced(poison(shape, F64), order) if order else poison((shape[0] + 2, *shape[1:]), F64)[1:-1]


def run(function, out, **arguments):
    """It gives what was stored. No byte around that may change."""
    fence, before = backing_bytes(out).copy(), out.copy()
    arguments = {name: placed(x) if isinstance(x, np.ndarray) else x for name, x in arguments.items()}
    target, memory = (out, None) if isinstance(devices.current(), Cpu) else upload(out)
    assert getattr(ng.spectral, function)(**arguments, out=target) is target
    if memory is not None:
        backing_bytes(out)[:] = memory.copy_to_host()
    stored, out[...] = out.copy(), before
    assert np.array_equal(backing_bytes(out), fence), "wrote outside the result"
    return stored


def assert_close(result, expected):
    """To 1e-13 of the largest value, with NaN and infinity in the same places."""
    assert result.shape == expected.shape
    np.testing.assert_allclose(result, expected, 0, 1e-13 * abs(expected[np.isfinite(expected)]).max(initial=0))
