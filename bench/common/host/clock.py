"""How the host's time in a call is measured, without the GPU's."""

import contextlib
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

from .. import harness, processes
from ..metrics import OURS, Row

RUN = 40  # calls between two synchronisations: too few to fill the GPU's queue, even at several launches each
WARM_UP, TIMED = 200, 1000

Calls = tuple[Callable[..., Any], Sequence[tuple[Any, ...]]]
"""A function, and the arguments of each of its calls. The first WARM_UP calls are not timed."""


def repeated(function: Callable[..., Any], *arguments: Any) -> Calls:
    return function, [arguments] * (WARM_UP + TIMED)


def race(contenders: dict[str, Calls], context: Callable[[], Any] = contextlib.nullcontext) -> dict[str, Row]:
    """Each contender's median, mean and longest seconds in a call. The contenders take turns, a run at a time.

    Our runs are made inside `context()`.
    """

    def run(name: str, first: int) -> list[float]:
        function, calls = contenders[name]
        with context() if name == OURS else contextlib.nullcontext():
            return _run(function, calls[first : first + RUN])

    for name in contenders:
        for first in range(0, WARM_UP, RUN):
            run(name, first)
    processes.settle()
    for name in contenders:  # the CPU and the GPU have been idle
        run(name, 0)

    times: dict[str, list[float]] = {name: [] for name in contenders}
    count = min(len(calls) for _, calls in contenders.values())
    for turn, first in enumerate(range(WARM_UP, count, RUN)):
        for name in harness.in_turn(contenders, turn):
            times[name] += run(name, first)
    return {
        name: {"median": statistics.median(each), "mean": statistics.fmean(each), "longest": max(each)}
        for name, each in times.items()
    }


def _run(function: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> list[float]:
    """The seconds in each call, which as in `y = function(...)` include dropping the result of the call before."""
    torch.cuda.synchronize()
    times, now = [], time.perf_counter
    for arguments in calls:
        start = now()
        _y = function(*arguments)
        times.append(now() - start)
    return times
