"""The layout in shared memory that TMA writes and reads, and that wgmma and tcgen05 find from a descriptor."""

import math
from dataclasses import dataclass

from ..core.tensor_map import SWIZZLES
from ..isa.descriptors import SHARED_ADDRESS_MASK, matrix_descriptor
from ..jit import device, int32, uint32
from .kinds import BLOCK

SLICE_BYTES = 32  # of K in one tensor-core instruction
ALIGNMENT = BLOCK * max(SWIZZLES)  # the bytes after which every swizzle repeats


def widest_swizzle(line_bytes: int) -> int:
    return math.gcd(line_bytes, max(SWIZZLES))


@device
def swizzled_offset(line: int, byte: int, swizzle: int) -> int:
    """Where a byte lies in its box. In each line, the 16-byte units swap places by the line's number."""
    offset = int32(line * swizzle + byte)
    return int32(offset ^ ((offset >> 3) & (swizzle - 16)))


@dataclass(frozen=True)
class Boxes:
    """A matrix of `lines` contiguous rows or columns, cut along them into boxes that are one swizzle wide."""

    lines: int
    swizzle: int
    itemsize: int

    @property
    def cols(self) -> int:
        """The elements in a line of one box."""
        return self.swizzle // self.itemsize

    @property
    def size(self) -> int:
        """The bytes of one box."""
        return self.lines * self.swizzle

    @device
    def offset(self, line: int, byte: int) -> int:
        box, within = uint32(byte) // uint32(self.swizzle), int32(byte & self.swizzle - 1)
        return int32(box * self.size + swizzled_offset(line, within, self.swizzle))


@dataclass(frozen=True)
class Described:
    """Boxes as an operand of tensor cores, whose K runs along the lines if it is `k_major`, and else across them."""

    boxes: Boxes
    k_major: bool
    cores: str = "wgmma"

    @property
    def descriptor(self) -> int:
        leading = 16 if self.k_major else self.boxes.size  # unused if K-major
        return matrix_descriptor(leading, BLOCK * self.boxes.swizzle, self.boxes.swizzle, self.cores)

    def step(self, i: int) -> int:
        """What to add to a descriptor to reach the slice of K of instruction `i`."""
        boxes = self.boxes
        if not self.k_major:
            return i * SLICE_BYTES // boxes.itemsize * boxes.swizzle >> 4
        box, byte = divmod(i * SLICE_BYTES, boxes.swizzle)
        return box * boxes.size + byte >> 4

    @device
    def at(self, address: int) -> int:
        """The descriptor of the matrix that starts at this shared address."""
        return self.descriptor | (address & SHARED_ADDRESS_MASK) >> 4
