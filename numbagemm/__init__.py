"""Tensor-core matrix multiplication in pure Python, for Numba, CuPy, PyTorch and NumPy arrays."""

from . import bindings, spectral, tiles  # noqa: F401  (the first checks what the others import)
from .emulation import emulate
from .plans import plan
from .product import grouped_matmul, matmul
from .quantizing import quantize
from .transfer import to_device, to_host
from .tuning import tune

__version__ = "0.1.0"
__all__ = [
    "emulate",
    "grouped_matmul",
    "matmul",
    "plan",
    "quantize",
    "spectral",
    "tiles",
    "to_device",
    "to_host",
    "tune",
]
