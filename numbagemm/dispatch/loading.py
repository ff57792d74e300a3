"""A Job's launches, compiled and loaded on one device, and the layout of its workspaces."""

import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from ..core.dtypes import INT8
from ..core.launch import Job
from ..core.views import View
from ..runtime.device import Bound, Device, Kernel

WORKSPACE_ALIGNMENT = 256


class Loaded(NamedTuple):
    kernels: tuple[Kernel, ...] = ()
    workspaces: tuple[tuple[str, int, int], ...] = ()  # the name of each, its offset in one allocation, and its size
    workspace_bytes: int = 0  # of that allocation

    def bind(
        self, views: Mapping[str, View], scalars: Mapping[str, Any], stream: int, workspace_at: int
    ) -> list[Bound]:
        own = {name: View(workspace_at + offset, (size,), (1,), INT8) for name, offset, size in self.workspaces}
        views = {**views, **own}
        return [kernel.bind(views, scalars, stream) for kernel in self.kernels]


@functools.lru_cache(maxsize=1024)
def load(job: Job, device: Device) -> Loaded:
    """Plans the job, and compiles the kernels that no cache has."""
    launches, workspaces = job.launches(device.chip)
    placed, end = [], 0
    for name, size, _ in workspaces:
        placed.append((name, end, size))
        end += size + -size % WORKSPACE_ALIGNMENT
    return Loaded(tuple(map(device.load, launches)), tuple(placed), end)
