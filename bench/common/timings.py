"""Timings of many Configs of `wgmma` on many products, to which its costs are fitted. Only `measure` needs a GPU."""

import json
import math
import random
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NamedTuple

from numbagemm.benchmark.workloads import WIDER_RESULTS, Workload
from numbagemm.core.chip import Chip
from numbagemm.core.designs import Memory
from numbagemm.core.problem import Problem
from numbagemm.core.views import dense
from numbagemm.kernels.sm90 import Config
from numbagemm.planning.ranking import estimate
from numbagemm.planning.shapes import describe

from . import workloads

SUITES = ("decode", "prefill", "mid", "deep", "batched", "fp8")
ACTIVATED = "gelu_tanh"  # as the name of a Workload, it asks for that epilogue
MOST_FLOP, MOST_BYTES = 3e11, 6e8
PLAUSIBLE = 1.5  # times the best estimate
# Each kind of product, and its weight in a draw: the type, the layout, whether it is activated, and the step of N.
KINDS = {
    ("bfloat16", "NT", "", 8): 60,
    ("bfloat16", "NN", "", 8): 10,
    ("bfloat16", "TN", "", 8): 5,
    ("bfloat16", "NT", ACTIVATED, 8): 5,
    ("bfloat16", "NT", "", 1): 4,
    ("float8_e4m3fn", "NT", "", 16): 10,
    ("float32", "NT", "", 8): 6,
}


class Case(NamedTuple):
    work: Workload
    nanoseconds: dict[Config, float]
    rival: float  # cuBLAS's, on a plain product


def fixed() -> Iterator[Workload]:
    """Those of the benchmark's products that are of these kinds, and not too long."""
    for work in (work for name in SUITES for work in workloads.suite(name)):
        if any(kind[:2] == (work.dtype, work.layout) for kind in KINDS) and work.flop < 2 * MOST_FLOP:
            yield replace(work, suite="", name="")


def drawn(seed: int) -> Iterator[Workload]:
    """Endless products of log-uniform sizes. Most have the round N and K of a model's layer, and up to 1100 rows."""
    draw = random.Random(seed)

    def size(least: int, most: int, step: int) -> int:
        return step * max(1, round(math.exp(draw.uniform(math.log(least), math.log(most))) / step))

    while True:
        ((dtype, layout, name, finest),) = draw.choices(list(KINDS), KINDS.values())
        (rows,) = draw.choices([(1, 64), (64, 1100), (1100, 16384)], (2, 5, 3))
        m = size(*rows, draw.choice([8, 32, 64] if layout == "TN" else [1, 1, 8, 32, 64] if rows[0] > 1 else [1]))
        step = draw.choice([8, 16, 128, 128, 256, 256, 512, 1024]) if finest > 1 else 8
        n, k, batch = size(256, 32768, max(step, finest)) | (finest == 1), size(256, 32768, max(step, finest)), 1
        if draw.random() < 0.04 and dtype == "bfloat16":
            batch, m, n, k = size(4, 256, 1), size(64, 2048, 64), size(64, 2048, 64), size(64, 1024, 64)
        work = Workload("", name, dtype, layout, batch, m, n, k, WIDER_RESULTS.get(dtype, ""))
        if work.flop * (6 if dtype == "float32" else 1) < MOST_FLOP and work.nbytes < MOST_BYTES:
            yield work


def problem_of(work: Workload) -> Problem:
    def view(layout: Any) -> Any:
        x = dense(layout.shape, layout.dtype)
        return x.transposed if layout.transposed else x

    problem = describe(*map(view, work.layouts), None)[0]
    return replace(problem, epilogue=replace(problem.epilogue, function=work.name or None))


def plausible(work: Workload, configs: Sequence[Config], chip: Chip) -> dict[Config, float]:
    """The Configs that are worth timing, with their estimates."""
    problem = problem_of(work)
    times = {x: estimate(problem, x, chip) for x in configs if not x.misfit(problem, chip)}
    longest = PLAUSIBLE * min(times.values(), default=0)
    return {x: time for x, time in times.items() if time < longest}


def write(path: Path, run: dict[str, Any], chip: Chip, cases: Iterable[Case]) -> None:
    """A line for the run and its Configs, and one for each product, whose times go by the place of a Config."""
    cases = list(cases)
    configs = list(dict.fromkeys(config for case in cases for config in case.nanoseconds))
    facts = {"sm_count": chip.sm_count, "memory": chip.memory, "gpcs": chip.gpcs}
    lines: list[Any] = [run | facts | {"configs": [asdict(config) for config in configs]}]
    for work, times, rival in cases:
        sizes = work.name, work.dtype, work.layout, work.batch, work.m, work.n, work.k, work.out_dtype
        lines.append([sizes, round(rival), {configs.index(config): round(time) for config, time in times.items()}])
    path.write_text("".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines), encoding="utf-8")


def read(path: Path) -> tuple[Chip, list[Case]]:
    run, *lines = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    gpcs = tuple(map(tuple, run["gpcs"]))
    chip = Chip(run["card"], (9, 0), run["sm_count"], memory=Memory(*run["memory"]), gpcs=gpcs)
    configs = [Config(**fields | {"cluster": tuple(fields["cluster"])}) for fields in run["configs"]]
    return chip, [
        Case(Workload("", *sizes), {configs[int(place)]: time for place, time in times.items()}, rival)
        for sizes, rival, times in lines
    ]
