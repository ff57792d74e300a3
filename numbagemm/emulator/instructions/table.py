"""Which semantics each opcode has."""

import functools
import re
from collections.abc import Callable
from typing import TypeVar

from ..faults import Fault
from ..program import Instruction, Step
from ..threads import Threads

Semantics = TypeVar("Semantics", bound=Callable[..., Step])

_TABLE: list[tuple[re.Pattern[str], Callable[..., Step]]] = []


def opcode(pattern: str) -> Callable[[Semantics], Semantics]:
    """Give a function the opcodes that match `pattern` whole, so that no modifier is ignored unseen.

    The pattern is a regular expression in which a dot is a dot and spaces are ignored. The function
    takes the Instruction and the pattern's named groups, and returns the step.
    """

    def register(semantics: Semantics) -> Semantics:
        _TABLE.append((re.compile(pattern.replace(".", r"\."), re.VERBOSE), semantics))
        return semantics

    return register


@functools.cache
def _semantics(name: str) -> Callable[[Instruction], Step] | None:
    for pattern, semantics in _TABLE:
        if match := pattern.fullmatch(name):
            return functools.partial(semantics, **match.groupdict())
    return None


def decode(instruction: Instruction) -> None:
    if not (semantics := _semantics(instruction.opcode)):
        raise Fault(f"the emulator does not know the instruction at {instruction.statement}")
    try:
        step = semantics(instruction)
        guard = instruction.reader(instruction.guard, "pred") if instruction.guard else None
    except (ValueError, KeyError, TypeError):
        raise Fault(f"the emulator does not know this form of the instruction at {instruction.statement}") from None

    def guarded(threads: Threads) -> None:
        if guard and (chosen := threads.where(guard(threads))):
            step(chosen)

    instruction.step = guarded if guard else step
