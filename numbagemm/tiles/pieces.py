"""float32 as three bfloat16 pieces, six of whose products make a float32 one. docs/float32.md gives the reasons."""

import math
from typing import Any

from ..isa import conversions
from ..jit import device, float32, reinterpret, uint32

PIECES = 3
SLICE = 16  # of K. A repacked row has the pieces of each slice in turn, the largest first.
# The piece of `a` and of `b` in each product. The small ones go first, while a truncation of the sum costs little.
PRODUCTS = ((2, 0), (0, 2), (1, 1), (1, 0), (0, 1), (0, 0))
SCALE = 2.0**23  # makes every piece a normal number, down to those of the least subnormal
UNSCALE = SCALE**-2  # of a sum


@device
def largest(k: int) -> float:
    """The magnitude up to which no sum of `k` products can overflow, once it is scaled."""
    return math.sqrt(float32(2.0**127 * UNSCALE) / float32(k))


@device
def split(first: float, second: float) -> tuple[int, int, int]:
    """The pieces of two numbers, packed in pairs. They add up to SCALE times the numbers, exactly."""
    high, first, second = _peeled(first * float32(SCALE), second * float32(SCALE))
    middle, first, second = _peeled(first, second)
    return high, middle, conversions.pack(first, second, type="bf16")


@device
def _peeled(first: float, second: float) -> tuple[int, float, float]:
    pair = conversions.pack(first, second, type="bf16")
    kept = reinterpret(uint32(pair << 16), float32), reinterpret(uint32(pair & 0xFFFF0000), float32)
    return pair, first - kept[0], second - kept[1]


@device
def promoted(total: Any, partial: Any) -> tuple[Any, Any]:
    """The sum of two accumulators, and what its rounding lost, from which the next partial sum starts.

    Either may be a tile.
    """
    rounded = total + partial
    return rounded, (total - rounded) + partial
