"""`to_device` and `to_host`."""

from typing import Any

import numpy as np
from numba import cuda

from . import dtypes
from .runtime import gpu as gpus
from .runtime import memory
from .runtime.libraries import LIBRARIES, Numba, numba_array


def to_device(array: Any) -> Any:
    """A Numba device array: a copy of a host array, or a view of a device array. Any number type."""
    if isinstance(LIBRARIES[type(array)], Numba):
        return array
    if not isinstance(array, np.ndarray | np.generic | list | tuple):
        array = LIBRARIES[type(array)].settled("array", array, False)
        library = LIBRARIES[type(array)]
        return numba_array(library.view(array), array, library.stream_owner(array))
    host = np.asarray(array)
    dtype = dtypes.checked("array", host.dtype)
    host = np.asarray(host, dtype, order="F" if np.isfortran(host) else "C")
    with gpus.get(gpus.current_ordinal()) as gpu:
        result = cuda.device_array(host.shape, dtype, order="F" if np.isfortran(host) else "C")
        gpu.copy(result.device_ctypes_pointer.value or 0, host.ctypes.data, host.nbytes, gpus.DEFAULT_STREAM)
        gpu.synchronize(gpus.DEFAULT_STREAM)
    return result


def to_host(array: Any) -> np.ndarray:
    """A NumPy copy of a device array, once the work on its stream is done. Any type and strides."""
    array = LIBRARIES[type(array)].settled("array", array, False)
    if isinstance(array, np.ndarray):
        return array.copy()
    view = LIBRARIES[type(array)].view(array)
    with gpus.get(view.device) as gpu:
        return memory.download(gpu, view, view.stream)
