"""What the lanes of a warp do together: shuffles, votes, matches and elections."""

import numpy as np

from ..layout import WARP
from ..program import Instruction, Reader, Step
from ..threads import ALL_LANES, Threads
from .table import opcode


def _members(op: Instruction) -> Reader:
    """Make `op` wait for the lanes that its last operand names."""
    op.together, op.members = WARP, (row := op.row(op.operands[-1]))

    def members(threads: Threads) -> np.ndarray:
        masks = threads.get(row, "b32")
        if len(strays := np.flatnonzero(~masks >> threads.ids % WARP & 1)):
            raise threads.fault(f"this lane is not in its own member mask, {masks[strays[0]]:#x}", strays[0])
        return masks

    return members


def _ballot(threads: Threads, votes: np.ndarray | int = 1) -> np.ndarray:
    """For each thread, the lanes of its warp that are here and vote yes."""
    warps = threads.ids // WARP
    return np.bincount(warps, votes * 2.0 ** (threads.ids % WARP)).astype(np.uint32)[warps]


@opcode("shfl.sync.(?P<mode>up|down|bfly|idx).b32")
def shuffle(op: Instruction, mode: str) -> Step:
    (d, in_range, *_), members = op.vector(f"{op.operands[0]}|_"), _members(op)
    a, b, c = map(op.row, op.operands[1:-1])

    def step(threads: Threads) -> None:
        lane, distance, bounds = threads.ids % WARP, threads.get(b, "s32") & 31, threads.get(c, "s32")
        segment = bounds >> 8 & 31
        first = lane & segment
        limit = first | bounds & 31 & ~segment
        source = {"up": lane - distance, "down": lane + distance, "bfly": lane ^ distance}.get(
            mode, first | distance & ~segment
        )
        valid = source >= limit if mode == "up" else source <= limit
        source = np.where(valid, source, lane)
        present = (members(threads) & _ballot(threads)) >> source & 1
        values = threads.block.registers["b32"][a].take(threads.ids - lane + source, mode="clip")
        threads.set(d, "b32", np.where(present, values, ALL_LANES))  # an absent lane gives poison
        threads.set(in_range, "pred", valid)

    return step


@opcode("vote.sync.((?P<mode>all|any|uni).pred|ballot.b32)")
def vote(op: Instruction, mode: str | None) -> Step:
    d, votes, members = op.row(op.operands[0]), op.reader(op.operands[1], "pred"), _members(op)

    def step(threads: Threads) -> None:
        voters = members(threads) & _ballot(threads)
        ayes = voters & _ballot(threads, votes(threads))
        outcomes = {"all": ayes == voters, "any": ayes != 0, "uni": (ayes == voters) | (ayes == 0), None: ayes}
        threads.set(d, "b32", outcomes[mode])

    return step


@opcode("match.(?P<mode>any|all).sync.(?P<type>b32|b64)")
def match_values(op: Instruction, mode: str, type: str) -> Step:
    (d, all_same, *_), values = op.vector(f"{op.operands[0]}|_"), op.reader(op.operands[1], type)
    members = _members(op)

    def step(threads: Threads) -> None:
        own, present = values(threads), members(threads) & _ballot(threads)
        alike = present & sum(_ballot(threads, own == value) * (own == value) for value in np.unique(own))
        threads.set(all_same, "pred", alike == present)
        threads.set(d, "b32", alike if mode == "any" else np.where(alike == present, alike, 0))

    return step


@opcode("elect.sync")
def elect(op: Instruction) -> Step:
    (d, chosen), members = op.vector(op.operands[0]), _members(op)

    def step(threads: Threads) -> None:
        candidates = members(threads) & _ballot(threads)
        lowest = np.bitwise_count(~candidates & candidates - 1)
        threads.set(d, "b32", lowest)
        threads.set(chosen, "pred", threads.ids % WARP == lowest)

    return step


@opcode("activemask.b32")
def active(op: Instruction) -> Step:
    (d,) = map(op.row, op.operands)
    return lambda threads: threads.set(d, "b32", _ballot(threads))
