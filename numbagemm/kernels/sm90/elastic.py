"""Elastic tiles, whose width each launch sets.

A wgmma's width is part of its opcode. So the kernel has a mainloop for each width, and branches to the launch's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...epilogue.tma_store import Held
from ...isa import moves
from ...jit import device, registers, reinterpret, uint32
from ...tiles.pipeline import PipelineState
from .mainloop import Mainloop, WarpTile, Work


@dataclass(frozen=True)
class OneWidth:
    """Each width has registers of its own, which it then copies.

    If ptxas can merge those of two widths, it often makes each wgmma wait for the last.
    """

    loop: Mainloop

    @property
    def width(self) -> int:
        return self.loop.width

    @property
    def acc_type(self) -> Any:
        return self.loop.acc_type

    @device
    def multiply(self, acc: Any, shared: int, state: PipelineState, work: Work, held: Held, following: WarpTile) -> Any:
        own = registers(self.width // 2, self.acc_type)
        for i in range(self.width // 2):
            own[i] = reinterpret(moves.undefined(), self.acc_type)
        self.loop.finish((own,))  # nothing runs, but this keeps those writes before the first fence
        result = self.loop.multiply(own, shared, state, work, held, following)
        for i in range(self.width // 2):
            acc[i] = reinterpret(moves.copied(reinterpret(own[i], uint32)), self.acc_type)
        for i in range(self.width // 2, self.loop.b.extent // 2):
            acc[i] = reinterpret(moves.undefined(), self.acc_type)
        return result


@dataclass(frozen=True)
class EitherWidth:
    narrow: Any
    wide: Any

    @property
    def width(self) -> int:
        return int(self.wide.width)

    @property
    def acc_type(self) -> Any:
        return self.wide.acc_type

    @device
    def multiply(self, acc: Any, shared: int, state: PipelineState, work: Work, held: Held, following: WarpTile) -> Any:
        if work.width > self.narrow.width:
            return self.wide.multiply(acc, shared, state, work, held, following)
        return self.narrow.multiply(acc, shared, state, work, held, following)


def any_of(loops: Sequence[Mainloop]) -> OneWidth | EitherWidth:
    """From loops of rising width."""
    half = len(loops) // 2
    return EitherWidth(any_of(loops[:half]), any_of(loops[half:])) if half else OneWidth(loops[0])
