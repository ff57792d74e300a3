"""Races of numbagemm against itself: what an epilogue costs, and what tuning would gain."""

import math
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import torch

import numbagemm as ng

from . import harness, workloads
from .metrics import Row
from .workloads import Workload


def epilogue() -> Row:
    work = Workload("epilogue", "bias and `gelu_tanh`", "bfloat16", "NT", 1, 8192, 14336, 4096)
    sets, bias = harness.operands(work), harness.normal((work.n,), torch.bfloat16)
    out, product = sets[0].tensors[2], harness.product(work, sets[0])
    exact = {"plain": product, "fused": torch.nn.functional.gelu(product + bias, approximate="tanh")}

    def check(name: str, graph: Any) -> None:
        out.fill_(math.nan)
        graph.replay()
        harness.error(name, work, out, exact[name])

    contenders = {"fused": harness.ours(bias=bias, epilogue="gelu_tanh"), "plain": harness.ours()}
    return asdict(work) | {"flop": work.flop, "times": harness.timed(contenders, sets, check)}


def model(seed: int) -> Iterator[Row]:
    return map(_against_tuned, workloads.drawn(seed))


def _against_tuned(work: Workload) -> Row:
    """The winner is raced anew, as the best of many timings is partly luck."""
    sets = harness.operands(work)
    tuning = ng.tune(ng.matmul, *sets[0].arrays)
    times = harness.race(work, {"default": harness.ours(), "tuned": harness.ours(config=tuning.config)}, sets=sets)
    configs = {"config": str(tuning.default), "tuned config": str(tuning.config)}
    return asdict(work) | {"flop": work.flop} | harness.chosen(sets[0]) | configs | {"times": times}
