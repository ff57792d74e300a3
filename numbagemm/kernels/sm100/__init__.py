"""The host's side of the Blackwell kernel: its Configs, what it serves, and its launch."""

import math
from dataclasses import dataclass, replace

from ...collective import group_scheduler, tma_mainloop
from ...collective.pipeline import BARRIER_BYTES
from ...collective.requirements import require
from ...collective.tma_operands import DEPTH_BYTES, OperandTile
from ...core.chip import SHARED_KIBIBYTES, Chip
from ...core.dtypes import INT8, PTX_BYTES, PTX_TYPES, SINGLES
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tensor_map import SWIZZLES
from ...epilogue.tma_store import STRIP_ROWS, TmaStore
from ...isa.descriptors import InstructionDescriptor
from .kernel import EPILOGUE_WARPS, Blackwell
from .pipelines import ADDRESS_BYTES, Accumulators, Stages

CAPABILITIES = (10, 0), (10, 3)
SHARED_BYTES = SHARED_KIBIBYTES[10, 0] * 1024
BLOCK_ROWS, SLAB_K, ACCUMULATORS = 128, DEPTH_BYTES // 2, 2
WIDEST_PART = 128  # of a strip that the epilogue holds at once


@dataclass(frozen=True)
class Config:
    tile_m: int  # 256 takes a pair of blocks, whose tensor cores work as one
    tile_n: int
    tile_k: int  # which counts pairs of 8-bit numbers
    stages: int
    persistent: bool = True  # else there is a block, or a pair, for each tile

    tag = "Config"

    def __post_init__(self) -> None:
        require(self, "tile_m", (128, 256), "128, or 256 for a pair of blocks")
        require(self, "tile_n", range(32, 257, 32), "a multiple of 32 up to 256")
        require(self, "tile_k", (64, 128), "64 or 128")
        room = SHARED_BYTES - EPILOGUE_WARPS * STRIP_ROWS * max(SWIZZLES) - _barrier_bytes(0)
        most = room // (self.stage_bytes + 2 * BARRIER_BYTES)
        require(self, "stages", range(1, most + 1), f"1 to {most}, which fit shared memory with this tile")

    @property
    def blocks(self) -> int:
        return self.tile_m // BLOCK_ROWS

    @property
    def stage_bytes(self) -> int:
        """In each block."""
        return (BLOCK_ROWS + self.tile_n // self.blocks) * DEPTH_BYTES * self.tile_k // SLAB_K


def _barrier_bytes(stages: int) -> int:
    return 2 * (stages + ACCUMULATORS) * BARRIER_BYTES + ADDRESS_BYTES


FORMS = (Config,)
CONFIGS = (
    Config(128, 256, 64, 4),
    Config(256, 256, 64, 6),
    Config(256, 128, 64, 8),
    Config(128, 128, 64, 6),
    Config(128, 64, 64, 8),
    Config(128, 256, 128, 2),
)


def refusal(problem: Problem, chip: Chip) -> str | None:
    if chip.runs_ptx and chip.capability not in CAPABILITIES:
        return f"it needs a Blackwell GPU with tensor memory (sm_100a or sm_103a), not {chip.arch}"
    if reason := tma_mainloop.refusal(problem, chip):
        return reason
    if problem.a.dtype in (INT8, *SINGLES):
        return f"it multiplies float16, bfloat16 and FP8, not {problem.a.dtype}"
    if problem.blocked:
        return "it takes scales for a tensor or for each row, and no block scales"
    return None


# An SM's 16-bit multiply-adds and bytes from L2 in each cycle. They are estimates, not fitted on a chip.
FMA_RATE, L2_RATE = 4096, 64


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    """The smallest of the Configs whose busiest SM finishes first."""
    problem = tma_mainloop.prepared(problem)[0].evened

    def waves(config: Config) -> int:
        tiles = problem.batch_count * -(-problem.m // config.tile_m) * -(-problem.n // config.tile_n)
        return -(-tiles // (chip.sm_count // config.blocks))

    def cycles(config: Config) -> float:
        """For each element of K."""
        return waves(config) * max(BLOCK_ROWS * config.tile_n / FMA_RATE, config.stage_bytes / config.tile_k / L2_RATE)

    best = min(CONFIGS, key=lambda config: (cycles(config), config.tile_m * config.tile_n))
    return best, f"of {len(CONFIGS)} Configs it should finish first, with up to {waves(best)} tile(s) for each SM"


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    problem, before = tma_mainloop.prepared(problem)
    batch, k, blocks, stages = problem.batch, problem.k, config.blocks, config.stages
    scheduler = group_scheduler.scheduler(problem, BLOCK_ROWS, config.tile_n, (blocks, 1))
    a, b = (
        OperandTile.of(operand, batch, length, k, extent, cores="tcgen05", paired=blocks > 1)
        for operand, length, extent in [
            (problem.a, problem.m, BLOCK_ROWS),
            (problem.b.transposed, problem.n, config.tile_n // blocks),
        ]
    )
    a_type, b_type = ((PTX_TYPES | PTX_BYTES)[dtype] for dtype in (problem.a.dtype, problem.b.dtype))
    instruction = InstructionDescriptor(config.tile_m, config.tile_n, a_type, b_type, a.k_major, b.k_major)

    spare = SHARED_BYTES - stages * config.stage_bytes - _barrier_bytes(stages)
    loads = problem.carry or problem.c or problem.epilogue.takes_place  # which need registers too
    widest = WIDEST_PART // 2 if loads else WIDEST_PART
    store = TmaStore.of(problem, math.gcd(config.tile_n, widest), spare // EPILOGUE_WARPS)
    barriers_at = stages * config.stage_bytes + EPILOGUE_WARPS * store.shared_bytes
    pipeline = Stages(stages, barriers_at, 1, blocks, config.stage_bytes)
    accumulators = Accumulators(ACCUMULATORS, pipeline.end, EPILOGUE_WARPS * blocks, blocks, config.tile_n)
    kernel = Blackwell(scheduler, a, b, pipeline, store, accumulators, instruction)
    return replace(tma_mainloop.launch(kernel, problem, chip, config.persistent, before), truncating=1)
