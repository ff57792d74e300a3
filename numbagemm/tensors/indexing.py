"""Coordinates in the result, and the 32-bit divisions that find them."""

from typing import Any, NamedTuple

from ..jit import device, divide, int32


class Tile(NamedTuple):
    """Where a tile starts. At the edge of an odd cluster tile, it may lie wholly outside the result."""

    row: int
    col: int
    batch: tuple[int, int, int]
    stop: int  # the first row that is past its matrix, or its group


@device
def batch_coordinates(batch_index: int, batch: Any) -> tuple[int, int, int]:
    """The coordinates of a matrix in the batch. Most batches have one axis, and need no division."""
    outer = middle = int32(0)
    if batch_index >= batch[2]:
        middle, batch_index = divide(batch_index, batch[2])
        outer, middle = divide(middle, batch[1])
    return outer, middle, batch_index


@device
def even_share(share: int, each_and_spare: tuple[int, int]) -> tuple[int, int]:
    """Where one share of a range starts, and its length. The first shares each take one of the spare items."""
    each, spare = each_and_spare
    return share * each + min(share, spare), each + (share < spare)
