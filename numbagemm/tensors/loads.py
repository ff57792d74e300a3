"""Predicated loads from global memory, for the edges of an array."""

from dataclasses import dataclass

from ..isa import moves
from ..jit import device, registers, uint32


@dataclass(frozen=True)
class Load:
    form: str  # u8, u16 or b32

    @device
    def or_zero(self, address: int, wanted: bool) -> int:
        word = registers(1, uint32)
        word[0] = 0
        moves.load(word, address, wanted, "global", self.form)
        return word[0]


LOAD_16, LOAD_32 = Load("u16"), Load("b32")
