"""PTX text as a tree of statements, with no meaning attached."""

import json
import re
import textwrap
from typing import Any, NamedTuple

from .faults import Fault

_IGNORED = re.compile(r"//.*|/\*(?s:.*?)\*/|\.section\b[^{]*\{[^}]*\}")
_TOKEN = re.compile(
    r"""[{}]
      | [\w$]+:(?!:)                                     # a label
      | \.(?:version|target|address_size|file|loc)\b.*   # directives that end with the line
      | (?:\.\w+\s+)*\.(?:entry|func)\b[^;{]*(?=\{)      # the head of a definition
      | [^\s;][^;]*""",
    re.VERBOSE,
)
_BRACKETS = str.maketrans("{(})", "[[]]")


class Statement(NamedTuple):
    text: str
    line: int
    origin: str  # the source file and line, if the PTX names them

    def __str__(self) -> str:
        origin = self.origin and f" ({self.origin})"
        return f"PTX line {self.line}{origin}, `{textwrap.shorten(self.text, 120, placeholder=' ...')}`"


Body = list["Statement | Body"]
"""The statements and nested bodies between two braces."""


def parse(ptx: str) -> Body:
    files = dict(re.findall(r'\.file\s+(\d+)\s+"([^"]*)"', ptx))
    text = _IGNORED.sub(lambda match: "\n" * match[0].count("\n"), ptx)
    nesting: list[Body] = [[]]
    line, position, origin = 1, 0, ""
    for match in _TOKEN.finditer(text):
        line, position = line + text.count("\n", position, match.start()), match.start()
        match words := match[0].split():
            case ["{"]:
                nesting.append([])
                nesting[-2].append(nesting[-1])
            case ["}"] if len(nesting) > 1:
                nesting.pop()
            case [".loc", file, source_line, *_]:
                origin = f"{files[file]}:{source_line}" if file in files and source_line != "0" else ""
            case [".version" | ".target" | ".address_size" | ".file" | ".pragma", *_]:
                pass
            case _:
                nesting[-1].append(Statement(" ".join(words), line, origin))
    return nesting[0]


def split(statement: Statement) -> tuple[str, str, list[Any]]:
    """An instruction's guard, opcode and operands. An operand is a string, or a list if it is in brackets."""
    if match := re.fullmatch(r"(?:@(\S+) )?([\w.:]+) ?(.*)", statement.text):
        guard, opcode, operands = match.groups("")
        quoted = re.sub(r"[^][,]+", r'"\g<0>"', operands.replace(" ", "").translate(_BRACKETS))
        try:
            return guard, opcode, json.loads(f"[{quoted}]")
        except ValueError:
            pass
    raise Fault(f"the emulator cannot read {statement}")
