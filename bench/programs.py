"""Times whole programs by the wall clock, from an empty cache and warm, beside the library's own product.

python bench/programs.py [part ...] [--json results.json]
"""

import argparse
from collections.abc import Iterator
from functools import partial
from importlib import metadata

import cupy
from common import command, harness, processes
from common.host import drop_ins
from common.metrics import Row
from common.programs import clock, linear_algebra, llama

PROGRAMS = {
    "generate": llama.generate,
    "prefill": llama.prefill,
    "training": llama.training,
    "trailing": linear_algebra.trailing,
    "power": linear_algebra.power,
    "subspace": linear_algebra.subspace,
}
VARIANTS = {  # which take no part in IN_TURN
    "float32": partial(llama.training_in_float32, "highest"),
    "tf32": partial(llama.training_in_float32, "high"),
    **{f"{name}-compiled": partial(PROGRAMS[name], compiled=True) for name in ("generate", "prefill", "training")},
}
IN_TURN, CALLS = "in-turn", "calls"


def measured(name: str) -> Row:
    with processes.empty_folder() as cache:
        return processes.in_new_process(cache, clock.measured, (PROGRAMS | VARIANTS)[name])


def in_turn() -> Iterator[command.Job]:
    with processes.empty_folder() as cache:
        rows = processes.in_new_process(cache, clock.in_turn, list(PROGRAMS.values()))
    for row in rows:
        yield row.copy


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    arguments = command.parse(parser, (*PROGRAMS, *VARIANTS, IN_TURN, CALLS))
    versions = {"cupy": cupy.__version__, "transformers": metadata.version("transformers")}
    results = harness.host_run("programs run", arguments.commit, **versions)
    alone = (partial(measured, name) for name in arguments.parts if name not in (IN_TURN, CALLS))
    command.attempt(results, alone, "programs", arguments.json)
    if IN_TURN in arguments.parts:
        command.attempt(results, in_turn(), "programs in turn", arguments.json)
    if CALLS in arguments.parts:
        command.attempt(results, drop_ins.jobs(), "drop-in calls", arguments.json)
    for row in *results.get("programs", ()), *results.get("programs in turn", ()):
        if not row["difference"] <= row["allowed"]:
            results.setdefault("failures", []).append(
                f"{row['name']} differs from its rival by {row['difference']:.2g}"
            )
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
