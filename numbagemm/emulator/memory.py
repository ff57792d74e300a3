"""The state spaces, and which of them an address falls in."""

from collections.abc import Iterator, Sequence

import numpy as np

from .clocks import PLAIN
from .layout import RANK_SHIFT
from .races import Ledger
from .threads import Block, Cluster, Threads

# Where each space lies among generic addresses. Global arrays have their host addresses, far below.
SHARED, LOCAL, PARAMETERS, DATA = (window << 56 for window in (1, 2, 3, 4))
SHARED_START = 1024  # as on the chips that reserve the first kilobyte of shared memory
GUARD_BYTES = 64  # the gap after each shared variable, where no access may land
PREVIOUS_GRID = "the previous grid"


class Region:
    """A range of memory: its address and its bytes."""

    def __init__(self, address: int, data: np.ndarray) -> None:
        self.address, self.data, self.size = address, data, len(data)
        self._words: dict[int, np.ndarray] = {}

    def words(self, size: int) -> np.ndarray:
        """A view whose element i is the `size` bytes that start at offset i."""
        if size not in self._words:
            self._words[size] = np.ndarray(len(self.data) - size + 1, f"V{size}", self.data, strides=(1,))
        return self._words[size]

    def admit(self, threads: Threads, writes: bool) -> None:
        if writes and not self.data.flags.writeable:
            raise threads.fault(f"a store to the read-only array at {self.address:#x}")
        if threads.block.cluster.grid.pdl and self.address < SHARED:
            clocks = threads.block.clocks
            if not clocks.known[threads.warps, PLAIN, clocks.agent(PREVIOUS_GRID)].all():
                raise threads.fault("global memory is touched before griddepcontrol.wait, while the previous grid runs")

    def read(self, threads: Threads, offsets: np.ndarray, size: int) -> np.ndarray:
        self.admit(threads, writes=False)
        return self.words(size)[offsets]

    def write(self, threads: Threads, offsets: np.ndarray, values: np.ndarray) -> None:
        self.admit(threads, writes=True)
        self.words(values.itemsize)[offsets] = values


def poison(size: int) -> np.ndarray:
    return np.full(size, 0xFF, np.uint8)


class Local(Region):
    """A block's local memory, with a frame for each thread."""

    def __init__(self, threads: int, size: int) -> None:
        super().__init__(LOCAL, poison(threads * size))
        self.size = size

    def read(self, threads: Threads, offsets: np.ndarray, size: int) -> np.ndarray:
        return self.words(size)[offsets + threads.ids * self.size]

    def write(self, threads: Threads, offsets: np.ndarray, values: np.ndarray) -> None:
        self.words(values.itemsize)[offsets + threads.ids * self.size] = values


class Shared(Region):
    def __init__(self, block: Block) -> None:
        grid = block.cluster.grid
        dynamic = grid.layout.dynamic_shared.address
        super().__init__(SHARED + (block.rank << RANK_SHIFT), poison(dynamic + grid.shared_bytes))
        self.block, self.ledger = block, Ledger(block, self.size)
        self.ledger.reserve(0, dynamic, "lies in no shared array")
        for variable in grid.layout.static_shared:
            self.ledger.free(variable.address, variable.address + variable.size)
        block.closing.append(self.ledger.close)

    def read(self, threads: Threads, offsets: np.ndarray, size: int) -> np.ndarray:
        self.ledger.read(threads, self.ledger.cells(offsets, size))
        return self.words(size)[offsets]

    def write(self, threads: Threads, offsets: np.ndarray, values: np.ndarray) -> None:
        words = self.words(values.itemsize)
        self.ledger.write(threads, self.ledger.cells(offsets, values.itemsize), words[offsets] != values)
        words[offsets] = values
        if len(lost := np.flatnonzero(words[offsets] != values)):
            place = f"shared address {offsets[lost[0]]:#x}"
            raise threads.fault(f"overwritten while in use: several threads store different values to {place}", lost[0])


class _Spaces:
    """All the memory that the threads of a cluster can address."""

    common: Sequence[Region]  # the regions that the whole grid shares: arrays, parameters and global variables
    shared: list[Shared]  # by the block's rank
    local: list[Local]  # by the block's rank


def attach(cluster: Cluster, common: Sequence[Region]) -> None:
    """Give a new cluster the grid's `common` regions, and each of its blocks fresh shared and local memory."""
    spaces = cluster.state(_Spaces)
    spaces.common = common
    spaces.shared = [Shared(block) for block in cluster.blocks]
    spaces.local = [Local(block.size, cluster.grid.layout.local_bytes) for block in cluster.blocks]


def shared_memory(block: Block) -> Shared:
    return block.cluster.state(_Spaces).shared[block.rank]


def locate(threads: Threads, space: str | None, address: int, size: int) -> tuple[Region, int]:
    """The region that holds the `size` bytes at `address`, and their offset in it. A fault blames the first thread."""
    block, generic = threads.block, space in (None, "param")
    spaces = block.cluster.state(_Spaces)
    window = address >> 56 << 56 if generic else 0
    candidates: list[tuple[Region, int]]
    if window == SHARED or (space or "").startswith("shared"):
        peers = block.cluster.blocks if space in (None, "shared::cluster") else [block]
        candidates = [(spaces.shared[peer.rank], address - window - (peer.rank << RANK_SHIFT)) for peer in peers]
    elif window == LOCAL or space == "local":
        candidates = [(spaces.local[block.rank], address - window)]
    else:
        candidates = [(region, address - region.address) for region in spaces.common]
    for region, offset in candidates:
        if 0 <= offset <= region.size - size:
            if isinstance(region, Shared) and not region.block.live:
                raise threads.fault(f"a signal or access to {region.block}, which has exited", 0)
            return region, offset
    region, offset = min(candidates, key=lambda candidate: max(-candidate[1], candidate[1] - candidate[0].size))
    raise threads.fault(
        f"out of bounds: {size} bytes at {space or 'generic'} address {address % 2**64:#x}, "
        f"which is offset {offset} from the nearest memory, of {region.size} bytes",
        0,
    )


def require_aligned(threads: Threads, addresses: np.ndarray | int, alignment: int) -> None:
    if np.count_nonzero(excess := addresses & (alignment - 1)):
        culprit = int(np.argmax(excess))
        address = np.ravel(addresses)[culprit]
        raise threads.fault(f"misaligned: address {address:#x} is not a multiple of {alignment}", culprit)


def places(
    threads: Threads, space: str | None, addresses: np.ndarray, size: int, alignment: int = 0
) -> Iterator[tuple[Threads, Region, np.ndarray]]:
    """The threads that access each region, and their offsets in it. `alignment` defaults to `size`."""
    require_aligned(threads, addresses, alignment or size)
    region, first = locate(threads, space, start := int(addresses[0]), size)
    offsets = addresses - (start - first)
    inside = offsets.view(np.uint64) <= region.size - size
    if (here := threads.where(inside)) is threads:
        yield threads, region, offsets
    elif here and (elsewhere := threads.where(~inside)):
        yield here, region, offsets[inside]
        yield from places(elsewhere, space, addresses[~inside], size, alignment)


def locate_shared(threads: Threads, space: str | None, address: int, size: int, alignment: int) -> tuple[Shared, int]:
    require_aligned(threads, address, alignment)
    region, offset = locate(threads, space, address, size)
    if not isinstance(region, Shared):
        raise threads.fault(f"out of bounds: address {address:#x} is not in shared memory")
    return region, offset


def in_blocks(address: int, ranks: int) -> list[int]:
    """A shared address as it is in each block whose rank is a set bit of `ranks`."""
    return [address % 2**RANK_SHIFT | rank << RANK_SHIFT for rank in range(16) if ranks >> rank & 1]


def swizzled(addresses: np.ndarray, width: int) -> np.ndarray:
    """The addresses after a swizzle of `width` 32, 64 or 128: bits 7 and up flip bits 4 and up. 16 means no swizzle."""
    return addresses ^ (addresses >> 7 & (width // 16 - 1)) << 4
