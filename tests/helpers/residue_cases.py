"""What the tests of float64 as residues share: full-precision numbers, their errors, and which path made a tile."""

from dataclasses import replace

import numpy as np
import pytest
from support import F64, fenced, on_device, poison

from numbagemm.kernels import sm90
from numbagemm.lowering import residues

EPSILON = np.finfo(F64).eps
SMALL = sm90.RESIDUE_CONFIGS[-1]


def normal(shape, dtype=F64, seed=0):
    real, imaginary = np.random.default_rng([seed, *shape]).normal(size=(2, *shape))
    return real + 1j * imaginary if np.dtype(dtype).kind == "c" else real


def product(a, b, layout="NNN", **options):
    """Into a poisoned result. By default it runs on the smallest Config of `wgmma`."""
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    out = fenced(poison(shape, np.result_type(a, b)), layout[2])
    options = options if options.keys() & {"kernel", "config"} else options | {"config": SMALL}
    on_device(fenced(a, layout[0]), fenced(b, layout[1]), out, **options)
    return out


def extended(x):
    """With at least 11 bits more."""
    return x.astype(np.result_type(x, np.longdouble))


def error(result, a, b):
    """Each element's, over `abs(a) @ abs(b)`, in epsilons."""
    a, b = extended(a), extended(b)
    return abs(result - a @ b) / np.maximum(abs(a) @ abs(b), np.finfo(np.longdouble).tiny) / EPSILON


def assert_rounded_once(result, a, b):
    """For dense normal numbers. A float64 sum of so many terms is worse, so this also shows that residues made it."""
    assert error(result, a, b).max() < 0.3


@pytest.fixture
def no_native(monkeypatch, planned_afresh):
    """Leaves the rejected tiles as they were."""
    launch = residues.Native.launch

    def no_blocks(step, chip):
        return replace(launch(step, chip), blocks=0)

    monkeypatch.setattr(residues.Native, "launch", no_blocks)
