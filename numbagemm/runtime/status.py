"""The driver's status codes as exceptions, and the driver's version."""

import functools
from typing import Any

from cuda.bindings import driver


def checked(result: tuple[Any, ...]) -> Any:
    """What a driver call returned after its status, if anything."""
    if status := result[0]:
        if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY:
            raise MemoryError("the GPU is out of memory; free some arrays, or multiply in blocks")
        raise RuntimeError(f"the CUDA driver failed with {status.name}")
    return result[1] if len(result) > 1 else None


@functools.cache
def driver_version() -> int:
    """The latest CUDA that the driver supports, such as 13010 for 13.1."""
    return int(checked(driver.cuDriverGetVersion()))
