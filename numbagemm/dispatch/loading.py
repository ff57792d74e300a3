"""A Job's launches, compiled and loaded on one device, and the layout of its workspaces."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..core.dtypes import INT8
from ..core.launch import WORKSPACE_ALIGNMENT, Job, Launch, Workspace
from ..core.tracing import pinned, sampled
from ..core.views import View
from ..runtime import builds, cache, compiler, host_code
from ..runtime.device import Bound, Device, Function, Kernel
from . import ahead


class Loaded(NamedTuple):
    kernels: tuple[Kernel, ...]
    workspaces: Mapping[str, View]  # the address of each is its offset in one allocation
    workspace_bytes: int  # of that allocation

    def bind(
        self, views: Mapping[str, View], scalars: Mapping[str, Any], stream: int, workspace_at: int
    ) -> list[Bound]:
        own = {name: view._replace(address=workspace_at + view.address) for name, view in self.workspaces.items()}
        views = {**views, **own}
        return [kernel.bind(views, scalars, stream) for kernel in self.kernels]


NOTHING = Loaded((), {}, 0)


@functools.lru_cache(maxsize=1024)
def load(job: Job, device: Device) -> Loaded:
    """Plans the job, and compiles the kernels that no cache has."""
    launches, workspaces = job.launches(device.chip)
    _compile(job, launches, device)
    return Loaded(tuple(map(device.load, launches)), *placed(workspaces))


def functions(job: Job, launches: Sequence[Launch], device: Device) -> list[Function]:
    """The code of a job's launches, whose sizes are traced. Whatever shapes that code is pinned."""
    plain = []
    for launch in launches:
        program, resident = pinned((launch.program, launch.resident))
        compiler.identity(launch)  # which guards the order of each Array
        plain.append(sampled(replace(launch, program=program, resident=resident)))
    _compile(job, plain, device)
    return list(map(device.function, plain))


def _compile(job: Job, launches: Sequence[Launch], device: Device) -> None:
    """All the kernels side by side, and the host code with them."""
    if not device.target:
        return
    needed = [compiler.build(x, device.chip, device.target) for x in launches if not device.has_function(x)]
    if device.target == "cubin" and (missing := [x.key for x in needed if not cache.has(x.key)]):
        ahead.compile_other_configs(sampled(job), missing, device.chip, device.target)
    builds.fetch([*needed, *host_code.missing()])


def placed(workspaces: Iterable[Workspace]) -> tuple[dict[str, View], int]:
    views, end = {}, 0
    for name, size, _ in workspaces:
        views[name] = View(end, (size,), (1,), INT8)
        end += size + -size % WORKSPACE_ALIGNMENT
    return views, end
