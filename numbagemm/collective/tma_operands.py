"""Tiles of `a` and `b` in shared memory: how TMA lays them out, and how tensor cores read them."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

from ..core.dtypes import FLOAT32
from ..core.problem import Operand, Problem
from ..core.tracing import as_int32, where
from ..isa import tma
from ..jit import device, int32, uint32
from ..tensors.tma import L2_LINE, is_k_major, mapped
from ..tiles.swizzle import Boxes, Described, widest_swizzle
from ..tiles.tma import BoxLoads

DEPTH_BYTES = 128  # of K in one tile


class OperandParams(NamedTuple):
    """An operand as a kernel argument."""

    map: Any
    edge: Any  # a tensor map whose box has only the rows that are left at the end, or ()
    length: int  # the rows of `a`, or the columns of `b`
    extent: Any = ()  # of an elastic tile


class Fetch(NamedTuple):
    """What one block loads of a tile, at each step."""

    map: int
    start: int
    boxes: int
    landing: int  # the bytes that reach each block, from all the shares
    offset: int  # of its share in a box


@dataclass(frozen=True)
class OperandTile:
    """`extent` rows of `a`, or columns of `b`, by 128 bytes of K.

    The tile keeps the order that it has in global memory, cut into boxes one swizzle wide: a single box if it is
    K-major, else several side by side. Blocks that need the same tile each fetch an equal share of the rows of every
    box, and multicast it.

    TMA takes three times as long to fill a row with zeros as to load one. So a tile is `trimmed` at the edge of the
    result, and the stale numbers there reach only accumulators that are never stored.
    """

    extent: int
    itemsize: int
    k_major: bool
    sharers: int = 1
    spacing: int = 1  # from the rank of one sharer to that of the next
    elastic: bool = False  # whether a launch may use less than `extent`
    trimmed: bool = False
    cores: str = "wgmma"  # the tensor cores that read it
    paired: bool = False  # whether they read it with the other block's half, and so wait on one barrier for both

    @classmethod
    def of(cls, operand: Operand, problem: Problem, length: int, extent: int, **how: Any) -> Self:
        """The tile of `a` or of the transpose of `b`, which has `length` rows."""
        k_major = not problem.k_offsets and is_k_major(operand, problem.batch, length, problem.k)
        return cls(extent, operand.dtype.itemsize, k_major, **how)

    def source(
        self, operand: Operand, batch: tuple[int, ...], length: int, k: int, streams: bool, extent: int = 0
    ) -> OperandParams:
        """The operand's parameters, for tiles of this `extent` if they are elastic.

        One that few tiles read `streams` from memory, and is fetched two L2 lines at a time.
        """
        sizes = as_int32(length), as_int32(extent) if self.elastic else ()
        if not self.k_major:
            return OperandParams(
                mapped(operand.transposed, batch, k, length, (self.loads.lines, self.boxes.cols)), (), *sizes
            )
        piece = extent // self.sharers if self.elastic else self.loads.lines
        fetch = L2_LINE * where(streams & (operand.row_stride * self.itemsize % L2_LINE == 0), 2, 1)
        whole, edge = (
            mapped(operand, batch, length, k, (rows, self.boxes.cols), fetch=fetch, tf32=operand.dtype == FLOAT32)
            for rows in (piece, (length - 1) % piece + 1)
        )
        return OperandParams(whole, edge if self.trimmed else (), *sizes)

    @property
    def span(self) -> int:
        """The rows or columns of the result that it covers."""
        return self.extent

    @property
    def depth(self) -> int:
        return DEPTH_BYTES // self.itemsize

    @property
    def size(self) -> int:
        return self.extent * DEPTH_BYTES

    def size_at(self, extent: int) -> int:
        """The bytes of an elastic tile."""
        return (extent if self.k_major else extent + -extent % self.boxes.cols) * DEPTH_BYTES

    @property
    def swizzle(self) -> int:
        return DEPTH_BYTES if self.k_major else widest_swizzle(self.extent * self.itemsize)

    @property
    def boxes(self) -> Boxes:
        return Boxes(self.extent if self.k_major else self.depth, self.swizzle, self.itemsize)

    @property
    def loads(self) -> BoxLoads:
        return BoxLoads(self.boxes, self.size // self.boxes.size, self.sharers, self.spacing, self.paired)

    @property
    def described(self) -> Described:
        return Described(self.boxes, self.k_major, self.cores)

    @property
    def slice_step(self) -> int:
        """What to add to a descriptor to reach the next instruction's slice of K."""
        return self.described.step(1)

    @device
    def prefetch_maps(self, source: OperandParams) -> None:
        tma.prefetch_map(source.map)
        if self.trimmed and self.k_major:
            tma.prefetch_map(source.edge)

    @device
    def fetch(self, source: OperandParams, start: int, rank: int) -> Fetch:
        """What this block loads of the tile that begins at row or column `start`."""
        extent = source.extent if self.elastic else int32(self.extent)
        inside = int32(max(min(source.length - start, extent), 0) if self.trimmed else extent)
        if self.k_major:
            piece = int32(uint32(extent) // uint32(self.sharers))
            first = int32(piece * self.loads.share(rank))
            tensor = (source.map if first + piece <= inside else source.edge) if self.trimmed else source.map
            boxes = int32(first < inside if self.trimmed else 1)
            return Fetch(tensor, int32(start + first), boxes, int32(inside * DEPTH_BYTES), int32(first * DEPTH_BYTES))
        else:
            boxes = int32(uint32(inside + (self.boxes.cols - 1)) // uint32(self.boxes.cols))
            offset = int32(self.loads.share(rank) * (self.boxes.size // self.sharers))
            return Fetch(source.map, start, boxes, int32(boxes * self.boxes.size), offset)

    @device
    def corner(self, fetch: Fetch, k: int, rank: int) -> tuple[int, int]:
        """The row and column of the fetch's first box."""
        if self.k_major:
            return fetch.start, int32(k)
        else:
            return int32(k + self.loads.share(rank) * self.loads.lines), fetch.start

    @device
    def load(self, target: int, barrier: int, fetch: Fetch, k: int, batch: tuple[int, ...], rank: int) -> None:
        """One thread starts this block's share of the copy."""
        self.loads.start(
            target + fetch.offset, barrier, fetch.map, self.corner(fetch, k, rank), batch, rank, fetch.boxes
        )

    @device
    def prefetch(self, fetch: Fetch, batch: Any, rank: int, step: int, stop: int, stride: int) -> None:
        """Bring every `stride`-th step along K into L2, from `step` up to `stop`."""
        while step < stop:
            row, col = self.corner(fetch, int32(step * self.depth), rank)
            for box in range(fetch.boxes):
                tma.prefetch(fetch.map, col + box * self.boxes.cols, row, batch[2], batch[1], batch[0])
            step = int32(step + stride)

    @device
    def describe(self, address: int, first: int) -> int:
        """The descriptor of the tile at `address`, from row or column `first`, a multiple of 64, or if K-major of 8."""
        return self.described.at(address + first * DEPTH_BYTES)


class GatedFetch(NamedTuple):
    b: Fetch
    gate: Fetch
    landing: int


class GatedTile(OperandTile):
    """A tile of `b` and then one of the gate, which tensor cores read as one. Its source is a pair, too.

    A thread's accumulators thus have the same columns of both products.
    """

    @property
    def span(self) -> int:
        return self.extent // 2

    @property
    def half(self) -> OperandTile:
        return replace(OperandTile(**vars(self)), extent=self.span)

    @property
    def swizzle(self) -> int:
        return self.half.swizzle

    @device
    def prefetch_maps(self, source: Any) -> None:
        self.half.prefetch_maps(source[0])
        self.half.prefetch_maps(source[1])

    @device
    def fetch(self, source: Any, start: int, rank: int) -> Any:
        b = self.half.fetch(source[0], start, rank)
        return GatedFetch(b, self.half.fetch(source[1], start, rank), int32(2 * b.landing))

    @device
    def load(self, target: int, barrier: int, fetch: Any, k: int, batch: tuple[int, ...], rank: int) -> None:
        self.half.load(target, barrier, fetch.b, k, batch, rank)
        self.half.load(target + self.half.size, barrier, fetch.gate, k, batch, rank)

    @device
    def prefetch(self, fetch: Any, batch: Any, rank: int, step: int, stop: int, stride: int) -> None:
        self.half.prefetch(fetch.b, batch, rank, step, stop, stride)
        self.half.prefetch(fetch.gate, batch, rank, step, stop, stride)


def tile_of_b(problem: Problem, extent: int, **how: Any) -> OperandTile:
    return (GatedTile if problem.gate else OperandTile).of(problem.b.transposed, problem, problem.n, extent, **how)
