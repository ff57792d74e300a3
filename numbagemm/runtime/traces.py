"""The traces of one function of sizes, joined in a tree that host code replays.

Two traces are the same up to a guard that only one of them passes, and there the tree branches. A size that
is pinned has a chain of guards, one for each value that it has had.
"""

import array
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..core.tracing import EQUAL, GUARD, LARGEST, TRACING, Size, Trace, Untraceable
from . import host_code
from .formats import FIELDS, LEAF

Sizes = tuple[tuple[int, ...], ...]
MOST_INSTRUCTIONS = 2**16  # of a tree, past which it starts afresh


class Record:
    """Bytes that hold integers, of which some may be traced."""

    def __init__(self) -> None:
        self.data = bytearray()
        self.gaps: list[tuple[int, int, Size]] = []  # the size and offset of each traced integer

    def grow(self, size: int) -> int:
        """Add so many bytes of zeros, and give their offset."""
        self.data += bytes(size)
        return len(self.data) - size

    def put(self, at: int, *values: Any, size: int = 8) -> None:
        for value in values:
            if type(value) is Size:
                self.gaps.append((size, at, value))
            else:
                self.data[at : at + size] = int(value).to_bytes(size, "little", signed=True)
            at += size

    def append(self, *values: Any) -> int:
        self.put(at := self.grow(8 * len(values)), *values)
        return at


class Tree(NamedTuple):
    """The host code reads the first three fields. A tree is never changed, but for its registers."""

    code: bytes = b""
    registers: bytearray = bytearray()  # float64s: the sizes, and then constants and results
    leaves: tuple[tuple[Any, bytes], ...] = ()
    constants: dict[Any, int] = {}  # noqa: RUF012  (the register of each)


class Traces:
    """A function of sizes, which runs in Python only for sizes that take a new path through it.

    The function gives a value that holds no Size; and a Record, or for `Estimates` a number. If it finds fault with
    the sizes, the value is None.
    """

    def __init__(self, function: Callable[[Any], tuple[Any, Any]]) -> None:
        self._function, self._replay = function, host_code.functions().replay
        self.cell = [Tree()]  # which stays the same object as the tree grows

    def __call__(self, sizes: Sizes) -> tuple[Any, Any]:
        if found := self._replay(self.cell, sizes):
            return found
        self._learn(sizes)
        return self._replay(self.cell, sizes) or (None, None)

    def _learn(self, sizes: Sizes) -> None:
        trace = Trace([int(size) for part in sizes for size in part])
        if any(abs(size.value) > LARGEST for size in trace.inputs):
            return
        inputs, token = iter(trace.inputs), TRACING.set(True)
        try:
            value, result = self._function(tuple(tuple(itertools.islice(inputs, len(part))) for part in sizes))
        except (Untraceable, ValueError, TypeError, RuntimeError):
            if trace.overflowed:
                return
            value, result = None, Record()
        finally:
            TRACING.reset(token)
        tree = self.cell[0]
        grown = len(tree.code) < MOST_INSTRUCTIONS * FIELDS * 4 and _grafted(tree, trace, value, result)
        self.cell[0] = grown or _grafted(Tree(), trace, value, result) or tree


class Estimates:
    """Several Traces of functions that give numbers, replayed in one call."""

    def __init__(self, traces: Sequence[Traces]) -> None:
        self._traces, self._cells = traces, tuple(each.cell for each in traces)
        self._replay = host_code.functions().estimates

    def __call__(self, sizes: Sizes) -> list[float]:
        if (found := self._replay(self._cells, sizes)) is None:
            for each in self._traces:
                each(sizes)
            if (found := self._replay(self._cells, sizes)) is None:
                raise Untraceable
        return found


def _grafted(tree: Tree, trace: Trace, value: Any, result: Any) -> Tree | None:
    """The tree with a branch for this trace, or None if the trace leaves the tree at no guard."""
    code, registers, constants = array.array("i", tree.code), array.array("d", tree.registers), dict(tree.constants)
    places = {size.number: size.number for size in trace.inputs}
    registers.extend([0.0] * (len(places) - len(registers)))

    def new_register(start: float = 0) -> int:
        registers.append(start)
        return len(registers) - 1

    def register(operand: Any) -> int:
        if type(operand) is int:
            return places[operand]
        if operand not in constants:
            constants[operand] = new_register(*operand)
        return constants[operand]

    at = 0
    for operation, outcome, operands in trace.steps:
        fields = [*map(register, operands), 0, 0][:3]
        while operation == EQUAL and _pins_another_value(code, at, fields):
            at = _other_branch(code, at + FIELDS)
        if at == len(code):
            if operation == GUARD:
                code.extend([GUARD, 0, fields[0], 0, outcome])
            else:
                places[outcome] = new_register()
                code.extend([operation, places[outcome], *fields])
        elif code[at] != operation or code[at + 2] != fields[0]:
            return None
        elif operation != GUARD:
            if code[at + 3 : at + 5].tolist() != fields[1:]:
                return None
            places[outcome] = code[at + 1]
        elif code[at + 4] != outcome:
            at = _other_branch(code, at)
            continue
        at += FIELDS
    if at < len(code):
        return tree if code[at] == LEAF else None  # which another thread has added

    record = result if isinstance(result, Record) else Record()
    number = register((-1,) if record is result else result.number if type(result) is Size else (result,))
    code.extend([LEAF, len(tree.leaves), number, 0, len(record.gaps)])
    for size, offset, traced in record.gaps:
        code.extend([size, offset, places[traced.number], 0, 0])
    return Tree(code.tobytes(), bytearray(registers), (*tree.leaves, (value, bytes(record.data))), constants)


def _pins_another_value(code: Any, at: int, fields: list[int]) -> bool:
    """Whether the code there pins the register that a comparison with these fields would, but to another constant."""
    if at == len(code) or code[at] != EQUAL or code[at + 2] != fields[0] or code[at + 3] == fields[1]:
        return False
    operation, _, operand, _, outcome = code[at + FIELDS : at + 2 * FIELDS]
    return bool(operation == GUARD and operand == code[at + 1] and outcome)


def _other_branch(code: Any, guard: int) -> int:
    """Where sizes that fail the guard go on. If none has yet, that is the end of the code."""
    code[guard + 1] = code[guard + 1] or len(code)
    return int(code[guard + 1])
