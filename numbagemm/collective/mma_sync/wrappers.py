"""What decides how often a kernel that is built from `tiles` runs in a block. Each `frame` is its Frame."""

from dataclasses import dataclass
from typing import Any

from numba import cuda

from ...core.launch import Wrapper
from ...isa import moves
from ...jit import device, int32, registers
from .params import MmaParams, Stash


@dataclass(frozen=True)
class Guarded(Wrapper):
    """Wraps a program whose grid may have room for more tiles than there are."""

    frame: Any

    @property
    def threads(self) -> int:
        return int(self.frame.threads * self.frame.config.tiles_in_block)

    @device
    def main(self, params: MmaParams) -> None:
        if self.frame.scheduler.exists(params.tiling, self.frame.cluster_tile(params)):
            self.program.main(params)


class OneTile(Wrapper):
    """Runs a program on the tile that `Persistent` gives it."""

    @device
    def compute(self, params: MmaParams, handle: Any) -> None:
        self.program.main(MmaParams(*params[:-2], handle, params.stash))


@dataclass(frozen=True)
class GateFirst(Wrapper):
    """Runs a program twice on one tile: with the gate, which a launch passes as the `stash`, and then with `b`."""

    frame: Any

    @device
    def main(self, params: MmaParams) -> None:
        words, turn = registers(self.frame.config.acc._kind.words, self.frame.config.acc._kind.word), int32(0)
        words[moves.opaque(0)] = 0  # which puts them in local memory, as the mainloop needs the registers
        while turn < 2:
            b, scales = (params.b, params.block_scales[1]) if turn else (params.stash, params.block_scales[2])
            others = params.out, params.n, params.k, params.tiling, params.epilogue
            self.program.main(MmaParams(params.a, b, *others, (params.block_scales[0], scales), (), Stash(words, turn)))
            cuda.syncthreads()
            turn = moves.opaque(turn + 1)
