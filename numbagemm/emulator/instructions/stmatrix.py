"""Stores of 8 x 8 matrices, from a warp's fragments to shared memory."""

import numpy as np

from ..memory import places
from ..program import WARP, Instruction, Step
from ..threads import Threads
from .moves import gather
from .table import opcode

ROW_BYTES = 16


@opcode("stmatrix.sync.aligned.m8n8.x[124](?P<transposed>.trans)?(.(?P<space>shared(::cta)?))?.b16")
def store(op: Instruction, transposed: str | None, space: str | None) -> Step:
    """Four lanes in a row hold one row of each matrix. The first eight give its rows' addresses, and so on."""
    target, source = op.operands
    op.together, address, rows = WARP, op.address(target, space), op.vector(source)

    def step(threads: Threads) -> None:
        threads.require_whole(WARP)
        fragments = gather(threads, rows, "b32").view(np.uint16).reshape(-1, 8, 4, len(rows), 2)
        matrices = fragments.transpose(0, 3, 1, 2, 4).reshape(-1, 8, 8)
        values = np.empty(threads.block.size, f"V{ROW_BYTES}")
        givers = threads.where(threads.ids % WARP < 8 * len(rows)) or threads
        values[givers.at] = (matrices.mT if transposed else matrices).flatten().view(values.dtype)
        for part, region, offsets in places(givers, space, address(givers), ROW_BYTES):
            region.write(part, offsets, values[part.at])

    return step
