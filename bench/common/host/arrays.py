"""Operands for any library, as views of one buffer, so that a new address or size takes no new memory."""

from typing import Any

import cupy

import numbagemm as ng

LIBRARIES = {
    "PyTorch": lambda tensor: tensor,
    "CuPy": cupy.from_dlpack,
    "Numba": lambda tensor: ng.to_device(ng.to_host(tensor)),  # a copy, as a user's is in memory that Numba owns
}
"""How to make each library's array from a tensor."""

STEP = 128  # elements from one address to the next, which keeps the alignment of a new array

Shape = tuple[int, int, int]  # M, N and K


def operands(buffer: Any, shape: Shape, place: int = 0) -> tuple[Any, Any]:
    """A row-major `a` and `b`, cut from a flat `buffer` by its own library. Each `place` has other addresses."""
    m, n, k = shape
    a, b = place * STEP, len(buffer) // 2 + place * STEP
    return buffer[a : a + m * k].reshape(m, k), buffer[b : b + k * n].reshape(k, n)
