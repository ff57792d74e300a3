"""Races float64 and complex128 as int8 residues against cuBLAS and our native kernels, and compares the errors.

python bench/residues.py [part ...] [--json results.json]
"""

import argparse
from dataclasses import asdict
from functools import partial
from typing import Any

import torch
from common import ahead, command, float64_accuracy, harness
from common.metrics import OURS
from common.workloads import Workload
from rich.progress import track


def case(name: str, dtype: str, m: int, n: int = 0, k: int = 0, layout: str = "NN", batch: int = 1) -> Workload:
    return Workload("residues", name, dtype, layout, batch, m, n or m, k or m)


REAL, COMPLEX = partial(case, dtype="float64"), partial(case, dtype="complex128")
MMA = REAL("named", m=8192)
EDGES = [  # where the default has just changed to residues
    REAL("smallest square", m=5504),
    REAL("shortest K", m=16384, k=1664),
    REAL("fewest rows", m=3072, n=16384, k=8192, layout="NT"),
    COMPLEX("smallest square", m=2688),
    COMPLEX("shortest K", m=16384, k=512),
]
ODD = REAL("odd", m=7501, n=7499, k=7503, layout="TN")
SPEED = [
    *(REAL("square", m=side) for side in (8192, 16384)),
    COMPLEX("square", m=8192),
    MMA,
    ODD,
    REAL("stack", m=6144, batch=3),
    *EDGES,
]
REJECTED = [REAL("square", m=8192), REAL("square", m=16384), COMPLEX("square", m=8192), ODD, *EDGES]


def variants(work: Workload) -> dict[str, dict[str, str]]:
    """`mma` is the path of the cards that have no `dmma`."""
    return (
        {OURS: {"kernel": "mma"}, "native": {"kernel": "simt"}}
        if work is MMA
        else {OURS: {}, "native": {"kernel": "dmma"}}
    )


def raced(work: Workload, rejected: bool) -> dict[str, Any]:
    """To have every tile `rejected`, half of K is scaled up in `a` and down in `b`, which changes no term."""
    torch.cuda.empty_cache()
    sets, options = harness.operands(work), variants(work)
    for a, b, _ in (x.tensors for x in sets if rejected):
        a[..., ::2] *= 2.0**40
        b[..., ::2, :] *= 2.0**-40
    contenders = {name: harness.ours(**each) for name, each in options.items()} | {"cublas": harness.rival("cublas")}
    times = harness.race(work, contenders, work.name == "square" and not rejected, sets=sets)
    return asdict(work) | {"flop": work.flop} | harness.chosen(sets[0], **options[OURS]) | {"times": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments = command.parse(parser, ("residues", "rejected", "errors", "LU"))
    results = harness.host_run("residues run", arguments.commit)
    races = {part: works for part, works in (("residues", SPEED), ("rejected", REJECTED)) if part in arguments.parts}
    ahead.compile_all(ahead.call(x, **each) for works in races.values() for x in works for each in variants(x).values())
    for part, works in races.items():
        command.attempt(results, (partial(raced, work, part == "rejected") for work in works), part, arguments.json)
    if "errors" in arguments.parts:
        results["float64 errors"] = list(track(float64_accuracy.errors(), "errors", auto_refresh=False))
    if "LU" in arguments.parts:
        command.attempt(results, (partial(float64_accuracy.lu, x) for x in (OURS, "DGEMM")), "LU", arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
