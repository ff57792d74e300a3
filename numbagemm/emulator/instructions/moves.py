"""Moves between registers and memory, atomics among them, and between kinds of address."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..clocks import no_news
from ..layout import RANK_SHIFT
from ..memory import LOCAL, SHARED, Region, Shared, places
from ..numbers import NUMBER, TYPES, flushed
from ..program import Instruction, Step, extended
from ..threads import Threads
from . import mbarriers
from .table import opcode

SPACE = "(.(?P<space>global|const|param|local|shared(::cta|::cluster)?))?"
ORDER = "(.(weak|volatile|relaxed|acquire|release|acq_rel))?(.(cta|cluster|gpu|sys))?"  # all accesses are in order here
CACHING = r"(.(nc|c[agsv]|lu|w[bt]|L[12]::\w+))*"


@opcode(f"mov.(?P<type>{NUMBER}|pred)")
def move(op: Instruction, type: str) -> Step:
    targets, sources = map(op.vector, op.operands)
    if len(targets) == len(sources) == 1:
        return lambda threads: threads.set(targets[0], "b64", threads.get(sources[0], "b64"))
    to, of = (f"b{8 * TYPES[type].itemsize // len(rows)}" for rows in (targets, sources))
    return lambda threads: scatter(threads, targets, to, gather(threads, sources, of))


def gather(threads: Threads, rows: list[int], type: str) -> np.ndarray:
    """The registers `rows` of each thread, packed end to end into one word."""
    values = np.stack([threads.get(row, type) for row in rows], axis=1)
    return values.view(f"V{values.itemsize * len(rows)}")[:, 0]


def scatter(threads: Threads, rows: list[int], type: str, words: np.ndarray) -> None:
    values = np.ascontiguousarray(words).view(TYPES[type])
    for i, row in enumerate(rows):
        threads.set(row, extended(type), values[i :: len(rows)])


@opcode(f"ld{ORDER}{SPACE}{CACHING}(.v[248])?.(?P<type>{NUMBER})")
def load(op: Instruction, space: str | None, type: str) -> Step:
    target, source = op.operands
    rows, address = op.vector(target), op.address(source, space)
    size = len(rows) * TYPES[type].itemsize

    def step(threads: Threads) -> None:
        for part, region, offsets in places(threads, space, address(threads), size):
            scatter(part, rows, type, region.read(part, offsets, size))

    return step


@opcode(f"st{ORDER}{SPACE}{CACHING}(.v[248])?.(?P<type>{NUMBER})")
def store(op: Instruction, space: str | None, type: str) -> Step:
    target, source = op.operands
    address, rows = op.address(target, space), op.vector(source)
    op.stores(size := len(rows) * TYPES[type].itemsize, space)

    def step(threads: Threads) -> None:
        for part, region, offsets in places(threads, space, address(threads), size):
            region.write(part, offsets, gather(part, rows, type))

    return step


@opcode("st.async(.weak)?.(?P<space>shared::cluster).mbarrier::complete_tx::bytes(.v[24])?.(?P<type>[bsuf](32|64))")
def store_in_peer(op: Instruction, space: str, type: str) -> Step:
    target, source, mbarrier = op.operands
    address, rows, signal = op.address(target, space), op.vector(source), op.address(mbarrier, space)
    op.stores(size := len(rows) * TYPES[type].itemsize, space)

    def start(threads: Threads, memory: Shared, offsets: np.ndarray, barrier_address: int) -> None:
        if mbarriers.find(threads, space, barrier_address).rank != memory.block.rank:
            raise threads.fault(f"a store to {memory.block} signals another block")
        values, cells = gather(threads, rows, type), memory.ledger.cells(offsets, size)
        memory.write(threads, offsets, values)
        memory.ledger.withhold(threads, cells)

        def land() -> None:
            barrier = mbarriers.find(threads, space, barrier_address)
            memory.ledger.landed(threads, cells, barrier.agent)
            barrier.signal(threads, bytes=-values.nbytes)

        threads.defer(land, signals=True)

    def step(threads: Threads) -> None:
        for some, (barrier_address,) in threads.by(signal(threads)):
            for part, memory, offsets in places(some, space, address(some), size):
                assert isinstance(memory, Shared)
                start(part, memory, offsets, barrier_address)

    return step


UPDATES: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "min": min,
    "max": max,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "exch": lambda old, new: new,
    "cas": lambda old, expected, new: new if old == expected else old,
}


@opcode(f"(?P<kind>atom|red){ORDER}{SPACE}.(?P<name>{'|'.join(UPDATES)})(.noftz)?.(?P<type>{NUMBER})")
def atomic(op: Instruction, kind: str, space: str | None, name: str, type: str) -> Step:
    operands: list[Any] = op.operands if kind == "atom" else ["_", *op.operands]
    result, target, *sources = operands
    d, address, rows = op.row(result), op.address(target, space), op.vector(sources)
    op.stores(size := TYPES[type].itemsize, space)

    def update(threads: Threads, region: Region, offsets: np.ndarray) -> None:
        region.read(threads, offsets, size)  # an atomic counts as a read, so it races with plain writes only
        region.admit(threads, writes=True)
        words, olds = region.words(size).view(TYPES[type]), []
        flush = flushed if type == "f32" and not isinstance(region, Shared) else lambda value: value
        for offset, *operands in zip(offsets, *(flush(threads.get(row, type)) for row in rows), strict=True):
            olds.append(words[offset])
            words[offset] = flush(UPDATES[name](flush(words[offset]), *operands))
        threads.set(d, type, olds)

    def step(threads: Threads) -> None:
        # Locks and flags are made of atomics, so atomics carry news from warp to warp.
        clocks, news = threads.block.clocks, threads.block.cluster.state(no_news)
        np.maximum(news, clocks.release(threads.warps), out=news)
        for place in places(threads, space, address(threads), size):
            update(*place)
        clocks.acquire(threads.warps, news)

    return step


@opcode(f"cvta(?P<to>.to)?{SPACE}.u64")
def convert_address(op: Instruction, to: str | None, space: str) -> Step:
    window = SHARED if space.startswith("shared") else LOCAL if space == "local" else 0
    return op.computes(lambda address: address - window if to else address + window, "u64", "u64")


@opcode("mapa(.shared::cluster)?.(?P<type>u32|u64)")
def map_to_peer(op: Instruction, type: str) -> Step:
    def mapped(address: np.ndarray, rank: np.ndarray) -> np.ndarray:
        return address ^ (address >> RANK_SHIFT & 0xFF ^ rank) << RANK_SHIFT

    return op.computes(mapped, type, type, "u32")
