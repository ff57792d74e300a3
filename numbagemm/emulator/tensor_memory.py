"""A Blackwell block's tensor memory: its columns, who holds them, and whether an access may follow the last ones.

An access is known by its agent's stamp, as in shared memory. But in tensor memory it is not enough for a warp to have
heard of an access: the news must have come through a pair of tcgen05's fences.
"""

from collections.abc import Hashable

import numpy as np

from .clocks import PLAIN
from .memory import poison
from .races import access
from .threads import Block, Threads

LANES, COLUMNS = 128, 512
BAND = 16  # lanes that are always accessed together
Area = tuple[slice, slice]  # lanes and columns


class TensorMemory:
    def __init__(self, block: Block) -> None:
        self.block, self.clocks = block, block.clocks
        self.words = poison(4 * LANES * COLUMNS).view(np.uint32).reshape(LANES, COLUMNS)
        self.allocations: dict[int, int] = {}  # the width of each allocation, by its first column
        self.widest = COLUMNS  # the most columns that the block may still allocate at once
        # For each band and column, the stamp of each agent's last access.
        self.writes: dict[int, np.ndarray] = {}
        self.reads: dict[int, np.ndarray] = {}
        self.pipelines: dict[Hashable, int] = {}
        self.written_by = np.full((LANES // BAND, COLUMNS), -1)  # the number of the pipeline that last wrote there
        block.closing.append(self.close)

    @property
    def held(self) -> np.ndarray:
        """Whether each column is allocated."""
        held = np.zeros(COLUMNS, bool)
        for first, width in self.allocations.items():
            held[first : first + width] = True
        return held

    def vacancy(self, width: int) -> int | None:
        """The first column of the last free range of this width.

        Taking the last range makes a kernel fail if it assumes that its address is 0.
        """
        return next((at for at in range(COLUMNS - width, -1, -width) if not self.held[at : at + width].any()), None)

    def allocate(self, first: int, width: int) -> None:
        self.allocations[first], self.widest = width, min(self.widest, width)

    def require_idle(self, warp: Threads, first: int, width: int) -> None:
        """Fault if the columns to be freed are still in use.

        Freeing is synchronous, so it needs no fence of its own.
        """
        known = np.maximum(self.clocks.ordered[warp.agents[0]], self.clocks.known[warp.agents[0], PLAIN])
        for accesses in self.writes, self.reads:
            self._follow(warp, np.s_[0:LANES, first : first + width], accesses, known, "freed while in use")

    def free(self, first: int) -> None:
        columns = slice(first, first + self.allocations.pop(first))
        self.words[:, columns] = 2**32 - 1
        for stamps in *self.writes.values(), *self.reads.values():
            stamps[:, columns] = -1

    def close(self, threads: Threads) -> None:
        if self.allocations:
            raise threads.fault(f"a leak: the block exits with {self.held.sum()} columns of tensor memory allocated")

    def area(self, threads: Threads, address: int, lanes: int, columns: int) -> Area:
        lane, column = divmod(address, 2**16)
        if lane % BAND:
            raise threads.fault(f"misaligned: tensor address {address:#x} is in lane {lane}, no multiple of {BAND}")
        if lane + lanes > LANES or self.held[column : column + columns].sum() < columns:
            raise threads.fault(
                f"out of bounds: {lanes} lanes by {columns} columns at tensor address {address:#x} "
                f"are not all allocated in {self.block}"
            )
        return slice(lane, lane + lanes), slice(column, column + columns)

    def read(self, threads: Threads, area: Area, agent: int) -> None:
        self._follow(threads, area, self.writes, self.clocks.ordered[threads.agents[0]], "read before it arrived")
        self._stamp(threads, area, self.reads, agent)

    def write(self, threads: Threads, area: Area, agent: int, pipeline: Hashable = None) -> None:
        """Check and record a write. Writes that have the same `pipeline` follow one another with no wait."""
        number = self.pipelines.setdefault(pipeline, len(self.pipelines))
        known = self.clocks.ordered[threads.agents[0]]
        if pipeline is None or (self.written_by[_bands(area)] != number).any():
            self._follow(threads, area, self.writes, known, "overwritten while in use")
        self._follow(threads, area, self.reads, known, "overwritten while in use")
        self._stamp(threads, area, self.writes, agent)
        self.written_by[_bands(area)] = number

    def _stamp(self, threads: Threads, area: Area, accesses: dict[int, np.ndarray], agent: int) -> None:
        if agent not in accesses:
            accesses[agent] = np.full(self.written_by.shape, -1)
        accesses[agent][_bands(area)] = self.clocks.now[agent] + threads.block.statement.line

    def _follow(
        self, threads: Threads, area: Area, accesses: dict[int, np.ndarray], known: np.ndarray, what: str
    ) -> None:
        for agent, stamps in accesses.items():
            if (stamp := stamps[_bands(area)].max()) < known[agent]:
                continue
            news = self.clocks.known[:, PLAIN, agent]
            if stamp < news[threads.agents[0]]:
                what = "missing tcgen05.fence::after_thread_sync"
            elif news.max() <= stamp < self.clocks.ordered[:, agent].max():
                what = "missing tcgen05.fence::before_thread_sync, or the barrier after it"
            raise threads.fault(
                f"{what}: tensor memory of {self.block}, in columns {area[1].start} to {area[1].stop - 1}, is "
                f"{'read' if accesses is self.reads else 'written'} by {access(self.block, agent, stamp)}, "
                "which this does not wait for"
            )


def _bands(area: Area) -> Area:
    return slice(area[0].start // BAND, area[0].stop // BAND), area[1]
