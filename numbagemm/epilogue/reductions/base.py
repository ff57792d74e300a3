"""What a reduction along the rows is made of: a state for each row, which takes in elements and merges with others."""

from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

from numba import cuda

from ...core.dtypes import DType
from ...jit import device, int32, registers, unroll
from ...tensors.strided import index
from ...tiles.kinds import ALL_LANES


class Chunk(NamedTuple):
    """One lane's elements in some columns of a row: two neighbours out of every eight, from `col` on."""

    values: tuple[Any, ...]
    col: int
    counts: bool  # else it is padding, or has nothing that a ranking would keep
    weights: tuple[Any, ...]


class ResultRow(NamedTuple):
    data: Any
    start: int
    stride: int  # from one entry to the next


class Results(NamedTuple):
    """Where the results of one row go: each is a ResultRow, or () if the op does not give it."""

    values: Any
    indices: Any
    entries: int


@device
def put(row: ResultRow, entry: int, value: Any) -> None:
    row.data[row.start + entry * row.stride] = value


@dataclass(frozen=True)
class Reduction:
    """The last operation of an epilogue. It gives no elements, and keeps a state for each row in place of them.

    A state is `size` registers in each of `lanes` lanes. Chunks reach it from left to right, and their padding has
    the `neutral` value.
    """

    number: DType  # of the elements
    length: int  # of a chunk

    lanes: ClassVar[int] = 1
    ranks: ClassVar[bool] = False  # whether it is a Ranking

    @property
    def word(self) -> DType:
        """The type of the state's registers."""
        return self.number

    @property
    def size(self) -> int:
        return 2

    @property
    def words(self) -> int:
        """Of a whole state."""
        return self.lanes * self.size

    @property
    def neutral(self) -> Any:
        raise NotImplementedError

    def clear(self, state: Any) -> None:
        raise NotImplementedError

    def step(self, state: Any, chunk: Chunk) -> None:
        raise NotImplementedError

    def merge(self, state: Any, other: Any) -> None:
        raise NotImplementedError

    def finish(self, state: Any, results: Results, lane: int) -> None:
        """Store what the state's lane `lane` has of the results."""
        raise NotImplementedError

    def limit(self, partials: Any, at: int, exists: bool) -> Any:
        """Of a Ranking: the worst key that a stored state keeps."""
        raise NotImplementedError

    def may_beat(self, values: Any, key: Any) -> bool:
        """Of a Ranking: whether one of a chunk's values may be better than this key."""
        raise NotImplementedError

    @device
    def weights(self, array: Any, col: int, last_col: int, channel: int) -> Any:
        """Those of a Chunk."""
        return ()

    @device
    def shift(self, state: Any, first_col: int) -> None:
        """Make the state of a panel that starts in this column into one of the whole row."""

    @device
    def load(self, state: Any, partials: Any, at: int, wanted: bool) -> None:
        self.clear(state)
        if wanted:
            for i in unroll(self.size):
                state[i] = partials[at + i]

    @device
    def store(self, state: Any, partials: Any, at: int) -> None:
        for i in unroll(self.size):
            partials[at + i] = state[i]

    @device
    def merge_lanes(self, state: Any, distance: int) -> None:
        """Merge with the state of the lanes that far away."""
        other = registers(self.size, self.word.type)
        for i in unroll(self.size):
            other[i] = cuda.shfl_xor_sync(ALL_LANES, state[i], distance)
        self.merge(state, other)


@device
def column(first: int, i: int) -> int:
    """Of a lane's element `i`, if its element 0 is in column `first`."""
    return int32(first + 8 * (i >> 1) + (i & 1))


@device
def wide_column(first: int, i: int) -> int:
    """As `column`, in a form of which the compiler makes a constant offset in an address."""
    return index(first) + 8 * (i >> 1) + (i & 1)
