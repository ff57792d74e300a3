"""Races the Config that the cost model chooses against the Config that `tune` finds."""

from collections.abc import Iterator
from dataclasses import asdict

import numbagemm as ng

from . import harness, workloads
from .metrics import Row
from .workloads import Workload


def study(seed: int) -> Iterator[Row]:
    return map(_against_tuned, workloads.drawn(seed))


def _against_tuned(work: Workload) -> Row:
    """Tune one shape, and race the winner anew against the default: the best of many timings is partly luck."""
    sets = harness.operands(work)
    tuning = ng.tune(ng.matmul, *map(ng.to_device, sets[0].tensors))
    times = harness.race(work, {"default": harness.ours(), "tuned": harness.ours(config=tuning.config)}, sets=sets)
    configs = {"config": str(tuning.default), "tuned config": str(tuning.config)}
    return asdict(work) | {"flop": work.flop} | harness.chosen(sets[0]) | configs | {"times": times}
