"""numbagemm inside PyTorch. Nothing else imports this package."""

from .dense import linear, matmul

__all__ = ["linear", "matmul"]
