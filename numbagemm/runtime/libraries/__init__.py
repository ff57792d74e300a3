"""Each array library: how to view one of its arrays, and how to make a new one.

No optional library is imported before one of its arrays turns up.
"""

import sys

import numpy as np

from ...jit.bridge import SIMULATING
from .base import Library
from .exporters import Borrowed, Borrowing, Exporters, Jax
from .native import CuPy, NumPy, Torch
from .numba_arrays import Numba, NumbaSimulator


class _Libraries(dict[type, Library]):
    def __missing__(self, kind: type) -> Library:
        homes = {base.__module__.partition(".")[0] for base in kind.__mro__}
        library: Library
        if issubclass(kind, np.ndarray | np.generic):
            library = NumPy()
        elif hasattr(kind, "__cuda_ndarray__") and SIMULATING:
            library = NumbaSimulator()
        elif hasattr(kind, "device_ctypes_pointer"):
            library = Numba()
        elif "torch" in homes and issubclass(kind, sys.modules["torch"].Tensor):
            library = Torch()
        elif "cupy" in homes and issubclass(kind, sys.modules["cupy"].ndarray):
            library = CuPy()
        elif homes & {"jax", "jaxlib"}:
            library = Jax()
        else:
            library = Borrowing() if kind is Borrowed else Exporters()
        return self.setdefault(kind, library)


LIBRARIES = _Libraries()
"""The library of each type of array."""
