"""The order of the tiles that touch the lower triangle of a symmetric result."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from ..core.problem import triangle_tiles
from ..core.tracing import as_int32
from ..jit import device, divide, int32


class TriangleParams(NamedTuple):
    tiles: int  # in one matrix
    raster_group: int  # the rows of tiles that are walked together
    first: int  # the tiles of the first raster group
    growth: int  # how many more each raster group has than the one above it


@dataclass(frozen=True)
class Triangle:
    """Numbers tiles as the tile scheduler does: down the columns of a raster group, alternately right and left.

    A raster group is a rectangle, and then a staircase along the diagonal. Each starts where a corner of a tile lies on
    the diagonal, so that all the staircases are alike.
    """

    height: int  # of a tile, or of a cluster tile
    width: int

    def parameters(self, side: int, raster_group: int) -> TriangleParams:
        """For a result of `side` x `side`, with raster groups of about so many rows of tiles."""
        period = self.width // math.gcd(self.height, self.width)
        rows = period * max(1, round(raster_group / period))
        tiles, first = (triangle_tiles(each, self.height, self.width) for each in (side, rows * self.height))
        return TriangleParams(*map(as_int32, (tiles, rows, first, rows * rows * self.height // self.width)))

    @device
    def place(self, params: TriangleParams, rows: int, number: int) -> tuple[int, int]:
        """The row and column, counted in tiles, of a tile in a matrix that has so many `rows` of them."""
        top, size, left, leftward = int32(0), params.first, params.tiles, False
        while number >= size:
            number, left, leftward = int32(number - size), int32(left - size), not leftward
            top, size = int32(top + params.raster_group), int32(size + params.growth)
        if leftward:
            number = int32(min(size, left) - 1 - number)

        bottom = min(int32(top + params.raster_group), rows)
        rectangle = divide(int32(top * self.height), int32(self.width))[0]  # its columns
        col = min(divide(number, int32(bottom - top))[0], rectangle)
        row = int32(top + number - col * (bottom - top))
        while row >= bottom:  # on to the next column of the staircase, from the tile in which it meets the diagonal
            col = int32(col + 1)
            row = int32(row - bottom + divide(int32(col * self.width), int32(self.height))[0])
        return row, col
