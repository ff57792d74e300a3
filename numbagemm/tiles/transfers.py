"""Loads and stores between registers and global or shared memory."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from ..core.dtypes import FLOAT16
from ..isa import barriers, ldmatrix, moves
from ..jit import device, divide, int32, registers, uint32, unroll
from ..jit.generics import Lowering, Mismatch, generic
from .fragments import Fragments
from .kinds import BLOCK, require, require_alike, require_block, thread_among
from .memory import Global, Memory, Shared, Swizzled
from .strips import STRIP_ROWS, Strip, StripStore
from .swizzle import SLICE_BYTES


@dataclass(frozen=True)
class Runs:
    """Moves `length` adjacent elements of a row, packed in words: as one vector, or else one by one.

    What lies outside a global tile's array reads as zero, and is not written.
    """

    memory: Memory
    length: int

    @property
    def size(self) -> int:
        return self.memory.dtype.itemsize

    @property
    def words(self) -> int:
        return self.memory.words_for(self.length)

    @property
    def forms(self) -> tuple[str, str]:
        """The PTX types that move one element, and a whole run."""
        return self.memory.form(1), self.memory.form(self.length)

    @property
    def always_vectors(self) -> bool:
        return isinstance(self.memory, Shared) and not self.memory.column_major

    @device
    def read(self, tile: Any, row: int, col: int, run: Any, as_vector: bool) -> None:
        for i in unroll(self.words):
            run[i] = 0
        if as_vector:
            address, wanted = self.memory.address(tile, row, col, True), self.memory.holds(tile, row, col)
            moves.load(run, address, wanted, self.memory.space, self.forms[1])
        else:
            for i in unroll(self.length):
                if self.size < 4:
                    run[i * self.size // 4] |= self.read_one(tile, row, int32(col + i)) << i * self.size % 4 * 8
                else:
                    run[i] = self.read_one(tile, row, int32(col + i))

    @device
    def read_one(self, tile: Any, row: int, col: int) -> Any:
        one = registers(1, self.memory.word)
        one[0] = 0
        address, wanted = self.memory.address(tile, row, col, False), self.memory.holds(tile, row, col)
        moves.load(one, address, wanted, self.memory.space, self.forms[0])
        return one[0]

    @device
    def write(self, tile: Any, row: int, col: int, run: Any, as_vector: bool) -> None:
        if as_vector:
            address, wanted = self.memory.address(tile, row, col, True), self.memory.holds(tile, row, col)
            moves.store(run, address, wanted, self.memory.space, self.forms[1])
        else:
            for i in unroll(self.length):
                value = run[i * self.size // 4] >> i * self.size % 4 * 8 if self.size < 4 else run[i]
                self.write_one(tile, row, int32(col + i), value)

    @device
    def write_one(self, tile: Any, row: int, col: int, value: Any) -> None:
        one = registers(1, self.memory.word)
        one[0] = value
        address, wanted = self.memory.address(tile, row, col, False), self.memory.holds(tile, row, col)
        moves.store(one, address, wanted, self.memory.space, self.forms[0])


class Holder(Protocol):
    """A row-major tile of which each thread holds `runs` runs."""

    @property
    def threads(self) -> int: ...
    @property
    def runs(self) -> int: ...
    @property
    def run_length(self) -> int: ...
    def place(self, run: int) -> tuple[int, int]: ...
    def leads(self) -> bool: ...


@dataclass(frozen=True)
class Transfer:
    """Loads or stores a thread's runs. One block-uniform branch chooses between vectors and single elements."""

    holder: Holder
    memory: Memory

    @property
    def run(self) -> Runs:
        return Runs(self.memory, self.holder.run_length)

    @device
    def load(self, source: Any, out: Any) -> None:
        if self.memory.has_vectors(source):
            self.load_runs(source, out, True)
        else:
            self.load_runs(source, out, False)

    @device
    def load_runs(self, source: Any, out: Any, as_vectors: bool) -> None:
        for i in unroll(self.holder.runs):
            self.load_run(source, out, i, as_vectors)

    @device
    def load_run(self, source: Any, out: Any, i: int, as_vector: bool) -> None:
        run, (row, col) = registers(self.run.words, self.memory.word), self.holder.place(i)
        self.run.read(source, row, col, run, as_vector)
        for word in unroll(self.run.words):
            out[i * self.run.words + word] = run[word]

    @device
    def store(self, source: Any, target: Any) -> None:
        if self.memory.space == "global":
            require_block(self.holder.threads)
        if not self.holder.leads():
            return
        if self.memory.has_vectors(target):
            self.store_runs(source, target, True)
        else:
            self.store_runs(source, target, False)
        if self.memory.is_async:
            barriers.fence_async_proxy()

    @device
    def store_runs(self, source: Any, target: Any, as_vectors: bool) -> None:
        for i in unroll(self.holder.runs):
            self.store_run(source, target, i, as_vectors)

    @device
    def store_run(self, source: Any, target: Any, i: int, as_vector: bool) -> None:
        run, (row, col) = registers(self.run.words, self.memory.word), self.holder.place(i)
        for word in unroll(self.run.words):
            run[word] = source[i * self.run.words + word]
        self.run.write(target, row, col, run, as_vector)


@dataclass(frozen=True)
class MatrixLoad:
    """Loads a 16-bit shared tile of either order, with one ldmatrix for each group of up to four blocks."""

    fragments: Fragments
    memory: Shared
    downwards: bool  # whether a group's blocks are numbered down its columns, as for `a`, or along rows, as for `b`

    @property
    def group(self) -> tuple[int, int]:
        shapes = (2, 2), (4, 1), (1, 4), (2, 1), (1, 2), (1, 1)
        return next(x for x in shapes if self.fragments.down % x[0] == self.fragments.across % x[1] == 0)

    @property
    def count(self) -> int:
        return self.group[0] * self.group[1]

    @device
    def load(self, source: Any, out: Any) -> None:
        (row, col), lane = self.fragments.parts(), thread_among(BLOCK * self.count)
        down, across = self.block(lane >> 3)
        row = row * self.fragments.own[0] + down * BLOCK + (0 if self.memory.column_major else lane & 7)
        col = col * self.fragments.own[1] + across * BLOCK + (lane & 7 if self.memory.column_major else 0)
        for top in unroll(0, self.fragments.down, self.group[0]):
            for left in unroll(0, self.fragments.across, self.group[1]):
                # The swizzle repeats every block of lines, so all such blocks share one address register.
                if self.memory.column_major:
                    address, blocks = self.memory.address(source, int32(row + top * BLOCK), int32(col), True), left
                else:
                    address, blocks = self.memory.address(source, int32(row), int32(col + left * BLOCK), True), top
                self.load_group(address, blocks * BLOCK * self.memory.pitch, out, top * self.fragments.across + left)

    @device
    def block(self, i: int) -> tuple[int, int]:
        """The row and column of the i-th block within a group."""
        if self.downwards:
            return i % self.group[0], i // self.group[0]
        else:
            return i // self.group[1], i % self.group[1]

    @device
    def load_group(self, address: int, offset: int, out: Any, first: int) -> None:
        blocks = registers(self.count, uint32)
        ldmatrix.load(blocks, address, offset, self.count, ".trans" if self.memory.column_major else "")
        for i in unroll(self.count):
            down, across = self.block(i)
            out[first + down * self.fragments.across + across] = blocks[i]


@dataclass(frozen=True)
class MatrixStore:
    """Stores each 16 rows of a warp's part to a TMA tile of the same order, 32 bytes of each row at a time."""

    fragments: Fragments
    memory: Swizzled

    @classmethod
    def suits(cls, source: Fragments, target: Memory) -> bool:
        rows, cols = source.upright.own
        alike = isinstance(target, Swizzled) and source.column_major == target.column_major
        size = source.dtype.itemsize
        return alike and size in (2, 4) and rows % STRIP_ROWS == 0 and cols * size % SLICE_BYTES == 0

    @property
    def strip_store(self) -> StripStore:
        return StripStore(self.memory.dtype.itemsize, self.memory.swizzle)

    @property
    def strip_words(self) -> tuple[int, ...]:
        """The words of the first 16 rows, in the order of a Strip."""
        return Strip(self.fragments.own[1]).tile_words(self.fragments.run_words)

    @property
    def words(self) -> int:
        return len(self.strip_words)

    @device
    def store(self, source: Any, target: Any) -> None:
        if self.fragments.leads():
            for strip in unroll(self.fragments.own[0] // STRIP_ROWS):
                self.store_strip(source, target, strip)
            barriers.fence_async_proxy()

    @device
    def store_strip(self, source: Any, target: Any, strip: int) -> None:
        words, (row, col) = registers(self.words, uint32), self.fragments.parts()
        for i in unroll(self.words):
            words[i] = source[strip * self.words + self.strip_words[i]]
        line = target.line + (row * self.fragments.own[0] + strip * STRIP_ROWS) * self.memory.swizzle
        first = target.byte + col * self.fragments.own[1] * self.memory.dtype.itemsize
        for i in unroll(self.words // 4):
            box, byte = divide(int32(first + i * SLICE_BYTES), int32(self.memory.swizzle))
            self.strip_store.store(words, 4 * i, int32(line + box * self.memory.boxes.size), byte)


@dataclass(frozen=True)
class FactorLoad:
    """Loads a float64 shared tile of either order, with each block's columns in the order 0, 4, 1, 5 and so on.

    A run is then not loaded as a vector, so each element lands in the register that the instruction takes it from.
    """

    fragments: Fragments
    memory: Shared

    @device
    def load(self, source: Any, out: Any) -> None:
        for i in unroll(self.fragments.words):
            out[i] = self.element(source, i // 2 // self.fragments.across, i // 2 % self.fragments.across, i % 2)

    @device
    def element(self, source: Any, down: int, across: int, second: int) -> float:
        # As in MatrixLoad, all blocks of lines share one register for their address.
        row, col = self.fragments.place(down * self.fragments.across if self.memory.column_major else across)
        address = self.memory.address(source, row, int32(col - thread_among(4) + 4 * second), True)
        blocks = across if self.memory.column_major else down
        return moves.load_double(address, blocks * BLOCK * self.memory.pitch)


def _pairs(tile: Any) -> Any:
    """An upright 8-bit tile as a 16-bit one, which has the same registers or addresses."""
    rows, cols = tile.upright.shape
    return replace(tile.upright, dtype=FLOAT16, shape=(rows, cols // 2))


def loader(source: Any, target: Fragments) -> Lowering:
    require("load", "source", source, Memory, "a global or shared tile, such as `tiles.split(array, rows, cols)[i, j]`")
    require_alike("load", source, target)
    if isinstance(source, Shared) and source.dtype.itemsize == 2:
        return Lowering(MatrixLoad(target.upright, source.like(target), not target.column_major).load, target)
    if isinstance(source, Shared) and source.dtype.itemsize == 1 and source.column_major == target.column_major:
        return Lowering(MatrixLoad(_pairs(target), _pairs(source), not target.column_major).load, target)
    return Lowering(Transfer(target.upright, source.like(target)).load, target)


def factor_loader(source: Shared, target: Fragments) -> Lowering:
    """A load that may permute K. It suits only `gemm`'s operands, and both operands must be loaded this way."""
    if source.dtype.itemsize == 8:
        return Lowering(FactorLoad(target.upright, source.like(target)).load, target)
    return loader(source, target)


def require_target(function: str, target: Any) -> None:
    require(
        function, "target", target, Memory, "a global or shared tile, such as `tiles.split(array, rows, cols)[i, j]`"
    )
    if isinstance(target, Global) and not target.writable:
        raise Mismatch(f"{function}: target is a tile of a read-only array; pass the kernel a writable one")


@generic
def store(source: Any, target: Any) -> Lowering:
    """Write a register tile to a global or shared tile of its shape and type."""
    require("tiles.store", "source", source, Fragments, "a register tile, or use `tiles.copy`")
    require_target("tiles.store", target)
    require_alike("tiles.store", source, target)
    if MatrixStore.suits(source, target):
        return Lowering(MatrixStore(source.upright, target.upright).store)
    return Lowering(Transfer(source.upright, target.like(source)).store)
