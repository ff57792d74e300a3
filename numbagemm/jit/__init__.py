"""What our kernels need beyond `cuda.jit`: constants fixed per Config, unrolling and inline PTX."""

from typing import Any

import numpy as np

from .bridge.intrinsics import atomic_max, pointer, registers, reinterpret, target_chip
from .functions import device, unroll
from .integers import divide

# Casts, which to mypy leave a number a number. Numba widens every sum to 64 bits, so kernels
# narrow the values that they carry around loops.
int32: Any = np.int32
int64: Any = np.int64
uint32: Any = np.uint32
uint64: Any = np.uint64
float32: Any = np.float32
float64: Any = np.float64

__all__ = [
    "atomic_max",
    "device",
    "divide",
    "float32",
    "float64",
    "int32",
    "int64",
    "pointer",
    "registers",
    "reinterpret",
    "target_chip",
    "uint32",
    "uint64",
    "unroll",
]
