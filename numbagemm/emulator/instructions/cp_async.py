"""Copies from global to shared memory that each thread starts and waits for.

The bytes move when a copy starts, and the ledger then withholds them until its wait.
"""

import numpy as np

from ..memory import Shared, places, require_aligned, shared_memory
from ..program import Instruction, Step
from ..races import Cells
from ..threads import Block, Threads
from .table import opcode


class _Copies:
    def __init__(self) -> None:
        self.committed = np.zeros(1024, np.int64)  # the number of groups that each thread has committed
        self.pending: list[tuple[Threads, Cells, np.ndarray]] = []  # each copy, with the group of each of its threads


def _fetched(threads: Threads, addresses: np.ndarray, lengths: np.ndarray, size: int) -> np.ndarray:
    """The `size` bytes that each thread of the block copies, of which all but the first `lengths` are 0.

    If any are read, all must be in bounds, as compute-sanitizer demands.
    """
    if np.count_nonzero(excess := lengths > size):
        raise threads.fault(f"a copy of {size} bytes is told to read {lengths.max()}", int(np.argmax(excess)))
    require_aligned(threads, addresses, size)
    data = np.zeros((threads.block.size, size), np.uint8)
    for length in set(lengths.tolist()) - {0}:
        chosen = lengths == length
        for part, region, offsets in places(threads.where(chosen) or threads, "global", addresses[chosen], size, 1):
            data[part.at, :length] = region.read(part, offsets, length).view(np.uint8).reshape(-1, length)
    return data.view(f"V{size}")[:, 0]


@opcode("cp.async.c[ag].(?P<space>shared(::cta)?).global(.L2::(64|128|256)B)?")
def start(op: Instruction, space: str) -> Step:
    """Start a copy. A fourth operand is the number of bytes to read, or a predicate that is true to read none."""
    target, source, whole, *rest = op.operands
    to, of, size = op.address(target, space), op.address(source, "global"), int(whole, 0)
    (limit,) = rest or [whole]
    ignoring = getattr(op.scope.get(limit), "is_predicate", False)
    given = op.reader(limit, "pred" if ignoring else "u32")
    op.stores(size, space)

    def step(threads: Threads) -> None:
        lengths = np.where(given(threads), 0, size) if ignoring else given(threads)
        data, copies = _fetched(threads, of(threads), lengths, size), threads.block.state(_Copies)
        for part, region, offsets in places(threads, space, to(threads), size):
            assert isinstance(region, Shared)
            region.write(part, offsets, data[part.at])
            region.ledger.withhold(part, cells := region.ledger.cells(offsets, size))
            copies.pending.append((part, cells, copies.committed[part.ids]))

    return step


@opcode("cp.async.commit_group")
def commit(op: Instruction) -> Step:
    def step(threads: Threads) -> None:
        threads.block.state(_Copies).committed[threads.at] += 1

    return step


def _land(block: Block, waiting: Threads, pending: int) -> None:
    copies, limits = block.state(_Copies), np.zeros(block.size, np.int64)
    limits[waiting.at] = copies.committed[waiting.at] - pending
    earlier, copies.pending = copies.pending, []
    for threads, cells, groups in earlier:
        done = groups < limits[threads.at]
        if landed := threads.where(done):
            shared_memory(block).ledger.deliver(landed, cells[..., done])
        if rest := threads.where(~done):
            copies.pending.append((rest, cells[..., ~done], groups[~done]))


@opcode("cp.async.wait_(group|(?P<everything>all))")
def wait(op: Instruction, everything: str | None) -> Step:
    committing, pending = commit(op), 0 if everything else int(op.operands[0], 0)

    def step(threads: Threads) -> None:
        if everything:
            committing(threads)
        _land(threads.block, threads, pending)

    return step
