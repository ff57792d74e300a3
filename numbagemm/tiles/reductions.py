"""Reductions of the rows or columns of a register tile: in each thread, then its warp, then the block."""

import operator
from dataclasses import dataclass, replace
from typing import Any

from numba import cuda

from ..core.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, is_whole
from ..isa import moves, traps
from ..jit import device, int32, registers, uint32, unroll
from ..jit.generics import Lowering, Mismatch, generic
from ..jit.literals import Folded
from .elementwise import Indices, Map, mapping, require_axis, require_elements, require_function
from .fragments import Fragments
from .kinds import ALL_LANES, WARPGROUP_THREADS, WARPGROUP_WARPS, named_type
from .warp_roles import warp_index, warpgroup_barrier

MOST_CHAINS = 4


@dataclass(frozen=True)
class Reduction:
    """The reduction of an upright (row-major) register tile along `axis`."""

    source: Fragments
    axis: int
    dtype: DType

    @property
    def result(self) -> Fragments:
        return replace(self.source.collapsed(self.axis), dtype=self.dtype)

    @property
    def number(self) -> Any:
        return self.result.dtype.type

    @property
    def terms(self) -> int:
        """The number of terms of each total that one thread holds."""
        return self.source.across * self.source.run_length if self.axis else self.source.down

    @property
    def chains(self) -> int:
        """The partial totals of those terms, so that an operation need not wait for the one before it."""
        return min(self.terms, MOST_CHAINS)

    @property
    def lanes(self) -> tuple[int, ...]:
        """The bits of a lane's number that run along the axis."""
        return () if self.source.shape[self.axis] == 1 else (1, 2) if self.axis else (4, 8, 16)

    @property
    def steps(self) -> int:
        return len(self.lanes)

    @property
    def parts(self) -> int:
        return self.source.spreads[self.axis].parts

    @property
    def shared_bytes(self) -> int:
        """The shared memory for each warp's partial totals, which is needed only if the axis is cut among warps."""
        if self.parts == 1:
            return 0
        return self.result.dtype.itemsize * self.source.shape[1 - self.axis] * self.parts

    def lowering(self, function: Any, result: Fragments) -> Lowering:
        group = WARPGROUP_THREADS if self.source.threads == WARPGROUP_THREADS else 0
        return Lowering(function, result, self.shared_bytes, group=group)

    @device
    def add(self, x: Any, out: Any, shared: int, groups: int) -> None:
        self.given(operator.add, x, out, shared, groups)

    @device
    def given(self, function: Any, x: Any, out: Any, shared: int, groups: int) -> None:
        self.reduce(function, x, out, self.own_memory(shared, groups), groups)

    @device
    def own_memory(self, shared: int, groups: int) -> int:
        """With several `groups`, each is a warpgroup, and has its own memory and barrier."""
        return shared + (warp_index() // WARPGROUP_WARPS * self.shared_bytes if groups > 1 else 0)

    @device
    def reduce(self, function: Any, x: Any, out: Any, shared: int, groups: int) -> None:
        for run in unroll(self.result.runs):
            if self.axis:
                first = second = self.in_warp(function, x, run)
            else:
                first, second = self.in_warp(function, x, 2 * run), self.in_warp(function, x, 2 * run + 1)
            self.result.put(out, run, first, second)
        if self.parts > 1:
            self.in_block(function, out, shared, groups)

    @device
    def in_warp(self, function: Any, x: Any, line: int) -> Any:
        chains = registers(self.chains, self.number)
        for i in unroll(self.terms):
            term = self.number(self.source.get(x, line, i) if self.axis else self.source.get(x, i, line))
            chains[i % self.chains] = function(chains[i % self.chains], term) if i >= self.chains else term
        total = chains[0]
        for i in unroll(1, self.chains):
            total = self.number(function(total, chains[i]))
        for i in unroll(self.steps):
            total = self.number(function(total, cuda.shfl_xor_sync(ALL_LANES, total, self.lanes[i])))
        return total

    @device
    def in_block(self, function: Any, out: Any, shared: int, groups: int) -> None:
        if groups == 1:
            threads = cuda.blockDim.x * cuda.blockDim.y * cuda.blockDim.z
            traps.unless(threads == self.source.threads, "launch_with_exactly_the_threads_of_the_tiles_warps")
        words = registers(self.result.run_words, self.result.word)
        for run in unroll(self.result.runs):
            for i in unroll(self.result.run_words):
                words[i] = out[run * self.result.run_words + i]
            moves.store(words, self.slot(shared, run, self.source.parts()[self.axis]), 1, "shared", self.form)
        _sync(groups)
        for run in unroll(self.result.runs):
            self.of_parts(function, shared, out, run)
        _sync(groups)  # a loop may come here again, and overwrite the partial totals

    @property
    def form(self) -> str:
        return self.result.form(self.result.run_length)

    @device
    def slot(self, shared: int, run: int, part: int) -> int:
        """The shared address of the partial totals that `part` contributes to one of this thread's runs."""
        line = self.result.place(run)[1 - self.axis]
        return uint32(shared + self.result.dtype.itemsize * (part * self.source.shape[1 - self.axis] + line))

    @device
    def of_parts(self, function: Any, shared: int, out: Any, run: int) -> None:
        first, second = self.read(shared, run, 0)
        for part in unroll(1, self.parts):
            terms = self.read(shared, run, part)
            first, second = self.number(function(first, terms[0])), self.number(function(second, terms[1]))
        self.result.put(out, run, first, second)

    @device
    def read(self, shared: int, run: int, part: int) -> tuple[Any, Any]:
        words = registers(self.result.run_words, self.result.word)
        moves.load(words, self.slot(shared, run, part), 1, "shared", self.form)
        return self.result.get(words, 0, 0), self.result.get(words, 0, 1)


@device
def _sync(groups: int) -> None:
    if groups > 1:
        warpgroup_barrier()
    else:
        cuda.syncthreads()


@dataclass(frozen=True)
class Search:
    """Finds the best element of each line, and then the first place that has it."""

    best: Reduction
    better: Any

    @property
    def places(self) -> Fragments:
        return replace(self.best.source.collapsed(1 - self.best.axis), dtype=INT32)

    @property
    def first(self) -> Reduction:
        return Reduction(replace(self.best.source, dtype=INT32), self.best.axis, INT32)

    @property
    def indices(self) -> Indices:
        return Indices(self.places, self.best.axis)

    @property
    def candidates(self) -> Map:
        return mapping(self.first.source, (self.best.source, self.best.result, self.places))

    @device
    def pick(self, x: Any, y: Any) -> Any:
        return x if self.better(x, y) or x != x else y

    @device
    def find(self, x: Any, out: Any, shared: int, groups: int) -> None:
        best, places = registers(self.best.result.words, self.best.result.word), registers(self.places.words, uint32)
        candidates = registers(self.first.source.words, uint32)
        own = self.best.own_memory(shared, groups)  # which is enough for the second reduction too
        self.best.reduce(self.pick, x, best, own, groups)
        self.indices.fill(places)
        self.candidates.given(_place_if_best, (x, best, places), candidates)
        self.first.reduce(min, candidates, out, own, groups)


@device
def _place_if_best(x: Any, best: Any, place: int) -> int:
    return place if x == best or x != x else int32(2**31 - 1)


def _reduction(name: str, x: Any, axis: Any, dtype: Any) -> tuple[Reduction, Fragments]:
    require_elements(name, "x", x)
    number = x.widened.dtype if dtype is None else named_type(name, dtype)
    if number not in (FLOAT32, FLOAT64, INT32, INT64):
        raise Mismatch(f"{name}: dtype is {dtype}; reduce in float32, float64, int32 or int64")
    reduction = Reduction(x.upright, require_axis(name, axis) ^ x.column_major, number)
    return reduction, reduction.result.like(x)


@generic
def reduce(function: Any, x: Any, axis: Folded, dtype: Any = None) -> Lowering:
    """Reduce `x` to a length of 1 along `axis`. `function`, such as `max`, must be associative and commutative."""
    require_function("tiles.reduce", function)
    reduction, result = _reduction("tiles.reduce", x, axis, dtype)
    return reduction.lowering(reduction.given, result)


@generic
def sum(x: Any, axis: Folded, dtype: Any = None) -> Lowering:
    """Sum `x` to a length of 1 along `axis`."""
    reduction, result = _reduction("tiles.sum", x, axis, dtype)
    return reduction.lowering(reduction.add, result)


def _search(name: str, x: Any, axis: Any, better: Any) -> Lowering:
    best, result = _reduction(name, x, axis, None)
    search = Search(replace(best, dtype=x.dtype) if is_whole(x.dtype) else best, better)
    return search.best.lowering(search.find, replace(result, dtype=INT32))


@generic
def argmin(x: Any, axis: Folded) -> Lowering:
    """The int32 index of the least element along `axis`: the first of equals, or the first NaN, as in NumPy."""
    return _search("tiles.argmin", x, axis, operator.lt)


@generic
def argmax(x: Any, axis: Folded) -> Lowering:
    """The int32 index of the largest element along `axis`: the first of equals, or the first NaN, as in NumPy."""
    return _search("tiles.argmax", x, axis, operator.gt)
