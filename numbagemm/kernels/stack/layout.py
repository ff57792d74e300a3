"""How a block takes matrices of given sizes: how many at once, and in which patches."""

import functools
import itertools
import math
from typing import NamedTuple

from ...core.dtypes import DType
from ...tiles.kinds import VECTOR_BYTES

THREADS = 128
MOST_BYTES = 36_000  # of one product's matrices, which with their padding must fit 48 KiB of static shared memory
BLOCK_BYTES = 16000  # that a block aims for. The many blocks of an SM overlap one another's phases.
THREAD_BYTES = 200  # the most for each thread, past which shared memory would leave an SM too few threads
ACC_BYTES = 96  # of a thread
TENSOR_ROWS, TENSOR_COLS, TENSOR_K = 16, 8, 16  # of an instruction
WIDEST_PATCH = 32  # of a warp


class Sizes(NamedTuple):
    m: int  # 0 for one tall matrix, of which a block takes as many rows as suit it
    n: int
    k: int
    itemsizes: tuple[int, int, int]  # of `a`, `b` and the result
    number: DType  # of the sums
    in_halves: bool  # whether tensor cores could multiply them

    def bytes(self, rows: int) -> tuple[int, int, int]:
        """Of `a`, `b` and the result of one product with so many rows."""
        a, b, out = self.itemsizes
        return rows * self.k * a, self.k * self.n * b, rows * self.n * out


class Layout(NamedTuple):
    patch: tuple[int, int]
    on_tensor_cores: bool
    products: int  # in a block; or of a tall matrix, the rows
    instructions: float  # of warps, for a block's patches
    size: int  # the bytes of a block's matrices
    odd: int  # those of its operands that are too odd for cp.async, and are loaded one by one


@functools.lru_cache(maxsize=256)
def layout_of(sizes: Sizes) -> Layout:
    m = sizes.m or _tall_rows(sizes)
    each, on_tensor_cores = sum(sizes.bytes(m)), sizes.in_halves and min(m, max(sizes.n, sizes.k)) > TENSOR_COLS
    patch, work = _warp_patch(sizes, m) if on_tensor_cores else _thread_patch(sizes, m)
    busy = -(-m // patch[0]) * -(-sizes.n // patch[1]) * (32 if on_tensor_cores else 1)  # threads, for each product
    count = 1
    if sizes.m:
        rounds = max(1, round(BLOCK_BYTES / each * busy / THREADS))
        count = max(1, min(rounds * THREADS // busy, int(1.6 * BLOCK_BYTES / each)))
        aligned = max(VECTOR_BYTES // math.gcd(VECTOR_BYTES, size) for size in sizes.bytes(m))
        count = count - count % aligned or count + count % 2 * (aligned == 8 and each <= BLOCK_BYTES)
    odd = sum(count * size for size in sizes.bytes(m)[:2] if count * size % 4)
    return Layout(patch, on_tensor_cores, count if sizes.m else m, work * -(-count * busy // 32), count * each, odd)


def _tall_rows(sizes: Sizes) -> int:
    """Each block loads all of `b`, so its rows should outweigh that, as far as there is room."""
    a, b, out = sizes.bytes(TENSOR_ROWS)
    return TENSOR_ROWS * max(1, min(max(BLOCK_BYTES, 2 * b), MOST_BYTES - b) // (a + out))


def _thread_patch(sizes: Sizes, m: int) -> tuple[tuple[int, int], float]:
    """The patch that takes the fewest instructions in all, and those of one."""
    products = sizes.number.itemsize / 4 * (2 if sizes.number.kind == "c" else 1)

    def work(rows: int, cols: int) -> float:
        return sizes.k * (rows * cols * products + 2 * (rows + cols)) + 3 * rows * cols + 20

    def count(rows: int, cols: int) -> int:
        return -(-m // rows) * -(-sizes.n // cols)

    def total(patch: tuple[int, int]) -> float:
        return work(*patch) * (count(*patch) if sizes.m else -(-count(*patch) // THREADS))

    fitting = [
        (rows, cols)
        for rows, cols in itertools.product(range(1, min(m, 8) + 1), range(1, min(sizes.n, 8) + 1))
        if rows * cols * sizes.number.itemsize <= ACC_BYTES and sum(sizes.bytes(m)) <= THREAD_BYTES * count(rows, cols)
    ]
    patch = min(fitting or [(1, 1)], key=total)
    return patch, work(*patch)


def _warp_patch(sizes: Sizes, m: int) -> tuple[tuple[int, int], float]:
    def side(size: int, unit: int) -> int:
        return unit * -(-size // (unit * -(-size // WIDEST_PATCH)))

    rows, cols = side(m, TENSOR_ROWS), side(sizes.n, TENSOR_COLS)
    return (rows, cols), -(-sizes.k // TENSOR_K) * (rows + cols) * 1.5 + rows * cols / 6 + 20
