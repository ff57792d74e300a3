"""numbagemm inside PyTorch. Nothing else imports this package."""

from .dense import linear, matmul
from .grouped import grouped_matmul
from .scaled import quantize, scaled_matmul
from .takeover import disable, enable

__all__ = ["disable", "enable", "grouped_matmul", "linear", "matmul", "quantize", "scaled_matmul"]
