"""mbarriers, which count arrivals and bytes, phase after phase."""

from collections.abc import Callable

import numpy as np

from ..clocks import PLAIN, no_news
from ..memory import Shared, locate_shared
from ..program import Instruction, Step
from ..threads import Threads
from .barriers import Fences
from .table import opcode

SIZE = 8
LARGEST_COUNT = 2**20 - 1
SPACE = "(.(cta|cluster))?(.(?P<space>shared(::cta|::cluster)?))?"


class MBarrier:
    """An mbarrier, which is also the agent of the copies that it counts: they are done when their phase is."""

    def __init__(self, threads: Threads, memory: Shared, offset: int, expected: int) -> None:
        self.name, self.clocks = f"the mbarrier at {offset:#x} of {memory.block}", memory.block.clocks
        self.rank = memory.block.rank
        self.agent = self.clocks.agent(f"a copy that signals {self.name}")
        self.maker, self.made = threads, self.clocks.now[threads.agents[0]]
        self.expected = self.pending = expected
        self.phase = self.bytes = 0
        self.observed = True  # whether a wait has seen the last phase end
        self.coming, self.news = no_news(), no_news()  # the news of this phase, and of all earlier phases

    def signal(self, threads: Threads, arrivals: int = 0, bytes: int = 0) -> None:
        """Count some arrivals, and expect more bytes, or fewer as they land."""
        if arrivals and not self.observed:
            raise threads.fault(f"an arrival on {self.name} before any thread has waited for phase {self.phase - 1}")
        self.pending, self.bytes = self.pending - arrivals, self.bytes + bytes
        if self.pending < 0 or abs(self.bytes) > LARGEST_COUNT:
            raise threads.fault(f"too many arrivals or bytes: {self}")
        if not self.pending and not self.bytes:
            self.clocks.commit(self.agent)
            self.news = np.maximum(self.coming, self.clocks.groups_done(self.agent))
            self.phase, self.pending, self.observed = self.phase + 1, self.expected, False

    def __str__(self) -> str:
        return (
            f"phase {self.phase} of {self.name} lacks {self.pending} of {self.expected} arrivals and {self.bytes} bytes"
        )


class MBarriers(dict[int, MBarrier]):
    """A block's mbarriers, by their offsets in shared memory."""


def find(threads: Threads, space: str | None, address: int) -> MBarrier:
    memory, offset = locate_shared(threads, space, address, SIZE, SIZE)
    barrier = memory.block.state(MBarriers).get(offset)
    if barrier is None or (
        barrier.maker is not threads
        and (threads.block.clocks.known[threads.warps, PLAIN, barrier.maker.agents[0]] <= barrier.made).any()
    ):
        raise threads.fault(
            f"the mbarrier at {offset:#x} of {memory.block} is used before it is known to be initialised"
        )
    return barrier


def _for_each(op: Instruction, space: str | None, operands: list[str], action: Callable[..., None]) -> Step:
    """The step that calls `action` on each set of threads that agree on the address and the numbers after it."""
    readers = [op.address(list(operands[0]), space), *(op.reader(operand, "u32") for operand in operands[1:])]

    def step(threads: Threads) -> None:
        for part, values in threads.by(*(read(threads) for read in readers)):
            action(part, *values)

    return step


@opcode(f"mbarrier.init{SPACE}.b64")
def initialise(op: Instruction, space: str | None) -> Step:
    def action(threads: Threads, address: int, count: int) -> None:
        memory, offset = locate_shared(threads, space, address, SIZE, SIZE)
        barriers = memory.block.state(MBarriers)
        if not 1 <= count <= LARGEST_COUNT or offset in barriers:
            raise threads.fault(f"an mbarrier is initialised twice, or for {count} arrivals")
        barriers[offset] = MBarrier(threads, memory, offset, count)
        memory.ledger.reserve(offset, offset + SIZE, "is an mbarrier")

    return _for_each(op, space, op.operands, action)


@opcode(f"mbarrier.inval{SPACE}.b64")
def invalidate(op: Instruction, space: str | None) -> Step:
    def action(threads: Threads, address: int) -> None:
        find(threads, space, address)
        memory, offset = locate_shared(threads, space, address, SIZE, SIZE)
        del memory.block.state(MBarriers)[offset]
        memory.ledger.free(offset, offset + SIZE)

    return _for_each(op, space, op.operands, action)


@opcode(f"mbarrier.arrive(?P<expects>.expect_tx)?(.release|(?P<relaxed>.relaxed))?{SPACE}.b64")
def arrive(op: Instruction, expects: str | None, relaxed: str | None, space: str | None) -> Step:
    """An arrival. The state that it returns stays poisoned, as the emulator knows only the wait by parity."""

    def action(threads: Threads, address: int, count: int = 1) -> None:
        barrier, fenced = find(threads, space, address), threads.block.cluster.state(Fences).released
        each = [fenced[warp] for warp in threads.agents] if relaxed else [threads.block.clocks.release(threads.warps)]
        barrier.coming = np.maximum.reduce([barrier.coming, *each])
        for _ in threads.ids:
            if expects:
                barrier.signal(threads, arrivals=1, bytes=count)
            else:
                barrier.signal(threads, arrivals=count)

    return _for_each(op, space, op.operands[1:], action)


@opcode(f"mbarrier.expect_tx(.relaxed)?{SPACE}.b64")
def expect(op: Instruction, space: str | None) -> Step:
    def action(threads: Threads, address: int, size: int) -> None:
        find(threads, space, address).signal(threads, bytes=size * len(threads.ids))

    return _for_each(op, space, op.operands, action)


@opcode(f"mbarrier.try_wait.parity(.acquire|(?P<relaxed>.relaxed))?{SPACE}.b64")
def wait(op: Instruction, relaxed: str | None, space: str | None) -> Step:
    """A wait that never times out, so that a loop around it that would spin for ever shows as a deadlock."""
    op.steers, done = True, op.row(op.operands[0])

    def action(threads: Threads, address: int, parity: int) -> None:
        barrier = find(threads, space, address)

        def then() -> None:
            barrier.observed = True
            if relaxed:
                seen = threads.block.cluster.state(Fences).seen
                seen.update({warp: np.maximum(seen[warp], barrier.news) for warp in threads.agents})
            else:
                threads.block.clocks.acquire(threads.warps, barrier.news)
            threads.set(done, "pred", True)

        threads.wait(lambda: barrier.phase % 2 != parity % 2, then, lambda: f"parity {parity}, but {barrier}")

    return _for_each(op, space, op.operands[1:3], action)
