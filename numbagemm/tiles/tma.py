"""TMA: one thread copies a whole tile between an array and shared memory, through the array's tensor map."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..isa import barriers, clusters, tcgen05, tma
from ..jit import device, int32, uint32, unroll
from ..jit.generics import Lowering, Mismatch, attribute, generic
from ..jit.literals import Folded
from .iterators import Grid, literals_of
from .kinds import WARPGROUP_WARPS, Tile, integer, require, require_alike
from .memory import Swizzled
from .swizzle import Boxes
from .warp_roles import warp_index

BATCH_AXES = 3  # every tensor map has as many, besides a matrix's two


@dataclass(frozen=True)
class BoxLoads:
    """The loads of one tile. Blocks that need the same tile each fetch a share of every box, and multicast it."""

    boxes: Boxes
    count: int
    sharers: int = 1
    spacing: int = 1  # from the rank of one sharer to that of the next
    paired: bool = False  # whether two blocks' loads complete one barrier, for tcgen05

    @property
    def lines(self) -> int:
        """The lines of a box that each block fetches."""
        return self.boxes.lines // self.sharers

    @property
    def first_sharers(self) -> int:
        """A bit for block 0, and for each that shares its tile."""
        return sum(1 << i * self.spacing for i in range(self.sharers))

    @device
    def share(self, rank: int) -> int:
        """The block's place among the sharers."""
        return int32(uint32(rank) // uint32(self.spacing) & self.sharers - 1)

    @device
    def start(self, target: int, barrier: int, map: int, corner: Any, batch: Any, rank: int, wanted: int) -> None:
        """One thread starts the first `wanted` boxes. `target` and `corner` are those of this block's share."""
        for box in unroll(self.count):
            to, line, left = target + box * self.boxes.size, corner[0], corner[1] + box * self.boxes.cols
            if box >= wanted:
                pass
            elif self.sharers > 1:
                blocks = int32(self.first_sharers) << int32(rank - self.share(rank) * self.spacing)
                tma.multicast(to, barrier, blocks, map, left, line, batch[2], batch[1], batch[0])
            elif self.paired:
                tcgen05.load_for_pair(to, barrier, map, left, line, batch[2], batch[1], batch[0])
            else:
                tma.load(to, barrier, map, left, line, batch[2], batch[1], batch[0])


class Place(NamedTuple):
    """A tile of a mapped array at run time."""

    map: int
    corner: tuple[int, int]  # its first line, and its first element in that line
    batch: tuple[int, int, int]


@dataclass(frozen=True)
class MappedTile(Tile):
    """A tile of an array that has a tensor map."""

    swizzle: int
    sharers: int
    writable: bool

    def __str__(self) -> str:
        return f"a {self.size} {self.order} tile of a tensor map"

    advice = "move it with `tiles.tma_load` or `tiles.tma_store`"


@dataclass(frozen=True)
class MappedArray(Grid):
    """A kernel's parameter that is in `loads` or `stores`. At run time it is its tensor map, and its shape."""

    tile: MappedTile
    ndim: int

    def __str__(self) -> str:
        return f"the tensor map of a {self.ndim}-D array, for {self.tile.size} tiles"

    advice = "index it for a tile, and move that with `tiles.tma_load` or `tiles.tma_store`"

    @property
    def steps(self) -> tuple[int, ...]:
        """The elements from one index to the next, along each axis."""
        return (1,) * (self.ndim - 2) + self.tile.shape

    def item(self, index: Any) -> Lowering:
        literals = literals_of(index, self.ndim)
        if literals is None:
            batch = "its batch index, " * (self.ndim > 2)
            raise Mismatch(f"the index of {self} is {index}; use {self.ndim} integers: {batch}a tile's row and column")
        return Lowering(self.place, self.tile)

    @device
    def count(self, x: Any) -> Any:
        return tuple(int32(uint32(x[1][i] + (self.steps[i] - 1)) // uint32(self.steps[i])) for i in unroll(self.ndim))

    @device
    def extents(self, x: Any) -> Any:
        return x[1]

    @device
    def place(self, x: Any, index: Any) -> Place:
        at = tuple(int32(index[i] * self.steps[i]) for i in unroll(self.ndim))
        batch = tuple(at[i] if i >= 0 else int32(0) for i in unroll(self.ndim - 2 - BATCH_AXES, self.ndim - 2))
        return Place(x[0], (at[self.ndim - 2 + self.tile.axes[0]], at[self.ndim - 2 + self.tile.axes[1]]), batch)


@attribute
def extents(x: Any) -> Lowering:
    """The shape of a mapped array, in elements."""
    return Lowering(require(".extents", "the value", x, MappedArray, "a parameter in `loads` or `stores`").extents)


class Landing(NamedTuple):
    """An Acquired tile at run time: a Corner, and the barrier that counts its bytes."""

    line: int
    byte: int
    full: int


@dataclass(frozen=True)
class Acquired(Swizzled):
    """A tile of a stage that its producer has acquired."""

    leader: int | None = None  # the warp that starts the loads, if the producer has several
    cluster: int = 1  # the blocks whose consumers have released the stage

    @property
    def plain(self) -> Swizzled:
        return Swizzled(self.dtype, self.shape, self.column_major, self.pitch, self.threads, self.lines)

    @device
    def piece(self, x: Any, index: Any) -> Any:
        corner = self.plain.piece(x, index)
        return Landing(corner.line, corner.byte, x.full)


@dataclass(frozen=True)
class TmaCopy:
    mapped: MappedTile
    shared: Any

    @property
    def count(self) -> int:
        return self.shared.line_bytes // self.shared.swizzle

    @property
    def loads(self) -> BoxLoads:
        return BoxLoads(self.shared.boxes, self.count, self.mapped.sharers)

    @property
    def share(self) -> int:
        """The lines that each block fetches."""
        return self.mapped.upright.shape[0] // self.mapped.sharers

    @device
    def load(self, source: Place, target: Landing) -> None:
        if (self.shared.leader is None or warp_index() == (self.shared.leader or 0)) and barriers.elect():
            barriers.expect_tx(target.full, self.mapped.upright.shape[0] * self.shared.line_bytes)
            rank = clusters.rank() if self.mapped.sharers > 1 else int32(0)
            first = int32(rank * self.share)
            to, corner = self.shared.start(target) + first * self.shared.swizzle, source.corner
            self.loads.start(
                to, target.full, source.map, (corner[0] + first, corner[1]), source.batch, rank, self.count
            )

    @device
    def store(self, source: Any, target: Place) -> None:
        if leads_warpgroup():
            (line, left), batch = target.corner, target.batch
            for box in unroll(self.count):
                address, col = (
                    self.shared.start(source) + box * self.shared.boxes.size,
                    left + box * self.shared.boxes.cols,
                )
                tma.start_store(address, target.map, col, line, batch[2], batch[1], batch[0])
            tma.commit_stores()


@device
def leads_warpgroup() -> bool:
    return warp_index() & WARPGROUP_WARPS - 1 == 0 and barriers.elect() != 0


def _copy(function: str, mapped: MappedTile, shared: Swizzled, source: Tile, target: Tile) -> TmaCopy:
    require_alike(function, source, target)
    if (mapped.column_major, mapped.swizzle) != (shared.column_major, shared.swizzle):
        raise Mismatch(
            f"{function}: {source} is laid out unlike {target}; declare both with one order, and cut the shared tile "
            f"into boxes of the tensor map's {mapped.swizzle} bytes"
        )
    return TmaCopy(mapped, shared)


@generic
def tma_load(source: Any, target: Any) -> Lowering:
    """Start to copy a tile of a mapped array to a stage, between the pipeline's `acquire` and its `commit`."""
    require("tiles.tma_load", "source", source, MappedTile, "`array[i, j]`, of a parameter in the kernel's `loads`")
    require("tiles.tma_load", "target", target, Acquired, "a TmaTile that a pipeline's `acquire` gave")
    if source.sharers > target.cluster:
        raise Mismatch(
            "tiles.tma_load: source is multicast, and no tile of target's pipeline is; give both one TmaTile"
        )
    return Lowering(_copy("tiles.tma_load", source, target, source, target).load)


@generic
def tma_store(source: Any, target: Any) -> Lowering:
    """Start to copy a TMA tile to a tile of a mapped array. A barrier must follow the writes to `source`."""
    require("tiles.tma_store", "source", source, Swizzled, "a TmaTile in shared memory, which `tiles.store` can fill")
    require("tiles.tma_store", "target", target, MappedTile, "`array[i, j]`, of a parameter in the kernel's `stores`")
    if not target.writable:
        raise Mismatch("tiles.tma_store: target is a tile of a parameter in `loads`; put that in `stores`")
    return Lowering(_copy("tiles.tma_store", target, source, source, target).store)


@dataclass(frozen=True)
class StoreWait:
    pending: int

    @device
    def wait(self) -> None:
        if leads_warpgroup():
            tma.wait_for_stores(self.pending)


@generic
def tma_store_wait(pending: Folded = None) -> Lowering:
    """Wait until all but this warpgroup's last `pending` stores have read their tiles. A barrier must follow."""
    if (count := 0 if pending is None else integer("tiles.tma_store_wait", "pending", pending)) < 0:
        raise Mismatch(f"tiles.tma_store_wait: pending is {count}; pass 0 or more")
    return Lowering(StoreWait(count).wait)
