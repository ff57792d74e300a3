"""Measures the Configs of the Hopper kernel on drawn products, and fits the constants of its cost model to them.

python bench/fit.py measure FILE [--seed 0] [--products 600]    (on a Hopper GPU)
python bench/fit.py fit FILE ... [--write]
python bench/fit.py check FILE ...
"""

import argparse
import itertools
import re
from collections.abc import Sequence
from pathlib import Path

from common import architecture, fitting, timings
from rich.progress import track

from numbagemm.kernels import sm90
from numbagemm.kernels.sm90 import costs

ROUNDS = 6
OFFERED = {*sm90.HEAVY_CONFIGS, *sm90.PROMOTING_CONFIGS, *sm90.PIECES_CONFIGS, *sm90.SPLIT_PIECES_CONFIGS}
# These are timed too, to tell whether one would win. Add any new idea here.
NOT_OFFERED = (
    sm90.Config(192, 96, 5),
    sm90.Config(128, 128, 6, elastic=True),
    sm90.Config(128, 128, 6, sm90.DOWN, split=4, elastic=True),
    sm90.Config(64, 256, 5, elastic=True),
    sm90.Config(64, 64, 12, split=8, elastic=True),
    sm90.Config(192, 192, 4, sm90.ACROSS, elastic=True),
)


def measure(arguments: argparse.Namespace) -> None:
    chip = architecture.require("a Hopper GPU", lambda capability: capability == (9, 0))
    import torch  # late, so that the other actions work without PyTorch
    from common import ahead, harness, sweep

    plans = {}
    for work in itertools.chain(timings.fixed(), itertools.islice(timings.drawn(arguments.seed), arguments.products)):
        offered = sm90.KERNEL.candidates(timings.problem_of(work), chip)
        is_usual = (work.name, work.dtype, work.layout, work.n % 8) == ("", "bfloat16", "NT", 0)
        plans[work] = timings.plausible(work, [*offered, *NOT_OFFERED * is_usual], chip)
    # Products of one kind share a Config's kernel, but not its reduction or its copies.
    kinds = {
        (x.name, x.dtype, x.layout, x.n % 8, x.m == 1, x if config.partials or x.dtype == "float32" else 0, config): x
        for x, configs in plans.items()
        for config in configs
    }
    ahead.compile_all(sweep.call(work, kind[-1]) for kind, work in kinds.items())
    run, timer, cases = harness.provenance(arguments.commit) | {"health": harness.health()}, sweep.Sweep(), []
    try:
        with torch.cuda.stream(torch.cuda.Stream()):
            for plan in track(plans.items(), "timing", auto_refresh=False):
                cases.append(timer.case(*plan))
    finally:
        timings.write(arguments.files[0], run, chip, cases)


def fit(arguments: argparse.Namespace) -> None:
    found = fitting.fitted([fitting.Timings(*timings.read(path)) for path in arguments.files], costs.FITTED, ROUNDS)
    for name, old, new in zip(found._fields, costs.FITTED, found, strict=True):
        print(f"{name:<20} {old:>9g} {new:>9g}")
    check(arguments.files, found)
    if arguments.write:
        text = (source := Path(costs.__file__)).read_text(encoding="utf-8")
        text = re.sub(r"(\w+): float = \S+", lambda match: f"{match[1]}: float = {getattr(found, match[1]):g}", text)
        source.write_text(text, encoding="utf-8")


def check(files: Sequence[Path], constants: costs.Costs) -> None:
    for path in files:
        chip, cases = timings.read(path)
        score = fitting.Timings(chip, cases).score(constants, OFFERED)
        print(
            f"{chip.name}: {score['timings']} timings, with an error of {score['error']:.1%}. The chosen Config takes "
            f"{score['loss']:.3f} times the best one's time, and at worst {score['worst']:.2f}."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("action", choices=("measure", "fit", "check"))
    parser.add_argument("files", nargs="+", type=Path, help="of timings")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the products")
    parser.add_argument("--products", type=int, default=600, help="how many to time")
    parser.add_argument("--commit", help="the commit to record, where git cannot tell")
    parser.add_argument("--write", action="store_true", help="put the fitted constants into the package's source")
    arguments = parser.parse_args()
    {"measure": measure, "fit": fit, "check": lambda x: check(x.files, costs.FITTED)}[arguments.action](arguments)


if __name__ == "__main__":
    main()
