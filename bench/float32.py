"""Races complex and small float32 products against cuBLAS, and compares our float32 errors with cuBLAS's.

python bench/float32.py [part ...] [--json results.json]
"""

import argparse
import itertools
import sys
from dataclasses import asdict

import torch
from common import accuracy, ahead, command, harness
from common.workloads import Workload
from rich.progress import track

SUITES = ("complex", "small")
SMALL = [
    *(("square", 1, n, n, n) for n in (64, 128, 256, 384, 512, 768)),
    ("stack", 8192, 16, 16, 16),
    ("stack", 1024, 64, 64, 64),
    ("short K", 1, 2048, 2048, 32),
    ("long K", 1, 64, 64, 16384),
    ("few rows", 1, 16, 4096, 4096),
    ("vector", 1, 4096, 1, 4096),
]
WORKLOADS = [
    *(
        Workload("complex", "square", dtype, "NN", 1, n, n, n)
        for dtype in ("complex64", "complex128")
        for n in (1024, 4096)
    ),
    *(Workload("small", name, "float32", "NN", *sizes) for name, *sizes in SMALL),
]


def variants(work: Workload) -> dict[str, dict[str, str]]:
    """The options of each of our contenders."""
    return {"numbagemm": {}} | ({"mma": {"kernel": "mma"}} if work.dtype == "complex64" and work.m == 4096 else {})


def raced(work: Workload) -> dict[str, object]:
    sets, contenders = harness.operands(work), {name: harness.ours(**x) for name, x in variants(work).items()}
    row = asdict(work) | {"flop": work.flop} | harness.chosen(sets[0])
    return row | {"times": harness.race(work, contenders | harness.rivals(), sets=sets)}


def main() -> None:
    arguments = command.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), (*SUITES, "accuracy"))
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("this benchmark needs a Hopper GPU")

    title = "float32 run" if set(arguments.parts) & set(SUITES) else "accuracy run"
    results = {"title": title} | harness.provenance(arguments.commit) | {"health": harness.health()}
    works = [work for suite in arguments.parts for work in WORKLOADS if work.suite == suite]
    calls = (ahead.call(work, **options) for work in works for options in variants(work).values())
    ahead.compile_all(itertools.chain(calls, accuracy.calls() if "accuracy" in arguments.parts else ()))
    results["float32"] = [raced(work) for work in track(works, "racing", auto_refresh=False)]
    if "accuracy" in arguments.parts:
        results["accuracy"] = accuracy.study()
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
