"""Races the spectral operators against PyTorch and the speed of a copy.

python bench/float64.py [part ...] [--json results.json]
"""

import argparse
import sys
from typing import Any

import torch
from common import command, harness
from common.spectral_formulas import CASES, Formulas
from rich.progress import track

import numbagemm as ng

ELEMENTS, ORDERS = 32768, (4, 5, 6, 7, 8, 10)


def random(shape: tuple[int, ...]) -> Any:
    return torch.randn(shape, dtype=torch.float64, device="cuda")


def operator(name: str, n: int) -> dict[str, Any]:
    case = CASES[name]
    function, formula = getattr(ng.spectral, case.function), getattr(Formulas(torch), case.function)
    first = case.arguments(random, ELEMENTS, n)
    expected = formula(**first)
    moved = expected.nbytes + sum(first[field].nbytes for field in case.fields)
    inputs = [first, *(case.arguments(random, ELEMENTS, n) for _ in range(1 + int(harness.ROTATED_BYTES // moved)))]
    sets = [(arguments, random(expected.shape)) for arguments in inputs]

    def check(contender: str, graph: Any) -> None:
        sets[0][1].fill_(torch.nan)
        graph.replay()
        if contender == "numbagemm" and not (sets[0][1] - expected).abs().max() <= 1e-13 * expected.abs().max():
            sys.exit(f"{name} is wrong for n = {n}")

    contenders = {"PyTorch": lambda x: formula(**x[0]), "numbagemm": lambda x: function(**x[0], out=x[1])}
    return {"name": name, "n": n, "bytes": moved, "times": harness.timed(contenders, sets, check)}


def main() -> None:
    arguments = command.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), ("operators",))
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")

    results = {"title": "float64 run"} | harness.provenance(arguments.commit) | {"health": harness.health()}
    results["copy"] = harness.copy_bandwidth()
    results["operators"] = []
    for name, n in track([(name, n) for name in CASES for n in ORDERS], "operators", auto_refresh=False):
        results["operators"].append(operator(name, n))
        torch.cuda.empty_cache()  # each graph has a pool of its own
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
