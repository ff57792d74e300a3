"""The Program around a user's kernel: it sets up the barriers, gives each parameter its Kind, and ends safely."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import cuda

from ..isa import barriers, clusters, conversions, tma
from ..jit import device, int32, unroll
from ..jit.hosted import Hosted
from .memory import Corner, Shared
from .stages import Stages
from .swizzle import ALIGNMENT
from .tma import MappedArray, StoreWait


@dataclass(frozen=True)
class Passed:
    """A parameter that gets one of the launch's arguments: an array, a number, or with a `kind`, a tensor map."""

    place: int
    kind: MappedArray | None = None

    @device
    def open(self, arguments: Any, shared: int) -> Any:
        if self.kind is None:
            return arguments[self.place]
        else:
            return self.kind.attach(arguments[self.place])


@dataclass(frozen=True)
class Allocated:
    """A parameter that gets a pipeline, or a tile at an `offset` in shared memory."""

    kind: Shared | Stages
    offset: int = 0

    @property
    def is_pipeline(self) -> bool:
        return isinstance(self.kind, Stages)

    @device
    def open(self, arguments: Any, shared: int) -> Any:
        if self.is_pipeline:
            return self.kind.attach(shared)
        else:
            return self.kind.attach(Corner(int32(shared + self.offset), int32(0)))


@dataclass(frozen=True)
class UsersProgram:
    hosted: Hosted
    parameters: tuple[Passed | Allocated, ...]
    shared_bytes: int  # for which the device prepares the kernel as it loads it
    cluster: int
    pdl: bool

    @property
    def name(self) -> str:
        return re.sub(r"\W", "_", self.hosted.name, flags=re.ASCII)

    @property
    def threads(self) -> int:
        return self.hosted.threads

    @property
    def rings(self) -> tuple[Any, ...]:
        return tuple(x.kind.ring for x in self.parameters if isinstance(x.kind, Stages))

    @property
    def maps(self) -> tuple[int, ...]:
        return tuple(x.place for x in self.parameters if isinstance(x, Passed) and x.kind)

    @property
    def store_wait(self) -> StoreWait | None:
        stores = any(isinstance(x.kind, MappedArray) and x.kind.tile.writable for x in self.parameters)
        return StoreWait(0) if stores else None

    @device
    def main(self, arguments: Any) -> None:
        shared = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=ALIGNMENT).ctypes.data)
        if cuda.threadIdx.x == 0:
            for i in unroll(len(self.maps)):
                tma.prefetch_map(arguments[self.maps[i]][0])
        for i in unroll(len(self.rings)):
            self.rings[i].init(shared)
        if self.rings:
            cuda.syncthreads()
        if self.cluster > 1:
            clusters.sync()
        if self.pdl:
            clusters.grid_dependency_wait()

        self.hosted.function(*tuple(self.parameters[i].open(arguments, shared) for i in unroll(len(self.parameters))))

        # Shared memory must outlive the stores that read it, and the signals that other blocks send to it.
        if self.store_wait:
            barriers.sync_warp()
            self.store_wait.wait()
        if self.cluster > 1:
            barriers.sync_warp()
            clusters.sync_memory()
