"""How a whole program is timed by the wall clock, cold and then warm, and checked against its rival."""

import contextlib
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from .. import harness, processes
from ..metrics import OURS, RIVAL, Row


class Program(NamedTuple):
    """One program in two versions, which serve the same requests. A request is a number: a size, or else a seed."""

    name: str
    cold: Sequence[int]  # the first requests of the process
    warm: Sequence[int]  # the later requests, none of which has come before
    given: Callable[[int], Any]  # makes a request's input, off the clock
    ours: Callable[[Any], Any]
    rival: Callable[[Any], Any]
    allowed: float  # the largest difference of the results that rounding explains
    difference: Callable[[Any, Any], float] = harness.difference
    enable: Callable[[], Any] = contextlib.nullcontext  # gives the context in which ours runs, off the clock


def measured(build: Callable[[], Program]) -> Row:
    """The seconds of each request. The process must be new, and its cache of kernels empty."""
    program, cold, differences = _started(build)
    processes.settle()
    again = _again(program)

    warm: dict[str, list[float]] = {OURS: [], RIVAL: []}
    for turn, request in enumerate(program.warm):
        latest = {}
        for name in harness.in_turn(warm, turn):
            seconds, latest[name] = _served(program, name, request)
            warm[name].append(seconds)
        differences.append(program.difference(latest[OURS], latest[RIVAL]))
    return _row(program, cold, again, differences) | {"warm": warm}


def in_turn(builds: Sequence[Callable[[], Program]]) -> list[Row]:
    """The seconds of the first requests of programs that follow each other in one new process."""
    started = list(map(_started, builds))
    processes.settle()
    return [_row(program, cold, _again(program), differences) for program, cold, differences in started]


def _started(build: Callable[[], Program]) -> tuple[Program, list[float], list[float]]:
    """The program, and the seconds and the difference from the rival of each of its first requests."""
    torch.manual_seed(0)
    torch.backends.cuda.matmul.allow_tf32 = False
    torch.backends.cuda.enable_cudnn_sdp(False)  # it plans for each new length, and would charge whoever is first
    program = build()
    # The rival pays for starting CUDA. Ours then run back to back, which leaves no free time to compile in.
    expected = [_served(program, RIVAL, request)[1] for request in program.cold]
    cold, results = zip(*(_served(program, OURS, request) for request in program.cold), strict=True)
    return program, list(cold), list(map(program.difference, results, expected))


def _again(program: Program) -> list[float]:
    return [_served(program, OURS, request)[0] for request in program.cold]


def _served(program: Program, name: str, request: int) -> tuple[float, Any]:
    torch.manual_seed(request)
    given = program.given(request)
    with program.enable() if name == OURS else contextlib.nullcontext():
        torch.cuda.synchronize()
        start = time.perf_counter()
        result = (program.ours if name == OURS else program.rival)(given)
        torch.cuda.synchronize()
        return time.perf_counter() - start, result


def _row(program: Program, cold: list[float], again: list[float], differences: list[float]) -> Row:
    row = {"name": program.name, "difference": float(np.max(differences)), "allowed": program.allowed}  # keeps a NaN
    return row | {"cold": cold, "again": again}
