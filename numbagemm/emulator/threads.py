"""The state of a running cluster: its blocks, and the sets of their threads that take a step together."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from .clocks import Clocks
from .faults import Fault
from .layout import RANK_SHIFT, WARP, Layout
from .numbers import TYPES
from .syntax import Statement

State = TypeVar("State")
Shape = tuple[int, ...]  # x, y and z
ALL_LANES = 2**WARP - 1


@dataclass(frozen=True)
class Grid:
    """What all blocks of a launch have in common."""

    layout: Layout
    shape: Shape
    block: Shape
    cluster: int  # the blocks in a cluster, along x
    shared_bytes: int
    pdl: bool  # whether PDL lets this grid overlap the one before it


class Wait(NamedTuple):
    threads: Threads
    statement: Statement
    onward: int
    until: Callable[[], bool]
    then: Callable[[], None]
    why: Callable[[], str]


class Deferred(NamedTuple):
    """Asynchronous work that the scheduler will finish."""

    threads: Threads
    statement: Statement
    finish: Callable[[], None]
    signals: bool  # whether finishing the work can end a wait


class _HasState:
    def __init__(self) -> None:
        self._states: dict[Any, Any] = {}

    def state(self, kind: Callable[[], State]) -> State:
        """The state that one family of instructions keeps here, which `kind()` makes at its first use."""
        if kind not in self._states:
            self._states[kind] = kind()
        return self._states[kind]


class Cluster(_HasState):
    def __init__(self, grid: Grid, index: int) -> None:
        super().__init__()
        self.grid, self.index = grid, index
        self.clocks = Clocks(grid.cluster * -(-math.prod(grid.block) // WARP))
        self.blocks = [Block(self, rank) for rank in range(grid.cluster)]
        self.waits: list[Wait] = []
        self.deferred: list[Deferred] = []

    def finish(self, work: Deferred) -> None:
        """Finish deferred work, unless it is finished already."""
        if work in self.deferred:
            self.deferred.remove(work)
            block = work.threads.block
            present, block.statement = block.statement, work.statement
            work.finish()
            block.statement = present


class _Registers(dict[str, np.ndarray]):
    """A row of 64-bit words for each register, with a column for each thread, viewed as any type."""

    def __missing__(self, type: str) -> np.ndarray:
        return self.setdefault(type, self["b64"].view(TYPES[type])[:, :: 8 // TYPES[type].itemsize])


class Block(_HasState):
    """A running block. A set of its threads is an int, with a bit for each thread."""

    statement: Statement  # the statement that the block is running
    onward: int  # the index of the instruction after the present run

    def __init__(self, cluster: Cluster, rank: int) -> None:
        super().__init__()
        grid, layout = cluster.grid, cluster.grid.layout
        self.cluster, self.clocks, self.rank, self.size = cluster, cluster.clocks, rank, math.prod(grid.block)
        self.position = tuple(map(int, np.unravel_index(cluster.index * grid.cluster + rank, grid.shape, "F")))
        warps = [self.clocks.agent(f"warp {i} of {self}") for i in range(-(-self.size // WARP))]
        self.first_warp = warps[0]
        self.closing: list[Callable[[Threads], None]] = []  # the checks to run as the block's last threads exit

        file = np.repeat(np.array(layout.initial, np.uint64)[:, None], self.size, axis=1)
        file[layout.shared_rows] += np.uint64(rank << RANK_SHIFT)
        for name, row in layout.specials.items():
            file[row] = self._special(name)
        self.registers = _Registers(b64=file)

        self.live = 2**self.size - 1
        self.ready = {0: self.live}  # the threads that can run, by the index of their next instruction
        self.gathering: dict[int, int] = {}  # the threads that wait for their warp or warpgroup, by instruction
        self.going = 0  # the threads that have not left the present run
        self.threads = functools.lru_cache(maxsize=1024)(functools.partial(Threads, self))

    def __str__(self) -> str:
        return f"block {self.position}"

    def _special(self, name: str) -> Any:
        grid, ids = self.cluster.grid, np.arange(self.size)
        name, _, axis = name.partition(".")
        values: dict[str, Any] = {
            "%tid": np.unravel_index(ids, grid.block, "F"),
            "%ntid": grid.block,
            "%ctaid": self.position,
            "%nctaid": grid.shape,
            "%clusterid": (self.position[0] // grid.cluster, *self.position[1:]),
            "%nclusterid": (grid.shape[0] // grid.cluster, *grid.shape[1:]),
            "%cluster_ctarank": self.rank,
            "%cluster_nctarank": grid.cluster,
            "%laneid": ids % WARP,
            "%lanemask_lt": 2 ** (ids % WARP) - 1,
            "%dynamic_smem_size": grid.shared_bytes,
        }
        return values[name]["xyz".index(axis)] if axis else values[name]

    def schedule(self, mask: int, index: int) -> None:
        """Make the threads of `mask` ready at instruction `index`, where they join any that are there already."""
        if mask:
            self.ready[index] = self.ready.get(index, 0) | mask


class Threads:
    """Some threads of a block. Values go in and out as arrays with an element for each thread."""

    def __init__(self, block: Block, mask: int) -> None:
        self.block, self.mask, self._registers = block, mask, block.registers
        bits = np.frombuffer(mask.to_bytes(-(-block.size // 8), "little"), np.uint8)
        self.ids = ids = np.flatnonzero(np.unpackbits(bits, bitorder="little"))
        self.at: Any = ids
        if ids[-1] - ids[0] == len(ids) - 1:  # then `get` gives views, which can be kept
            self.at = slice(int(ids[0]), int(ids[-1]) + 1)
            vars(self)["get"] = functools.cache(self.get)

    @functools.cached_property
    def agents(self) -> np.ndarray:
        """Each thread's warp, as the cluster's clocks number them."""
        return self.block.first_warp + self.ids // WARP

    @functools.cached_property
    def warps(self) -> np.ndarray:
        """The distinct warps among `agents`."""
        return np.unique(self.agents)

    def get(self, row: int, type: str) -> np.ndarray:
        return self._registers[type][row, self.at]

    def set(self, row: int, type: str, values: Any) -> None:
        self._registers[type][row, self.at] = values

    def where(self, chosen: np.ndarray) -> Threads | None:
        if (count := np.count_nonzero(chosen)) in (0, len(chosen)):
            return self if count else None
        bits = np.zeros(self.block.size, bool)
        bits[self.at] = chosen
        return self.block.threads(int.from_bytes(np.packbits(bits, bitorder="little").tobytes(), "little"))

    def by(self, *values: np.ndarray) -> Iterable[tuple[Threads, tuple[int, ...]]]:
        """Split these threads into the sets that agree on `values`."""
        columns = [each.tolist() for each in values]
        if all(column.count(column[0]) == len(column) for column in columns):
            return [(self, tuple(column[0] for column in columns))]
        masks: dict[tuple[int, ...], int] = {}
        for thread, key in zip(self.ids.tolist(), zip(*columns, strict=True), strict=True):
            masks[key] = masks.get(key, 0) | 1 << thread
        return [(self.block.threads(mask), key) for key, mask in masks.items()]

    def split(self, size: int) -> list[Threads]:
        """Split these threads into groups of `size`: single threads, warps or warpgroups."""
        starts = dict.fromkeys((self.ids // size * size).tolist())
        return [self.block.threads(self.mask & (2**size - 1) << start) for start in starts]

    def require_whole(self, size: int) -> None:
        """Fault unless each warp or warpgroup is whole, as `.aligned` needs.

        A masked or exited lane counts as absent.
        """
        for part in self.split(size):
            if len(part.ids) < size:
                raise part.fault(f"only {len(part.ids)} threads run an instruction that needs all {size}")

    def jump(self, index: int) -> None:
        self.block.going &= ~self.mask
        self.block.schedule(self.mask, index)

    def wait(self, until: Callable[[], bool], then: Callable[[], None], why: Callable[[], str]) -> None:
        """Keep these threads at this instruction `until` a condition holds, and `then` finish the instruction."""
        block = self.block
        if until():
            return then()
        block.going &= ~self.mask
        block.cluster.waits.append(Wait(self, block.statement, block.onward, until, then, why))

    def defer(self, finish: Callable[[], None], signals: bool) -> Deferred:
        self.block.cluster.deferred.append(work := Deferred(self, self.block.statement, finish, signals))
        return work

    def __str__(self) -> str:
        warps = (self.warps - self.block.first_warp).tolist()
        if len(self.ids) == 1:
            return f"warp {warps[0]} (thread {self.ids[0]}) of {self.block}"
        return f"{'warps' if len(warps) > 1 else 'warp'} {', '.join(map(str, warps))} of {self.block}"

    def fault(self, what: str, culprit: int | None = None) -> Fault:
        """A Fault that names these threads and their statement. `culprit` picks one thread by its index among them."""
        who = self if culprit is None else self.block.threads(1 << int(self.ids[culprit]))
        return Fault(f"{what}\n  in {who}, at {self.block.statement}")
