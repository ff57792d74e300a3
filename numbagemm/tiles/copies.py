"""Copies to and from shared tiles, 16 bytes a thread."""

import math
from dataclasses import dataclass, replace
from typing import Any

from ..isa import barriers, cp_async, moves
from ..jit import device, int32, registers, target_chip, uint32, unroll
from ..jit.generics import Lowering, Mismatch, generic
from ..jit.literals import Folded
from .kinds import VECTOR_BYTES, Tile, integer, require, require_alike, thread_among
from .memory import Global, Memory, Shared
from .transfers import Runs, Transfer, require_target

MOST_UNROLLED = 16


@dataclass(frozen=True)
class Vectors(Tile):
    """A tile divided among threads in runs of `run_bytes`. Neighbouring threads hold neighbouring runs."""

    threads: int
    run_bytes: int = VECTOR_BYTES

    @classmethod
    def of(cls, tile: Shared) -> "Vectors":
        return cls(tile.dtype, tile.shape, tile.column_major, tile.threads)

    def __str__(self) -> str:
        return f"a fetched {self.size} {self.order} tile"

    @property
    def run_length(self) -> int:
        return self.run_bytes // self.dtype.itemsize

    @property
    def across(self) -> int:
        """The number of threads along a row."""
        return math.gcd(self.upright.shape[1] // self.run_length, self.threads)

    @property
    def down(self) -> int:
        return max(n for n in range(1, self.threads // self.across + 1) if self.upright.shape[0] % n == 0)

    @property
    def passes(self) -> int:
        """The number of passes that the threads make to cover a row."""
        return self.upright.shape[1] // (self.across * self.run_length)

    @property
    def runs(self) -> int:
        return self.upright.shape[0] // self.down * self.passes

    @property
    def words(self) -> int:
        return self.words_for(self.runs * self.run_length)

    @device
    def place(self, run: int) -> tuple[int, int]:
        thread = uint32(thread_among(self.threads))
        row = thread // uint32(self.across) + uint32(run // self.passes * self.down)
        col = thread % uint32(self.across) + uint32(run % self.passes * self.across)
        return int32(row), int32(int32(col) * self.run_length)

    @device
    def leads(self) -> bool:
        """Whether this thread copies anything. Threads outside the `down` x `across` grid stay idle."""
        return self.down * self.across == self.threads or thread_among(self.threads) < self.down * self.across


@dataclass(frozen=True)
class Copy:
    vectors: Vectors
    source: Runs
    target: Runs

    @classmethod
    def of(cls, source: Memory, target: Memory, shared: Shared) -> "Copy":
        vectors = Vectors.of(shared).upright
        return cls(vectors, *(Runs(tile.like(shared), vectors.run_length) for tile in (source, target)))

    @device
    def copy(self, source: Any, target: Any) -> None:
        if self.source.memory.has_vectors(source) & self.target.memory.has_vectors(target):
            self.copy_runs(source, target, True)
        elif self.target.memory.space == "global":
            self.one_by_one.copy_runs(source, target, False)
        else:
            self.copy_runs(source, target, False)
        if self.target.memory.is_async:
            barriers.fence_async_proxy()

    @device
    def copy_runs(self, source: Any, target: Any, as_vectors: bool) -> None:
        if not self.vectors.leads():
            return
        if self.vectors.runs <= MOST_UNROLLED:
            self.copy_some(source, target, as_vectors, 0)
        else:
            first = int32(0)
            while first < self.vectors.runs:
                self.copy_some(source, target, as_vectors, uint32(first))
                first = moves.opaque(first + self.unrolled)

    @property
    def one_by_one(self) -> "Copy":
        """The copy in which neighbouring threads take neighbouring elements, so that their stores coalesce."""
        return Copy(self.elements, replace(self.source, length=1), replace(self.target, length=1))

    @property
    def unrolled(self) -> int:
        """The runs that are copied with no loop. The address of each takes a register, as compilers hoist them."""
        runs = self.vectors.runs
        return runs if runs <= MOST_UNROLLED else max(n for n in range(1, MOST_UNROLLED // 2 + 1) if runs % n == 0)

    @device
    def copy_some(self, source: Any, target: Any, as_vectors: bool, first: int) -> None:
        run = registers(self.source.words, self.vectors.word)
        for i in range(self.unrolled):
            row, col = self.vectors.place(int32(first) + i)
            self.source.read(source, row, col, run, as_vectors | self.source.always_vectors)
            self.target.write(target, row, col, run, as_vectors | self.target.always_vectors)

    @device
    def start(self, source: Any, target: Any) -> None:
        if target_chip() < 80:
            self.copy(source, target)
        elif self.source.memory.has_vectors(source):
            if self.vectors.leads():
                for i in unroll(self.vectors.runs):
                    self.start_run(source, target, i)
        elif self.source.size < 8:
            self.copy(source, target)
        elif self.elements.leads():
            for i in range(self.elements.runs):
                self.start_element(source, target, i)

    @device
    def start_run(self, source: Any, target: Any, i: int) -> None:
        row, col = self.vectors.place(i)
        to, of = self.target.memory.address(target, row, col, True), self.source.memory.address(source, row, col, True)
        cp_async.copy(to, of, self.source.memory.holds(source, row, col))

    @property
    def elements(self) -> Vectors:
        return replace(self.vectors, run_bytes=self.source.size)

    @device
    def start_element(self, source: Any, target: Any, i: int) -> None:
        row, col = self.elements.place(i)
        to, of = self.target.memory.address(target, row, col, True), self.source.memory.address(source, row, col, False)
        cp_async.copy_8(to, of, self.source.memory.holds(source, row, col))


@generic
def copy(source: Any, target: Any) -> Lowering:
    """Copy a global or shared tile to a shared one, or a shared tile to a global one."""
    require("tiles.copy", "source", source, Memory, "a global or shared tile, or use `tiles.store`")
    require_target("tiles.copy", target)
    if isinstance(source, Global) and isinstance(target, Global):
        raise Mismatch("tiles.copy: source and target are both global tiles; go through a shared or register tile")
    require_alike("tiles.copy", source, target)
    return Lowering(Copy.of(source, target, target if isinstance(target, Shared) else source).copy)


@generic
def copy_async(source: Any, target: Any) -> Lowering:
    """Start to copy a global tile to a shared one. `commit`, `wait` and `cuda.syncthreads` must follow."""
    require("tiles.copy_async", "source", source, Global, "a global tile")
    require("tiles.copy_async", "target", target, Shared, "a shared tile")
    if target.is_async:
        raise Mismatch(f"tiles.copy_async: target is {target}; fill that with `tiles.tma_load` or `tiles.copy`")
    require_alike("tiles.copy_async", source, target)
    return Lowering(Copy.of(source, target, target).start)


@device
def _commit() -> None:
    if target_chip() >= 80:
        cp_async.commit()


@generic
def commit() -> Lowering:
    """Close the copies started since the last commit into one group."""
    return Lowering(_commit)


@dataclass(frozen=True)
class _Wait:
    pending: int

    @device
    def wait(self) -> None:
        if target_chip() >= 80:
            cp_async.wait(self.pending)


@generic
def wait(pending: Folded) -> Lowering:
    """Block until all but the last `pending` groups of this thread's copies have landed."""
    if (count := integer("tiles.wait", "pending", pending)) < 0:
        raise Mismatch(f"tiles.wait: pending is {count}; pass 0 or more")
    return Lowering(_Wait(count).wait)


# Without cp.async, a kernel overlaps a copy with its work by splitting it into `fetch` and `deposit`. Both are private.


@generic
def fetch(source: Global, target: Shared) -> Lowering:
    """Load `source` into the registers that `deposit` will write to `target`, or to another tile of the same Kind."""
    vectors = Vectors.of(target)
    return Lowering(Transfer(vectors.upright, source.like(target)).load, vectors)


@generic
def deposit(source: Vectors, target: Shared) -> Lowering:
    return Lowering(Transfer(source.upright, target.upright).store)
