"""Races numbagemm against cuBLAS on a Hopper GPU.

python bench/hopper.py [part ...] [--sustained] [--no-triton] [--seed 0] [--rough] [--json results.json]
"""

import subprocess
import sys
from pathlib import Path

from common import architecture, command, workloads
from common.workloads import SUITES, SUITES_16_BIT

from numbagemm.kernels.sm90 import Config

PARTS = (*SUITES, "ladder")
# The parts that run only when named, each with the title of a run of that part alone.
OPTIONAL = {"model": "model run", "straddling": "straddling run", "layers": "layers run on {card}"}
LADDER = {
    "128x128 tile, one stage": Config(128, 128, 1, persistent=False),
    "+ pipelining": Config(128, 128, 4, persistent=False),
    "+ 128x256 tile": Config(128, 256, 4, persistent=False),
    "+ persistence": Config(128, 256, 4),
    "+ multicast": Config(128, 256, 4, (2, 1)),
}
LADDER_SIZES = (4096, 4072)  # rows of 4072 straddle lines of L2, which doubles the traffic through L2


def main() -> None:
    parser = architecture.parser(__doc__)
    parser.add_argument("--no-triton", action="store_true", help="leave out the second rival of the 16-bit suites")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the random shapes of the part `model`")
    parser.add_argument("--rough", action="store_true", help=command.ROUGH)
    arguments = command.parse(parser, PARTS, tuple(OPTIONAL))
    parts, path = arguments.parts, arguments.json
    chip = architecture.require("a Hopper GPU", lambda capability: capability == (9, 0))

    from common import ahead, cost_model, harness, suites  # late, so that the check above works without PyTorch

    results, works = architecture.start(arguments, chip)
    if arguments.rough:
        results["rough"] = harness.roughen()
    if len(parts) == 1 and parts[0] in OPTIONAL:
        results["title"] = OPTIONAL[parts[0]].format_map(results)
    if triton := not arguments.no_triton and bool(set(parts) & set(SUITES_16_BIT)):
        results["versions"] |= suites.triton_version()
        subprocess.run([sys.executable, Path(__file__).with_name("triton_matmul.py")], check=False)
    ladder = architecture.Ladder({name: {"config": config} for name, config in LADDER.items()}, LADDER_SIZES)
    architecture.race(results, works, arguments, ladder, triton)

    for part, shapes in ("straddling", workloads.straddling()), ("layers", workloads.layers()):
        if part in parts:
            ahead.compile_all(map(ahead.call, shapes))
            command.collect(results, map(suites.raced, shapes), part, path)
    if "model" in parts:
        results["seed"] = arguments.seed
        ahead.compile_all(map(ahead.call, workloads.drawn(arguments.seed)))
        command.collect(results, cost_model.study(arguments.seed), "model", path)
    command.publish(results, path)


if __name__ == "__main__":
    main()
