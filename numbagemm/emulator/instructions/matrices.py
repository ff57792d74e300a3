"""Moves of 8 x 8 matrices between a warp's fragments and shared memory.

Four lanes in a row hold one row of each matrix. The first eight lanes give the addresses of the first
matrix's rows, and so on.
"""

import numpy as np

from ..layout import WARP
from ..memory import places
from ..program import Instruction, Step
from ..threads import Threads
from .moves import gather, scatter
from .table import opcode

ROW = np.dtype("V16")
MODIFIERS = "sync.aligned.m8n8.x(?P<count>[124])(?P<transposed>.trans)?(.(?P<space>shared(::cta)?))?.b16"


def _givers(threads: Threads, count: int) -> Threads:
    threads.require_whole(WARP)
    return threads.where(threads.ids % WARP < 8 * count) or threads


@opcode(f"ldmatrix.{MODIFIERS}")
def load(op: Instruction, count: str, transposed: str | None, space: str | None) -> Step:
    target, source = op.operands
    op.together, rows, address = WARP, op.exactly(int(count), target), op.address(source, space)

    def step(threads: Threads) -> None:
        givers, values = _givers(threads, len(rows)), np.empty(threads.block.size, ROW)
        for part, region, offsets in places(givers, space, address(givers), ROW.itemsize):
            values[part.at] = region.read(part, offsets, ROW.itemsize)
        matrices = values[givers.at].view(np.uint16).reshape(-1, 8, 8)
        fragments = (matrices.mT if transposed else matrices).reshape(-1, len(rows), 8, 4, 2)
        scatter(threads, rows, "b32", fragments.transpose(0, 2, 3, 1, 4).flatten())

    return step


@opcode(f"stmatrix.{MODIFIERS}")
def store(op: Instruction, count: str, transposed: str | None, space: str | None) -> Step:
    target, source = op.operands
    op.together, address, rows = WARP, op.address(target, space), op.exactly(int(count), source)

    def step(threads: Threads) -> None:
        givers, values = _givers(threads, len(rows)), np.empty(threads.block.size, ROW)
        fragments = gather(threads, rows, "b32").view(np.uint16).reshape(-1, 8, 4, len(rows), 2)
        matrices = fragments.transpose(0, 3, 1, 2, 4).reshape(-1, 8, 8)
        values[givers.at] = (matrices.mT if transposed else matrices).flatten().view(ROW)
        for part, region, offsets in places(givers, space, address(givers), ROW.itemsize):
            region.write(part, offsets, values[part.at])

    return step
