"""A copy of an 8-bit operand with K along its rows, as tensor cores cannot transpose such types.

A block reads a tile in the order that it has in memory, and writes it from shared memory in whole words.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..dtypes import INT8
from ..isa import moves
from ..isa.descriptors import TMA_ALIGNMENT
from ..jit import device, int32, int64, registers, reinterpret, uint32, unroll
from ..launch import Launch, Pointer, Scratch
from ..problem import Operand, Problem
from ..views import dense
from .elements import Strided, matrix_start, strided
from .operands import L2_LINE, tma_fault
from .scheduler import divide, place_in_stack

SIDE, WORDS = 128, 32  # of a tile: its rows and its columns, and the words in one
LINES = 16  # of which each thread reads a word


class Work(NamedTuple):
    source: Strided  # whose rows are the lines that it has in memory
    target: Any
    stack: tuple[int, ...]
    rows: int
    k: int
    words: int  # in a row of the target, which ends in zeros


@dataclass(frozen=True)
class Repack:
    transposes: bool  # whether the source's lines cross K
    by_words: bool  # whether they are made of whole, aligned ones

    threads = WORDS * SIDE // LINES

    @device
    def main(self, work: Work) -> None:
        shared = cuda.shared.array(SIDE * WORDS, np.uint32)
        rest, across = divide(int32(cuda.blockIdx.x), divide(int32(work.words + (WORDS - 1)), int32(WORDS))[0])
        batch, down = divide(rest, divide(int32(work.rows + (SIDE - 1)), int32(SIDE))[0])
        warp, lane = divide(int32(cuda.threadIdx.x), int32(WORDS))
        top, left = int32(down * SIDE), int32(across * SIDE)
        start = reinterpret(work.source.data, int64) + matrix_start(work.source, place_in_stack(batch, work.stack))
        line, place = int32(warp * LINES), int32(4 * lane)
        if self.transposes:
            words = self.read(work.source, start, int32(left + line), int32(top + place), work.k, work.rows)
            for i in unroll(LINES):
                word = column(words[i & -4], words[(i & -4) + 1], words[(i & -4) + 2], words[(i & -4) + 3], i % 4)
                shared[swizzled(place + i % 4, warp * (LINES // 4) + i // 4)] = word
        else:
            words = self.read(work.source, start, int32(top + line), int32(left + place), work.rows, work.k)
            for i in unroll(LINES):
                shared[swizzled(line + i, lane)] = words[i]
        cuda.syncthreads()
        at = (int64(batch) * work.rows + top + line) * work.words + across * WORDS + lane
        rows = int32(work.rows - top - line) if across * WORDS + lane < work.words else int32(0)
        for i in unroll(LINES):
            if i < rows:
                work.target[at + i * work.words] = shared[swizzled(line + i, lane)]

    @device
    def read(self, source: Strided, start: int, line: int, place: int, lines: int, length: int) -> Any:
        """Four bytes from each of LINES lines. Past the edges they are zeros."""
        start += line * source.row_stride + place * source.col_stride
        lines, length = int32(lines - line), int32(length - place)
        return tuple(
            self.word(start + i * source.row_stride, source.col_stride, length if i < lines else int32(0))
            for i in unroll(LINES)
        )

    @device
    def word(self, address: int, stride: int, length: int) -> int:
        loaded, word = registers(1, uint32), uint32(0)
        for i in unroll(1 if self.by_words else 4):
            loaded[0] = 0
            moves.load(loaded, address + i * stride, i < length, "global", "b32" if self.by_words else "u8")
            word = uint32(word | uint32(loaded[0] << 8 * i))
        return word


@device
def swizzled(row: int, word: int) -> int:
    """So that neither a row nor every fourth row of a column meets itself in a bank."""
    return uint32(row * WORDS + (word ^ row >> 2))


@device
def column(a: int, b: int, c: int, d: int, i: int) -> int:
    """Byte `i` of each of four words."""
    a, b, c, d = int64(a) >> 8 * i, int64(b) >> 8 * i, int64(c) >> 8 * i, int64(d) >> 8 * i
    return uint32(a & 0xFF | (b & 0xFF) << 8 | (c & 0xFF) << 16 | d << 24)


def k_major(problem: Problem, multiple: int = 1) -> tuple[Problem, tuple[Launch, ...]]:
    """The problem on K-major, aligned operands whose K is a `multiple`, and the launches that make them."""
    if not problem.in_bytes or not problem.k * problem.batches:
        return problem, ()
    operands, launches, k = [], [], problem.k
    for operand, rows in (problem.a, problem.m), (problem.b.transposed, problem.n):
        if k % multiple or tma_fault(operand, problem.stack, rows, k):
            operand, launch = _copy(operand, problem.stack, rows, k)
            launches.append(launch)
        operands.append(operand)
    return replace(problem, a=operands[0], b=operands[1].transposed, k=k + -k % multiple), tuple(launches)


def _copy(operand: Operand, stack: tuple[int, ...], rows: int, k: int) -> tuple[Operand, Launch]:
    pitch = k + -k % (L2_LINE if k > L2_LINE else TMA_ALIGNMENT)
    own = tuple(extent if stride else 1 for extent, stride in zip(stack, operand.stack_strides, strict=True))
    strides = zip(own, dense((*own, rows, pitch), INT8).strides, strict=False)
    copy = Operand(
        f"{operand.name} repacked", operand.dtype, tuple(x * (extent > 1) for extent, x in strides), pitch, 1
    )
    transposes = abs(operand.row_stride) < abs(operand.col_stride) and rows > 1
    lines, length = (operand.transposed, rows) if transposes else (operand, k)
    by_words = lines.aligned and lines.col_stride == 1
    by_words &= not any(size % 4 for size in (*lines.stack_strides, lines.row_stride, length))
    source, target = strided(replace(lines, dtype=INT8)), Pointer(copy.name, np.dtype(np.uint32))
    return copy, Launch(
        Repack(transposes, by_words),
        (Work(source, target, tuple(map(int32, own)), int32(rows), int32(k), int32(pitch // 4)),),
        blocks=math.prod(own) * -(-rows // SIDE) * -(-pitch // SIDE),
        scratch=Scratch(copy.name, math.prod(own) * rows * pitch),
    )
