"""The tensor cores of a warp."""

import numpy as np

from ..layout import WARP
from ..numbers import FP8, TYPES, accumulated, factors
from ..program import Instruction, Step
from ..threads import Threads
from .floats import library_fma
from .table import opcode


def _form(shapes: str, acc: str, a: str, b: str) -> str:
    return f"mma.sync.aligned.{shapes}.row.col.(?P<type>{acc}).(?P<a_type>{a}).(?P<b_type>{b}).{acc}"


@opcode(_form("m(?P<m>16)n8k(?P<k>8|16)", "f32", "b?f16", "(?P=a_type)"))
@opcode(_form("m(?P<m>16)n8k(?P<k>4|8)", "f32", "tf32", "tf32"))
@opcode(_form("m(?P<m>16)n8k(?P<k>16|32)", "f32", FP8, FP8))
@opcode(_form("m(?P<m>8(?=n8k16)|16)n8k(?P<k>16|32)", "s32", "[su]8", "[su]8"))
def multiply(op: Instruction, m: str, k: str, type: str, a_type: str, b_type: str) -> Step:
    """`mma.sync` on operands narrower than float64.

    A lane is (group, thread of four). Its group is its row of `a` and of the accumulator, and its column of `b`.
    """
    d, a, b, c = map(op.vector, op.operands)
    op.together, down, depth = WARP, int(m) // 8, int(k)
    run = 16 // TYPES[a_type].itemsize  # the length of K that a group's threads hold in one register each
    runs = depth // run
    if list(map(len, (d, a, b, c))) != [2 * down, runs * down, runs, 2 * down]:
        raise ValueError(op.operands)

    def numbers(threads: Threads, rows: list[int], type: str) -> np.ndarray:
        return factors(np.ascontiguousarray(threads.block.registers["b32"][rows][:, threads.at]), type)

    def step(threads: Threads) -> None:
        threads.require_whole(WARP)
        # The axes are (runs of K, eights of rows, warp, group, place in the run), and `b` lacks the second.
        left = numbers(threads, a, a_type).reshape(runs, down, -1, 8, run).transpose(2, 1, 3, 0, 4)
        right = numbers(threads, b, b_type).reshape(runs, -1, 8, run).transpose(1, 0, 3, 2)
        product = left.reshape(-1, 8 * down, depth) @ right.reshape(-1, depth, 8)
        product = product.reshape(-1, down, 8, 4, 2).transpose(1, 4, 0, 2, 3).reshape(len(d), -1)
        for row, acc in zip(d, accumulated(product + numbers(threads, c, type), type), strict=True):
            threads.set(row, type, acc)

    return step


@opcode("mma.sync.aligned.m(?P<m>8(?=n8k4)|16)n8k(?P<k>4|8|16).row.col(.rn)?.f64.f64.f64.f64")
def multiply_doubles(op: Instruction, m: str, k: str) -> Step:
    """`mma.sync` on float64, where each element is a chain of fused multiply-adds along K.

    A lane's place among the four threads of its group is its place along K.
    """
    d, a, b, c = map(op.vector, op.operands)
    op.together, down, depth = WARP, int(m) // 8, int(k) // 4
    if list(map(len, (d, a, b, c))) != [2 * down, down * depth, depth, 2 * down]:
        raise ValueError(op.operands)

    def step(threads: Threads) -> None:
        threads.require_whole(WARP)
        left, right, acc = (threads.block.registers["f64"][rows][:, threads.at] for rows in (a, b, c))
        # The axes of the accumulator are (eights of rows, half, warp, group, thread).
        left, acc = left.reshape(depth, down, 1, -1, 8, 1, 4), acc.reshape(down, 2, -1, 8, 4)
        right = right.reshape(depth, -1, 1, 4, 2, 4).transpose(0, 4, 1, 2, 3, 5)
        for four, i in np.ndindex(depth, 4):
            acc = library_fma("f64")(left[four, ..., i], right[four, ..., i], acc)
        for row, values in zip(d, acc.reshape(len(d), -1), strict=True):
            threads.set(row, "f64", values)

    return step
