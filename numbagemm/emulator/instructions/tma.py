"""The Tensor Memory Accelerator's tiled copies, and the tensor maps that they follow."""

import functools
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..clocks import PLAIN
from ..faults import Fault
from ..memory import Shared, in_blocks, locate, locate_shared, require_aligned, swizzled
from ..numbers import to_tf32
from ..program import Instruction, Step
from ..threads import Deferred, Threads
from . import mbarriers
from .table import opcode

UNIT = 16  # bytes that move as one
MAP_SIZE, MAP_ALIGNMENT, MOST_AXES = 128, 64, 5
# The driver's layout of a tensor map is undocumented, so the emulator has its own.
_LAYOUT, _MAGIC = struct.Struct("<4sBBH?Q5Q5Q5H21x"), b"TMAP"


def tensor_map(
    address: int,
    itemsize: int,
    shape: Sequence[int],
    strides: Sequence[int],
    box: Sequence[int],
    swizzle: int,
    tf32: bool = False,
) -> bytes:
    """Encode a tensor map, as cuTensorMapEncodeTiled does.

    The fastest axis is first and has no stride. `swizzle` is 0, or the bytes in a row of the box.
    """
    rules = {
        "1 to 5 axes": 1 <= len(shape) == len(box) == len(strides) + 1 <= MOST_AXES,
        "extents from 1 to 2**32": all(1 <= extent <= 2**32 for extent in shape),
        "a box of 1 to 256 along each axis": all(1 <= extent <= 256 for extent in box),
        "strides from 0 to 2**40": all(0 <= stride < 2**40 for stride in strides),
        "a start, strides and a box width in whole 16-byte units": not any(
            size % UNIT for size in (address, *strides, box[0] * itemsize)
        ),
        "a box as wide as its swizzle": not swizzle or swizzle == box[0] * itemsize in (32, 64, 128),
    }
    if broken := [rule for rule, holds in rules.items() if not holds]:
        raise Fault(f"a tensor map needs {broken[0]}: {address=:#x}, {shape=}, {strides=}, {box=}, {swizzle=}")
    axes = (value for values in (shape, (itemsize, *strides), box) for value in (*values, 0, 0, 0, 0)[:MOST_AXES])
    return _LAYOUT.pack(_MAGIC, len(shape), itemsize, swizzle, tf32, address, *axes)


def with_address(encoded: bytes, address: int) -> bytes:
    """The tensor map for another address, as cuTensorMapReplaceAddress makes it."""
    if address % UNIT:
        raise Fault(f"a tensor map needs a start in whole 16-byte units: {address=:#x}")
    fields = _LAYOUT.unpack(encoded)
    return _LAYOUT.pack(*fields[:5], address, *fields[6:])


class Box(NamedTuple):
    """The box that one instruction copies. Its shape is in NumPy's order, and counts bytes along the last axis."""

    shape: tuple[int, ...]
    swizzle: int
    inside: tuple[slice, ...]  # the part of the box that lies in the tensor
    tensor: np.ndarray  # a view of the part `inside`, in global memory
    tf32: bool

    def units(self, threads: Threads, space: str, address: int) -> tuple[Shared, np.ndarray]:
        """The shared memory that holds the box, and the offset there of each of its 16-byte units."""
        memory, offset = locate_shared(threads, space, address, math.prod(self.shape), 128)
        return memory, swizzled(offset + np.arange(0, math.prod(self.shape), UNIT), self.swizzle or UNIT)


def _box(op: Instruction, operand: list[Any], rank: int, stores: bool) -> Callable[[Threads], Box]:
    """A function that gives one thread's Box, from the operand `[map, {coordinates}]`."""
    pointer, rows = op.address(operand, None), op.vector(operand[1])

    def box(thread: Threads) -> Box:
        require_aligned(thread, pointer(thread), MAP_ALIGNMENT)
        region, offset = locate(thread, None, pointer(thread).item(), MAP_SIZE)
        magic, axes, itemsize, swizzle, tf32, address, *fields = _LAYOUT.unpack_from(region.data.data, offset)
        if (magic, axes) != (_MAGIC, rank):
            raise thread.fault(f"the address is not that of a tensor map with {rank} axes")
        extents, strides, sizes = np.array(fields).reshape(3, MOST_AXES)[:, :rank]
        corner = np.array([thread.get(row, "s32").item() for row in rows])
        for values in extents, sizes, corner:
            values[0] *= itemsize
        strides[0] = 1
        if corner[0] % UNIT or (stores and corner.min() < 0):
            raise thread.fault(f"misaligned: a box starts {corner[0]} bytes into a row, or is stored at {corner[1:]}")
        if stores:  # an H100 stores whole 16-byte units, even past the end of a row
            extents[0] += -extents[0] % UNIT

        low = corner.clip(0, extents)
        shape = (corner + sizes).clip(0, extents) - low
        tensor = np.empty(shape[::-1], np.uint8)
        if tensor.size:
            region, offset = locate(thread, "global", address + int(low @ strides), int((shape - 1) @ strides) + 1)
            region.admit(thread, stores)
            tensor = np.ndarray(tensor.shape, np.uint8, region.data, offset, strides[::-1].tolist())
        inside = [slice(start, start + length) for start, length in zip(abs(low - corner), shape, strict=True)]
        return Box(tuple(sizes[::-1].tolist()), swizzle, tuple(inside[::-1]), tensor, tf32)

    return box


@opcode(
    """cp.async.bulk.tensor.(?P<rank>[1-5])d(.cta_group::2)?.(?P<space>shared::(cluster|cta)).global(.tile)?
    .mbarrier::complete_tx::bytes((?P<multicast>.multicast::cluster)|.cta_group::2)?(.L2::cache_hint)?"""
)
def load(op: Instruction, rank: str, space: str, multicast: str | None) -> Step:
    target, source, mbarrier, *rest = op.operands
    to, box_of, signal = op.address(target, space), _box(op, source, int(rank), False), op.address(mbarrier, space)
    blocks = op.reader(rest[0], "b16") if multicast else None
    group = 2 if "cta_group::2" in op.opcode else 1
    if multicast and group > 1:
        raise ValueError(op.opcode)

    def start(thread: Threads, box: Box, address: int, barrier_address: int) -> None:
        memory, units = box.units(thread, space, address)
        if mbarriers.find(thread, space, barrier_address).rank // group != memory.block.rank // group:
            raise thread.fault(f"a copy to {memory.block} signals another block, and not its peer with cta_group::2")
        memory.ledger.write_async(thread, cells := memory.ledger.cells(units, UNIT).ravel())

        def land() -> None:
            barrier, data = mbarriers.find(thread, space, barrier_address), np.zeros(box.shape, np.uint8)
            data[box.inside] = box.tensor
            data = to_tf32(data.view(np.uint32), "rn").view(np.uint8) if box.tf32 else data
            memory.words(UNIT)[units] = data.reshape(-1).view(f"V{UNIT}")
            memory.ledger.landed(thread, cells, barrier.agent)
            barrier.signal(thread, bytes=-data.size)

        thread.defer(land, signals=True)

    def step(threads: Threads) -> None:
        for thread in threads.split(1):
            box, addresses = box_of(thread), (to(thread).item(), signal(thread).item())
            if blocks is None:
                start(thread, box, *addresses)
                continue
            for theirs in zip(*(in_blocks(address, blocks(thread).item()) for address in addresses), strict=True):
                start(thread, box, *theirs)

    return step


class Stores(dict[int, tuple[int, list[tuple[int, Deferred]]]]):
    """The TMA stores of each thread that has made any: their agent, and each store with its stamp."""


@opcode("cp.async.bulk.tensor.(?P<rank>[1-5])d.global.shared::cta(.tile)?.bulk_group(.L2::cache_hint)?")
def store(op: Instruction, rank: str) -> Step:
    box_of, source = _box(op, op.operands[0], int(rank), True), op.address(op.operands[1], "shared")

    def step(threads: Threads) -> None:
        block = threads.block
        for thread in threads.split(1):
            agent = block.clocks.agent(f"a TMA store by {thread}")
            memory, units = (box := box_of(thread)).units(thread, "shared", source(thread).item())
            # The ledger lets nothing change these bytes before the wait, so they may as well be read now.
            memory.ledger.read_async(thread, memory.ledger.cells(units, UNIT).ravel(), agent)
            data = memory.words(UNIT)[units].view(np.uint8).reshape(box.shape)[box.inside]
            work = thread.defer(functools.partial(np.copyto, box.tensor, data), signals=False)
            block.state(Stores).setdefault(thread.mask, (agent, []))[1].append((block.clocks.now[agent], work))

    return step


@opcode("cp.async.bulk.commit_group")
def commit(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        for mask, (agent, _) in threads.block.state(Stores).items():
            if mask & threads.mask:
                threads.block.clocks.commit(agent)

    return step


@opcode("cp.async.bulk.wait_group(?P<reads_only>.read)?")
def wait(op: Instruction, reads_only: str | None) -> Step:
    pending = int(op.operands[0], 0)

    def step(threads: Threads) -> None:
        block = threads.block
        for mask, (agent, stores) in block.state(Stores).items():
            if mask & threads.mask:
                block.clocks.acquire(block.threads(mask).warps, news := block.clocks.groups_done(agent, pending))
                while not reads_only and stores and stores[0][0] < news[PLAIN, agent]:
                    block.cluster.finish(stores.pop(0)[1])

    return step
