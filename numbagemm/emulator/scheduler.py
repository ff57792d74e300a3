"""Runs a grid: one cluster after another, and in each, whichever threads can go on."""

import itertools
import math
import random
from collections.abc import Callable, Sequence

import numpy as np

from .faults import Fault
from .layout import WARP
from .memory import DATA, PARAMETERS, Region, attach
from .program import Instruction, Program
from .threads import ALL_LANES, Block, Cluster, Grid, Shape


def launch(
    program: Program,
    grid: Shape,
    block: Shape,
    arguments: bytes,
    arrays: Sequence[np.ndarray],
    *,
    cluster: int = 1,
    shared_bytes: int = 0,
    pdl: bool = False,
    seed: int | None = None,
    progress: Callable[[float], None] = lambda _: None,
) -> None:
    """Run a kernel to its end, or raise a Fault.

    Args:
        grid, block: The extents along x, y and z.
        arguments: The kernel's parameters end to end, with no padding.
        arrays: All the global memory that the kernel may touch, as arrays of bytes. Pointers are host addresses.
        pdl: Whether the grid may start before the previous one has ended.
        seed: Makes the order of all work random. Without it, asynchronous work ends as late as it can.
        progress: Called often, with the share of the blocks that are done.
    """
    if not program.fewest_threads <= math.prod(block) <= program.most_threads or grid[0] % cluster:
        raise Fault(
            f"a grid of {grid} blocks of {block} threads does not suit clusters of {cluster} "
            f"and a kernel for {program.fewest_threads} to {program.most_threads} threads"
        )
    # Memory that two arrays share may be written if either may be, and the first region that fits serves an access.
    regions = [Region(array.ctypes.data, array) for array in sorted(arrays, key=lambda x: not x.flags.writeable)]
    regions += [_parameters(program, arguments), Region(DATA, np.array(program.data, np.uint8))]
    common = Grid(program, grid, block, cluster, shared_bytes, pdl)
    count, chance = math.prod(grid) // cluster, random.Random(seed or 0)
    with np.errstate(all="ignore"):
        for done, index in enumerate(range(count) if seed is None else chance.sample(range(count), count)):
            running = Cluster(common, index)
            attach(running, regions)
            scheduler = _Scheduler(program, running, chance, seeded=seed is not None)
            while not scheduler.run_for_a_while():
                progress(done / count)
            progress((done + 1) / count)


def _parameters(program: Program, arguments: bytes) -> Region:
    sizes = [parameter.size for parameter in program.parameters]
    if len(arguments) != sum(sizes):
        raise Fault(f"the kernel takes parameters of {sizes} bytes, and was given {len(arguments)} bytes in all")
    data = b""
    for parameter, end in zip(program.parameters, itertools.accumulate(sizes), strict=True):
        data = data.ljust(parameter.address - PARAMETERS) + arguments[end - parameter.size : end]
    return Region(PARAMETERS, np.frombuffer(data, np.uint8))


class _Scheduler:
    """Chooses which threads of a cluster go next.

    The first block runs until none of its threads can, then the next, and only then does a copy land.

    In a block, the threads that are furthest back in the code go first, which lets them catch up with
    the rest after a branch. Now and then a random set takes the lead, so that no spinning loop starves it.
    """

    def __init__(self, program: Program, cluster: Cluster, chance: random.Random, seeded: bool) -> None:
        self.program, self.cluster, self.chance, self.seeded = program, cluster, chance, seeded
        self.leaders = cluster.blocks[0], 0

    def run_for_a_while(self) -> bool:
        """Run a random number of steps, and tell whether the cluster has finished."""
        for _ in range(self.chance.randint(1, 32 if self.seeded else 256)):
            if chosen := self.choose():
                _run(self.program, *chosen)
            elif not self.wake() and not self.end_a_stall():
                return True
        self.shuffle()
        return False

    def choose(self) -> tuple[Block, int, int] | None:
        block, leaders = self.leaders
        if leaders and (starts := [start for start, mask in block.ready.items() if mask & leaders]):
            return block, min(starts), leaders
        self.leaders = block, 0
        return next(((block, min(block.ready), block.live) for block in self.cluster.blocks if block.ready), None)

    def shuffle(self) -> None:
        chance, deferred = self.chance, self.cluster.deferred
        if self.seeded and deferred and chance.random() < 0.5:
            self.cluster.finish(chance.choice(deferred))
        self.wake()
        if ready := [(block, mask) for block in self.cluster.blocks for mask in block.ready.values()]:
            block, mask = chance.choice(ready)
            if self.seeded:
                mask &= sum(ALL_LANES << start for start in range(0, block.size, WARP) if chance.random() < 0.5)
            self.leaders = block, mask

    def wake(self) -> bool:
        waits, self.cluster.waits = self.cluster.waits, []
        for wait in waits:
            wait.threads.block.statement = wait.statement
            if wait.until():
                wait.then()
                wait.threads.block.schedule(wait.threads.mask, wait.onward)
            else:
                self.cluster.waits.append(wait)
        return len(waits) > len(self.cluster.waits)

    def end_a_stall(self) -> bool:
        """When no thread can run, finish some deferred work or report a deadlock. Returns False if all is done."""
        cluster = self.cluster
        if useful := [work for work in cluster.deferred if work.signals] or cluster.deferred:
            cluster.finish(self.chance.choice(useful) if self.seeded else useful[0])
            return True
        stuck = [(wait.threads, wait.statement, wait.why()) for wait in cluster.waits]
        for block in cluster.blocks:
            for start, mask in block.gathering.items():
                instruction = self.program.instructions[start]
                unit = "warp" if instruction.together == WARP else "warpgroup"
                stuck.append((block.threads(mask), instruction.statement, f"the rest of the {unit}"))
        if stuck:
            lines = (f"\n  {who}: waiting for {why}, at {where}" for who, where, why in stuck)
            raise Fault(f"deadlock: no thread can go on{''.join(lines)}")
        return False


def _run(program: Program, block: Block, start: int, among: int) -> None:
    """Take threads that are ready at `start` through the straight line of code that begins there."""
    mask, run = block.ready.pop(start), program.runs[start]
    block.schedule(mask & ~among, start)
    mask &= among
    if run[0].together:
        arrived = mask | block.gathering.pop(start, 0)
        mask = _complete(block, arrived, run[0])
        if arrived != mask:
            block.gathering[start] = arrived & ~mask
    if mask:
        threads, block.going, block.onward = block.threads(mask), mask, start + len(run)
        for instruction in run:
            block.statement = instruction.statement
            instruction.step(threads)
        block.schedule(block.going, block.onward)


def _complete(block: Block, arrived: int, instruction: Instruction) -> int:
    """The threads among `arrived` whose warp, warpgroup or member mask has arrived in full."""
    absent, size, threads = block.live & ~arrived, instruction.together, block.threads(arrived)
    if not absent:
        return arrived
    named = [(threads, (2**size - 1,))]
    return sum(
        part.mask & (2**size - 1) << start
        for part, (members,) in (
            named if instruction.members is None else threads.by(threads.get(instruction.members, "b32"))
        )
        for start in range(0, block.size, size)
        if not absent >> start & members
    )
