"""Races numbagemm against cuBLAS on a Blackwell GPU with tensor memory, such as a B200.

numbagemm check && python bench/blackwell.py [part ...] [--sustained] [--json results.json]
"""

import argparse
import sys

from common import command
from common.workloads import SUITES_16_BIT

from numbagemm.kernels.sm100 import CAPABILITIES, Config
from numbagemm.runtime import devices

LADDER = {
    "mma.sync": {"kernel": "mma"},
    "tcgen05, 128x256x128 in two stages": {"config": Config(128, 256, 128, 2, persistent=False)},
    "+ four stages of 64": {"config": Config(128, 256, 64, 4, persistent=False)},
    "+ pairs of blocks": {"config": Config(256, 256, 64, 6, persistent=False)},
    "+ persistence": {"config": Config(256, 256, 64, 6)},
}
LADDER_SIZES = (4096, 8192)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--sustained", action="store_true", help="also time the large suite at the power cap")
    arguments = command.parse(parser, (*SUITES_16_BIT, "ladder"))
    chip = devices.current().chip
    if chip.capability not in CAPABILITIES:
        sys.exit("this benchmark needs a Blackwell GPU with tensor memory (sm_100a or sm_103a), and there is none")
    if "tcgen05" not in chip.passed:
        sys.exit(f"run `numbagemm check` first: until it passes, matmul does not use tcgen05 on {chip.name}")

    from common import harness, suites  # imported late, so that the checks above work without PyTorch

    harness.ROTATED_BYTES = 400e6  # three times a B200's L2
    results = harness.provenance(arguments.commit) | {"health": harness.health()}
    command.collect(results, suites.race(arguments.parts, arguments.sustained), "shapes", arguments.json)
    if "ladder" in arguments.parts:
        command.collect(results, suites.ladder(LADDER, LADDER_SIZES), "ladder", arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
