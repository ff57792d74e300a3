"""Who last wrote and read each cell of a block's shared memory, and whether the next access may follow them."""

from typing import Any

import numpy as np

from .clocks import FENCED, NEVER, PLAIN, TICK
from .faults import Fault
from .threads import Block, Threads

Cells = Any  # an array of indices, whose last axis runs over the threads if they each have their own
NO_THREAD = -1


class Ledger:
    def __init__(self, block: Block, size: int) -> None:
        self.block, self.clocks, self.cell = block, block.clocks, block.cluster.grid.layout.narrowest_store
        cells = -(-size // self.cell)
        self.written = np.full(cells, -1, np.int64)  # the stamp of each cell's last write
        self.writers = np.zeros(cells, np.intp)
        self.writing_threads = np.full(cells, NO_THREAD, np.int16)
        self.reads = np.full((len(self.clocks.known), cells), -1, np.int64)  # a row for each agent that has read
        self.reader_rows = {warp: warp for warp in range(len(self.reads))}
        self.reserved: dict[str, np.ndarray] = {}

    def cells(self, offsets: np.ndarray, size: int) -> Cells:
        first = offsets >> self.cell.bit_length() - 1
        return first if size <= self.cell else first + np.arange(size // self.cell)[:, None]

    def reserve(self, start: int, end: int, purpose: str) -> None:
        """Make any access to these bytes a fault."""
        cells = slice(start // self.cell, -(-end // self.cell))
        self.reserved.setdefault(purpose, np.zeros(len(self.written), bool))[cells] = True
        self.written[cells] = NEVER

    def free(self, start: int, end: int) -> None:
        cells = slice(start // self.cell, -(-end // self.cell))
        self.written[cells] = -1
        for reserved in self.reserved.values():
            reserved[cells] = False

    def read(self, threads: Threads, cells: Cells) -> None:
        if np.count_nonzero(unheard := self._unheard_writes(threads, cells)):
            self._refuse_unless_own(threads, cells, unheard, "read before it arrived")
        self.reads[threads.agents, cells] = self._stamps(threads, threads.agents)

    def write(self, threads: Threads, cells: Cells, changes: np.ndarray) -> None:
        """Check and record a write.

        Warps may store the same value, so only a thread that `changes` a cell can clash.
        """
        unheard = self._unheard_writes(threads, cells) & (changes | (self.written[cells] >= NEVER))
        self._refuse_unless_own(threads, cells, unheard, "overwritten while in use")
        self._follow_reads(threads, cells, threads.agents)
        self.written[cells], self.writers[cells] = self._stamps(threads, threads.agents), threads.agents
        self.writing_threads[cells] = threads.ids

    def read_async(self, threads: Threads, cells: Cells, agent: int) -> None:
        """`threads` start a read that lasts until they hear that `agent` has made it."""
        self._follow_writes_async(threads, cells, "read before it arrived")
        if self.reader_rows.setdefault(agent, len(self.reads)) == len(self.reads):
            self.reads = np.pad(self.reads, ((0, 1), (0, 0)), constant_values=-1)
        self.reads[self.reader_rows[agent], cells] = self._stamps(threads, agent)

    def write_async(self, threads: Threads, cells: Cells) -> None:
        """One thread starts an asynchronous write, which no warp can hear of until it has `landed`."""
        self._follow_writes_async(threads, cells, "overwritten while in use")
        self._follow_reads(threads, cells, threads.agents)
        self.written[cells] = NEVER + threads.block.statement.line
        self.writers[cells], self.writing_threads[cells] = threads.agents[0], NO_THREAD

    def landed(self, threads: Threads, cells: Cells, agent: int) -> None:
        self.written[cells], self.writers[cells] = self._stamps(threads, agent), agent

    def withhold(self, threads: Threads, cells: Cells) -> None:
        """Hide the write that these threads have just made, even from themselves, until they `deliver` it."""
        self.written[cells] = NEVER + threads.block.statement.line

    def deliver(self, threads: Threads, cells: Cells) -> None:
        self.written[cells] += self.clocks.now[threads.agents] - NEVER

    def close(self, threads: Threads) -> None:
        """Check that nothing still reads the block's shared memory as its last `threads` exit."""
        known = self.clocks.release(self.block.threads(2**self.block.size - 1).warps)[PLAIN]
        for agent, row in self.reader_rows.items():
            if (stamp := self.reads[row].max(initial=-1)) >= known[agent]:
                reader = access(self.block, agent, stamp)
                raise threads.fault(f"the block exits while its shared memory is in use: {reader} may still read it")

    def _stamps(self, threads: Threads, agents: Any) -> Any:
        return self.clocks.now[agents] + threads.block.statement.line

    def _unheard_writes(self, threads: Threads, cells: Cells) -> np.ndarray:
        return self.written[cells] >= self.clocks.known[threads.agents, PLAIN, self.writers[cells]]

    def _refuse_unless_own(self, threads: Threads, cells: Cells, unheard: np.ndarray, what: str) -> None:
        own = (self.writing_threads[cells] == threads.ids) & (self.writers[cells] == threads.agents)
        if len(races := np.argwhere(unheard & ~(own & (self.written[cells] < NEVER)))):
            raise self._after_write(threads, cells[tuple(races[0])], what, races[0][-1])

    def _follow_writes_async(self, threads: Threads, cells: Cells, what: str) -> None:
        known = self.clocks.known[threads.warps].min(axis=0)
        if len(races := cells[self.written[cells] >= known[FENCED][self.writers[cells]]]):
            stamp, writer = self.written[cell := races[0]], self.writers[cell]
            if stamp < known[PLAIN, writer] or (stamp < NEVER and threads.warps.tolist() == [writer]):
                raise threads.fault(
                    f"missing proxy fence: {self._place(cell)} was written by {access(self.block, writer, stamp)}, "
                    "and no fence.proxy.async has followed"
                )
            raise self._after_write(threads, cell, what)

    def _follow_reads(self, threads: Threads, cells: Cells, warps: np.ndarray) -> None:
        readers = np.array(list(self.reader_rows))[:, None]
        # A warp's own reads are let pass, as the ledger does not tell its lanes apart.
        known = np.where(readers == warps, NEVER, self.clocks.known[warps, PLAIN, readers])
        unheard = self.reads[:, np.atleast_2d(cells)] >= known[:, None]
        if np.count_nonzero(unheard):
            row, *place = np.argwhere(unheard)[0]
            cell = np.atleast_2d(cells)[tuple(place)]
            reader = access(self.block, readers[row, 0], self.reads[row, cell])
            raise threads.fault(
                f"overwritten while in use: {self._place(cell)} is read by {reader}, which this does not wait for",
                place[-1] if len(warps) > 1 else 0,
            )

    def _after_write(self, threads: Threads, cell: int, what: str, culprit: int | None = None) -> Fault:
        for purpose, reserved in self.reserved.items():
            if reserved[cell]:
                return threads.fault(f"out of bounds: {self._place(cell)} {purpose}", culprit)
        writer = access(self.block, self.writers[cell], self.written[cell])
        return threads.fault(
            f"{what}: {self._place(cell)} is written by {writer}, which this does not wait for", culprit
        )

    def _place(self, cell: int) -> str:
        return f"shared address {cell * self.cell:#x} of {self.block}"


def access(block: Block, agent: int, stamp: int) -> str:
    """The agent and the statement that made the access with this stamp, for a report."""
    statement = block.cluster.grid.layout.statements[stamp % TICK]
    return f"{block.clocks.name(agent)} at {statement}"
