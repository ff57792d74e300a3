"""An array as an address and strides, whichever library made it."""

from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .dtypes import DType
from .tracing import cached, least, most

HOST = -1  # host memory, of which a device must be given a copy
CPU = -2  # host memory that a device on the CPU uses in place
OVERLAP_EFFORT: Any = 10_000  # past this, arrays count as overlapping. Some NumPy stubs allow only 0 and -1.


class View(NamedTuple):
    address: int  # of the element at index 0
    shape: tuple[int, ...]
    strides: tuple[int, ...]  # in bytes
    dtype: DType
    device: int = HOST
    stream: int = 0  # where the array's own library would use it next

    @property
    def layout(self) -> "View":
        """This view with only what planning depends on. A host array counts as aligned, as its GPU copy will be."""
        return View(0 if self.device == HOST else self.address % 16, self.shape, self.strides, self.dtype)

    @property
    def span(self) -> tuple[int, int]:
        """The address of the array's first byte, and the address after its last byte."""
        before, after = _reach(self.shape, self.strides, self.dtype.itemsize)
        return self.address + before, self.address + after

    @property
    def splits_elements(self) -> bool:
        """Whether the address or a stride is no multiple of an element, as in a field of packed records."""
        size = self.dtype.itemsize or 1
        steps = (stride for extent, stride in zip(self.shape, self.strides, strict=True) if extent > 1)
        return bool(self.address % (size // 2 if self.dtype.kind == "c" else size)) or any(x % size for x in steps)

    @property
    def packed(self) -> "View":
        """The layout of a copy with no gaps. Its axes keep their order in memory, and a stride of 0 stays 0."""
        strides, step = [0] * len(self.shape), self.dtype.itemsize
        for axis in sorted(range(len(self.shape)), key=lambda axis: abs(self.strides[axis])):
            if self.strides[axis]:
                strides[axis], step = step, step * max(self.shape[axis], 1)
        return View(0, self.shape, tuple(strides), self.dtype)

    @property
    def transposed(self) -> "View":
        """This view with its last two axes swapped."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def overlaps(self, other: "View") -> bool:
        """Whether the two views share a byte. Interleaved blocks of one matrix do not."""
        (start, end), (other_start, other_end) = self.span, other.span
        if end <= other_start or other_end <= start:
            return False
        return np.may_share_memory(self.phantom(), other.phantom(), max_work=OVERLAP_EFFORT)

    def phantom(self, owner: object = None) -> np.ndarray:
        """A NumPy array at this address, to describe and never to read. It keeps `owner` alive."""
        interface = {
            "data": (self.address or 16, False),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": self.dtype.str if self.dtype.isbuiltin == 1 else f"V{self.dtype.itemsize}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


@cached(1024)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(least(reach, 0) for reach in reaches), sum(most(reach, 0) for reach in reaches) + itemsize


def dense(shape: tuple[int, ...], dtype: DType) -> View:
    """The layout of a new row-major array."""
    strides, step = [], dtype.itemsize
    for extent in reversed(shape):
        strides.append(step)
        step *= most(extent, 1)
    return View(0, shape, tuple(reversed(strides)), dtype)
