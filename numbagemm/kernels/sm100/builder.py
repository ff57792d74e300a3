"""Puts the Blackwell kernel together from its parts, for a lowered Problem and a Config."""

import math

from ...collective.group_scheduler import scheduler_for
from ...collective.pieces import k_granule, promotion_interval
from ...collective.tma_operands import OperandTile, tile_of_b
from ...core.dtypes import FLOAT32, PTX_BYTES, PTX_TYPES
from ...core.problem import Problem
from ...epilogue.tma_store import store_for
from ...isa.descriptors import InstructionDescriptor
from ...tiles.pipeline import BARRIER_BYTES
from .config import BLOCK_ROWS, SPACE, BlackwellConfig
from .kernel import ACCUMULATORS, EPILOGUE_WARPS, WIDEST_PART, Blackwell
from .pipelines import Accumulators, Stages
from .promotion import PARTIAL_SUMS, PiecesPromotion

OPERAND_TYPES = PTX_TYPES | PTX_BYTES | {FLOAT32: "tf32"}


def build(problem: Problem, config: BlackwellConfig) -> Blackwell:
    blocks, stages, tile_n = config.blocks, config.stages, config.tile_n
    a = OperandTile.of(problem.a, problem, problem.m, BLOCK_ROWS, cores="tcgen05", paired=blocks > 1)
    b = tile_of_b(problem, tile_n // blocks, cores="tcgen05", paired=blocks > 1)
    scheduler = scheduler_for(problem, BLOCK_ROWS, b.span * blocks, (blocks, 1), k_granule(problem), config.tile_k)
    a_type, b_type = OPERAND_TYPES[problem.a.dtype], OPERAND_TYPES[problem.b.dtype]
    instruction = InstructionDescriptor(config.tile_m, tile_n, a_type, b_type, a.k_major, b.k_major)

    spare = SPACE - stages * (config.stage_bytes + 2 * BARRIER_BYTES)
    # These need registers too.
    crowded = problem.carry or problem.c or problem.epilogue.takes_place or problem.gate or problem.reduction
    width = math.gcd(b.span if problem.gate else tile_n, WIDEST_PART // 2 if crowded else WIDEST_PART)
    width = tile_n if problem.pieces else width
    store = store_for(problem, width, spare // EPILOGUE_WARPS)
    barriers_at = stages * config.stage_bytes + EPILOGUE_WARPS * store.shared_bytes
    pipeline = Stages(stages, barriers_at, 1, blocks, config.stage_bytes)
    count = PARTIAL_SUMS if problem.pieces else ACCUMULATORS
    accumulators = Accumulators(count, pipeline.end, EPILOGUE_WARPS * blocks, blocks, tile_n)

    parts = scheduler, a, b, pipeline, store, accumulators, instruction
    return PiecesPromotion(*parts, promotion_interval(problem)) if problem.pieces else Blackwell(*parts)
