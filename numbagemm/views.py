"""An array as an address and strides, whichever library made it."""

import functools
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .dtypes import DType

HOST, CPU = -1, -2  # host memory that a device must be given a copy of, and that a device on the CPU uses as it is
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
        """Only what planning depends on. A host array's copy on the GPU will be aligned."""
        return View(0 if self.device == HOST else self.address % 16, self.shape, self.strides, self.dtype)

    @property
    def span(self) -> tuple[int, int]:
        """The address of its first byte, and the one after its last."""
        before, after = _reach(self.shape, self.strides, self.dtype.itemsize)
        return self.address + before, self.address + after

    @property
    def transposed(self) -> "View":
        """With its last two axes swapped."""
        shape, strides = ((*axes[:-2], axes[-1], axes[-2]) for axes in (self.shape, self.strides))
        return self._replace(shape=shape, strides=strides)

    def overlaps(self, other: "View") -> bool:
        """Whether they share a byte. Interleaved blocks of one matrix do not."""
        (start, end), (other_start, other_end) = self.span, other.span
        if end <= other_start or other_end <= start:
            return False
        return np.may_share_memory(self._phantom(), other._phantom(), max_work=OVERLAP_EFFORT)

    def _phantom(self) -> np.ndarray:
        """A NumPy array at this address, to do arithmetic on and never to read."""
        interface = {
            "data": (self.address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"V{self.dtype.itemsize}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


@functools.lru_cache(maxsize=1024)
def _reach(shape: tuple[int, ...], strides: tuple[int, ...], itemsize: int) -> tuple[int, int]:
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches) + itemsize


def dense(shape: tuple[int, ...], dtype: DType) -> View:
    """The layout of a new row-major array."""
    strides, step = [], dtype.itemsize
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return View(0, shape, tuple(reversed(strides)), dtype)
