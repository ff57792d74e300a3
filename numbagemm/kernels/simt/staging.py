"""How the SGEMM brings an operand from global memory, through registers, to a stage in shared memory."""

from dataclasses import dataclass
from typing import Any, Self

from ...core.problem import Operand
from ...isa import moves
from ...jit import device, divide, float32, int32, int64, registers, reinterpret, unroll
from ...tensors.order import Order
from ...tensors.strided import Strided, matrix_start
from ...tensors.tma import SECTOR
from ...tiles.kinds import VECTOR_BYTES

WORD = 4  # bytes
PADDING = 4  # elements after each k of a stage, with which the transposing stores meet in no bank
FORMS = {1: "b32", 2: "v2.b32", 4: "v4.b32"}


@dataclass(frozen=True)
class Staging:
    """Stages `extent` rows of `a`, or of the transpose of `b`, for `depth` of K. In a stage, the rows are adjacent.

    The threads form a grid over the tile, and each loads one *run* in each pass of that grid: a vector, or an element.
    """

    extent: int
    depth: int
    threads: int
    parts: int  # the floats of an element
    along_k: bool  # whether a run, and neighbouring threads, lie along K
    vectors: bool
    conjugates: bool

    @classmethod
    def of(cls, x: Operand, rows: int, k: int, tile: tuple[int, int], threads: int, grouped: tuple[bool, bool]) -> Self:
        """A group may start anywhere along an axis that is `grouped`, so no vector lies along that."""
        order = Order.of(x, rows, k)
        vectors = order.alignment == VECTOR_BYTES and not grouped[order.by_rows]
        return cls(*tile, threads, x.dtype.itemsize // WORD, order.by_rows, vectors, x.conjugated)

    @property
    def itemsize(self) -> int:
        return WORD * self.parts

    @property
    def pitch(self) -> int:
        """The bytes from one k of a stage to the next."""
        return (self.extent + PADDING) * self.itemsize

    @property
    def size(self) -> int:
        return self.depth * self.pitch

    @property
    def width(self) -> int:
        """The elements of a run."""
        return VECTOR_BYTES // self.itemsize if self.vectors else 1

    @property
    def lanes(self) -> int:
        """The threads that lie along a line of the operand. Along K they read a sector, unless that idles some."""
        if self.along_k:
            return max(SECTOR // (self.width * self.itemsize), self.threads // self.extent)
        return min(self.extent // self.width, self.threads)

    @property
    def grid(self) -> tuple[int, int]:
        """The rows, and the K, that one pass covers."""
        along, across = self.lanes * self.width, self.threads // self.lanes
        return (across, along) if self.along_k else (along, across)

    @property
    def down(self) -> int:
        """The passes that cover the rows."""
        return self.extent // self.grid[0]

    @property
    def runs(self) -> int:
        return self.down * self.depth // self.grid[1]

    @property
    def run_words(self) -> int:
        return self.width * self.parts

    @property
    def words(self) -> int:
        return self.runs * self.run_words

    @device
    def place(self, thread: int) -> tuple[int, int]:
        """The row and the k of this thread's first run."""
        line, lane = divide(thread, int32(self.lanes))
        return (line, int32(lane * self.width)) if self.along_k else (int32(lane * self.width), line)

    @device
    def k_stride(self, source: Strided) -> int:
        return self.itemsize if self.vectors and self.along_k else source.col_stride * self.itemsize

    @device
    def start(self, at: Any, source: Strided, batch: Any, row: int, k: int, rows: int) -> None:
        """Point `at` to this thread's rows. One past the edge borrows the last, as its sums are never stored."""
        first = (
            reinterpret(source.data, int64) + matrix_start(source, batch) * self.itemsize + k * self.k_stride(source)
        )
        for i in unroll(self.down):
            own = min(int32(row + i * self.grid[0]), int32(rows - (1 if self.along_k else self.width)))
            at[i] = first + own * source.row_stride * self.itemsize

    @device
    def fetch(self, held: Any, at: Any, source: Strided, skipped: int) -> None:
        """Load this thread's runs of a step, but for those in its first `skipped` of K. Then move `at` on."""
        for i in unroll(self.runs):
            k = i // self.down * self.grid[1]
            self.load(held, i * self.run_words, at[i % self.down] + k * self.k_stride(source), k >= skipped)
        for i in unroll(self.down):
            at[i] += self.depth * self.k_stride(source)

    @property
    def load_words(self) -> int:
        """A lone complex number may be aligned to no more than its parts."""
        return self.run_words if self.vectors else 1

    @device
    def load(self, held: Any, first: int, address: int, wanted: bool) -> None:
        for part in unroll(0, self.run_words, self.load_words):
            words = registers(self.load_words, float32)
            for i in unroll(self.load_words):
                words[i] = held[first + part + i]
            moves.load(words, address + part * WORD, wanted, "global", FORMS[self.load_words])
            for i in unroll(self.load_words):
                held[first + part + i] = words[i]

    @property
    def store_words(self) -> int:
        return self.parts if self.along_k else self.run_words

    @device
    def deposit(self, held: Any, address: int) -> None:
        """Write `held` to a stage, in which this thread's first run is at `address`."""
        for i in unroll(self.runs):
            for word in unroll(0, self.run_words, self.store_words):
                k, row = i // self.down * self.grid[1] + word // self.parts, i % self.down * self.grid[0]
                self.store(held, i * self.run_words + word, address, k * self.pitch + row * self.itemsize)

    @device
    def store(self, held: Any, first: int, address: int, offset: int) -> None:
        words = registers(self.store_words, float32)
        for i in unroll(self.store_words):
            words[i] = -held[first + i] if self.conjugates and i % self.parts else held[first + i]
        moves.store_shared(words, address, offset, FORMS[self.store_words])
