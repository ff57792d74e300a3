"""`Pipeline`: a ring of stages in a user's kernel, whose steps the kernel counts."""

import itertools
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..core import checks
from ..isa import barriers
from ..jit import device, divide, int32, unroll
from ..jit.generics import Kind, Lowering, Mismatch, method
from .declarations import SharedTile, TmaTile, room_for
from .kinds import is_integer, require
from .memory import Corner, Shared, Swizzled
from .pipeline import PipelineState, TmaPipeline
from .tma import Acquired, Landing
from .warp_roles import Role

MOST_STAGES = 64


@dataclass(frozen=True)
class Pipeline:
    """Stages in shared memory, which a producer fills and consumers empty, with two mbarriers for each.

    Args:
        tiles: What one stage holds: a TmaTile or a SharedTile, or a tuple of them.
        stages: How many there are.
        producer: The role whose warps all call `acquire` and `commit`. By default, all the block's warps do.
        consumer: The role whose warps all call `wait` and `release`. By default, all the block's warps do.
    """

    tiles: Any
    stages: int
    _: KW_ONLY
    producer: Role | None = None
    consumer: Role | None = None

    def __post_init__(self) -> None:
        if isinstance(self.tiles, list):
            vars(self)["tiles"] = tuple(self.tiles)
        if not self.each or not all(isinstance(tile, TmaTile | SharedTile) for tile in self.each):
            raise TypeError(f"tiles={self.tiles!r} is not a stage; pass a TmaTile or a SharedTile, or a tuple of them")
        vars(self)["stages"] = checks.integer("stages", self.stages, range(1, MOST_STAGES + 1), f"1 to {MOST_STAGES}")
        for name in "producer", "consumer":
            if not isinstance(role := getattr(self, name), Role | None):
                raise TypeError(f"{name}={role!r} is not a role; pass one from `tiles.roles`")

    @property
    def each(self) -> tuple[Any, ...]:
        return self.tiles if isinstance(self.tiles, tuple) else (self.tiles,)

    @property
    def nbytes(self) -> int:
        """The shared memory of the stages, without their barriers."""
        return self.stages * sum(map(room_for, self.each))

    def placed(self, at: int, barriers_at: int, warps: int, cluster: int) -> "Stages":
        """The pipeline at these offsets in the shared memory of a block of `warps` warps."""
        writers, readers = (role.warps if role else warps for role in (self.producer, self.consumer))
        cluster = cluster if any(isinstance(tile, TmaTile) and tile.multicast for tile in self.each) else 1
        stage_bytes = self.nbytes // self.stages
        ring = TmaPipeline(self.stages, barriers_at, readers * cluster, cluster, stage_bytes, writers=writers)
        offsets = tuple(itertools.accumulate(map(room_for, self.each[:-1]), initial=at))
        leader = None if writers == 1 else self.producer.first if self.producer else 0
        return Stages(ring, tuple(tile._kind for tile in self.each), offsets, leader, isinstance(self.tiles, tuple))


@dataclass(frozen=True)
class Stages(Kind):
    """A Pipeline in a kernel. At run time it is the address of the block's shared memory."""

    ring: TmaPipeline
    tiles: tuple[Shared, ...]
    offsets: tuple[int, ...]  # of the first stage's tiles
    leader: int | None
    is_tuple: bool

    def __str__(self) -> str:
        return f"a pipeline of {self.ring.stages} stage(s)"

    advice = "get a stage's tiles from its `acquire` or `wait`"

    @property
    def acquired(self) -> tuple[Shared, ...]:
        more: Any = {"leader": self.leader, "cluster": self.ring.cluster}
        return tuple(Acquired(**vars(x), **more) if isinstance(x, Swizzled) else x for x in self.tiles)

    @device
    def state(self, step: int) -> PipelineState:
        laps, stage = divide(int32(step), int32(self.ring.stages))
        return PipelineState(stage, int32(laps & 1))

    @device
    def acquire(self, pipeline: int, step: int) -> Any:
        state = self.state(step)
        self.ring.wait_until_empty(pipeline, state)
        stage, full = pipeline + state.stage * self.ring.stage_bytes, self.ring.full(pipeline, state.stage)
        tiles = tuple(
            self.acquired[i].attach(Landing(int32(stage + self.offsets[i]), int32(0), full))
            for i in unroll(len(self.tiles))
        )
        return tiles if self.is_tuple else tiles[0]

    @device
    def commit(self, pipeline: int, step: int) -> None:
        barriers.sync_warp()
        if barriers.elect():
            barriers.arrive(self.ring.full(pipeline, self.state(step).stage))

    @device
    def wait(self, pipeline: int, step: int) -> Any:
        state = self.state(step)
        self.ring.consumer_wait(pipeline, state)
        stage = pipeline + state.stage * self.ring.stage_bytes
        tiles = tuple(
            self.tiles[i].attach(Corner(int32(stage + self.offsets[i]), int32(0))) for i in unroll(len(self.tiles))
        )
        return tiles if self.is_tuple else tiles[0]

    @device
    def release(self, pipeline: int, step: int) -> None:
        barriers.sync_warp()
        self.ring.consumer_release(pipeline, self.state(step))


def _stages(name: str, pipeline: Any, step: Any) -> Stages:
    require(f"`.{name}`", "the value", pipeline, Stages, "a parameter that `shared` declares as a Pipeline")
    if not is_integer(step):
        raise Mismatch(f"{name}: step is {step}; pass an integer that counts the pipeline's steps from 0")
    return pipeline


@method
def acquire(pipeline: Any, step: Any) -> Lowering:
    """Wait until the stage of this step is free, and give its tiles to fill."""
    return Lowering(_stages("acquire", pipeline, step).acquire)


@method
def commit(pipeline: Any, step: Any) -> Lowering:
    """Hand the stage to the consumers, who get it once its loads have landed."""
    return Lowering(_stages("commit", pipeline, step).commit)


@method
def wait(pipeline: Any, step: Any) -> Lowering:
    """Wait until the stage of this step is full, and give its tiles to read."""
    return Lowering(_stages("wait", pipeline, step).wait)


@method
def release(pipeline: Any, step: Any) -> Lowering:
    """Hand the stage back to the producer. This warp's reads of it must be over."""
    return Lowering(_stages("release", pipeline, step).release)
