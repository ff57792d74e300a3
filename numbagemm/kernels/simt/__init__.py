"""The host's side of the plain kernel: its Configs, how it shares out the work, and its launch."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ...collective import split_k
from ...collective.group_scheduler import GroupScheduler
from ...collective.requirements import sums_fit_int32
from ...core import dtypes
from ...core.chip import Chip
from ...core.launch import Launch
from ...core.problem import Operand, Problem
from ...epilogue.fusion import Epilogue
from ...jit import int32, int64
from ...tensors.codecs import codec
from ...tensors.strided import strided
from ...tensors.terms import block_scales, factor
from .kernel import Block, Loader, Simt, SimtParams

MAX_BLOCKS = 2**31 - 1
LONGEST_NARROW = 2**30  # of any size or offset that is counted in int32
RESIDENT_THREADS = {4: 768, 8: 512, 16: 256}  # that an SM has registers for, by the bytes of a sum


@dataclass(frozen=True)
class Config:
    tile: int = 64  # rows and columns of the result that a block computes

    tag = "Config"

    def __post_init__(self) -> None:
        if self.tile not in (16, 32, 64):
            raise ValueError(f"tile={self.tile!r} is not one of simt's; use 16, 32 or 64")


FORMS = (Config,)
CONFIGS = (Config(), Config(32), Config(16))

# An SM's cycles, fitted on an H100 in float32: for each step and each tile of a block while others hide its waits;
# for those waits; and for a second launch.
COSTS = {
    Block(64, 256): (1160, 1100),
    Block(32, 256): (690, 780),
    Block(32, 64): (190, 300),
    Block(16, 256): (580, 620),
    Block(16, 64): (150, 190),
}
STEP_LATENCY, TILE_LATENCY, SPLIT_COST = 510, 3800, 4800
CACHED_BYTES = 2**25  # of inputs, past which a step waits for memory and not for L2
WORKSPACE_COST = 5000  # a share of what any scratch memory costs the host


class Sharing(NamedTuple):
    cycles: float  # of the busiest SM
    block: Block
    parts: int  # of K


def refusal(problem: Problem, chip: Chip) -> str | None:
    return None


def choose(problem: Problem, chip: Chip) -> tuple[Config, str]:
    _, block, parts = fastest(problem, chip)
    reason = "it takes any type and stride, and this tile should finish first"
    return Config(block.tile), reason + f", with K in {parts} parts" * (parts > 1)


def fastest(problem: Problem, chip: Chip, tile: int | None = None) -> Sharing:
    ways = (
        Sharing(_cycles(problem, block, parts, chip), block, parts)
        for block in COSTS
        if tile in (None, block.tile)
        for parts in (1, _parts(problem, block, chip))
    )
    return min(ways, key=lambda way: way.cycles)


def _cycles(problem: Problem, block: Block, parts: int, chip: Chip) -> float:
    blocks, steps = -(-_tiles(problem.evened, block) * parts // chip.sm_count), -(-problem.k // (parts * block.depth))
    number = _acc_type(problem)
    step, tile = (cost * number.itemsize / 4 * (1.5 if number.kind == "c" else 1) for cost in COSTS[block])
    latency = STEP_LATENCY * (2 if problem.batch_count * _input_bytes(problem) > CACHED_BYTES else 1)
    waves = -(-blocks // _resident(problem, block))
    return (
        max(blocks * (steps * step + tile), waves * steps * latency)
        + TILE_LATENCY
        + (SPLIT_COST + WORKSPACE_COST) * (parts > 1)
    )


def _input_bytes(problem: Problem) -> int:
    """Of one product of the stack."""
    return problem.k * (problem.m * problem.a.dtype.itemsize + problem.n * problem.b.dtype.itemsize)


def _resident(problem: Problem, block: Block) -> int:
    return RESIDENT_THREADS[_acc_type(problem).itemsize] // block.threads


def _tiles(problem: Problem, block: Block) -> int:
    return problem.batch_count * -(-problem.m // block.tile) * -(-problem.n // block.tile)


def _parts(problem: Problem, block: Block, chip: Chip) -> int:
    """Of K: enough to fill the chip once, if their sums take no more memory than the inputs."""
    floats = _acc_type(problem) == problem.accumulator and problem.accumulator.kind in "fc"
    if not floats or problem.offsets or problem.blocked or not chip.runs_ptx:
        return 1
    places = chip.sm_count * _resident(problem, block)
    room = _input_bytes(problem) // max(problem.m * problem.n * problem.accumulator.itemsize, 1)
    return split_k.count(problem, min(places // max(_tiles(problem, block), 1), room), block.depth)


def _acc_type(problem: Problem) -> dtypes.DType:
    """Short integers are summed exactly and real numbers as such, whatever the epilogue then makes of them."""
    short = all(dtypes.is_whole(x.dtype) and x.dtype.itemsize <= 2 for x in (problem.a, problem.b))
    if not short or dtypes.is_whole(problem.accumulator) or problem.blocked:
        real = "c" not in (problem.a.dtype.kind, problem.b.dtype.kind)
        return dtypes.real(problem.accumulator) if real else problem.accumulator
    return dtypes.INT32 if sums_fit_int32(problem) else dtypes.INT64


def _integer(problem: Problem, tiles: int) -> Any:
    def reach(x: Operand, rows: int, cols: int) -> int:
        axes = zip((*problem.batch, rows, cols), (*x.batch_strides, x.row_stride, x.col_stride), strict=True)
        return sum(extent * max(abs(stride), 1) for extent, stride in axes)

    m, n, k = problem.m, problem.n, problem.k
    longest = max(tiles, reach(problem.a, m, k), reach(problem.b, k, n), reach(problem.out, m, n))
    return int32 if longest <= LONGEST_NARROW else int64


def launch(problem: Problem, config: Config, chip: Chip) -> Launch:
    _, block, parts = fastest(problem, chip, config.tile)
    if parts == 1:
        return _launch(problem, block, chip, 0)
    depth = split_k.depth(problem, parts, block.depth)
    partial = split_k.partial_products(problem, parts, depth)
    return split_k.summed(_launch(partial, block, chip, depth), problem, parts, chip)


def _launch(problem: Problem, block: Block, chip: Chip, part_depth: int) -> Launch:
    a, b, epilogue = problem.a, problem.b, Epilogue.of(problem, width=1, uses_ptx=False)
    number, groups = _acc_type(problem), GroupScheduler(block.tile, block.tile, 1, 1) if problem.offsets else None
    tiling: Any = groups.tiling(problem, chip.sm_count) if groups else ()
    tiles = int(tiling.cluster_tiles) if groups else _tiles(problem, block)
    integer = _integer(problem, tiles)
    program = Simt(
        block,
        integer,
        len(problem.batch),
        Loader(block, codec(a.dtype), number, factor(problem.scale_a, number, blocked=True)),
        Loader(block, codec(b.dtype), number, factor(problem.scale_b, number, blocked=True)),
        a.dtype.kind == b.dtype.kind == "b",
        epilogue,
        codec(problem.out.dtype),
        groups,
    )
    arrays = strided(a), strided(b.transposed), strided(problem.out)
    m, n, k, *batch = map(integer, (problem.m, problem.n, problem.k, *problem.batch))
    params = SimtParams(
        *arrays,
        tuple(batch),
        m,
        n,
        k,
        integer(part_depth),
        integer(tiles),
        epilogue.arguments(problem),
        block_scales(problem),
        tiling,
    )
    return Launch(program, (params,), blocks=min(tiles, MAX_BLOCKS), resident=_resident(problem, block))
