"""The tensor cores of a warp."""

import numpy as np

from ..numbers import TYPES
from ..program import WARP, Instruction, Step
from ..threads import Threads
from .floats import library_fma
from .table import opcode


@opcode("mma.sync.aligned.m16n8k(?P<k>8|16).row.col.f32.(?P<type>b?f16).(?P=type).f32")
def multiply(op: Instruction, k: str, type: str) -> Step:
    """A lane is (group, thread of four). Its group is its row of `a` and of the sums, and its column of `b`."""
    d, a, b, c = map(op.vector, op.operands)
    op.together, depth = WARP, int(k)
    if list(map(len, (d, a, b, c))) != [4, depth // 4, depth // 8, 4]:
        raise ValueError(op.operands)

    def halves(threads: Threads, rows: list[int]) -> np.ndarray:
        words = np.ascontiguousarray(threads.block.registers["b32"][rows][:, threads.at])
        return words.view(TYPES[type]).astype(np.float64)

    def step(threads: Threads) -> None:
        threads.require_whole(WARP)
        # The axes are (eights of K, eights of rows, warp, group, thread and half), and `b` lacks the second.
        left = halves(threads, a).reshape(depth // 8, 2, -1, 8, 8).transpose(2, 1, 3, 0, 4).reshape(-1, 16, depth)
        right = halves(threads, b).reshape(depth // 8, -1, 8, 8).transpose(1, 0, 3, 2).reshape(-1, depth, 8)
        product = (left @ right).reshape(-1, 2, 8, 4, 2).transpose(1, 4, 0, 2, 3).reshape(4, -1)
        for row, sums in zip(d, product + threads.block.registers["f32"][c][:, threads.at], strict=True):
            threads.set(row, "f32", sums)

    return step


@opcode("mma.sync.aligned.m(?P<m>8(?=n8k4)|16)n8k(?P<k>4|8|16).row.col(.rn)?.f64.f64.f64.f64")
def multiply_doubles(op: Instruction, m: str, k: str) -> Step:
    """Each sum is a chain of fused multiply-adds along K. A lane's thread of four is its place along K."""
    d, a, b, c = map(op.vector, op.operands)
    op.together, down, depth = WARP, int(m) // 8, int(k) // 4
    if list(map(len, (d, a, b, c))) != [2 * down, down * depth, depth, 2 * down]:
        raise ValueError(op.operands)

    def step(threads: Threads) -> None:
        threads.require_whole(WARP)
        left, right, sums = (threads.block.registers["f64"][rows][:, threads.at] for rows in (a, b, c))
        # The axes of the sums are (eights of rows, half, warp, group, thread).
        left, sums = left.reshape(depth, down, 1, -1, 8, 1, 4), sums.reshape(down, 2, -1, 8, 4)
        right = right.reshape(depth, -1, 1, 4, 2, 4).transpose(0, 4, 1, 2, 3, 5)
        for four, i in np.ndindex(depth, 4):
            sums = library_fma("f64")(left[four, ..., i], right[four, ..., i], sums)
        for row, values in zip(d, sums.reshape(len(d), -1), strict=True):
            threads.set(row, "f64", values)

    return step
