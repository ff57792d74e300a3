"""Capsules, with host memory in place of a GPU's."""

import pickle
import weakref

import numpy as np
import pytest
from support import fenced, integers

from numbagemm import dtypes
from numbagemm.runtime import dlpack
from numbagemm.runtime.memory import host_view


@pytest.mark.parametrize("version", [None, (1, 0)])
@pytest.mark.parametrize("dtype", dtypes.SUPPORTED.values(), ids=str)
def test_a_capsule_says_what_was_written_and_keeps_its_owner(dtype, version):
    array = fenced(integers((3, 5), dtype), "R")
    view, reference = host_view(array)._replace(dtype=pickle.loads(pickle.dumps(dtype)), device=2), weakref.ref(array)
    capsule = dlpack.written(view, array, max_version=version)
    del array
    assert dlpack.read("x", capsule) == (view, True) and reference() is not None
    del capsule
    assert reference() is None


def test_numpys_read_only_flag_is_read():
    array = np.broadcast_to(np.ones(3), (2, 3))
    assert dlpack.read("x", array.__dlpack__(max_version=(1, 0))) == (host_view(array)._replace(device=0), False)


@pytest.mark.parametrize("dtype", dtypes.SUPPORTED.values(), ids=str)
def test_the_codes_are_pytorchs(dtype):
    torch = pytest.importorskip("torch")
    view, _ = dlpack.read("x", torch.empty(2, 3, dtype=getattr(torch, dtype.name)).T.__dlpack__())
    assert (view.dtype, view.shape, view.strides) == (dtype, (3, 2), (dtype.itemsize, 3 * dtype.itemsize))
