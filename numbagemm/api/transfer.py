"""`to_device` and `to_host`, and the product behind `@` on device arrays."""

from typing import Any

import numpy as np

from ..core import checks, dtypes
from ..core.views import CPU
from ..runtime import devices, faults, gpu, memory
from ..runtime.emulated import EmulatedArray, StandIn
from ..runtime.libraries import LIBRARIES
from ..runtime.libraries.device_array import DeviceArray, adopted
from ..runtime.libraries.exporters import Borrowed
from ..runtime.libraries.native import untraced
from ..runtime.libraries.numba_arrays import Numba, NumbaSimulator, numba_array
from ..runtime.streams import DEFAULT_STREAM
from .matmul import matmul


def _emulated_product(a: Any, b: Any, out: Any = None) -> Any:
    """Outside `emulate`, the emulator's arrays are plain NumPy arrays."""
    return matmul(a, b, out) if devices.EMULATED.get() else np.matmul(a, b, out)


DeviceArray._product, EmulatedArray._product = matmul, _emulated_product


@untraced
def to_device(array: Any) -> Any:
    """A Numba device array: a copy of a host array, or a view of a device array.

    `array` may have any number type. The result has `@`, `.mT` and DLPack. Inside `emulate`, it is a NumPy array.
    """
    library = LIBRARIES[type(array)]
    if isinstance(library, NumbaSimulator):
        return array
    if isinstance(library, Numba):
        return adopted(array)
    if isinstance(array, list | tuple):
        array = np.asarray(checks.unmasked("array", array))
    elif not isinstance(array := library.settled("array", array, False), np.ndarray):
        return _viewed(array)
    host = np.asarray(array)
    dtype = dtypes.checked("array", host.dtype)
    host = np.asarray(host, dtype, order="F" if np.isfortran(host) else "C")
    with devices.current() as device:
        if isinstance(device, StandIn):
            raise RuntimeError(f"{device.reason}. NumPy arrays need no GPU, nor does `with numbagemm.emulate():`")
        copy = device.upload(host)
    return to_device(copy) if isinstance(device, gpu.Gpu) else copy


def _viewed(array: Any) -> Any:
    library = LIBRARIES[type(array)]
    view, stream_owner = library.view(array), library.stream_owner(array)
    if view.device == CPU:
        return to_device(to_host(array))
    with gpu.get(view.device) as device:
        if not isinstance(array, Borrowed):
            return numba_array(view, array, stream_owner)
        if view.stream:  # we cannot keep the exporter's stream alive, so the view moves to the default stream
            device.order(view.stream, DEFAULT_STREAM)
        return numba_array(view._replace(stream=DEFAULT_STREAM), device.lease(array))


@untraced
def to_host(array: Any) -> np.ndarray:
    """A NumPy copy of a device array of any type and strides, once the work on its stream is done."""
    array = LIBRARIES[type(array)].settled("array", array, False)
    if type(array) is np.ndarray:
        return array.copy()
    view = LIBRARIES[type(array)].view(array)
    with devices.holding(view) as device:
        copy = memory.download(device, view, view.stream)
    faults.check()
    return copy
