"""The first half of the store: from a warp's accumulators, through the epilogue, to words of the result."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from ...core.dtypes import DType
from ...isa import barriers
from ...jit import device, int32, reinterpret, uint32, unroll
from ...tensors.codecs import Codec, codec
from ...tensors.indexing import Tile
from ...tensors.packing import Packer
from ...tensors.strided import index
from ...tiles.strips import STRIP_ROWS, lane_offset, run_offset
from ...tiles.swizzle import widest_swizzle
from ..fusion import PAIR, Epilogue, pair
from ..operation import Fragment


class StoreParams(NamedTuple):
    """The run-time arguments of a TmaStore."""

    map: Any  # a tensor map of the result, and a Strided of it: each is () unless it is used
    array: Any
    last_col: int
    epilogue: tuple[Any, ...]
    width: Any = ()  # of an elastic strip


@dataclass(frozen=True)
class Converter:
    """Turns one warp's strip of a tile, 16 rows by `width` columns, into 32-bit words, which frees the accumulators.

    The words come in chunks that are one swizzle wide.
    """

    width: int
    dtype: DType
    epilogue: Epilogue
    elastic: bool = field(default=False, kw_only=True)  # whether a launch may use less than `width`

    @property
    def packer(self) -> Packer:
        return Packer(self.dtype)

    @property
    def codec(self) -> Codec:
        return codec(self.dtype)

    @property
    def inputs(self) -> int:
        """The accumulators of a run. Those of a gate follow the strip's own, as a second strip to its right."""
        return PAIR * (1 + self.epilogue.is_gated)

    @property
    def swizzle(self) -> int:
        return widest_swizzle(self.width * self.dtype.itemsize)

    @property
    def chunk_cols(self) -> int:
        return self.swizzle // self.dtype.itemsize

    @property
    def chunks(self) -> int:
        return self.width // self.chunk_cols

    @property
    def chunk_bytes(self) -> int:
        return STRIP_ROWS * self.swizzle

    @property
    def chunk_words(self) -> int:
        """The words of a chunk that each thread holds."""
        return self.chunk_bytes // (32 * 4)

    @property
    def words(self) -> int:
        return self.chunks * self.chunk_words

    @device
    def clipped(self, params: StoreParams, strip: Tile) -> StoreParams:
        """With the result's edge drawn in to that of an elastic strip."""
        if self.elastic:
            last_col = min(params.last_col, int32(strip.col + params.width - 1))
            return StoreParams(params.map, params.array, last_col, params.epilogue, params.width)
        else:
            return params

    @device
    def prefetch(self, params: StoreParams, strip: Tile) -> None:
        """Prefetch what `convert` will read. Its loads would else wait for memory, one group after another."""
        if self.epilogue.needs_coordinates:
            lane = barriers.lane()
            row = min(int32(strip.row + (lane & 15)), int32(strip.stop - 1))
            self.epilogue.prefetch(params.epilogue, strip.batch, row, min(int32(strip.col + 8 * lane), params.last_col))

    @device
    def convert(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile) -> None:
        if not self.epilogue.needs_coordinates:  # noqa: SIM114  (it is folded)
            self.convert_strip(acc, words, state, self.clipped(params, strip), strip, False)
        elif strip.row + STRIP_ROWS <= strip.stop and strip.col + self.width <= params.last_col + 1:
            self.convert_strip(acc, words, state, self.clipped(params, strip), strip, False)
        else:
            self.convert_strip(acc, words, state, self.clipped(params, strip), strip, True)

    @device
    def convert_strip(self, acc: Any, words: Any, state: Any, params: StoreParams, strip: Tile, padded: bool) -> None:
        row, col = lane_offset()
        first = Tile(int32(strip.row + row), int32(strip.col + col), strip.batch, strip.stop)
        for chunk in unroll(self.chunks):
            # A branch for each chunk keeps ptxas from starting more loads than it has registers for.
            if not (self.epilogue.reads_much or padded) or strip.col + chunk * self.chunk_cols <= params.last_col:
                self.convert_chunk(acc, words, state, params, first, padded, chunk)
            else:
                self.clear_chunk(words, chunk)

    @device
    def convert_chunk(
        self, acc: Any, words: Any, state: Any, params: StoreParams, first: Tile, padded: bool, chunk: int
    ) -> None:
        for block in unroll(self.chunk_cols // 8):
            self.convert_block(acc, words, state, params, first, padded, chunk * (self.chunk_cols // 8) + block)

    @device
    def clear_chunk(self, words: Any, chunk: int) -> None:
        for word in unroll(self.chunk_words):
            words[chunk * self.chunk_words + word] = 0

    @device
    def convert_block(
        self, acc: Any, words: Any, state: Any, params: StoreParams, first: Tile, padded: bool, block: int
    ) -> None:
        """Convert eight columns, of which a thread has two in each of two rows.

        They make as many words as each has bytes.
        """
        x = self.step(acc, state, params, first, padded, 2 * block) + self.step(
            acc, state, params, first, padded, 2 * block + 1
        )
        if self.dtype.itemsize == 1:
            words[block] = self.packer.pack_bytes(x)
        elif self.dtype.itemsize == 2:
            words[2 * block], words[2 * block + 1] = self.packer.pack(x[0], x[1]), self.packer.pack(x[2], x[3])
        else:
            for i in unroll(4):
                words[4 * block + i] = reinterpret(self.codec.encode(x[i]), uint32)

    @device
    def step(self, acc: Any, state: Any, params: StoreParams, first: Tile, padded: bool, run: int) -> Any:
        """The two values of a run after the epilogue. `first` is where this thread's first accumulator lies."""
        down, across = run_offset(run)
        row, col = index(first.row) + down, index(first.col) + across
        values = tuple(acc[2 * run + (i // PAIR * self.width // 2 + i % PAIR)] for i in unroll(self.inputs))
        fragment = pair(values, first, row, col, params.last_col, padded)
        if self.elastic:  # past its width it is padding too, though its coordinates are real
            inside = tuple(fragment.inside[i] & (int32(col + i) <= params.last_col) for i in unroll(PAIR))
            fragment = Fragment(fragment.values, fragment.batch, fragment.row, fragment.cols, inside)
        return self.epilogue.step(fragment, params.epilogue, state).values
