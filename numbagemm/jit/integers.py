"""32-bit integer arithmetic, which Numba would widen to 64 bits."""

from typing import Any

import numpy as np

from .functions import device


@device
def divide(dividend: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` in 32 unsigned bits. In 64 it is a call to a slow routine."""
    quotient = np.int32(np.uint32(dividend) // np.uint32(divisor))
    return quotient, np.int32(dividend - quotient * divisor)
