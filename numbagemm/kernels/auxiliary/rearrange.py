"""Copies an array to another layout, byte by byte. It serves those whose elements are not aligned to their size."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...core.launch import Launch, Pointer
from ...core.views import View
from ...jit import device, int64, unroll

THREADS, MOST_BLOCKS = 256, 2**16
BYTE = np.dtype(np.uint8)


@dataclass(frozen=True)
class Rearrange:
    axes: int

    name = "rearrange"

    threads = THREADS

    @device
    def main(self, source: Any, out: Any, size: int, shape: Any, source_strides: Any, out_strides: Any) -> None:
        first = int64(cuda.blockIdx.x) * THREADS + cuda.threadIdx.x
        for byte in range(first, size, int64(cuda.gridDim.x) * THREADS):
            rest, read, write = byte, 0, 0
            for axis in unroll(self.axes - 1, -1, -1):
                rest, place = rest // shape[axis], rest % shape[axis]
                read, write = read + place * source_strides[axis], write + place * out_strides[axis]
            out[write] = source[read]


def launch(source: View, out: View) -> Launch:
    """The copy from the array `source` to `out`, which have one shape and type. A broadcast axis is copied once."""
    shape = [extent if stride else min(extent, 1) for extent, stride in zip(out.shape, out.strides, strict=True)]
    size = math.prod(shape := [*shape, out.dtype.itemsize])
    axes = (tuple(map(int64, each)) for each in (shape, (*source.strides, 1), (*out.strides, 1)))
    arguments = Pointer("source", BYTE), Pointer("out", BYTE), int64(size), *axes
    return Launch(Rearrange(len(shape)), arguments, min(-(-size // THREADS), MOST_BLOCKS))
