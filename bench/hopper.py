"""Races numbagemm against cuBLAS on a Hopper GPU.

python bench/hopper.py [suite ...] [--sustained] [--json results.json]
"""

import argparse
import json
import sys
from dataclasses import asdict
from pathlib import Path

import harness
import overheads
import report
import torch
from rich.progress import track

from numbagemm.kernels.wgmma import Config

SUITES = ("large", "prefill", "mid", "decode", "ragged", "deep", "batched")  # the 16-bit ones
EXTRAS = ("ladder", "overheads")
LADDER = {
    "128x128 tile, one stage": Config(128, 128, 1, persistent=False),
    "+ pipelining": Config(128, 128, 4, persistent=False),
    "+ 128x256 tile": Config(128, 256, 4, persistent=False),
    "+ persistence": Config(128, 256, 4),
    "+ multicast": Config(128, 256, 4, (2, 1)),
}
LADDER_SIZES = (4096, 4072)  # the rows of the second straddle lines of L2, which doubles its traffic


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="suite", help=f"of {', '.join(SUITES + EXTRAS)} (default: all)")
    parser.add_argument("--sustained", action="store_true", help="also time the large suite at the power cap")
    parser.add_argument("--json", type=Path, default=Path("results.json"), help="and a plot beside it")
    parser.add_argument("--commit", help="the commit to record, where git cannot tell")
    arguments = parser.parse_args()
    parts = arguments.parts or SUITES + EXTRAS
    if unknown := set(parts) - {*SUITES, *EXTRAS}:
        parser.error(f"unknown suite {unknown.pop()}; use any of {', '.join(SUITES + EXTRAS)}")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("this benchmark needs a Hopper GPU")

    results = harness.provenance(arguments.commit) | {"health": harness.health()}
    races = [
        ("shapes", work, {"numbagemm": harness.ours()})
        for suite in parts
        for work in harness.workloads()
        if work.suite == suite
    ]
    if "ladder" in parts:
        steps = {name: harness.ours(config=config) for name, config in LADDER.items()}
        races += [("ladder", harness.Workload("ladder", "", "bfloat16", "NT", 1, n, n, n), steps) for n in LADDER_SIZES]
    for section, work, contenders in track(races, "racing", auto_refresh=False):
        times = harness.race(work, contenders | harness.rivals(), arguments.sustained and work.suite == "large")
        results.setdefault(section, []).append(asdict(work) | {"flop": work.flop, "times": times})
    if "overheads" in parts:
        results |= {"repeated call": overheads.repeated_call(), "first call": overheads.first_call()}

    arguments.json.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    report.show(arguments.json)


if __name__ == "__main__":
    main()
