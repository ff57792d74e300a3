"""A kernel that is ready to run, and the instructions that make it up."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from .layout import WARP, Layout, Register
from .numbers import TYPES, literal
from .syntax import Statement
from .threads import Threads

Step = Callable[[Threads], None]
Reader = Callable[[Threads], np.ndarray]

_SPECIAL = re.compile(
    r"%(n?(tid|ctaid)\.[xyz]|laneid|lanemask_lt|dynamic_smem_size|cluster_n?ctarank|n?clusterid\.[xyz])"
)


@dataclass(eq=False)
class Label:
    target: int = 0


class Pending(NamedTuple):
    """The rule for registers that are written asynchronously."""

    done_before: Reader  # gives each warp's time before which it has waited for all such writes
    complaint: str


@dataclass
class Program(Layout):
    """A kernel's Layout, with its decoded instructions."""

    instructions: list[Instruction] = field(default_factory=list)
    runs: dict[int, list[Instruction]] = field(default_factory=dict)  # straight lines of code, by their start


@dataclass(eq=False)
class Instruction:
    """One PTX instruction.

    The semantics of its opcode decode the operands with these methods, and return its `step`.
    """

    program: Program
    scope: Mapping[str, Any]
    statement: Statement
    guard: str
    opcode: str
    operands: list[Any]
    step: Step = field(init=False)
    rows: list[int] = field(default_factory=list)  # the rows of all the operands, in the order decoded
    accumulates: list[int] = field(default_factory=list)  # the rows that the instruction writes asynchronously
    pending: Pending = field(init=False)  # the rule for `accumulates`, set only if there are such rows
    steers: bool = False  # whether some threads may not go straight on
    target: int | None = None  # the index of the instruction that threads may jump to
    together: int = 0  # threads reach the instruction by whole warps or warpgroups, of this size
    members: int | None = None  # the row of the member mask, which names the lanes that must come together

    def row(self, operand: str) -> int:
        if operand in self.scope:
            meaning = self.scope[operand]
        elif operand == "_" or _SPECIAL.fullmatch(operand):
            meaning = Register() if operand == "_" else operand
        else:
            meaning = WARP if operand == "WARP_SZ" else literal(operand, self.opcode.rpartition(".")[2])
        self.rows.append(self.program.row(meaning))
        return self.rows[-1]

    def vector(self, operand: str | list[str]) -> list[int]:
        """The rows of `{a, b}` or `a|b`, or of a lone operand."""
        return [self.row(part) for part in (operand.split("|") if isinstance(operand, str) else operand)]

    def exactly(self, count: int, operand: list[str]) -> list[int]:
        """The rows of a vector that must have this many."""
        if len(rows := self.vector(operand)) != count:
            raise ValueError(operand)
        return rows

    def reader(self, operand: str, type: str) -> Reader:
        row = self.row(operand.removeprefix("!"))
        if operand.startswith("!"):
            return lambda threads: ~threads.get(row, "pred")
        return lambda threads: threads.get(row, type)

    def address(self, operand: list[str], space: str | None) -> Reader:
        base, _, offset = operand[0].partition("+")
        row, displacement = self.row(base), np.array(int(offset or "0", 0))
        type = "s32" if space and space.startswith(("shared", "local", "tensor")) else "s64"
        return lambda threads: threads.get(row, type) + displacement

    def computes(self, function: Callable[..., np.ndarray], result: str, *sources: str) -> Step:
        """The step that sets the first operand to `function` of the others. `result` and `sources` are types."""
        d, *rows = map(self.row, self.operands)
        match list(zip(rows, sources, strict=True)):  # spelt out, as these run more often than all else
            case [(a, a_type)]:
                return lambda t: t.set(d, result, function(t.get(a, a_type)))
            case [(a, a_type), (b, b_type)]:
                return lambda t: t.set(d, result, function(t.get(a, a_type), t.get(b, b_type)))
            case [(a, a_type), (b, b_type), (c, c_type)]:
                return lambda t: t.set(d, result, function(t.get(a, a_type), t.get(b, b_type), t.get(c, c_type)))
            case typed:
                return lambda t: t.set(d, result, function(*[t.get(row, type) for row, type in typed]))

    def by_whole(self, size: int, action: Step) -> Step:
        """The step of an `.aligned` instruction, which calls `action` for each warp or warpgroup."""

        def step(threads: Threads) -> None:
            threads.require_whole(size)
            for part in threads.split(size):
                action(part)

        self.together = size
        return step

    def stores(self, size: int, space: str | None) -> None:
        if not space or space.startswith("shared"):
            self.program.narrowest_store = min(self.program.narrowest_store, size)


@functools.cache
def extended(type: str) -> str:
    """The type to write a result as, where its register may be wider than it."""
    return {"i": "s64", "u": "u64"}.get(TYPES[type].kind, type)
