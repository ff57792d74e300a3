"""Gathers a tile's accumulators in shared memory, adds up the shares of K, and stores the result along its lines."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from numba import cuda

from ...core.tracing import bit_ceil
from ...epilogue.direct_store import ElementStore
from ...isa import clusters, moves
from ...jit import device, divide, int32, int64, registers, reinterpret, uint32, unroll
from ...tensors.indexing import Tile
from ...tensors.strided import Strided, index, matrix_start
from ...tiles.kinds import VECTOR_BYTES
from ...tiles.strips import STRIP_ROWS
from .cores import BLOCK, WarpProduct

LARGEST_CLUSTER = 8
IN_FLIGHT = 8  # elements of a thread, whose epilogue may load


class GatherParams(NamedTuple):
    out: Strided
    n: int
    epilogue: Any  # its arguments, or the ReducerParams


@dataclass(frozen=True)
class Gather:
    """The gathered tile has the order of the result, and there is one for each slice of warps.

    Shares are added in a fixed order: first a block's slices, then the blocks of a cluster. Each of those blocks adds
    up and stores some of the lines.
    """

    product: WarpProduct
    tile_m: int
    tile_n: int
    slices: int
    threads: int
    by_columns: bool
    width: int  # the elements that a thread stores at once: two 16-bit ones if they are aligned, else one
    clustered: bool  # whether the chip has clusters
    store: ElementStore
    reducer: Any  # a Reducer, or None

    @property
    def number(self) -> Any:
        return self.product.dtype.type

    @property
    def parts(self) -> int:
        return int(self.product.a.parts)

    @property
    def itemsize(self) -> int:
        return self.product.dtype.itemsize * self.parts

    @property
    def lines(self) -> int:
        return self.tile_n if self.by_columns else self.tile_m

    @property
    def length(self) -> int:
        return self.tile_m if self.by_columns else self.tile_n

    @property
    def pitch(self) -> int:
        """The padding spreads a warp's accumulators over all the banks."""
        pad = VECTOR_BYTES if self.by_columns or self.parts == 2 else (8 - self.length) % 16 * self.itemsize
        return self.length * self.itemsize + pad

    @property
    def slice_bytes(self) -> int:
        return self.lines * self.pitch

    @property
    def size(self) -> int:
        return self.slices * self.slice_bytes

    @property
    def row_bytes(self) -> int:
        return self.itemsize if self.by_columns else self.pitch

    @property
    def col_bytes(self) -> int:
        return self.pitch if self.by_columns else self.itemsize

    @property
    def lanes(self) -> int:
        """The threads that share a line."""
        return min(bit_ceil(self.length // self.width), self.threads)

    @property
    def at_once(self) -> int:
        """The lines that the block stores at once."""
        return self.threads // self.lanes

    @property
    def in_flight(self) -> int:
        return min(IN_FLIGHT, -(-self.lines // self.at_once))

    @property
    def in_vector(self) -> int:
        return VECTOR_BYTES // self.product.dtype.itemsize

    @property
    def forms(self) -> dict[int, str]:
        """Of a load or store, by how many numbers it moves."""
        return {count: f"{f'v{count}.' * (count > 1)}f{8 * self.product.dtype.itemsize}" for count in (1, 2, 4)}

    @device
    def put(self, acc: Any, shared: int, warp_slice: int, row: int, col: int, lane: int) -> None:
        """Write the accumulators of a warp, whose part of the tile starts at `row` and `col`."""
        row, col = row + (lane >> 2), col + 2 // self.product.b.parts * (lane & 3)
        address = int32(shared + warp_slice * self.slice_bytes + row * self.row_bytes + col * self.col_bytes)
        for i in unroll(self.product.tiles):
            down, across = i // self.product.across * (2 // self.parts), i % self.product.across
            self.put_tile(
                acc,
                4 * i,
                address,
                BLOCK * down * self.row_bytes + BLOCK // self.product.b.parts * across * self.col_bytes,
            )

    @device
    def put_tile(self, acc: Any, i: int, address: int, offset: int) -> None:
        """A thread has two neighbours in each of two rows, or the sums of one or two complex elements."""
        one, two = registers(1, self.number), registers(2, self.number)
        for j in unroll(2 // self.product.b.parts):
            if self.parts == 2:
                two[0], two[1] = self.product.element(acc, i, j)
                moves.store_shared(two, address, offset + j * self.col_bytes, self.forms[2])
            elif self.by_columns:
                for col in unroll(2):
                    one[0] = acc[i + 2 * j + col]
                    moves.store_shared(
                        one, address, offset + (j * BLOCK * self.row_bytes + col * self.col_bytes), self.forms[1]
                    )
            else:
                two[0], two[1] = acc[i + 2 * j], acc[i + 2 * j + 1]
                moves.store_shared(two, address, offset + j * BLOCK * self.row_bytes, self.forms[2])

    @device
    def finish(self, params: GatherParams, shared: int, tile: Tile, rank: int, split: int) -> None:
        """Every thread of the cluster calls this after `put`."""
        rows = min(int32(tile.stop - tile.row), int32(self.tile_m))
        cols = min(int32(params.n - tile.col), int32(self.tile_n))
        stop, length = cols if self.by_columns else rows, rows if self.by_columns else cols
        cuda.syncthreads()
        if self.slices > 1:
            self.add_slices(shared, stop)
            cuda.syncthreads()
        if self.reducer:
            self.reduce(params, shared, tile)
        else:
            self.share_and_write(params, shared, tile, (stop, length), rank, split)

    @device
    def reduce(self, params: GatherParams, shared: int, tile: Tile) -> None:
        """The warps take the strips of the tile in turn."""
        acc, one = registers(self.reducer.width // 2, self.number), registers(1, self.number)
        for strip in range(cuda.threadIdx.x >> 5, self.tile_m // STRIP_ROWS * self.reducer.sharers, self.threads >> 5):
            down, across = divide(int32(strip), int32(self.reducer.sharers))
            top, left = int32(down * STRIP_ROWS), int32(across * self.reducer.width)
            for i in unroll(self.reducer.width // 2):
                row, col = self.reducer.place(i)
                moves.load_shared(
                    one, shared, (top + row) * self.row_bytes + (left + col) * self.col_bytes, self.forms[1]
                )
                acc[i] = one[0]
            self.reducer.reduce(acc, params.epilogue, Tile(int32(tile.row + top), int32(tile.col + left), *tile[2:]))

    @device
    def share_and_write(self, params: GatherParams, shared: int, tile: Tile, lines: Any, rank: int, split: int) -> None:
        """`lines` is how many of them lie in the result, and their length there."""
        first, (stop, length) = int32(0), lines
        if self.clustered:  # noqa: SIM102  (it is folded)
            if split > 1:
                share = divide(int32(stop + split - 1), split)[0]
                first, stop = int32(rank * share), min(int32((rank + 1) * share), stop)
                clusters.arrive_all()
                clusters.wait_all()
                self.add_blocks(shared, first, stop, split)
                clusters.arrive_all()
                cuda.syncthreads()
        self.write(params, shared, tile, first, stop, length)
        if self.clustered:  # noqa: SIM102
            if split > 1:
                clusters.wait_all()  # a block must not exit while the others read it

    @device
    def add_slices(self, shared: int, lines: int) -> None:
        total, vector = registers(self.in_vector, self.number), registers(self.in_vector, self.number)
        address, end = int32(shared + cuda.threadIdx.x * VECTOR_BYTES), int32(shared + lines * self.pitch)
        while address < end:
            moves.load_shared(total, address, 0, self.forms[self.in_vector])
            for i in unroll(1, self.slices):
                moves.load_shared(vector, address, i * self.slice_bytes, self.forms[self.in_vector])
                for j in unroll(self.in_vector):
                    total[j] += vector[j]
            moves.store_shared(total, address, 0, self.forms[self.in_vector])
            address = int32(address + self.threads * VECTOR_BYTES)

    @device
    def add_blocks(self, shared: int, first: int, stop: int, split: int) -> None:
        total = registers(self.in_vector, self.number)
        address = int32(shared + first * self.pitch + cuda.threadIdx.x * VECTOR_BYTES)
        while address < int32(shared + stop * self.pitch):
            vectors = tuple(self.peer_vector(address, peer, split) for peer in unroll(LARGEST_CLUSTER))
            for j in unroll(self.in_vector):
                total[j] = vectors[0][j]
                for peer in unroll(1, LARGEST_CLUSTER):
                    total[j] += vectors[peer][j]
            moves.store_shared(total, address, 0, self.forms[self.in_vector])
            address = int32(address + self.threads * VECTOR_BYTES)

    @device
    def peer_vector(self, address: int, peer: int, split: int) -> Any:
        vector = registers(self.in_vector, self.number)
        for j in unroll(self.in_vector):
            vector[j] = 0
        clusters.load(vector, address, peer if peer < split else 0, peer < split, self.forms[self.in_vector])
        return tuple(vector[j] for j in unroll(self.in_vector))

    @device
    def write(self, params: GatherParams, shared: int, tile: Tile, first: int, stop: int, length: int) -> None:
        """Apply the epilogue to the lines from `first` up to `stop`, and store them."""
        state, out = registers(self.store.epilogue.state_words, uint32), params.out
        own, lane = divide(int32(cuda.threadIdx.x), int32(self.lanes))
        strides = (out.col_stride, out.row_stride) if self.by_columns else (out.row_stride, out.col_stride)
        start = matrix_start(out, tile.batch) + index(tile.row) * out.row_stride + index(tile.col) * out.col_stride
        place = int32(lane * self.width)
        self.store.epilogue.start(params.epilogue, state)
        while place < length:
            line = int32(first + own)
            at = start + index(line) * strides[0] + index(place) * strides[1]
            while line < stop:
                results = tuple(
                    self.results(params, shared, tile, line, i * self.at_once, int32(stop - line), place, state)
                    for i in unroll(self.in_flight)
                )
                for i in unroll(self.in_flight):
                    self.put_results(out, at, results[i], i * self.at_once < int32(stop - line))
                    at += self.at_once * strides[0]
                line = int32(line + self.in_flight * self.at_once)
            place = int32(place + self.lanes * self.width)
        self.store.epilogue.end(params.epilogue, state)

    @device
    def results(
        self, params: GatherParams, shared: int, tile: Tile, line: int, past: int, lines: int, place: int, state: Any
    ) -> Any:
        """The encoded elements at `place`, `past` lines after `line`. Only so many `lines` exist from that one on."""
        numbers, inside = registers(self.parts * self.width, self.number), past < lines
        address = int32(shared + line * self.pitch + place * self.itemsize)
        for i in unroll(self.parts * self.width):
            numbers[i] = 0  # left undefined, each would wait for the load before
        moves.load(numbers, index(address) + past * self.pitch, inside, "shared", self.forms[self.parts * self.width])
        line = int32(line + (past if inside else 0))
        return tuple(
            self.store.encoded(
                complex(numbers[0], numbers[1]) if self.parts == 2 else numbers[i],
                tile.batch,
                int32(tile.row + (place + i if self.by_columns else line)),
                int32(tile.col + (line if self.by_columns else place + i)),
                inside,
                params.epilogue,
                state,
            )
            for i in unroll(self.width)
        )

    @device
    def put_results(self, out: Strided, at: int, results: Any, inside: bool) -> None:
        if self.width == 2:
            word = registers(1, uint32)
            word[0] = results[0] | results[1] << 16
            moves.store(word, reinterpret(out.data, int64) + 2 * at, inside, "global", "b32")
        elif inside:
            out.data[at] = results[0]
