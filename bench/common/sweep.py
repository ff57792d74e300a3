"""Times many Configs on one product, in a few milliseconds each. That is too rough to publish, but suits a fit."""

import math
from functools import partial
from typing import Any

import torch

import numbagemm as ng
from numbagemm.benchmark.checking import WrongResult
from numbagemm.benchmark.contenders import rivals_for
from numbagemm.benchmark.workloads import Operands, Workload

from . import harness
from .timings import Case

POOL_BYTES = 2**31  # of each type, so many that no operand is still in L2 at its next use
GRAPH_NANOSECONDS, MOST_CALLS = 3e5, 16
REPLAY_NANOSECONDS = 3000  # that a graph takes besides its calls
HEAD_START_CYCLES = 100_000
REST_CYCLES = 2  # for each nanosecond of work, to keep clear of the power cap
TOLERANCE = 0.08  # times the root of K: some roundings of the largest elements


class Pool:
    """Random numbers, of which each call gets the next."""

    def __init__(self, dtype: Any) -> None:
        self.values, self.taken = harness.normal((POOL_BYTES // dtype.itemsize,), dtype), 0

    def take(self, layout: Any) -> Any:
        size = layout.pitch // layout.dtype.itemsize
        self.taken = size + (self.taken if self.taken + size <= len(self.values) else 0)
        values = self.values[self.taken - size :][: math.prod(layout.shape)].view(layout.shape)
        return values.mT if layout.transposed else values


class Sweep:
    """Its methods must run on a stream other than the default one, as they capture graphs."""

    def __init__(self) -> None:
        self.pools: dict[tuple[str, bool], Pool] = {}

    def operands(self, work: Workload, layouts: Any) -> Operands:
        keys = [(layout.dtype.name, is_out) for layout, is_out in zip(layouts, (False, False, True), strict=True)]
        self.pools |= {key: Pool(getattr(torch, key[0])) for key in set(keys) - self.pools.keys()}
        return Operands(tuple(self.pools[key].take(layout) for key, layout in zip(keys, layouts, strict=True)))

    def case(self, work: Workload, estimates: dict[Any, float]) -> Case:
        best, rivals = min(estimates.values()), rivals_for(work)
        calls = max(2, min(round(GRAPH_NANOSECONDS / best), MOST_CALLS))
        contenders = rivals | {config: harness.ours(**options(work, config)) for config in estimates}
        self.check(work, contenders, list(estimates))
        graphs = {name: self.captured(work, contender, calls) for name, contender in contenders.items()}

        events: dict[Any, list[Any]] = {name: [] for name in graphs}
        for name in *graphs, *reversed(graphs), *graphs:  # the first replay uploads the graph
            start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            torch.cuda._sleep(int(HEAD_START_CYCLES + REST_CYCLES * calls * best))
            start.record()
            graphs[name].replay()
            end.record()
            events[name].append(partial(start.elapsed_time, end))
        torch.cuda.synchronize()
        times = {name: (1e6 * min(x() for x in each[1:]) - REPLAY_NANOSECONDS) / calls for name, each in events.items()}
        return Case(work, {config: times[config] for config in estimates}, min(times[name] for name in rivals))

    def check(self, work: Workload, contenders: dict[Any, Any], configs: list[Any]) -> None:
        operands = self.operands(work, work.layouts)
        (a, b, out), errors = operands.tensors, {}
        expected = a.to(out.dtype) @ b.to(out.dtype)
        expected = torch.nn.functional.gelu(expected, approximate="tanh") if work.name else expected
        for name, contender in contenders.items():
            out.fill_(math.nan)
            contender(operands)
            errors[name] = (out - expected).abs().max()
        for config, error in zip(configs, torch.stack([errors[x] for x in configs]).tolist(), strict=True):
            if not error <= TOLERANCE * math.sqrt(work.k):
                raise WrongResult(f"{config} is wrong on {work}, by up to {error}")

    def captured(self, work: Workload, contender: Any, calls: int) -> Any:
        graph, layouts = torch.cuda.CUDAGraph(), work.layouts
        graph.capture_begin()
        for _ in range(calls):
            contender(self.operands(work, layouts))
        graph.capture_end()
        return graph


def options(work: Workload, config: Any) -> dict[str, Any]:
    return {"config": config, "epilogue": work.name or None}


def call(work: Workload, config: Any) -> partial[Any]:
    return partial(ng.matmul, *harness.blank(work).tensors, **options(work, config))
