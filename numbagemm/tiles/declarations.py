"""The declarations that are made outside a kernel: the layout of its warps, and the shapes of its tiles."""

import numbers
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numba import cuda

from ..core import checks, dtypes
from ..core.tensor_map import SWIZZLES
from ..isa import conversions
from ..jit import device, int32
from ..jit.bridge.intrinsics import SHARED_ALIGNMENT
from ..jit.generics import Declaration, Lowering, Mismatch, generic
from ..jit.literals import Folded
from .elementwise import mapped
from .fragments import Fragments, Spread
from .kinds import AXES, BLOCK, TYPE_NAMES, TYPES, WARP, WARPGROUP_WARPS, is_integer, is_number, require_block
from .memory import Corner, Shared, Swizzled
from .swizzle import ALIGNMENT, widest_swizzle
from .transfers import factor_loader, loader

MOST_WARPS, MOST_REGISTERS, MOST_STATIC_BYTES = 32, 255, 48 * 1024
MOST_BOX_LINES = 256


def _is_count(value: Any) -> bool:
    return isinstance(value, numbers.Integral) and int(value) > 0


@dataclass(frozen=True)
class Warps(Declaration):
    """The warps of a block as a grid, numbered along its rows. Launch blocks of `threads` threads."""

    rows: int
    cols: int

    def __post_init__(self) -> None:
        for name in "rows", "cols":
            if not _is_count(count := getattr(self, name)):
                raise ValueError(f"{name}={count!r} is not a number of warps; pass a positive integer")
            vars(self)[name] = int(count)
        if self.rows * self.cols > MOST_WARPS:
            raise ValueError(f"rows={self.rows} and cols={self.cols} make too many warps; use up to {MOST_WARPS}")

    @property
    def threads(self) -> int:
        return WARP * self.rows * self.cols


@dataclass(frozen=True)
class _Tile(Declaration):
    dtype: Any
    shape: tuple[int, int]
    warps: Warps
    _: KW_ONLY
    order: str = "C"

    def __post_init__(self) -> None:
        if (dtype := dtypes.checked("dtype", self.dtype)) not in TYPES:
            raise TypeError(f"dtype={dtype} is not a type of tiles; use one of {TYPE_NAMES}")
        if not isinstance(self.shape, tuple | list) or len(self.shape) != 2 or not all(map(_is_count, self.shape)):
            raise ValueError(f"shape={self.shape!r} is not that of a tile; pass (rows, columns)")
        if not isinstance(self.warps, Warps):
            raise TypeError(f"warps={self.warps!r} is not a warp layout; pass `tiles.Warps(rows, cols)`")
        if self.order not in ("C", "F"):
            raise ValueError(f'order={self.order!r} is unknown; use "C" for row-major or "F" for column-major')
        vars(self).update(dtype=dtype, shape=tuple(map(int, self.shape)))

    @property
    def nbytes(self) -> int:
        return self.shape[0] * self.shape[1] * self.dtype.itemsize


@dataclass(frozen=True)
class RegisterTile(_Tile):
    """A tile of the whole block, of which each warp keeps a part in registers.

    Args:
        dtype: A float type of 8 to 64 bits, int8, int32 or int64.
        shape: The rows and columns. The sizes of each warp's part are multiples of 8, and an axis of 1 broadcasts.
            In 8 bits, a part's rows (or columns, for "F") have a multiple of 16 elements.
        warps: The warps that hold the tile, which is cut into one part for each warp.
        order: "C" for `gemm`'s `a` and accumulator, "F" for its `b`. It need not be the order of the memory.
        reuse: With "row", the warps in a row of the layout hold the same whole rows, as `a` needs.
            With "column", the warps in a column hold the same whole columns, as `b` needs.
    """

    _: KW_ONLY
    reuse: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.reuse not in (None, "row", "column"):
            raise ValueError(f'reuse={self.reuse!r} is unknown; use None, "row" or "column"')
        if fault := self._kind.fault:
            raise ValueError(f"shape={self.shape} does not suit {self.dtype} and its warps; {fault}")
        if (count := self._kind.words * np.dtype(self._kind.word).itemsize // 4) > MOST_REGISTERS:
            raise ValueError(
                f"shape={self.shape} needs {count} registers in each thread, which has {MOST_REGISTERS}; "
                "use a smaller tile or more warps"
            )

    @property
    def _kind(self) -> Fragments:
        down = self.warps.rows if self.reuse != "column" and self.shape[0] > 1 else 1
        across = self.warps.cols if self.reuse != "row" and self.shape[1] > 1 else 1
        spreads = Spread(down, self.warps.cols if down > 1 else 1), Spread(across)
        return Fragments(self.dtype, self.shape, self.order == "F", spreads, self.warps.threads)

    @generic
    def load(self, source: Any) -> Lowering:
        """Load a register tile from a global or shared tile of the same shape and type, with zeros past an edge."""
        return loader(source, self._kind)

    @generic
    def _load_factor(self, source: Any) -> Lowering:
        return factor_loader(source, self._kind)

    @generic
    def full(self, value: Any) -> Lowering:
        """A register tile with `value` in every element."""
        if not is_number(value):
            raise Mismatch(f"full: value is {value}; pass a real number")
        return Lowering(self._fill, self._kind)

    @generic
    def map(self, function: Any, *operands: Any) -> Lowering:
        """As `tiles.map`, with a result of this tile's type and shape, to which the operands broadcast."""
        return mapped("map", function, operands, self._kind)

    @device
    def _fill(self, value: Any, out: Any) -> None:
        self._kind.put(out, 0, value, value)
        for i in range(self._kind.run_words, self._kind.words):
            out[i] = out[0]


@dataclass(frozen=True)
class SharedTile(_Tile):
    """A tile in shared memory, swizzled so that neither copies nor loads have bank conflicts.

    Args:
        dtype: A float type of 8 to 64 bits, int8, int32 or int64.
        shape: The rows and columns, both multiples of 8. In 8 bits, its lines have a multiple of 16 elements.
        warps: The warps that copy to and from the tile together.
        order: "C" or "F". Copies are fastest from an array of the same order.
    """

    def __post_init__(self) -> None:
        super().__post_init__()
        rows, cols = self._kind.block_shape
        if self.shape[0] % rows or self.shape[1] % cols:
            raise ValueError(f"shape={self.shape} is not made of blocks of {rows} x {cols}; use multiples of those")

    @property
    def _kind(self) -> Shared:
        pitch = self.shape[self.order == "C"] * self.dtype.itemsize
        return Shared(self.dtype, self.shape, self.order == "F", pitch, self.warps.threads)

    @generic
    def allocate(self) -> Lowering:
        """A new tile in static shared memory: one for each place in the source that calls this."""
        if self.nbytes > MOST_STATIC_BYTES:
            raise Mismatch(
                f"allocate: {self._kind} takes {self.nbytes} bytes, and static shared memory has {MOST_STATIC_BYTES}; "
                "use a smaller tile"
            )
        return Lowering(self._open, self._kind, self.nbytes)

    @generic
    def at(self, offset: Folded) -> Lowering:
        """The tile that starts `offset` bytes, a multiple of 128, into dynamic shared memory."""
        if not is_integer(offset) or (offset.constant or 0) < 0 or (offset.constant or 0) % SHARED_ALIGNMENT:
            raise Mismatch(f"at: offset is {offset}; pass a number of bytes that is a multiple of {SHARED_ALIGNMENT}")
        return Lowering(self._at, self._kind)

    @device
    def _open(self, shared: int) -> Corner:
        require_block(self.warps.threads)
        return Corner(shared, int32(0))

    @device
    def _at(self, offset: int) -> Corner:
        start = conversions.shared_address(cuda.shared.array(0, np.uint8, alignment=SHARED_ALIGNMENT).ctypes.data)
        return self._open(int32(start + offset))


WARPGROUP = Warps(WARPGROUP_WARPS, 1)


@dataclass(frozen=True)
class TmaTile(_Tile):
    """A tile in the layout that TMA copies and `wgmma` reads. `tiles.kernel` puts it in shared memory or a tensor map.

    Args:
        dtype: A float type of 8 to 64 bits, int8, int32 or int64.
        shape: The rows and columns. There are up to 256 lines, a multiple of 8, each a multiple of 32 bytes.
        warps: The warps that `copy` to and from the tile together.
        order: With "C" the lines are rows, and with "F" columns. TMA needs them to be contiguous in the array too.
        multicast: Whether all the blocks of a cluster load the same tile, so that each need fetch only a share.
    """

    warps: Warps = WARPGROUP
    _: KW_ONLY
    multicast: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["multicast"] = checks.flag("multicast", self.multicast)
        (lines, length), (name, along) = self._kind.upright.shape, AXES[:: 1 if self.order == "C" else -1]
        if lines % BLOCK or lines > MOST_BOX_LINES:
            raise ValueError(f"shape={self.shape} has {lines} {name}; use a multiple of {BLOCK} up to {MOST_BOX_LINES}")
        if length % (step := max(min(SWIZZLES) // self.dtype.itemsize, BLOCK)):
            raise ValueError(f"shape={self.shape} has {length} {along} of {self.dtype}; use a multiple of {step}")

    @property
    def _kind(self) -> Swizzled:
        lines, length = self.shape[:: 1 if self.order == "C" else -1]
        swizzle = widest_swizzle(length * self.dtype.itemsize)
        return Swizzled(self.dtype, self.shape, self.order == "F", swizzle, self.warps.threads, lines)


def room_for(tile: SharedTile | TmaTile) -> int:
    """The shared memory from the start of a tile to where any other may start."""
    return tile.nbytes + -tile.nbytes % ALIGNMENT
