"""Tensor-core matrix multiplication in pure Python, for Numba, CuPy, PyTorch and NumPy arrays."""

from .core import packages  # noqa: F401  (it checks what the other modules import, so it comes first)

# isort: split
from . import spectral, tiles
from .api import launch  # noqa: F401  (it gives `tiles.kernel` its launch)
from .api.einsum import einsum, tensordot
from .api.emulate import emulate
from .api.matmul import grouped_matmul, matmul
from .api.matmul_reduce import matmul_reduce
from .api.quantize import quantize
from .api.transfer import to_device, to_host
from .api.tune import tune
from .plans import plan
from .precompiling import precompile

__version__ = "0.1.0"
__all__ = [
    "einsum",
    "emulate",
    "grouped_matmul",
    "matmul",
    "matmul_reduce",
    "plan",
    "precompile",
    "quantize",
    "spectral",
    "tensordot",
    "tiles",
    "to_device",
    "to_host",
    "tune",
]
