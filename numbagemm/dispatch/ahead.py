"""Compiles in the background the kernels that a program is likely to need next."""

import functools
import math
from collections.abc import Collection
from dataclasses import replace

from ..collective.interface import Config
from ..core.chip import Chip
from ..core.launch import Job
from ..jit.snapshots import Snapshot
from ..planning.ranking import as_offered, ranked
from ..planning.row_counts import launches_for_any_rows
from ..planning.selection import MatmulJob
from ..planning.shortlist import MOST_KERNELS, ROWS
from ..runtime import builds, compiler
from ..runtime.compiler import Target
from ..runtime.worker_count import most_workers

MOST_BUILDS = 48  # of one product; more show that its sizes are compiled in
NEAR_BEST, QUICK_SECONDS = 1.1, 2  # the most that a guess among many Configs may take, to run and to compile
LONGEST_K = 2**20  # a longer one has many chunks, which take too long to plan for each Config


def compile_other_configs(job: Job, own: Collection[str], chip: Chip, target: Target) -> None:
    """Call it before the job stalls for the builds with these keys. Other sizes are apt to need its other Configs.

    A user's function is left out, as the next call often has another.
    """
    if not (room := builds.room_for_guesses()) or not isinstance(job, MatmulJob):
        return
    if isinstance(job.problem.epilogue.function, Snapshot) or job.problem.k > LONGEST_K:
        return
    launches = (x for config in _likely_configs(job, chip) for x in job.launches_with(config, chip).launches)
    others = {x.key: x for launch in launches if (x := compiler.build(launch, chip, target)).key not in own}
    builds.start(list(others.values())[:room])


def _likely_configs(job: MatmulJob, chip: Chip) -> list[Config]:
    """First those on the weight's shortlist. To compile all of a kernel's many Configs would slow the needed ones."""
    offers, offered = job.offers(chip), as_offered(job.problem)
    listed = {config for x in offers if x.weight for config in x.competing(chip)}
    many = {config for x in offers if len(x.configs) > MOST_KERNELS for config in x.configs} - listed
    options = ranked(job.problem, (config for x in offers for config in x.configs), chip)

    def is_likely(config: Config, time: float) -> bool:
        if config not in many:
            return config in listed or time < math.inf
        is_quick = config.needs(offered, chip).compile_seconds < QUICK_SECONDS
        return is_quick and time < NEAR_BEST * options[0].nanoseconds

    return sorted((x.config for x in options if is_likely(*x)), key=lambda config: config not in listed)


def compile_other_rows(job: MatmulJob, chip: Chip, target: Target) -> None:
    """Returns at once, as a worker does the planning too."""
    if most_workers():
        _start_once(job, chip, target)


@functools.lru_cache(maxsize=1024)
def _start_once(job: MatmulJob, chip: Chip, target: Target) -> None:
    builds.start_found(functools.partial(builds_for_any_rows, job, chip, target, max(ROWS[-1], 2 * job.problem.m)))


def builds_for_any_rows(job: MatmulJob, chip: Chip, target: Target, most_rows: float = math.inf) -> list[builds.Build]:
    """A Build for each kernel that the job can need, the likeliest first; or none, if each size has its own kernel."""
    # With other rows, `a` is not the transpose of `b`.
    job = job._replace(problem=replace(job.problem, symmetric=False))
    distinct = {compiler.identity(launch): launch for launch in launches_for_any_rows(job, chip, most_rows)}
    return [compiler.build(x, chip, target) for x in distinct.values()] if len(distinct) <= MOST_BUILDS else []
