"""Capsules, with host memory in place of a GPU's."""

import pickle
import weakref

import numpy as np
import pytest
from support import fenced, integers

from numbagemm.core import dtypes
from numbagemm.runtime import dlpack
from numbagemm.runtime.libraries.exporters import Exporters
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


class Exporter:
    def __init__(self, array, way):
        self.array, self.way = array, way

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, stream, max_version):
        if self.way == "a copy that is flagged":
            return self.array.__dlpack__(max_version=max_version, copy=True)
        return (self.array if self.way == "in place" else self.array.copy()).__dlpack__()


@pytest.mark.parametrize("way", ["in place", "a copy that is flagged", "a copy from before flags"])
def test_a_copy_may_be_read_and_not_written(way):
    exporter = Exporter(np.ones((2, 3)), way)
    assert Exporters().settled("a", exporter, written=False).view.shape == (2, 3)
    if way == "in place":
        assert Exporters().settled("out", exporter, written=True).view.address == exporter.array.ctypes.data
    else:
        with pytest.raises(ValueError, match="out is a Exporter that hands over a copy"):
            Exporters().settled("out", exporter, written=True)
