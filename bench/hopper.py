"""Races numbagemm against cuBLAS on a Hopper GPU.

python bench/hopper.py [part ...] [--sustained] [--no-triton] [--seed 0] [--json results.json]
"""

import argparse
import subprocess
import sys
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from common import ahead, command, cost_model, harness, suites, workloads
from common.workloads import PEAKS, SUITES, SUITES_16_BIT

from numbagemm.kernels.sm90 import Config

PARTS = (*SUITES, "ladder")
# The parts that run only when named, each with the title of a run of that part alone.
OPTIONAL = {"model": "model run", "straddling": "straddling run"}
LADDER = {
    "128x128 tile, one stage": Config(128, 128, 1, persistent=False),
    "+ pipelining": Config(128, 128, 4, persistent=False),
    "+ 128x256 tile": Config(128, 256, 4, persistent=False),
    "+ persistence": Config(128, 256, 4),
    "+ multicast": Config(128, 256, 4, (2, 1)),
}
LADDER_SIZES = (4096, 4072)  # rows of 4072 straddle lines of L2, which doubles the traffic through L2


def calls(parts: Sequence[str], seed: int) -> Iterator[partial[Any]]:
    """Our calls in these parts, but for those that `tune` makes."""
    works = suites.works(parts)
    works += workloads.straddling() if "straddling" in parts else []
    works += workloads.drawn(seed) if "model" in parts else []
    yield from (ahead.call(work, **suites.options_for(work)) for work in works)
    if "ladder" in parts:
        yield from (ahead.call(suites.rung(n), config=config) for n in LADDER_SIZES for config in LADDER.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sustained", action="store_true", help="also time the large suite at the power cap")
    parser.add_argument("--no-triton", action="store_true", help="leave out the second rival of the 16-bit suites")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random shapes of the part `model`")
    arguments = command.parse(parser, PARTS, tuple(OPTIONAL))
    parts, path = arguments.parts, arguments.json
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("this benchmark needs a Hopper GPU")

    results = harness.provenance(arguments.commit) | {"health": harness.health()}
    if len(parts) == 1 and parts[0] in OPTIONAL:
        results["title"] = OPTIONAL[parts[0]]
    if set(parts) & set(SUITES):
        results |= {"copy": harness.copy_bandwidth(), "peaks": PEAKS}
    if triton := not arguments.no_triton and bool(set(parts) & set(SUITES_16_BIT)):
        results["versions"] |= suites.triton_version()
        subprocess.run([sys.executable, Path(__file__).with_name("triton_matmul.py")], check=False)
    ahead.compile_all(calls(parts, arguments.seed))

    command.collect(results, suites.race(parts, arguments.sustained, triton), "shapes", path)
    if "straddling" in parts:
        command.collect(results, map(suites.raced, workloads.straddling()), "straddling", path)
    if "ladder" in parts:
        steps = {name: {"config": config} for name, config in LADDER.items()}
        command.collect(results, suites.ladder(steps, LADDER_SIZES), "ladder", path)
    if "model" in parts:
        results["seed"] = arguments.seed
        command.collect(results, cost_model.study(arguments.seed), "model", path)
    command.publish(results, path)


if __name__ == "__main__":
    main()
