"""The barriers of a warp, a block and a cluster, and fences."""

from collections import defaultdict
from collections.abc import Callable, Hashable

import numpy as np

from ..clocks import no_news
from ..layout import WARP
from ..program import Instruction, Step
from ..threads import ALL_LANES, Block, Threads
from .table import opcode


class Meeting:
    """One use of a barrier.

    It needs `count` threads, or if that is 0, all the `invited` threads that have not exited.
    """

    def __init__(self, name: str, invited: dict[Block, int], count: int = 0) -> None:
        self.name, self.invited, self.count = name, invited, count
        self.arrived = dict.fromkeys(invited, 0)
        self.news, self.votes = no_news(), list[bool]()

    def missing(self) -> int:
        absent = {block: mask & block.live & ~self.arrived[block] for block, mask in self.invited.items()}
        if not self.count:
            return sum(mask.bit_count() for mask in absent.values())
        ((block, arrived),) = self.arrived.items()
        # A warp counts as full, however many of its lanes have exited.
        warps = block.threads(arrived).split(WARP) if arrived else []
        whole = sum(not absent[block] >> int(warp.ids[0]) // WARP * WARP & ALL_LANES for warp in warps)
        return max(self.count - WARP * whole, 0)

    def arrive(self, threads: Threads, news: np.ndarray) -> None:
        if self.arrived[threads.block] & threads.mask:
            raise threads.fault(f"a second arrival at {self.name}, which still lacks {self.missing()} threads")
        self.arrived[threads.block] |= threads.mask
        np.maximum(self.news, news, out=self.news)

    def wait(self, threads: Threads, then: Callable[[], None] = lambda: None) -> None:
        def leave() -> None:
            threads.block.clocks.acquire(threads.warps, self.news)
            then()

        threads.wait(lambda: not self.missing(), leave, lambda: f"{self.name}, which lacks {self.missing()} threads")


class Meetings(dict[Hashable, Meeting]):
    """The latest Meeting at each barrier, by the barrier's name."""

    def current(self, name: str, invited: dict[Block, int], count: int = 0) -> Meeting:
        if name not in self or not self[name].missing():
            self[name] = Meeting(name, invited, count)
        return self[name]


@opcode("bar.warp.sync")
def warp_barrier(op: Instruction) -> Step:
    op.steers, members = True, op.reader(op.operands[0], "b32")

    def step(threads: Threads) -> None:
        block = threads.block
        for part, (warp, lanes) in threads.by(threads.ids // WARP, members(threads)):
            invited = lanes << warp * WARP
            meeting = block.state(Meetings).current(f"lanes {lanes:#x} of warp {warp}", {block: invited})
            meeting.arrive(part, block.clocks.release(part.warps))
            meeting.wait(part)

    return step


@opcode("(bar|barrier)(.cta)?.(?P<action>sync|arrive|red.(popc|and|or))(.aligned)?(.u32|.pred)?")
def block_barrier(op: Instruction, action: str) -> Step:
    """A block's barrier, which also counts as both of tcgen05's fences.

    The manual shows those fences around mbarriers, and Triton emits none around a block's barrier.
    """
    tallies: dict[str, Callable[[list[bool]], int]] = {"red.popc": sum, "red.and": all, "red.or": any}
    result, *operands, ballot = op.operands if action in tallies else ["_", *op.operands, "0"]
    d, votes, (name, count, *_) = op.row(result), op.reader(ballot, "pred"), op.vector([*operands, "0"])
    op.steers = True

    def attend(threads: Threads, name: int, count: int) -> None:
        block = threads.block
        if name > 15 or count % WARP:
            raise threads.fault(f"barrier {name} with {count} threads: there are 16 barriers, and they count warps")
        meeting = block.state(Meetings).current(f"barrier {name}", {block: block.live}, count)
        block.clocks.fence_before_sync(threads.warps)
        meeting.arrive(threads, block.clocks.release(threads.warps))

        def leave() -> None:
            block.clocks.fence_after_sync(threads.warps)
            if action in tallies:
                threads.set(d, "b32", tallies[action](meeting.votes))

        if action in tallies:
            meeting.votes += votes(threads).tolist()
        if action != "arrive":
            meeting.wait(threads, leave)

    def step(threads: Threads) -> None:
        for part, (number, expected) in threads.by(threads.get(name, "u32"), threads.get(count, "u32")):
            for some in part.split(WARP) if expected else [part]:
                attend(some, number, expected)

    return step


class Fences:
    """The news that passes between fences and relaxed barrier operations, by warp.

    `released` is what a warp's relaxed arrival brings, and `seen` is what its relaxed waits have left for a fence to
    acquire.
    """

    def __init__(self) -> None:
        self.released: defaultdict[int, np.ndarray] = defaultdict(no_news)
        self.seen: defaultdict[int, np.ndarray] = defaultdict(no_news)


class ClusterBarrier:
    def __init__(self) -> None:
        self.joined: dict[int, Meeting] = {}  # the Meeting that each warp has arrived at
        self.passed: set[int] = set()  # the warps that have waited here, and so know that all the blocks run


@opcode("barrier.cluster.arrive(.release|(?P<relaxed>.relaxed))?(.aligned)?")
def cluster_arrive(op: Instruction, relaxed: str | None) -> Step:
    def step(threads: Threads) -> None:
        cluster = threads.block.cluster
        state, invited = cluster.state(ClusterBarrier), {block: block.live for block in cluster.blocks}
        for warp in threads.split(WARP):
            meeting = state.joined[warp.agents[0]] = cluster.state(Meetings).current("the cluster's barrier", invited)
            news = cluster.state(Fences).released[warp.agents[0]] if relaxed else cluster.clocks.release(warp.warps)
            meeting.arrive(warp, news)

    op.together = WARP
    return step


@opcode("barrier.cluster.wait(.acquire)?(.aligned)?")
def cluster_wait(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        state = threads.block.cluster.state(ClusterBarrier)
        state.passed.update(threads.warps.tolist())
        for warp in threads.split(WARP):
            if not (meeting := state.joined.pop(warp.agents[0], None)):
                raise warp.fault("a wait at the cluster's barrier with no arrival before it")
            meeting.wait(warp)

    op.together, op.steers = WARP, True
    return step


@opcode(
    "membar.(cta|gl|sys) | fence(.sc|.acq_rel|.release(.sync_restrict::shared::cta)?|.mbarrier_init.release)?"
    ".(cta|cluster|gpu|sys)"
)
def fence(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        cluster = threads.block.cluster
        for warp in threads.split(WARP):
            cluster.state(Fences).released[warp.agents[0]] = cluster.clocks.release(warp.warps)

    return step


@opcode("fence.acquire.sync_restrict::shared::cluster.cluster")
def acquiring_fence(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        cluster = threads.block.cluster
        for warp in threads.split(WARP):
            cluster.clocks.acquire(warp.warps, cluster.state(Fences).seen[warp.agents[0]])

    return step


@opcode("fence.proxy.async(.shared::(cta|cluster))?")
def proxy_fence(op: Instruction) -> Step:
    return lambda threads: threads.block.clocks.fence_proxies(threads.warps)
