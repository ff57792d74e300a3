"""Turns the routines of a module in `ptx/` into device functions that are inlined into callers.

A routine is a PTX `.func` with `.reg` parameters. Two additions make it a template:

- `.const name` is a parameter fixed at compile time, spelt `${name}` in the body.
- `.reg .f32 name<>` is an array of `registers`, changed in place. `name` lists them all.
  Declared with no type, the array takes registers of any type.
"""

import inspect
import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np

from ..jit.bridge.assembly import Operand, assembly
from ..jit.bridge.calls import DeviceFunction

_PACKAGE = Path(__file__).parents[1]
# The wheel holds the modules inside the package, and a checkout beside it.
PTX_DIRECTORY = _PACKAGE / "ptx" if (_PACKAGE / "ptx").is_dir() else _PACKAGE.parent / "ptx"

_ROUTINE = re.compile(
    r"""(?P<comment>(?:^//.*\n)*)
        ^\.func \s+ (?:\((?P<results>[^)]*)\))? \s* (?P<name>\w+) \((?P<parameters>[^)]*)\) \s*
        ^\{ (?P<body>(?s:.*?)) ^\}""",
    re.MULTILINE | re.VERBOSE,
)
_OPERAND = re.compile(r"(?:\.const|\.reg(?=\s+\w+<>)|\.reg\s+\.([bsuf])(16|32|64))\s+(\w+)(<>)?")
# An identifier that is no part of an opcode, a special register or a `${constant}`.
_IDENTIFIER = re.compile(r"(?<![\w.%])(?<!::)(?<!\$\{)[A-Za-z_]\w*(?![\w.])")


@dataclass(frozen=True)
class Routine:
    name: str
    comment: str
    results: tuple[Operand, ...]
    parameters: tuple[Operand, ...]
    body: str

    def render(self, spelling: Mapping[str, str]) -> str:
        """The body with each operand replaced, in braces that keep its labels and registers local."""
        renamed = _IDENTIFIER.sub(lambda match: f"${{{match[0]}}}" if match[0] in spelling else match[0], self.body)
        return f"{{ {string.Template(renamed).substitute(spelling)} }}"

    def link(self) -> DeviceFunction:
        def python(*_: Any, **__: Any) -> None:
            raise NotImplementedError(f"{self.name} is PTX: call it from a compiled kernel")

        python.__name__, python.__doc__ = self.name, self.comment
        vars(python)["__signature__"] = inspect.Signature(
            [inspect.Parameter(p.name, inspect.Parameter.POSITIONAL_OR_KEYWORD) for p in self.parameters]
        )
        return assembly(python, self.results, self.parameters, self.render)


def parse(source: str) -> list[Routine]:
    routines = [
        Routine(
            match["name"],
            " ".join(match["comment"].replace("//", " ").split()),
            _operands(match["results"] or ""),
            _operands(match["parameters"]),
            " ".join(re.sub("//.*", "", match["body"]).split()),
        )
        for match in _ROUTINE.finditer(source)
    ]
    if len(routines) != len(re.findall(r"^\s*\.func\b", source, re.MULTILINE)):
        raise ValueError("a routine is malformed: `.func` and its two braces must each start a line")
    return routines


def _operands(declarations: str) -> tuple[Operand, ...]:
    operands = []
    for declaration in filter(None, map(str.strip, declarations.split(","))):
        if not (match := _OPERAND.fullmatch(declaration)):
            raise ValueError(f"cannot read {declaration!r}: write `.reg .type name` or `.const name`")
        kind, bits, name, array = match.groups()
        dtype = np.dtype(f"{dict(b='u', s='i').get(kind, kind)}{int(bits) // 8}") if kind else None
        operands.append(Operand(name, dtype, bool(array)))
    return tuple(operands)


def link(name: str) -> Any:
    """`ptx/<name>.ptx` as a Python module of device functions."""
    module = ModuleType(f"ptx.{name}")
    for routine in parse((PTX_DIRECTORY / f"{name}.ptx").read_text(encoding="utf-8")):
        setattr(module, routine.name, routine.link())
    return module
