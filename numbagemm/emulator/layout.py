"""Where a kernel keeps its values: the rows of its register file, and the addresses of its variables."""

from collections.abc import Hashable
from dataclasses import dataclass, field

from .syntax import Statement

WARP, WARPGROUP = 32, 128
POISON = 2**64 - 1  # these bits are NaN in every float type, and an address in no array
RANK_SHIFT = 24  # a shared address has its block's rank from this bit up


@dataclass(eq=False)
class Register:
    """A register, known by its identity. Its name is not enough, as braces and inlined functions make scopes."""

    is_predicate: bool = False


@dataclass(eq=False)
class Variable:
    space: str
    address: int
    size: int


@dataclass
class Layout:
    """The rows of a kernel's register file, and the places of its variables.

    Literals, special registers and the addresses of variables have rows too, so every operand is read alike.
    """

    rows: dict[Hashable, int] = field(default_factory=dict)
    initial: list[int] = field(default_factory=list)  # the first value of each row
    specials: dict[str, int] = field(default_factory=dict)  # the row of each special register
    shared_rows: list[int] = field(default_factory=list)  # the rows that hold the address of a shared variable
    parameters: list[Variable] = field(default_factory=list)
    data: bytearray = field(default_factory=bytearray)  # the kernel's global and constant variables
    static_shared: list[Variable] = field(default_factory=list)
    dynamic_shared: Variable = field(default_factory=lambda: Variable("shared", 0, 0))
    carry: Register = field(default_factory=Register)
    local_bytes: int = 0
    fewest_threads: int = 1
    most_threads: int = 1024
    narrowest_store: int = 16  # in bytes, to shared memory; races are looked for in cells of this size
    statements: dict[int, Statement] = field(default_factory=dict)  # the last statement on each line, for reports

    def row(self, meaning: Register | Variable | int | str) -> int:
        if meaning not in self.rows:
            self.rows[meaning] = row = len(self.rows)
            value = meaning.address if isinstance(meaning, Variable) else meaning
            self.initial.append(value if isinstance(value, int) else POISON)
            if isinstance(meaning, str):
                self.specials[meaning] = row
            elif isinstance(meaning, Variable) and meaning.space == "shared":
                self.shared_rows.append(row)
        return self.rows[meaning]
