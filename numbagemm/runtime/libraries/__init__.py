"""Each array library: how to view one of its arrays, and how to make a new one.

No optional library is imported before one of its arrays turns up.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...jit.bridge import SIMULATING
from ..emulated import EmulatedArray
from .base import Library, Reading
from .exporters import Borrowed, Borrowing, Exporters, Jax
from .native import CuPy, Emulator, NumPy, Torch
from .numba_arrays import Numba, NumbaSimulator, NumbaUnified


class _Libraries(dict[type, Library]):
    def __missing__(self, kind: type) -> Library:
        homes = {base.__module__.partition(".")[0] for base in kind.__mro__}
        library: Library
        if issubclass(kind, np.ndarray) and hasattr(kind, "device_ctypes_pointer"):
            library = NumbaUnified()
        elif issubclass(kind, np.ndarray | np.generic):
            library = Emulator() if issubclass(kind, EmulatedArray) else NumPy()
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


class _Readers(dict[tuple[type, ...], Callable[[Sequence[Any]], Reading]]):
    def __missing__(self, kinds: tuple[type, ...]) -> Callable[[Sequence[Any]], Reading]:
        libraries = [LIBRARIES[kind] for kind in kinds]

        def read(arrays: Sequence[Any]) -> Reading:
            each = [library.read((x,)) for library, x in zip(libraries, arrays, strict=True)]
            return tuple([x[0] for x in each]), sum([x[1] for x in each], ()), [x[2][0] for x in each]

        return self.setdefault(kinds, libraries[0].read if len(set(map(type, libraries))) == 1 else read)


READERS = _Readers()
"""What reads arrays of these types at once."""
