"""numbagemm inside PyTorch. Nothing else imports this package."""

from .cross_entropy import linear_cross_entropy
from .dense import linear, matmul
from .gated import gated_linear
from .grouped import grouped_matmul
from .scaled import quantize, scaled_matmul
from .takeover import disable, enable

__all__ = [
    "disable",
    "enable",
    "gated_linear",
    "grouped_matmul",
    "linear",
    "linear_cross_entropy",
    "matmul",
    "quantize",
    "scaled_matmul",
]
