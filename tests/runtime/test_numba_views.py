import ctypes

from support import F16

from numbagemm.runtime import gpu
from numbagemm.runtime.libraries.numba_arrays import Numba


class Vector:
    """What the runtime reads of a Numba device array, which cannot be made with no GPU."""

    strides, dtype, stream = (2,), F16, 0

    def __init__(self, address, length):
        self.device_ctypes_pointer, self.shape = ctypes.c_void_p(address), (length,)


def test_an_array_does_not_inherit_the_view_of_a_dead_one_with_its_id(monkeypatch):
    monkeypatch.setattr(gpu, "ordinal_of", lambda address: 0)
    library, ids = Numba(), []
    for length in range(1, 100):
        array = Vector(256 * length, length)
        ids.append(id(array))
        view = library.view(array)
        assert (view.address, view.shape) == (256 * length, (length,))
        assert library.view(array) is view
        del array
    assert len(set(ids)) < len(ids)
