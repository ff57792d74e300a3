"""Whether a call costs more, or memory grows, when a program goes through very many views."""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch

import numbagemm as ng

from .. import harness, processes
from ..command import Job
from ..metrics import Row
from .arrays import Shape, operands

BUFFER = 2**26  # elements
ADDRESSES, SHAPES, FEW = 100_000, 20_000, 100
WARM_UP, FEW_CALLS = 1000, 4000
RUN = 400  # calls of all threads between two synchronisations, each of one launch: too few to fill the GPU's queue
THREADS = (1, 4)


def jobs() -> Iterator[Job]:
    buffer = harness.normal((BUFFER,), torch.float16)
    shapes = list(itertools.product(range(1, 2001), range(256, 1025, 256), range(384, 1025, 128)))
    random.Random(0).shuffle(shapes)
    kinds = {
        "addresses": (ADDRESSES, (((1024, 1024, 1024), place) for place in itertools.count())),
        "shapes": (SHAPES, ((shape, 0) for shape in shapes)),
    }
    for kind, (count, draws) in kinds.items():
        for threads in THREADS:
            yield partial(_raced, kind, threads, buffer, list(itertools.islice(draws, WARM_UP + count)))


def _raced(kind: str, threads: int, buffer: Any, drawn: list[tuple[Shape, int]]) -> Row:
    views = [operands(buffer, *each) for each in drawn]
    warm_up, many, few = views[:WARM_UP], views[WARM_UP:], views[:FEW] * (FEW_CALLS // FEW)
    with ThreadPoolExecutor(threads) as pool:

        def seconds(function: Callable[..., Any], calls: list[tuple[Any, Any]]) -> float:
            """The wall clock over the number of calls, which the threads share."""
            total = 0.0
            for first in range(0, len(calls), RUN):
                shares = [calls[first + i : first + RUN : threads] for i in range(threads)]
                torch.cuda.synchronize()
                start = time.perf_counter()
                list(pool.map(partial(_call, function), shares))
                total += time.perf_counter() - start
            return total / len(calls)

        def of_few(function: Callable[..., Any]) -> float:
            seconds(function, few[:RUN])  # other views may have pushed these out of a cache
            return seconds(function, few)

        seconds(ng.matmul, warm_up)
        processes.settle()
        rival, first = of_few(torch.mm), of_few(ng.matmul)
        before, among_many, after = harness.memory(), seconds(ng.matmul, many), harness.memory()
        times = {"many": among_many, "few": min(first, of_few(ng.matmul)), "rival": min(rival, of_few(torch.mm))}
    row = {"kind": kind, "threads": threads, "many": len(many), "few": FEW, "seconds": times}
    return row | {"host bytes": [before[0], after[0]], "device bytes": [before[1], after[1]]}


def _call(function: Callable[..., Any], calls: list[tuple[Any, Any]]) -> None:
    for a, b in calls:
        _y = function(a, b)
