"""What global, shared and register tiles have in common, and the checks that operations make of them."""

from dataclasses import dataclass, replace
from typing import Any, Self, TypeVar

from numba import cuda

from ..core.dtypes import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, FP8, INT8, INT32, INT64, SUPPORTED, DType
from ..isa import traps
from ..jit import device, float64, int32, uint32, uint64
from ..jit.generics import Kind, Mismatch, Plain

WARP, ALL_LANES = 32, 0xFFFFFFFF
WARPGROUP_WARPS = 4
WARPGROUP_THREADS = WARPGROUP_WARPS * WARP
BLOCK = 8  # rows and columns of the squares that tensor cores and ldmatrix work on
QUAD = 4  # the lanes that hold one row of such a square
VECTOR_BYTES = 16
AXES = "rows", "columns"
FLOATS = (FLOAT16, BFLOAT16, FLOAT32, FLOAT64)
TYPES = (*FLOATS, *FP8, INT8, INT32, INT64)
TYPE_NAMES = ", ".join(map(str, TYPES))
Wanted = TypeVar("Wanted")


@dataclass(frozen=True)
class Tile(Kind):
    """A tile's compile-time description. Transposing changes only this, so code is written for row-major tiles."""

    dtype: DType
    shape: tuple[int, int]
    column_major: bool

    @property
    def word(self) -> Any:
        """The type of the tile's registers. A float64 stays whole, as ptxas would move its halves in every loop."""
        return {FLOAT64: float64, INT64: uint64}.get(self.dtype, uint32)

    def words_for(self, elements: int) -> int:
        return elements if self.dtype.itemsize == 8 else -(-elements * self.dtype.itemsize // 4)

    def form(self, elements: int) -> str:
        """The PTX type, such as "v2.b32", with which `moves` loads or stores this many adjacent elements."""
        short = {1: "u8", 2: "u16"}.get(elements * self.dtype.itemsize, "b32")
        word = {FLOAT64: "f64", INT64: "b64"}.get(self.dtype, short)
        return f"v{words}.{word}" if (words := self.words_for(elements)) > 1 else word

    @property
    def transposed(self) -> Self:
        return replace(self, shape=self.shape[::-1], column_major=not self.column_major)

    @property
    def upright(self) -> Self:
        """This tile or its transpose, whichever is row-major."""
        return self.like(self)

    def like(self, other: "Tile") -> Self:
        """This tile, transposed if `other` is column-major, so that it matches `other.upright`."""
        return self.transposed if other.column_major else self

    @property
    def axes(self) -> tuple[int, int]:
        """The axes of the upright tile that are this tile's rows and columns."""
        return (1, 0) if self.column_major else (0, 1)

    @property
    def block_length(self) -> int:
        """The elements in a line of a block, which has 16 bytes at least."""
        return max(BLOCK, VECTOR_BYTES // self.dtype.itemsize)

    @property
    def block_shape(self) -> tuple[int, int]:
        return (self.block_length, BLOCK) if self.column_major else (BLOCK, self.block_length)

    @property
    def order(self) -> str:
        return "column-major" if self.column_major else "row-major"

    @property
    def size(self) -> str:
        return f"{self.shape[0]} x {self.shape[1]} {self.dtype}"


@device
def thread_among(threads: int) -> int:
    """This thread's index in its group of `threads`. A block may hold several groups, each with its own tiles."""
    return int32(uint32(cuda.threadIdx.x) % uint32(threads))


@device
def require_block(threads: int) -> None:
    traps.unless(uint32(cuda.blockDim.x) % uint32(threads) == 0, "launch_with_the_threads_of_the_tiles_warps")


def require(function: str, name: str, given: Any, kinds: type[Wanted] | Any, wanted: str) -> Wanted:
    if not isinstance(given, kinds):
        raise Mismatch(f"{function}: {name} is {given}; {getattr(given, 'advice', '') or f'pass {wanted}'}")
    return given


def require_alike(function: str, source: Tile, target: Tile) -> None:
    if source.shape != target.shape:
        raise Mismatch(f"{function}: {source} does not fit {target}; give both one shape, or use `.T` or `tiles.split`")
    if source.dtype != target.dtype:
        raise Mismatch(
            f"{function}: {source} does not fit {target}; give both one type, and use `tiles.cast` in registers"
        )


def integer(function: str, name: str, given: Any) -> int:
    if not isinstance(given, Plain) or type(given.constant) is not int:
        raise Mismatch(f"{function}: {name} is {given}; pass an integer made of literals and global constants")
    return given.constant


def number_type(function: str, name: str, given: Any, type_name: Any) -> DType:
    if (dtype := SUPPORTED.get(type_name)) is None or dtype not in TYPES:
        raise Mismatch(f"{function}: {name} is {given}; tiles hold {TYPE_NAMES}")
    return dtype


def named_type(function: str, dtype: Any) -> DType:
    """The type that the argument `dtype` names. Numba has no FP8 types, which come as their names."""
    return number_type(function, "dtype", dtype, getattr(dtype, "constant", None) or getattr(dtype, "text", None))


def is_fast(function: str, precision: Any) -> bool:
    if precision is not None and getattr(precision, "text", None) not in ("full", "fast"):
        raise Mismatch(f'{function}: precision is {precision}; pass the literal "full" or "fast"')
    return precision is not None and precision.text == "fast"


def is_integer(given: Any) -> bool:
    return is_number(given) and "int" in given.dtype


def is_number(given: Any) -> bool:
    return isinstance(given, Plain) and given.ndim is None and "complex" not in (given.dtype or "complex")
