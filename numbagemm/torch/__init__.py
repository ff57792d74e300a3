"""numbagemm inside PyTorch. Nothing else imports this package."""

from .dense import linear, matmul
from .takeover import disable, enable

__all__ = ["disable", "enable", "linear", "matmul"]
