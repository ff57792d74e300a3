"""`y = ng.matmul(a, b)` beside the library's own product: repeated, at new addresses and with new sizes."""

import itertools
import random
from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import torch

import numbagemm as ng

from .. import harness
from ..command import Job
from ..metrics import OURS, RIVAL, Row
from . import clock
from .arrays import LIBRARIES, Shape, operands

BUFFER = 2**26  # elements
TIMED_SIZES = 200
# The quickest spelling of each library's product. Numba has none, so its rival is CuPy's.
RIVALS = {"PyTorch": ("PyTorch", torch.mm), "CuPy": ("CuPy", cupy.ndarray.dot), "Numba": ("CuPy", cupy.ndarray.dot)}


class Product(NamedTuple):
    """A cube of `size`, and the ranges from which a new M, or a new N and K, are drawn."""

    dtype: str
    size: int
    m: range
    n: range
    k: range


PRODUCTS = (
    Product("float16", 1024, range(1, 4097), range(256, 4097, 8), range(256, 4097, 8)),
    Product("float32", 128, range(1, 2049), range(8, 1025, 8), range(8, 129, 8)),  # one launch
    Product("float32", 1024, range(768, 2049), range(768, 1537, 8), range(768, 1537, 8)),  # copies in a workspace
)


def jobs() -> Iterator[Job]:
    for product in PRODUCTS:
        buffer = harness.normal((BUFFER,), getattr(torch, product.dtype))
        for call, (count, draws) in _calls(product).items():
            for library in LIBRARIES:  # which share `draws`, so that none meets what another has used
                drawn = list(itertools.islice(draws, clock.WARM_UP + count))
                yield partial(_raced, product, call, library, buffer, drawn)


def _calls(product: Product) -> dict[str, tuple[int, Iterator[tuple[Shape, int]]]]:
    """For each way to call, how many calls to time, and the shape and place of each call."""
    size = product.size
    cube = size, size, size

    def unseen(*sizes: Any) -> Iterator[tuple[Shape, int]]:
        shapes = [shape for shape in itertools.product(*sizes) if shape != cube]
        count = len(LIBRARIES) * (clock.WARM_UP + TIMED_SIZES)
        return ((shape, 0) for shape in random.Random(0).sample(shapes, count))

    return {
        "repeated": (clock.TIMED, itertools.repeat((cube, 0))),
        "new address": (clock.TIMED, ((cube, place) for place in itertools.count(1))),
        "new M": (TIMED_SIZES, unseen(product.m, [size], [size])),
        "new N and K": (TIMED_SIZES, unseen([size], product.n, product.k)),
    }


def _raced(product: Product, call: str, library: str, buffer: Any, drawn: list[tuple[Shape, int]]) -> Row:
    def calls(of: str) -> list[tuple[Any, Any]]:
        flat = LIBRARIES[of](buffer)
        made = {each: operands(flat, *each) for each in dict.fromkeys(drawn)}  # a repeated call has the same objects
        return [made[each] for each in drawn]

    rivals_library, rival = RIVALS[library]
    ours, theirs = calls(library), calls(rivals_library)
    times = clock.race({OURS: (ng.matmul, ours), RIVAL: (rival, theirs)})
    result = ng.matmul(*ours[-1])
    if not (apart := harness.difference(result, rival(*theirs[-1]))) <= 32 * torch.finfo(buffer.dtype).eps:
        raise ArithmeticError(f"our result differs from the rival's by {apart:.2g} on {drawn[-1][0]}")
    row = {"dtype": product.dtype, "size": product.size, "call": call, "library": library}
    return row | {"kernel": ng.plan(*ours[-1]).kernel, "times": times}
