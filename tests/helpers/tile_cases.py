"""What the tests of `numbagemm.tiles` share."""

import contextlib
import math

import numpy as np
from support import F32, GPU, backing_bytes, fenced, poison, upload, wide

import numbagemm as ng


def results(shape, dtype=F32, order="N"):
    return fenced(poison(shape, dtype), order)


def assert_holds(out, expected):
    """And that nothing around it was written."""
    np.testing.assert_array_equal(wide(out), np.broadcast_to(wide(np.asarray(expected)), out.shape))
    out[...] = poison(out.shape, out.dtype)
    assert (backing_bytes(out) == 0xFF).all()


def numbered(shape, dtype):
    """Neighbours differ, and the type holds each."""
    count = np.arange(math.prod(shape)).reshape(shape)
    if np.dtype(dtype).itemsize > 1:
        return (count % 251).astype(dtype)
    return (count % 113).astype(np.uint8).view(dtype)


def run(kernel, *args, grid=1, seed=0):
    """Runs a `tiles.kernel` on the GPU if there is one, else in the emulator. Arrays keep layout and fence."""
    uploaded = {i: upload(arg) for i, arg in enumerate(args) if GPU and isinstance(arg, np.ndarray)}
    with contextlib.nullcontext() if GPU else ng.emulate(seed=seed):
        kernel(*(uploaded[i][0] if i in uploaded else arg for i, arg in enumerate(args)), grid=grid)
    for i, (_, memory) in uploaded.items():
        backing_bytes(args[i])[:] = memory.copy_to_host()
