"""The base of a Program that runs another."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Wrapper:
    program: Any

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def threads(self) -> int:
        return int(self.program.threads)
