"""The reductions that pick elements: the best of a row, or its best k.

Few elements beat those before them. So a chunk is first compared with the worst that is kept, at one instruction for
each element, and is ranked only if one may be better.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ...core.dtypes import FLOAT32, INT32, INT64, DType
from ...isa import barriers
from ...jit import device, int32, registers, reinterpret, unroll
from ...tiles.kinds import ALL_LANES, QUAD
from .base import Chunk, Reduction, Results, column, put

NO_INDEX = -1


@dataclass(frozen=True)
class Ranking(Reduction):
    """The state is *entries*, each a key and then its column. A key is an integer, and the less, the better.

    Equal numbers have equal keys, as have all NaNs. Of equal keys, the one further left is better.
    """

    largest: bool  # whether large elements are the best
    nan_first: bool  # else NaN is the worst
    gives_values: bool
    gives_indices: bool

    ranks = True

    @property
    def word(self) -> DType:
        return INT32 if self.number == FLOAT32 else INT64

    @property
    def entries(self) -> int:
        """Of one lane."""
        return self.size // 2

    @property
    def no_key(self) -> Any:
        """Of an empty entry. It is worse than any element's, and its value is NaN."""
        return self.word.type(np.iinfo(self.word).max)

    @property
    def nan_key(self) -> Any:
        return self.word.type(np.iinfo(self.word).min if self.nan_first else self.no_key - 1)

    @property
    def neutral(self) -> Any:
        """The worst value. Padding lies to the right of all elements, and so loses to them even in a tie."""
        if self.number.kind == "i":
            return self.number.type(np.iinfo(self.number).min if self.largest else np.iinfo(self.number).max)
        return self.number.type(-math.inf if self.largest else math.inf if self.nan_first else math.nan)

    @device
    def key(self, x: Any) -> Any:
        if self.number.kind == "i":
            return -self.word.type(x) if self.largest else self.word.type(x)
        else:
            return self.ordered(reinterpret(self.signed(x), self.word.type)) if x == x else self.nan_key

    @device
    def value(self, key: Any) -> Any:
        if self.number.kind == "i":
            return self.number.type(-key if self.largest else key)
        else:
            return self.signed(reinterpret(self.ordered(key), self.number.type))

    @device
    def signed(self, x: Any) -> Any:
        """Least for the best `x`. The addition turns -0 into 0."""
        return self.number.type(0) - x if self.largest else self.number.type(0) + x

    @device
    def ordered(self, bits: Any) -> Any:
        """Turns the bits of floats into integers of the same order, and back."""
        return self.word.type(bits ^ self.word.type(bits >> 8 * self.word.itemsize - 1) & self.no_key)

    @device
    def limit(self, partials: Any, at: int, exists: bool) -> Any:
        return partials[at + (self.words - 2)] if exists else self.no_key

    @device
    def may_beat(self, values: Any, key: Any) -> bool:
        """It may if either is NaN."""
        limit, may = self.value(key), key == self.no_key
        for i in unroll(self.length):
            may |= not (values[i] <= limit if self.largest else values[i] >= limit)
        return may

    @device
    def clear(self, state: Any) -> None:
        for i in unroll(0, self.size, 2):
            state[i], state[i + 1] = self.no_key, NO_INDEX

    @device
    def shift(self, state: Any, first_col: int) -> None:
        for i in unroll(1, self.size, 2):
            state[i] += first_col

    @device
    def finish(self, state: Any, results: Results, lane: int) -> None:
        for i in unroll(self.entries):
            rank = lane * self.entries + i
            if rank < results.entries:
                if self.gives_values:
                    put(results.values, rank, self.value(state[2 * i]))
                if self.gives_indices:
                    put(results.indices, rank, state[2 * i + 1])


@device
def beats(key: Any, col: Any, other_key: Any, other_col: Any) -> bool:
    return (key < other_key) | (key == other_key) & (int32(col) < int32(other_col))


class Best(Ranking):
    """Each lane keeps one entry."""

    @device
    def step(self, state: Any, chunk: Chunk) -> None:
        if chunk.counts:
            key, place = state[0], int32(NO_INDEX)
            for i in unroll(self.length):
                own = self.key(chunk.values[i])
                key, place = min(own, key), int32(8 * (i >> 1) + (i & 1)) if own < key else place
            state[0], state[1] = key, state[1] if place == NO_INDEX else self.word.type(chunk.col + place)

    @device
    def merge(self, state: Any, other: Any) -> None:
        if beats(other[0], other[1], state[0], state[1]):
            state[0], state[1] = other[0], other[1]


@dataclass(frozen=True)
class TopK(Ranking):
    """The four lanes of a row keep one sorted list, of which each has a quarter. A whole warp must step together."""

    k: int  # a multiple of QUAD

    lanes = QUAD

    @property
    def size(self) -> int:
        return 2 * self.k // QUAD

    @device
    def step(self, state: Any, chunk: Chunk) -> None:
        if cuda.any_sync(ALL_LANES, chunk.counts):
            candidates = registers(2 * self.length, self.word.type)
            floor = self.word.type(~self.no_key if chunk.counts else self.no_key)
            for i in unroll(self.length):
                candidates[2 * i] = max(self.key(chunk.values[i]), floor)
                candidates[2 * i + 1] = column(chunk.col, i)
            self.of_chunk.insert_all(state, candidates)

    @device
    def merge(self, state: Any, other: Any) -> None:
        self.of_list.insert_all(state, other)

    @property
    def of_chunk(self) -> "Insertion":
        return Insertion(self.entries, self.length, self.no_key)

    @property
    def of_list(self) -> "Insertion":
        return Insertion(self.entries, self.entries, self.no_key)


@dataclass(frozen=True)
class Insertion:
    """Moves the candidates of four lanes into their list, the best first, until one is too bad for it."""

    entries: int
    candidates: int
    no_key: Any

    @device
    def insert_all(self, state: Any, candidates: Any) -> None:
        while True:
            key, col = self.best(candidates)
            if not cuda.any_sync(ALL_LANES, beats(key, col, state[2 * self.entries - 2], state[2 * self.entries - 1])):
                break
            self.insert(state, key, col)
            for i in unroll(0, 2 * self.candidates, 2):
                candidates[i] = self.no_key if int32(candidates[i + 1]) == col else candidates[i]

    @device
    def best(self, candidates: Any) -> tuple[Any, int]:
        """Of all four lanes. In each, candidates with equal keys are in the order of their columns."""
        key, col = candidates[0], int32(candidates[1])
        for i in unroll(2, 2 * self.candidates, 2):
            key, col = min(candidates[i], key), int32(candidates[i + 1]) if candidates[i] < key else col
        for distance in unroll(1, 3):
            other = cuda.shfl_xor_sync(ALL_LANES, key, distance), cuda.shfl_xor_sync(ALL_LANES, col, distance)
            key, col = other if beats(other[0], other[1], key, col) else (key, col)
        return key, col

    @device
    def insert(self, state: Any, key: Any, col: int) -> None:
        """Each entry that the candidate beats moves down by one. So a lane may take in the last of the lane before."""
        above_key = cuda.shfl_up_sync(ALL_LANES, state[2 * self.entries - 2], 1)
        above_col = cuda.shfl_up_sync(ALL_LANES, int32(state[2 * self.entries - 1]), 1)
        if (barriers.lane() & QUAD - 1 > 0) & beats(key, col, above_key, above_col):
            key, col = above_key, above_col
        for i in unroll(0, 2 * self.entries, 2):
            if beats(key, col, state[i], state[i + 1]):
                state[i], state[i + 1], key, col = key, col, state[i], int32(state[i + 1])
