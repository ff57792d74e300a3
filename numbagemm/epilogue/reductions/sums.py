"""The reductions that add: sums, with or without weights, and the logarithm of a sum of exponentials."""

import math
from dataclasses import dataclass
from typing import Any

from numba.cuda import libdevice

from ...core.dtypes import FLOAT32
from ...isa import special
from ...jit import device, float32, unroll
from ...tensors.arithmetic import two_sum
from ...tensors.terms import Term
from .base import Chunk, Reduction, Results, column, put, wide_column

LOG2_E = math.log2(math.e)
NO_BATCH = 0


@dataclass(frozen=True)
class Sum(Reduction):
    """The state is a sum, and what its merges have lost to rounding. So the error does not grow with the row."""

    @property
    def neutral(self) -> Any:
        return self.number.type(0)

    @device
    def clear(self, state: Any) -> None:
        state[0] = state[1] = 0

    @device
    def step(self, state: Any, chunk: Chunk) -> None:
        for i in unroll(self.length):
            state[0] += chunk.values[i]

    @device
    def merge(self, state: Any, other: Any) -> None:
        state[0], error = two_sum(state[0], other[0])
        state[1] += other[1] + error

    @device
    def finish(self, state: Any, results: Results, lane: int) -> None:
        total, lost = state[0], state[1]
        put(results.values, 0, total + lost if lost - lost == 0 else total)  # an infinity spoils `lost`


@dataclass(frozen=True)
class WeightedSum(Sum):
    """Each column of the weights is a *channel*, with a state of its own in each row."""

    term: Term

    @device
    def weights(self, array: Any, col: int, last_col: int, channel: int) -> Any:
        return tuple(self.weight(array, col, i, last_col, channel) for i in unroll(self.length))

    @device
    def weight(self, array: Any, col: int, i: int, last_col: int, channel: int) -> Any:
        if column(col, i) > last_col:
            return self.neutral
        return self.term.read(array, NO_BATCH, wide_column(col, i), channel)

    @device
    def step(self, state: Any, chunk: Chunk) -> None:
        for i in unroll(self.length):
            state[0] += chunk.values[i] * chunk.weights[i]


class LogSumExp(Reduction):
    """The state is the largest element so far, and the sum of `exp(x - offset)`, which therefore cannot overflow."""

    @property
    def neutral(self) -> Any:
        return self.number.type(-math.inf)

    @property
    def add(self) -> Any:
        """An addition that is never fused with the product that made an element, which would then exceed itself."""
        return libdevice.fadd_rn if self.number == FLOAT32 else libdevice.dadd_rn

    @device
    def clear(self, state: Any) -> None:
        state[0], state[1] = self.neutral, 0

    @device
    def step(self, state: Any, chunk: Chunk) -> None:
        largest, total = state[0], self.number.type(0)
        for i in unroll(self.length):
            largest = max(largest, chunk.values[i])
        offset = self.offset(largest)
        for i in unroll(self.length):
            total += self.exp(self.add(chunk.values[i], -offset))
        state[0], state[1] = largest, state[1] * self.exp(state[0] - offset) + total

    @device
    def merge(self, state: Any, other: Any) -> None:
        largest = max(state[0], other[0])
        offset = self.offset(largest)
        state[0], state[1] = largest, state[1] * self.exp(state[0] - offset) + other[1] * self.exp(other[0] - offset)

    @device
    def finish(self, state: Any, results: Results, lane: int) -> None:
        put(results.values, 0, self.offset(state[0]) + math.log(state[1]))

    @device
    def offset(self, largest: Any) -> Any:
        """An infinite one would make NaN of an infinite element."""
        return largest if largest - largest == 0 else self.number.type(0)

    @device
    def exp(self, x: Any) -> Any:
        return special.exp2(x * float32(LOG2_E)) if self.number == FLOAT32 else math.exp(x)
