"""`kernel="simt"`, on CUDA cores: its Configs, their cost, and its launch. `kernel.py` is the kernel."""

import functools
from dataclasses import dataclass, replace
from typing import Any

from ...collective.conditional import masked
from ...collective.group_scheduler import scheduler_for
from ...collective.interface import Grid, Kernel, Needs, OperandNeeds, Reduces
from ...collective.requirements import summed_as, tiling_refusal
from ...core import dtypes
from ...core.chip import Chip
from ...core.cost import Estimate, byte_time, slowdown
from ...core.launch import Launch
from ...core.problem import Operand, Problem
from ...core.tracing import least, most, typed, where
from ...epilogue.fusion import Epilogue
from ...epilogue.reductions.reducer import Reducer
from ...jit import int32, int64
from ...tensors.codecs import codec
from ...tensors.strided import strided
from ...tensors.terms import block_factors, block_scales
from ...tiles.kinds import BLOCK
from ...tiles.strips import STRIP_ROWS
from .kernel import Block, Simt, SimtParams, TileLoader
from .reducing import reducing
from .sgemm_config import COMPLEX_CONFIGS, REAL_CONFIGS, SgemmConfig

MAX_BLOCKS = 2**31 - 1
WIDEST_STRIP = 32  # of a product that is reduced, which gives each warp of the largest block one
LONGEST_NARROW = 2**30  # of any size or offset that is counted in int32
RESIDENT_THREADS = {4: 768, 8: 512, 16: 256}  # that an SM has registers for, by the bytes of an accumulator

# An SM's nanoseconds for each step and each tile of a block, while others hide its waits. Fitted on an H100 in float32.
COSTS = {
    Block(64, 256): (661, 627),
    Block(32, 256): (393, 444),
    Block(32, 64): (108, 171),
    Block(16, 256): (330, 353),
    Block(16, 64): (85.5, 108),
}
COMPLEX = {64: 1.7, 32: 1.7, 16: 1.2}  # a factor on those, beyond that of the wider numbers, for each tile
STEP_LATENCY, LAUNCH = 291, 2165  # of a step's waits, and of the launch with its first and last ones
COMPLEX128_LATENCY = 2300  # of a step, wherever the inputs lie
MEMORY = 1.2  # a factor on the time of memory, which loads of single elements do not saturate
CACHED_BYTES = 2**25  # of inputs, past which a step waits for memory and not for L2


@dataclass(frozen=True)
class Config:
    tile: int = 64  # the rows and columns of the result that a block computes

    tag = "Config"

    def __post_init__(self) -> None:
        if self.tile not in (16, 32, 64):
            raise ValueError(f"tile={self.tile!r} is not one of simt's; use 16, 32 or 64")

    def blocks(self, problem: Problem, chip: Chip) -> list[Block]:
        """The sizes of block, of which a launch takes the fastest. Parts of K that fit at once take the largest."""
        largest, *smaller = (block for block in COSTS if block.tile == self.tile)
        tiles = problem.tiles(self.tile, self.tile)
        fit = problem.k_parts > 1 and tiles <= chip.sm_count * _resident(problem, largest)
        return [largest] if fit else [largest, *smaller]

    def misfit(self, problem: Problem, chip: Chip) -> None:
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        """The reduction of a split K is built on PTX, and takes partial products of the accumulators' own type."""
        floats = problem.accumulator.kind in "fc" and summed_as(problem) == problem.accumulator
        splits = floats and chip.runs_ptx and not problem.blocked
        operands = OperandNeeds(tensor_cores=False, stores="any")
        needs = Needs(operands, "if faster" if splits else "never")
        if not (problem.symmetric or problem.reduction) or tiling_refusal(problem, chip):
            return needs
        slots, sharers = self.grid(problem, chip).slots[0], -(-self.tile // WIDEST_STRIP)
        warps = slots // chip.sm_count * sharers * self.tile // STRIP_ROWS
        return needs._replace(triangles=True, reduces=Reduces(self.tile, self.tile, sharers, slots, warps))

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        slots = tuple(chip.sm_count * _resident(problem, block) for block in self.blocks(problem, chip))
        return Grid(problem.tiles(self.tile, self.tile), slots, one_order=not problem.is_complex)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        fastest = functools.reduce(least, [_estimate(problem, x, chip).nanoseconds for x in self.blocks(problem, chip)])
        return Estimate(fastest, lambda: _estimate(problem, self._block(problem, chip), chip).explain())

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        return _launch(problem, self._block(problem, chip), chip)

    def _block(self, problem: Problem, chip: Chip) -> Block:
        return min(self.blocks(problem, chip), key=lambda block: _estimate(problem, block, chip).nanoseconds)


def _estimate(problem: Problem, block: Block, chip: Chip) -> Estimate:
    tiles, steps = problem.tiles(block.tile, block.tile), -(-problem.mean_k // (problem.k_parts * block.depth))
    number, blocks = summed_as(problem), -(-tiles // chip.sm_count)  # on the busiest SM
    factor = number.itemsize / 4 * (COMPLEX[block.tile] if number.kind == "c" else 1) * slowdown(chip, "single")
    step, tile = (cost * factor for cost in COSTS[block])
    if number in dtypes.DOUBLES:  # which most chips multiply far slower than they load
        step = max(step, block.tile**2 * block.depth * (4 if number.kind == "c" else 1) / chip.rates.double)
    in_l2 = problem.batch_count // problem.k_parts * problem.input_bytes <= CACHED_BYTES
    waves = -(-blocks // _resident(problem, block))
    latency = COMPLEX128_LATENCY if number == dtypes.COMPLEX128 else STEP_LATENCY * where(in_l2, 1, 2)
    working, waiting = blocks * (steps * step + tile), waves * steps * latency
    memory = MEMORY * byte_time(chip) * problem.moved_bytes

    def explain() -> tuple[str, str]:
        times = {"the launch": LAUNCH, "the SMs": working, "latency": waiting, "memory": memory}
        return max(times, key=times.__getitem__), f"{tiles} tile(s) in {waves} wave(s)"

    return Estimate(LAUNCH + most(most(working, waiting), memory), explain)


def _resident(problem: Problem, block: Block) -> int:
    return RESIDENT_THREADS[summed_as(problem).itemsize] // block.threads


def _integer(problem: Problem, tiles: int) -> Any:
    """The type in which the kernel counts sizes and offsets."""

    def reach(x: Operand, rows: int, cols: int) -> int:
        axes = zip((*problem.batch, rows, cols), (*x.batch_strides, x.row_stride, x.col_stride), strict=True)
        return sum(extent * most(abs(stride), 1) for extent, stride in axes)

    m, n, k = problem.m, problem.n, problem.k
    counts = tiles, reach(problem.a, m, k), reach(problem.b, k, n), reach(problem.out, m, n)
    return int32 if all(count <= LONGEST_NARROW for count in counts) else int64


def _launch(problem: Problem, block: Block, chip: Chip) -> Launch:
    a, b, number = problem.a, problem.b, summed_as(problem)
    epilogue = Epilogue.of(problem, width=1, uses_ptx=False)
    is_scheduled = problem.groups or problem.triangle or problem.mask or problem.reduction
    scheduler = scheduler_for(problem, block.tile, block.tile) if is_scheduled else None
    tiling: Any = scheduler.tiling(problem, chip.sm_count) if scheduler else ()
    tiles = tiling.cluster_tiles if scheduler else problem.tiles(block.tile, block.tile)
    integer, (scale_a, scale_b) = _integer(problem, tiles), block_factors(problem, number)
    program = Simt(
        block,
        integer,
        len(problem.batch),
        TileLoader(block, codec(a.dtype), number, scale_a, a.conjugated),
        TileLoader(block, codec(b.dtype), number, scale_b, b.conjugated),
        a.dtype.kind == b.dtype.kind == "b",
        epilogue,
        codec(problem.out.dtype),
        scheduler,
        problem.k_parts > 1,
    )
    arrays = strided(a), strided(b.transposed), strided(problem.out)
    counted = functools.partial(typed, kind=integer)
    sizes = tuple(map(counted, problem.batch)), *map(counted, (problem.m, problem.n, problem.k, tiles))
    params = SimtParams._make((*arrays, *sizes, epilogue.arguments(problem), block_scales(problem), tiling))
    launch = Launch(program, (params,), blocks=least(tiles, MAX_BLOCKS), resident=_resident(problem, block))
    if problem.reduction:
        return reducing(launch, problem, replace(Reducer.of(problem, block.tile), gap=BLOCK * program.rounds))
    return masked(launch, scheduler, problem)


CONFIGS = (Config(), Config(32), Config(16))


def _candidates(problem: Problem, chip: Chip) -> tuple[Any, ...]:
    return *CONFIGS, *(COMPLEX_CONFIGS if problem.is_complex else REAL_CONFIGS)


KERNEL = Kernel("simt", (Config, SgemmConfig), CONFIGS, lambda *_: None, _candidates)
