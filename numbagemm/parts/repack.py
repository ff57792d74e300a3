"""A copy of an 8-bit operand with K along its rows, as tensor cores cannot transpose such types.

A block reads a tile in the order that it has in memory, and writes it from shared memory in whole words.
"""

import math
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ..dtypes import INT8
from ..isa import conversions, moves
from ..isa.descriptors import TMA_ALIGNMENT
from ..jit import device, int32, int64, registers, uint32, unroll
from ..launch import Launch, Pointer, Scratch
from ..problem import Operand, Problem
from ..views import dense
from .elements import Strided, matrix_start, strided
from .operands import L2_LINE, tma_fault
from .scheduler import divide, place_in_stack

SIDE, THREADS = 128, 256
WORDS = SIDE // 4  # in a row of a tile
PITCH = SIDE + 4  # in shared memory, where the bytes of a column then lie in different banks
BATCH = 16  # loads that a thread has in flight


class Work(NamedTuple):
    source: Strided
    target: Any
    stack: tuple[int, ...]
    rows: int
    k: int
    words: int  # in a row of the target, which ends in zeros


@dataclass(frozen=True)
class Repack:
    transposes: bool  # whether neighbouring threads read neighbouring rows

    threads = THREADS

    @device
    def main(self, work: Work) -> None:
        shared = cuda.shared.array(SIDE * PITCH, np.int8, alignment=8)
        rest, across = divide(int32(cuda.blockIdx.x), divide(int32(work.words + (WORDS - 1)), int32(WORDS))[0])
        batch, down = divide(rest, divide(int32(work.rows + (SIDE - 1)), int32(SIDE))[0])
        top, source = int32(down * SIDE), work.source
        corner = matrix_start(source, place_in_stack(batch, work.stack)) + top * source.row_stride
        corner += across * SIDE * source.col_stride
        self.read(source, corner, int32(work.rows - top), int32(work.k - across * SIDE), shared)
        cuda.syncthreads()
        first, word = divide(int32(cuda.threadIdx.x), int32(WORDS))
        if across * WORDS + word < work.words:
            start = (int64(batch) * work.rows + top) * work.words + across * WORDS + word
            four, address = registers(1, uint32), conversions.shared_address(shared.ctypes.data) + 4 * word
            for row in range(first, min(int32(SIDE), int32(work.rows - top)), THREADS // WORDS):
                moves.load(four, uint32(address + row * PITCH), 1, "shared", "b32")
                work.target[start + row * work.words] = four[0]

    @device
    def read(self, source: Strided, corner: int, rows: int, cols: int, shared: Any) -> None:
        """Each thread keeps one place in the lines that memory has, and takes every other line."""
        values, (first, place) = registers(BATCH, np.int8), divide(int32(cuda.threadIdx.x), int32(SIDE))
        lines, length = (cols, rows) if self.transposes else (rows, cols)
        down, along = (
            (source.col_stride, source.row_stride) if self.transposes else (source.row_stride, source.col_stride)
        )
        lines, at = lines if place < length else int32(0), corner + place * along + first * down
        for line in range(first, SIDE, 2 * BATCH):
            for i in unroll(BATCH):
                values[i] = source.data[at] if int32(line + 2 * i) < lines else np.int8(0)
                at += 2 * down
            byte = uint32(place * PITCH + line if self.transposes else line * PITCH + place)
            for i in unroll(BATCH):
                shared[byte + uint32(2 * i * (1 if self.transposes else PITCH))] = values[i]


def k_major(problem: Problem, multiple: int = 1) -> tuple[Problem, tuple[Launch, ...]]:
    """The problem on K-major, aligned operands whose K is a `multiple`, and the launches that make them."""
    if not problem.in_bytes or not problem.k:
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
    source, target = strided(replace(operand, dtype=INT8)), Pointer(copy.name, np.dtype(np.uint32))
    return copy, Launch(
        Repack(transposes=abs(operand.row_stride) < abs(operand.col_stride)),
        (Work(source, target, tuple(map(int32, own)), int32(rows), int32(k), int32(pitch // 4)),),
        blocks=math.prod(own) * -(-rows // SIDE) * -(-pitch // SIDE),
        scratch=Scratch(copy.name, math.prod(own) * rows * pitch),
    )
