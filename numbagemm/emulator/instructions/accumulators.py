"""Watches the registers that wgmma, or a load from tensor memory, writes asynchronously.

The emulator does such work as soon as it starts, and then closes its registers until its wait. A kernel that keeps the
rules cannot tell this from work that finishes at the wait, and any other kernel gets a Fault.
"""

import numpy as np

from ..clocks import PLAIN
from ..layout import WARP, WARPGROUP
from ..program import Pending, Program, Step
from ..threads import Block, Threads

TOUCHED, FENCED = -2, -1  # whether another instruction has used a register since the last wgmma.fence


class _States:
    array: np.ndarray | None = None


def _states(block: Block) -> np.ndarray:
    """The state of each register row in each warp: TOUCHED, FENCED, or the stamp of the work that last wrote it."""
    states = block.state(_States)
    if states.array is None:
        states.array = np.full((len(block.registers["b64"]), -(-block.size // WARP)), TOUCHED)
    return states.array


def agent(group: Threads) -> int:
    return group.block.clocks.agent(f"a wgmma of warpgroup {group.ids[0] // WARPGROUP} of {group.block}")


def _columns(group: Threads) -> slice:
    return slice(group.ids[0] // WARP, group.ids[-1] // WARP + 1)


def fence(group: Threads) -> None:
    states = _states(group.block)[:, _columns(group)]
    states[states == TOUCHED] = FENCED


def start(group: Threads, rows: list[int]) -> None:
    states = _states(group.block)[:, _columns(group)]
    if (states[rows] == TOUCHED).any():
        raise group.fault("missing wgmma.fence: none has run since the accumulators were last read or written")
    close(group, rows, agent(group))


def close(threads: Threads, rows: list[int], agent: int) -> None:
    _states(threads.block)[rows, _columns(threads)] = threads.block.clocks.now[agent]


def _multiplied_before(threads: Threads) -> np.ndarray:
    return threads.block.clocks.known[threads.warps, PLAIN, [agent(warp) for warp in threads.split(WARP)]]


PRODUCTS = Pending(_multiplied_before, "an accumulator is read or written before the wgmma.wait_group that covers it")


def watch(program: Program) -> None:
    """Add checks to every other instruction that names an accumulator."""
    products = [each for each in program.instructions if each.accumulates]
    watched = {row for product in products for row in product.accumulates}
    # The compiler gives one register several names, joined by moves that ptxas removes.
    copies = [each for each in program.instructions if each.opcode.startswith("mov.") and len(each.rows) == 2]
    while aliases := {copy.rows[0] for copy in copies if copy.rows[1] in watched} - watched:
        watched |= aliases
    renamings = {copy for copy in copies if copy.rows[1] in watched}
    for instruction in program.instructions:
        if instruction in renamings:
            instruction.step = _renaming(instruction.step, *instruction.rows)
        elif not instruction.accumulates and (rows := sorted(watched.intersection(instruction.rows))):
            instruction.step = _checked(products[0].pending, instruction.step, rows)  # no chip has wgmma and tcgen05


def _renaming(step: Step, target: int, source: int) -> Step:
    def renaming(threads: Threads) -> None:
        states, warps = _states(threads.block), threads.warps - threads.block.first_warp
        states[target, warps] = states[source, warps]
        step(threads)

    return renaming


def _checked(pending: Pending, step: Step, rows: list[int]) -> Step:
    column = np.array(rows)[:, None]

    def checked(threads: Threads) -> None:
        block = threads.block
        states, warps = _states(block), threads.warps - block.first_warp
        if (states[column, warps] >= pending.done_before(threads)).any():
            raise threads.fault(pending.complaint)
        states[column, warps] = TOUCHED
        step(threads)

    return checked
