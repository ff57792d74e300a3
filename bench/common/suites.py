"""The suites of workloads.csv with their rivals and options, and a ladder of Configs."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib import metadata
from typing import Any

import torch

from . import harness, workloads
from .harness import Contender, Operands
from .metrics import OURS, TRITON, Row
from .workloads import SUITES, SUITES_16_BIT, SUSTAINED_SUITES, Workload


def works(parts: Sequence[str]) -> list[Workload]:
    """Every shape of the suites among `parts`. Other parts are ignored."""
    return [work for part in parts if part in SUITES for work in workloads.suite(part)]


def race(parts: Sequence[str], sustained: bool, triton: bool = False) -> Iterator[Row]:
    for work in works(parts):
        yield raced(work, sustained and work.suite in SUSTAINED_SUITES, triton and work.suite in SUITES_16_BIT)


def options_for(work: Workload) -> dict[str, Any]:
    return {"precision": "fast"} if work.suite == "tf32" else {}


def raced(work: Workload, sustained: bool = False, triton: bool = False) -> Row:
    options = options_for(work)
    sets, contenders = harness.operands(work), {}
    row = asdict(work) | {"flop": work.flop, "bytes": sets[0].nbytes}
    row |= harness.chosen(sets[0], **options)
    if triton and (tile := _best_tile(sets)):
        # We run right after Triton in each round, so that heat from Triton's longer bursts does not slow cuBLAS.
        contenders[TRITON], row["triton tile"] = _triton(tile), tile
    contenders |= {OURS: harness.ours(**options)} | _rivals(work)
    return row | {"times": harness.race(work, contenders, sustained, sets=sets)}


def rung(size: int) -> Workload:
    return Workload("ladder", "", "bfloat16", "NT", 1, size, size, size)


def ladder(steps: dict[str, dict[str, Any]], sizes: Sequence[int]) -> Iterator[Row]:
    """Race the `steps`, each a set of `matmul`'s options, on a square product of each of the `sizes`."""
    contenders = {name: harness.ours(**options) for name, options in steps.items()} | harness.rivals()
    for work in map(rung, sizes):
        yield asdict(work) | {"flop": work.flop, "times": harness.race(work, contenders)}


def triton_version() -> dict[str, str]:
    with contextlib.suppress(metadata.PackageNotFoundError):
        return {"triton": metadata.version("triton")}
    return {}


def _rivals(work: Workload) -> dict[str, Contender]:
    if work.dtype == "float8_e4m3fn":
        return harness.scaled_mm()
    if work.dtype == "int8":
        return {"cublaslt": lambda x: torch._int_mm(*x.tensors[:2], out=x.tensors[2])}
    return harness.rivals(tf32=work.suite == "tf32")


def _triton(tile: Any) -> Contender:
    from . import triton_rival

    return lambda x: triton_rival.matmul(*x.tensors, tile)


def _best_tile(sets: list[Operands]) -> Any:
    """The fastest tile of Triton's tutorial on these operands, or None if Triton fails."""
    try:
        import triton

        from . import triton_rival

        candidates = {}
        for tile in triton_rival.TUTORIAL_TILES:
            with contextlib.suppress(triton.TritonError):  # as when the tile outgrows shared memory
                _triton(tile)(sets[0])
                candidates[tile] = _triton(tile)
        return harness.fastest(candidates, sets)
    except Exception as failure:  # Triton is only a second rival, so its failure must not end the run
        print(f"Triton failed: {failure!r}", flush=True)
        return None
