"""A product of float32 numbers that are too large for pieces runs on the float64 tensor cores, in the same launch."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from ...collective.tile_scheduler import Persistent
from ...core.chip import Chip
from ...core.dtypes import COMPLEX64
from ...core.launch import Launch, Pointer, Wrapper
from ...core.problem import Operand, Problem
from ...core.tracing import as_int32
from ...isa import barriers, clusters, moves
from ...jit import device, int32, int64, registers, reinterpret, uint32
from ...tiles.kinds import VECTOR_BYTES
from .builder import build, parameters
from .config import SlicedConfig
from .kernel import SlicedParams

# For real and for complex numbers, by the threads that they need. Each fits 168 registers, and 99 KiB.
CONFIGS = {
    256: (SlicedConfig(128, 64, 16, (4, 2, 1), 4), SlicedConfig(64, 32, 16, (4, 2, 1), 4)),
    128: (SlicedConfig(64, 64, 32, (2, 2, 1), 3), SlicedConfig(64, 32, 16, (4, 1, 1), 4)),
    64: (SlicedConfig(64, 32, 16, (2, 1, 1), 3), SlicedConfig(32, 32, 16, (2, 1, 1), 3)),
    32: (SlicedConfig(32, 32, 16, (1, 1, 1), 3), SlicedConfig(16, 32, 16, (1, 1, 1), 3)),
}
WIDEST = max(config.tile_n for pair in CONFIGS.values() for config in pair)


class FlagParams(NamedTuple):
    data: Any
    size: int


@dataclass(frozen=True)
class WithFallback(Wrapper):
    """Every block reads all the Flags of both operands, and so all take the same way."""

    fallback: Persistent
    pdl: bool

    @device
    def main(self, params: Any, originals: SlicedParams, a: FlagParams, b: FlagParams) -> None:
        if self.pdl:
            clusters.grid_dependency_wait()
        if not barriers.uniform(cuda.syncthreads_or(int32(self.raised(a, b)))):
            self.program.main(params)
        elif barriers.uniform(cuda.threadIdx.x) < self.fallback.threads:
            self.fallback.main(originals)

    @device
    def raised(self, a: FlagParams, b: FlagParams) -> bool:
        """Whether any of this thread's share of the flags is."""
        thread = int32(cuda.threadIdx.x)
        flags, at = self.past_vectors(a, thread) | self.past_vectors(b, thread), int32(thread * VECTOR_BYTES)
        while at < max(a.size, b.size):
            flags, at = uint32(flags | self.vector(a, at) | self.vector(b, at)), int32(at + self.threads * VECTOR_BYTES)
        return flags != 0

    @device
    def vector(self, flags: FlagParams, at: int) -> int:
        words = registers(4, uint32)
        words[0] = words[1] = words[2] = words[3] = 0
        moves.load(words, reinterpret(flags.data, int64) + at, at + VECTOR_BYTES <= flags.size, "global", "v4.b32")
        return uint32(words[0] | words[1] | words[2] | words[3])

    @device
    def past_vectors(self, flags: FlagParams, thread: int) -> int:
        at = int32((flags.size & -VECTOR_BYTES) + thread)
        return uint32(flags.data[at] if at < flags.size else np.uint8(0))


def with_fallback(launch: Launch, problem: Problem, chip: Chip) -> Launch:
    """`launch` multiplies the pieces of `problem`."""
    assert problem.pieces
    original, threads = _original(problem), max(count for count in CONFIGS if count <= launch.program.threads)
    fallback = build(original, CONFIGS[threads][problem.complex_as_real], on_hopper=False)
    flags = (
        FlagParams(Pointer(x.name, np.dtype(np.uint8), offset=x.offset), as_int32(x.size)) for x in problem.pieces.flags
    )
    return replace(
        launch,
        program=WithFallback(launch.program, Persistent(fallback, fallback.scheduler), launch.pdl),
        arguments=(*launch.arguments, parameters(fallback, original, chip, 1, False), *flags),
        shared_bytes=max(launch.shared_bytes, fallback.stages * fallback.stage_bytes, fallback.gather.size),
    )


def _original(problem: Problem) -> Problem:
    """The problem with its operands as they were before they became real, and pieces."""
    assert problem.pieces
    (a, b, k, _), (m, n) = problem.pieces, problem.out_shape
    a, b = (_as_complex(x) if problem.complex_as_real else x for x in (a, b))
    return replace(problem, a=a, b=b.transposed, m=m, n=n, k=k, complex_as_real=False, pieces=None)


def _as_complex(x: Operand) -> Operand:
    *batch, down, along = (stride // 2 for stride in (*x.batch_strides, x.row_stride, x.col_stride))
    return replace(x, dtype=COMPLEX64, batch_strides=tuple(batch), row_stride=down, col_stride=along, interleaved=False)
