"""Turns PTX text into a Program: names get their meanings, calls are inlined, and instructions are decoded."""

import itertools
import math
import re
from collections import ChainMap
from typing import Any

from . import syntax
from .faults import Fault
from .instructions import accumulators, decode
from .layout import Register, Variable
from .memory import DATA, GUARD_BYTES, LOCAL, PARAMETERS, SHARED_START
from .numbers import TYPES, literal
from .program import Instruction, Label, Program
from .syntax import Body, Statement

Scope = ChainMap[str, Any]

_HEAD = re.compile(
    r"\.(?P<kind>entry|func) (?:\((?P<results>.*?)\) ?)?(?P<name>[\w$]+) ?(?:\((?P<parameters>.*?)\))?(?P<bounds>.*)"
)
_VARIABLE = re.compile(
    r"""(?:\.(?P<linkage>extern|visible|weak|common)\ )? \.(?P<space>shared|local|global|const|param)\s
        (?:\.align\ (?P<align>\d+)\ )? \.(?P<type>[busf]\d+)\ (?:\.ptr\ (?:\.\w+\ )*\d+\ )?
        (?P<name>[\w$%]+) (?:\[(?P<count>\d*)\])? (?:\ ?=\ ?\{?(?P<values>[^}]*)\}?)?""",
    re.VERBOSE,
)


def load(ptx: str) -> Program:
    """The one kernel in `ptx`. Raises if any instruction in it is unknown, whether or not it would run."""
    program = _Loader(syntax.parse(ptx)).program
    for instruction in program.instructions:
        decode(instruction)
    accumulators.watch(program)
    # An inlined routine is all on one line, and ends with its access.
    program.statements = {each.statement.line: each.statement for each in program.instructions}

    starts = {0, len(program.instructions)}
    for index, instruction in enumerate(program.instructions):
        if instruction.steers:
            starts.add(index + 1)
        if instruction.together:
            starts.add(index)
        if instruction.target is not None:
            starts.add(instruction.target)
    program.runs = {start: program.instructions[start:end] for start, end in itertools.pairwise(sorted(starts))}
    return program


def _aligned(address: int, alignment: int) -> int:
    return -(-address // alignment) * alignment


class _Loader:
    def __init__(self, module: Body) -> None:
        self.program = program = Program()
        self.globals: Scope = ChainMap()
        self.functions: dict[str, tuple[re.Match[str], Body]] = {}
        self.ends = {"shared": SHARED_START, "local": 0, "argument": PARAMETERS, "global": DATA}
        self.dynamic_alignment = 16
        for statement, following in itertools.pairwise([*module, None]):
            if not isinstance(statement, Statement):
                continue
            if not (head := _HEAD.search(statement.text)):
                self.declare(statement, self.globals)
            elif isinstance(following, list):
                self.functions[head["name"]] = head, following

        entries = [name for name, (head, _) in self.functions.items() if head["kind"] == "entry"]
        if len(entries) != 1:
            raise Fault(f"the emulator takes PTX with one kernel, and this has {len(entries)}")
        head, body = self.functions.pop(entries[0])
        scope = self.globals.new_child()
        program.parameters = [self.place(match, scope, "argument") for match in _variables(head["parameters"])]
        for kind, extents in re.findall(r"\.(max|req)ntid ([\d, ]+)", head["bounds"]):
            program.most_threads = math.prod(map(int, extents.split(",")))
            program.fewest_threads = program.most_threads if kind == "req" else 1
        self.expand([*body, Statement("ret", 0, "")], scope)
        program.dynamic_shared.address = _aligned(self.ends["shared"], self.dynamic_alignment)
        program.local_bytes = _aligned(self.ends["local"], 16)

    def expand(self, body: Body, outer: Scope) -> None:
        scope, instructions = outer.new_child(), self.program.instructions
        for statement in body:
            if isinstance(statement, list):
                self.expand(statement, scope)
            elif statement.text.endswith(":"):
                scope[statement.text[:-1]] = Label(len(instructions))
            elif statement.text.startswith("."):
                self.declare(statement, scope)
            else:
                instruction = Instruction(self.program, scope, statement, *syntax.split(statement))
                if not self.inline(instruction):
                    instructions.append(instruction)

    def inline(self, call: Instruction) -> bool:
        """Inline an unguarded, non-recursive call of a function that the module defines. Returns False for all else."""
        name = next((operand for operand in call.operands if isinstance(operand, str)), None)
        if not call.opcode.startswith("call") or call.guard or name not in self.functions:
            return False
        head, body = self.functions.pop(name)
        formal = [match["name"] for match in _variables(head["results"]) + _variables(head["parameters"])]
        actual = [call.scope[each] for operand in call.operands if isinstance(operand, list) for each in operand]
        end = Label()
        self.expand(body, self.globals.new_child(dict(zip(formal, actual, strict=True), ret=end)))
        end.target, self.functions[name] = len(self.program.instructions), (head, body)
        return True

    def declare(self, statement: Statement, scope: Scope) -> None:
        if registers := re.fullmatch(r"\.reg ?\.(pred|[busf](?:8|16|32|64|16x2)) (.*)", statement.text):
            for name, count in re.findall(r"([\w$%]+)(?:<(\d+)>)?", registers[2]):
                names = [f"{name}{i}" for i in range(int(count))] if count else [name]
                scope.update({each: Register(is_predicate=registers[1] == "pred") for each in names})
        elif match := _VARIABLE.fullmatch(statement.text):
            self.place(match, scope, match["space"])
        else:
            raise Fault(f"the emulator does not know the declaration at {statement}")

    def place(self, match: re.Match[str], scope: Scope, space: str) -> Variable:
        program, itemsize = self.program, TYPES[match["type"]].itemsize
        size, alignment = itemsize * int(match["count"] or 1), int(match["align"] or itemsize)
        if (match["linkage"], space) == ("extern", "shared"):
            self.dynamic_alignment = max(self.dynamic_alignment, alignment)
            scope[match["name"]] = program.dynamic_shared
            return program.dynamic_shared

        home = {"const": "global", "param": "local"}.get(space, space)  # a call's parameters are each thread's own
        address = _aligned(self.ends[home], max(alignment, 16) if home == "shared" else alignment)
        self.ends[home] = address + size + (GUARD_BYTES if home == "shared" else 0)
        scope[match["name"]] = variable = Variable(home, address + (LOCAL if space == "param" else 0), size)
        if home == "shared":
            program.static_shared.append(variable)
        elif home == "global":
            values = [literal(value.strip(), match["type"]) for value in (match["values"] or "0").split(",")]
            contents = b"".join(value.to_bytes(8, "little")[:itemsize] for value in values)
            program.data += bytes(address - DATA - len(program.data)) + contents.ljust(size, b"\0")
        return variable


def _variables(declarations: str | None) -> list[re.Match[str]]:
    return list(_VARIABLE.finditer(declarations or ""))
