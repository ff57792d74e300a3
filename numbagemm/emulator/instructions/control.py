"""Branches, the end of a thread, PDL, and printing."""

import re
from typing import Any

import numpy as np

from ..memory import PREVIOUS_GRID, locate
from ..program import Instruction, Label, Step
from ..threads import Threads
from .table import opcode


def _jump(op: Instruction, label: Label) -> Step:
    op.steers, op.target = True, label.target
    return lambda threads: threads.jump(label.target)


@opcode("bra(.uni)?")
def branch(op: Instruction) -> Step:
    return _jump(op, op.scope[op.operands[0]])


@opcode("ret(.uni)?|exit")
def leave(op: Instruction) -> Step:
    if op.opcode != "exit" and "ret" in op.scope:  # the return from an inlined function
        return _jump(op, op.scope["ret"])

    def step(threads: Threads) -> None:
        block = threads.block
        block.going &= ~threads.mask
        block.live &= ~threads.mask
        while block.gathering:  # gathering threads may have been waiting for the ones that exit
            start, mask = block.gathering.popitem()
            block.schedule(mask, start)
        if not block.live:
            for close in block.closing:
                close(threads)

    op.steers = True
    return step


@opcode("trap")
def trap(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        raise threads.fault("the kernel trapped")

    return step


@opcode("griddepcontrol.wait")
def wait_for_previous_grid(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        clocks = threads.block.clocks
        clocks.acquire(threads.warps, clocks.groups_done(clocks.agent(PREVIOUS_GRID)))

    return step


@opcode("cp.async.bulk.prefetch.tensor.[1-5]d.L2.global(.tile)?")
@opcode("griddepcontrol.launch_dependents | nanosleep.u32 | prefetch(.global|.param|.const)?.(tensormap|L1|L2)")
def hint(op: Instruction) -> Step:
    """Prefetches, sleeps and `launch_dependents` do nothing here, as they change only how long a kernel takes."""
    return lambda threads: None


@opcode("call(.uni)?")
def print_formatted(op: Instruction) -> Step:
    """A call of `vprintf`, the only call left once the loader has inlined the functions that the module defines."""
    _, name, parameters = op.operands
    pointers = [op.scope[parameter].address for parameter in {"vprintf": parameters}[name]]

    def read(thread: Threads, address: int, dtype: str) -> Any:
        region, offset = locate(thread, None, address, size := np.dtype(dtype).itemsize)
        return region.read(thread, np.array([offset]), size).view(dtype).item()

    def string(thread: Threads, address: int) -> str:
        region, offset = locate(thread, None, address, 1)
        return region.data[offset:].tobytes().partition(b"\0")[0].decode()

    def step(threads: Threads) -> None:
        for thread in threads.split(1):
            template, values = (read(thread, pointer, "i8") for pointer in pointers)
            text, arguments = string(thread, template), []
            for i, kind in enumerate(re.findall("%(s|f|lld|llu)", text)):  # the formats that Numba's `print` uses
                value = read(thread, values + 8 * i, {"f": "f8", "llu": "u8"}.get(kind, "i8"))
                arguments.append(string(thread, value) if kind == "s" else value)
            print(re.sub("%ll[du]", "%d", text) % tuple(arguments), end="")

    return step
