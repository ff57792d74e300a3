"""What the quick path reads from Numba's arrays. Their memory is made up, so this needs no GPU."""

import pytest
from cuda.bindings.driver import CUdeviceptr
from numba import cuda
from support import F32

from numbagemm.runtime import gpu
from numbagemm.runtime.libraries.numba_arrays import Numba

START = 2**40


def matrix(memory):
    return cuda.devicearray.DeviceNDArray((8, 6), (24, 4), F32, gpu_data=memory)


def memory_at(address):
    return cuda.cudadrv.driver.MemoryPointer(None, CUdeviceptr(address), 1024)


@pytest.mark.parametrize("owned", [False, True], ids=["another library's memory", "Numba's own"])
def test_the_address_is_that_of_the_view_and_not_of_its_memory(owned, monkeypatch):
    monkeypatch.setattr(gpu, "count", lambda: 1)
    memory = memory_at(START)
    whole = memory.own() if owned else memory
    arrays = [matrix(whole), matrix(whole.view(200))]
    _, sizes, addresses = Numba().read(arrays)
    assert addresses == [START, START + 200] and sizes == ((8, 6), (24, 4)) * 2


def test_arrays_on_two_gpus_differ_in_kind(monkeypatch):
    monkeypatch.setattr(gpu, "count", lambda: 2)
    monkeypatch.setattr(gpu, "ordinal_of", lambda address: address // START - 1)
    first, beside, second = (Numba().read([matrix(memory_at(x))])[0] for x in (START, START + 1024, 2 * START))
    assert first == beside != second
