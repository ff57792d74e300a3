"""A direct store of 8-bit results in whole sectors. Stored one by one, each byte would cost L2 as much as a sector."""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from ..isa import moves
from ..jit import device, int32, int64, registers, reinterpret, uint32, unroll
from ..tensors.indexing import Tile
from ..tensors.packing import Packer
from ..tensors.strided import Strided, matrix_start
from ..tiles.kinds import ALL_LANES, QUAD
from .direct_store import DirectStore

LOW_HALVES, HIGH_HALVES = 0x5410, 0x7632  # of two words, for `permute`


@dataclass(frozen=True)
class ByteStore(DirectStore):
    """The lanes of a row exchange QUAD runs at once.

    For a result whose rows are made of aligned vectors, and a layout with a multiple of QUAD runs in a row.
    """

    packer: Packer

    @device
    def store(self, acc: Any, out: Strided, tile: Tile, last_col: int, arguments: Any, state: Any) -> None:
        for run in unroll(0, self.layout.runs, QUAD):
            self.store_quad(acc, run, out, tile, last_col, arguments, state)

    @device
    def store_quad(
        self, acc: Any, run: int, out: Strided, tile: Tile, last_col: int, arguments: Any, state: Any
    ) -> None:
        x = tuple(self.step(acc, run + i, tile, last_col, arguments, state).values for i in unroll(QUAD))
        lane, words = cuda.threadIdx.x & QUAD - 1, registers(2, uint32)
        words[0], words[1] = transposed(self.packer.pack_bytes(x[0] + x[1]), self.packer.pack_bytes(x[2] + x[3]), lane)
        row, col = self.layout.place(run)
        row, col = int32(tile.row + row), int32(tile.col + col + 6 * lane)  # from the lane's run to its block
        address = reinterpret(out.data, int64) + matrix_start(out, tile.batch) + row * out.row_stride + col
        moves.store(words, address, (row < tile.stop) & (col <= last_col), "global", "v2.b32")


@device
def transposed(first: int, second: int, lane: int) -> tuple[int, int]:
    """The four lanes of a row have four halves of a word each. Lane `i` gets half `i` of them all."""
    got = uint32(cuda.shfl_xor_sync(ALL_LANES, int32(first if lane & 2 else second), 2))
    low, high = (got, second) if lane & 2 else (first, got)
    own = moves.permute(low, high, HIGH_HALVES if lane & 1 else LOW_HALVES)
    theirs = moves.permute(low, high, LOW_HALVES if lane & 1 else HIGH_HALVES)
    got = uint32(cuda.shfl_xor_sync(ALL_LANES, int32(theirs), 1))
    even, odd = (got, own) if lane & 1 else (own, got)
    return moves.permute(even, odd, LOW_HALVES), moves.permute(even, odd, HIGH_HALVES)
