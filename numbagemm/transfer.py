"""`to_device` and `to_host`."""

from typing import Any

import numpy as np

from . import dtypes
from .runtime import devices, memory
from .runtime.emulated import StandIn
from .runtime.libraries import LIBRARIES, Numba, numba_array


def to_device(array: Any) -> Any:
    """A Numba device array: a copy of a host array, or a view of a device array. Any number type.

    Inside `emulate`, the copy is a NumPy array.
    """
    if isinstance(LIBRARIES[type(array)], Numba):
        return array
    if not isinstance(array, np.ndarray | np.generic | list | tuple):
        array = LIBRARIES[type(array)].settled("array", array, False)
        library = LIBRARIES[type(array)]
        return numba_array(library.view(array), array, library.stream_owner(array))
    host = np.asarray(array)
    dtype = dtypes.checked("array", host.dtype)
    host = np.asarray(host, dtype, order="F" if np.isfortran(host) else "C")
    with devices.current() as device:
        if isinstance(device, StandIn):
            raise RuntimeError(f"{device.reason}. NumPy arrays need no GPU, nor does `with numbagemm.emulate():`")
        return device.upload(host)


def to_host(array: Any) -> np.ndarray:
    """A NumPy copy of a device array, once the work on its stream is done. Any type and strides."""
    array = LIBRARIES[type(array)].settled("array", array, False)
    if isinstance(array, np.ndarray):
        return array.copy()
    view = LIBRARIES[type(array)].view(array)
    with devices.holding(view) as device:
        return memory.download(device, view, view.stream)
