"""Compiles in the background the kernels that a program is likely to need next."""

import functools
import math
from collections.abc import Collection
from dataclasses import replace

from ..core.chip import Chip
from ..core.launch import Job
from ..jit.snapshots import Snapshot
from ..planning.ranking import ranked
from ..planning.row_counts import launches_for_any_rows
from ..planning.selection import MatmulJob
from ..runtime import builds, compiler
from ..runtime.compiler import Target
from ..runtime.worker_count import most_workers

MOST_KERNELS = 48  # of one product; more show that its sizes are compiled in
LONGEST_K = 2**20  # a longer one has many chunks, which take too long to plan for each Config


def compile_other_configs(job: Job, own: Collection[str], chip: Chip, target: Target) -> None:
    """Call it before the job stalls for the builds with these keys. Other sizes are apt to need its other Configs.

    A user's function is left out, as the next call often has another.
    """
    if not (room := builds.room_for_guesses()) or not isinstance(job, MatmulJob):
        return
    if isinstance(job.problem.epilogue.function, Snapshot) or job.problem.k > LONGEST_K:
        return
    options = ranked(job.problem, (config for offer in job.offers(chip) for config in offer.configs), chip)
    launches = (x for config, time in options if time < math.inf for x in job.launches_with(config, chip).launches)
    others = {x.key: x for launch in launches if (x := compiler.build(launch, chip, target)).key not in own}
    builds.start(list(others.values())[:room])


def compile_other_rows(job: MatmulJob, chip: Chip, target: Target) -> None:
    """Returns at once, as a worker does the planning too."""
    if most_workers():
        _start_once(job, chip, target)


@functools.lru_cache(maxsize=1024)
def _start_once(job: MatmulJob, chip: Chip, target: Target) -> None:
    builds.start_found(functools.partial(builds_for_any_rows, job, chip, target))


def builds_for_any_rows(job: MatmulJob, chip: Chip, target: Target) -> list[builds.Build]:
    """A Build for each kernel that the job can need, the likeliest first; or none, if each size has its own kernel."""
    # With other rows, `a` is not the transpose of `b`.
    job = job._replace(problem=replace(job.problem, symmetric=False))
    distinct = {compiler.identity(launch): launch for launch in launches_for_any_rows(job, chip)}
    return [compiler.build(x, chip, target) for x in distinct.values()] if len(distinct) <= MOST_KERNELS else []
