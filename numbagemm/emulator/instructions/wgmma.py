"""Hopper's tensor cores, and the registers that warpgroups trade for them."""

import numpy as np

from ..layout import WARPGROUP
from ..memory import shared_memory
from ..numbers import FP8, TYPES, accumulated, factors
from ..program import Instruction, Step
from ..threads import Threads
from . import accumulators
from .descriptors import UNIT, matrix
from .moves import gather
from .table import opcode

M = 64
REGISTER_FILE = 2**16


def _matrix(group: Threads, row: int, extent: int, k_major: bool, type: str) -> np.ndarray:
    """The `extent` x K matrix whose descriptor is in this `row` of registers."""
    descriptors = group.get(row, "b64")
    descriptor = int(descriptors[0])
    if np.count_nonzero(descriptors != descriptor):
        raise group.fault("the threads of a warpgroup give different matrix descriptors")
    width = (UNIT, 128, 64, 32)[descriptor >> 62]
    agent, memory = accumulators.agent(group), shared_memory(group.block)
    return matrix(group, agent, memory, descriptor, width, extent, k_major, type)


def _held(group: Threads, rows: list[int], type: str) -> np.ndarray:
    """The 64 x K matrix in four registers: the upper and the lower 8 rows of a warp, for each half of K."""
    values = factors(gather(group, rows, "b32").copy(), type)
    # The axes are the warp, lane / 4, lane % 4, the half of K, the 8 rows, and the element of a register.
    return values.reshape(4, 8, 4, 2, 2, -1).transpose(0, 4, 1, 3, 2, 5).reshape(M, -1)


MULTIPLY = r"wgmma.mma_async.sync.aligned.m64n(?P<n>\d+)"


@opcode(f"{MULTIPLY}k16.(?P<type>f32).(?P<a_type>b?f16).(?P<b_type>(?P=a_type))")
@opcode(f"{MULTIPLY}k8.(?P<type>f32).(?P<a_type>tf32).(?P<b_type>tf32)")
@opcode(f"{MULTIPLY}k32.(?P<type>f32).(?P<a_type>{FP8}).(?P<b_type>{FP8})")
@opcode(f"{MULTIPLY}k32.(?P<type>s32).(?P<a_type>[su]8).(?P<b_type>[su]8)")
def multiply(op: Instruction, n: str, type: str, a_type: str, b_type: str) -> Step:
    """`wgmma.mma_async`. An accumulator of FP8 products keeps all the bits of a float32 here, and fewer on the chip."""
    fragment, a, b, use_acc, *immediates = op.operands
    held = op.exactly(4, a) if isinstance(a, list) else []  # the registers of `a`, if it is not in shared memory
    absent = [1, 1, 0, 0] if type == "s32" else [0, 0] if TYPES[a_type].itemsize != 2 else []
    a_sign, b_sign, *transposed = *map(int, immediates), *absent
    if len(transposed) != 2 - bool(held and not absent) or (held and a_type == "tf32"):
        raise ValueError(op.opcode)
    d, a_row, b_row, uses_acc = op.vector(fragment), held or op.row(a), op.row(b), op.reader(use_acc, "pred")
    op.accumulates, op.pending = d + held, accumulators.PRODUCTS

    def action(group: Threads) -> None:
        accumulators.start(group, op.accumulates)
        if isinstance(a_row, list):
            left = _held(group, a_row, a_type)
        else:
            left = _matrix(group, a_row, M, not transposed[0], a_type)
        right = _matrix(group, b_row, int(n), not transposed[-1], b_type)
        # A row is (warp, half, lane / 4) and a column (block, lane % 4, pair). A register is (block, half, pair).
        product = (a_sign * b_sign * left @ right.T).reshape(4, 2, 8, -1, 4, 2)
        acc, registers = product.transpose(3, 1, 5, 0, 2, 4).reshape(len(d), -1), group.block.registers[type]
        registers[d, group.at] = accumulated(acc + registers[d, group.at] if uses_acc(group)[0] else acc, type)

    return op.by_whole(WARPGROUP, action)


@opcode("wgmma.fence.sync.aligned")
def fence(op: Instruction) -> Step:
    return op.by_whole(WARPGROUP, accumulators.fence)


@opcode("wgmma.commit_group.sync.aligned")
def commit(op: Instruction) -> Step:
    return op.by_whole(WARPGROUP, lambda group: group.block.clocks.commit(accumulators.agent(group)))


@opcode("wgmma.wait_group.sync.aligned")
def wait(op: Instruction) -> Step:
    pending = int(op.operands[0], 0)

    def action(group: Threads) -> None:
        clocks = group.block.clocks
        clocks.acquire(group.warps, clocks.groups_done(accumulators.agent(group), pending))

    return op.by_whole(WARPGROUP, action)


class _Allowances(dict[int, int]):
    """The registers per thread of each warpgroup that has run `setmaxnreg`."""


@opcode("setmaxnreg.(?P<direction>inc|dec).sync.aligned.u32")
def trade_registers(op: Instruction, direction: str) -> Step:
    """`setmaxnreg`. The emulator takes a block to start with all the registers that an SM has for it."""
    op.steers, wanted = True, int(op.operands[0], 0)

    def action(group: Threads) -> None:
        allowances, first = group.block.state(_Allowances), min(REGISTER_FILE // group.block.size, 255) // 8 * 8
        more = wanted - allowances.get(group.mask, first)
        if more and (more > 0) != (direction == "inc"):
            raise group.fault(f"setmaxnreg.{direction} from {wanted - more} registers to {wanted}")

        def spare() -> int:
            return sum(first - allowance for allowance in allowances.values())

        group.wait(
            lambda: more <= spare(),
            lambda: allowances.update({group.mask: wanted}),
            lambda: f"{more} more registers a thread, of which {spare()} are free",
        )

    return op.by_whole(WARPGROUP, action)
