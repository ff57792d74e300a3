"""What warps do with tensor memory: allocate and free it, and move it to and from their registers."""

import functools

import numpy as np

from ..clocks import no_news
from ..layout import RANK_SHIFT, WARP
from ..memory import locate_shared
from ..program import Instruction, Pending, Step
from ..tensor_memory import COLUMNS, Area, TensorMemory
from ..threads import Block, Threads
from . import accumulators
from .barriers import ClusterBarrier, Meeting, Meetings
from .table import opcode

GROUP = "cta_group::(?P<blocks>[12])"
MOVE = r"sync.aligned.(?P<shape>32x32b|16x256b).x(?P<repeats>1|2|4|8|16|32|64|128).b32"


class _Tensors(dict[Block, TensorMemory]):
    """The tensor memories of a cluster's blocks."""

    blocks: str | None = None  # the kernel's cta_group


def tensor_memory(block: Block) -> TensorMemory:
    memories = block.cluster.state(_Tensors)
    if block not in memories:
        memories[block] = TensorMemory(block)
    return memories[block]


def group_of(threads: Threads, blocks: str) -> list[Block]:
    """The blocks of these threads' cta_group: their own block, or both blocks of its pair."""
    cluster, size = threads.block.cluster, int(blocks)
    state, first = cluster.state(_Tensors), threads.block.rank // size * size
    if (state.blocks or blocks) != blocks:
        raise threads.fault(f"cta_group::{blocks} in a kernel that also has cta_group::{state.blocks}")
    state.blocks, group = blocks, cluster.blocks[first : first + size]
    if len(group) < size or not all(block.live for block in group):
        raise threads.fault("cta_group::2 in a block that has no peer in its cluster, or one which has exited")
    return group


def _agreed(warp: Threads, values: np.ndarray) -> int:
    if np.count_nonzero(values != values[0]):
        raise warp.fault("the lanes of a warp give different tensor addresses or column counts")
    return int(values[0])


def _agent(warp: Threads, kind: str) -> int:
    return warp.block.clocks.agent(f"a tcgen05.{kind} by warp {warp.ids[0] // WARP} of {warp.block}")


def _meeting(warp: Threads, group: list[Block], purpose: str) -> Meeting:
    """Arrive at a Meeting with the same warp of the peer block.

    The manual does not promise that either warp waits for the other, so the Meeting carries no news.
    """
    name = f"{purpose} of warp {warp.ids[0] // WARP} in the pair of {group[0]}"
    meeting = warp.block.cluster.state(Meetings).current(name, dict.fromkeys(group, warp.mask))
    meeting.arrive(warp, no_news())
    return meeting


class _Grants(dict[Meeting, int]):
    """The first column of each allocation."""


class _Results(dict[Meeting, int]):
    """The shared address to which each allocation writes its result. CUTLASS says that a pair must agree on it."""


def _write_word(warp: Threads, space: str | None, address: int, value: int) -> None:
    """Store the result of `tcgen05.alloc`.

    The manual keeps this store in order with all others to its address, so it needs no proxy fence.
    """
    lane, clocks, agent = warp.split(1)[0], warp.block.clocks, _agent(warp, "alloc")
    memory, offset = locate_shared(lane, space, address, 4, 4)
    memory.write(lane, offsets := np.array([offset]), np.array([value], np.uint32).view("V4"))
    memory.ledger.landed(lane, memory.ledger.cells(offsets, 4), agent)
    clocks.commit(agent)
    clocks.acquire(warp.warps, clocks.groups_done(agent))


@opcode(f"tcgen05.alloc.{GROUP}.sync.aligned(.(?P<space>shared::cta))?.b32")
def allocate(op: Instruction, blocks: str, space: str | None) -> Step:
    result, columns = op.address(op.operands[0], space), op.reader(op.operands[1], "u32")
    op.steers = True
    op.stores(4, space)

    def action(warp: Threads) -> None:
        width, own, group = _agreed(warp, columns(warp)), tensor_memory(warp.block), group_of(warp, blocks)
        if not own.widest:
            raise warp.fault("tensor memory is allocated after tcgen05.relinquish_alloc_permit")
        if width.bit_count() != 1 or not 32 <= width <= own.widest:
            raise warp.fault(f"{width} columns are allocated: it must be a power of two from 32 to {own.widest}")
        cluster, to = warp.block.cluster, _agreed(warp, result(warp))
        if len(group) > 1 and warp.agents[0] not in cluster.state(ClusterBarrier).passed:
            raise warp.fault("a pair allocates before a barrier of its cluster has shown that both blocks run")
        meeting, grants = _meeting(warp, group, "tcgen05.alloc"), cluster.state(_Grants)
        if cluster.state(_Results).setdefault(meeting, to % 2**RANK_SHIFT) != to % 2**RANK_SHIFT:
            raise warp.fault("the blocks of a pair give tcgen05.alloc different shared addresses")

        def granted() -> bool:
            if meeting not in grants and not meeting.missing() and (first := own.vacancy(width)) is not None:
                grants[meeting] = first
                for block in group:
                    tensor_memory(block).allocate(first, width)
            return meeting in grants

        def lack() -> str:
            return f"{width} columns of tensor memory, of which {COLUMNS - own.held.sum()} are free"

        warp.wait(
            granted,
            lambda: _write_word(warp, space, to, grants[meeting]),
            lambda: meeting.name if meeting.missing() else lack(),
        )

    return op.by_whole(WARP, action)


@opcode(f"tcgen05.relinquish_alloc_permit.{GROUP}.sync.aligned")
def relinquish(op: Instruction, blocks: str) -> Step:
    def action(warp: Threads) -> None:
        tensor_memory(warp.block).widest = 0
        _meeting(warp, group_of(warp, blocks), "tcgen05.relinquish_alloc_permit").wait(warp)

    op.steers = True
    return op.by_whole(WARP, action)


@opcode(f"tcgen05.dealloc.{GROUP}.sync.aligned.b32")
def free(op: Instruction, blocks: str) -> Step:
    """Free columns. A pair's columns are freed together, so each warp must know that both blocks are done with them."""
    op.steers, readers = True, [op.reader(operand, "u32") for operand in op.operands]

    def action(warp: Threads) -> None:
        address, width = (_agreed(warp, read(warp)) for read in readers)
        group, own = group_of(warp, blocks), tensor_memory(warp.block)
        if own.allocations.get(address) != width:
            raise warp.fault(f"{width} columns at tensor address {address:#x} are freed, and are no allocation")
        for block in group:
            tensor_memory(block).require_idle(warp, address, width)
        _meeting(warp, group, "tcgen05.dealloc").wait(warp, lambda: own.free(address))

    return op.by_whole(WARP, action)


@functools.cache
def _fragment(shape: str, repeats: int) -> tuple[np.ndarray, np.ndarray]:
    """The lane and the column that each register of each thread stands for."""
    register, thread = np.indices((repeats * (4 if shape == "16x256b" else 1), WARP))
    if shape == "32x32b":
        return thread, register
    return thread // 4 + 8 * (register // 2 % 2), 8 * (register // 4) + 2 * (thread % 4) + register % 2


def _reached(warp: Threads, addresses: np.ndarray, lanes: np.ndarray, columns: np.ndarray) -> Area:
    area = tensor_memory(warp.block).area(warp, _agreed(warp, addresses), lanes.max() + 1, columns.max() + 1)
    if not (first := warp.ids[0] // WARP % 4 * WARP) <= area[0].start <= area[0].stop - 1 < first + WARP:
        raise warp.fault(
            f"out of bounds: lanes {area[0].start} to {area[0].stop - 1} of tensor memory, "
            f"of which this warp can reach only {first} to {first + WARP - 1}"
        )
    return area


def _loaded_before(threads: Threads) -> np.ndarray:
    return threads.block.clocks.ordered[threads.warps, [_agent(warp, "ld") for warp in threads.split(WARP)]]


LOADS = Pending(_loaded_before, "a register is read or written before the tcgen05.wait::ld that covers it")


@opcode(f"tcgen05.ld.{MOVE}")
def load(op: Instruction, shape: str, repeats: str) -> Step:
    target, source = op.operands
    fragment = _fragment(shape, int(repeats))
    rows, address = op.exactly(len(fragment[0]), target), op.address(source, "tensor")
    op.accumulates, op.pending = rows, LOADS

    def action(warp: Threads) -> None:
        memory, agent = tensor_memory(warp.block), _agent(warp, "ld")
        memory.read(warp, area := _reached(warp, address(warp), *fragment), agent)
        accumulators.close(warp, rows, agent)
        warp.block.registers["b32"][rows, warp.at] = memory.words[area][fragment]

    return op.by_whole(WARP, action)


@opcode(f"tcgen05.st.{MOVE}")
def store(op: Instruction, shape: str, repeats: str) -> Step:
    target, source = op.operands
    fragment = _fragment(shape, int(repeats))
    address, rows = op.address(target, "tensor"), op.exactly(len(fragment[0]), source)

    def action(warp: Threads) -> None:
        memory = tensor_memory(warp.block)
        memory.write(warp, area := _reached(warp, address(warp), *fragment), _agent(warp, "st"))
        memory.words[area][fragment] = warp.block.registers["b32"][rows, warp.at]

    return op.by_whole(WARP, action)


@opcode("tcgen05.wait::(?P<kind>ld|st).sync.aligned")
def wait(op: Instruction, kind: str) -> Step:
    """Wait for a warp's loads or stores. Only that warp learns that they are done; to tell others takes a fence."""

    def action(warp: Threads) -> None:
        clocks, agent = warp.block.clocks, _agent(warp, kind)
        clocks.commit(agent)
        clocks.ordered[warp.agents[0], agent] = clocks.now[agent]

    return op.by_whole(WARP, action)
