"""`precompile`: fills the cache ahead of a program's first calls."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from .core.chip import Chip
from .core.launch import Job
from .core.notices import progress
from .dispatch.ahead import builds_for_any_rows
from .dispatch.call import CALL_MAKERS
from .planning.selection import MatmulJob
from .plans import Plan
from .runtime import builds, cache, compiler, devices, gpu_models, host_code
from .runtime.builds import Build
from .runtime.compiler import Target
from .runtime.emulated import StandIn
from .runtime.libraries.native import untraced


@untraced
def precompile(*plans_or_calls: Plan | Callable[[], Any], gpu: str | None = None) -> int:
    """Compile into the cache every kernel that these products can need for any number of rows, and run nothing.

    Args:
        plans_or_calls: Plans, and calls such as `functools.partial(ng.matmul, x, w, transpose_b=True)`.
        gpu: The GPU to compile for, by its model ("H100") or its architecture and SMs ("sm_90a:132"). By default it is
            the one that the product would run on; with no GPU here, a plan's own.

    Returns:
        The number of kernels, those that the cache had already included.
    """
    compiler.require_compiler()
    named = None if gpu is None else gpu_models.chip_named(gpu)
    if not plans_or_calls:
        raise TypeError("there is nothing to precompile; pass plans, or calls such as `partial(ng.matmul, x, w)`")
    work = dict.fromkeys(each for given in plans_or_calls for each in _work(given, named))
    wanted: dict[str, Build] = {}
    with progress("planning") as show:
        for done, each in enumerate(work):
            show(done / len(work))
            wanted |= {build.key: build for build in _builds(*each)}
    _store([*wanted.values(), host_code.BUILD])
    return len(wanted)


def _work(given: Any, named: Chip | None) -> Iterator[tuple[Job, Chip, Target]]:
    """The jobs of a plan or a call, each with what to compile it for."""
    jobs: list[Job]
    if isinstance(given, Plan):
        jobs, device = [MatmulJob(given._problem, given.kernel, given.config)], devices.current()
        if given._yields:  # to any kernel
            jobs.append(MatmulJob(given._problem, None, None))
        if isinstance(device, StandIn):
            named = named or given._planned.chip
    elif isinstance(given, functools.partial) and given.func in CALL_MAKERS:
        call = CALL_MAKERS[given.func](*given.args, **given.keywords)
        jobs, device = [call.job], call.device
        if isinstance(device, StandIn) and not named:
            raise RuntimeError(f"name the GPU to compile for, as with gpu='H100' or `--gpu H100`: {device.reason}")
    else:
        raise TypeError(
            f"{given!r:.80} is neither a plan nor a call; pass `ng.plan(a, b)` or `functools.partial(ng.matmul, a, b)`"
        )
    for job in jobs:
        yield (job, named, "cubin") if named else (job, device.chip, device.target)


def _builds(job: Job, chip: Chip, target: Target) -> list[Build]:
    if isinstance(job, MatmulJob) and not job.problem.batch_count * job.problem.m * job.problem.n:
        raise ValueError(f"the product {job.problem} is empty; precompile with arrays of a real size")
    own = [compiler.build(launch, chip, target) for launch in job.launches(chip).launches]
    return own + builds_for_any_rows(job, chip, target) if isinstance(job, MatmulJob) else own


def _store(wanted: Sequence[Build]) -> None:
    """Unlike a call, this fails if the code cannot reach the disk."""
    if not all(cache.is_on_disk(build.key) for build in wanted):
        _write("a test, before the slow work", b"")
    with progress(f"compiling {len(wanted) - 1} kernel(s)") as show:
        codes = builds.fetch(wanted, show)
    for build, code in zip(wanted, codes, strict=True):
        if not cache.is_on_disk(build.key):
            _write(build.key, code)


def _write(key: str, code: bytes) -> None:
    try:
        cache.write(key, code)
    except OSError as error:
        raise OSError(
            f"cannot write the cache in {cache.directory()} ({error.strerror}); "
            "set NUMBAGEMM_CACHE_DIR to a folder that can be written"
        ) from None
