"""Races numbagemm against cuBLAS on the shapes that wild.py draws, on a Hopper GPU.

python bench/drawn.py --seed N [part ...] [--rough] [--json results.json]
"""

import argparse
from functools import partial

import wild
from common import ahead, command, harness, suites
from common.workloads import PEAKS_BY_TYPE, Workload


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seed", type=int, required=True, help="the seed of the shapes")
    parser.add_argument("--rough", action="store_true", help=command.ROUGH)
    arguments = command.parse(parser, tuple(wild.SUITES))
    works = [Workload(*row) for row in wild.rows(arguments.seed) if row[0] in arguments.parts]

    results = harness.host_run("drawn run", arguments.commit)
    results |= {"copy": harness.copy_bandwidth(), "peaks": PEAKS_BY_TYPE, "seed": arguments.seed}
    if arguments.rough:
        results["rough"] = harness.roughen()
    ahead.compile_all(map(ahead.call, works))
    command.attempt(results, (partial(suites.raced, work) for work in works), "drawn", arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
