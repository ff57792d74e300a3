"""`kernel="sliced"`, for small, narrow and unaligned products with no copy: its Configs, and what it serves.

`kernel.py` is the mainloop, `loads.py` has its copies, `cores.py` its products and `gather.py` its stores.
`builder.py` puts a kernel together, `occupancy.py` places its blocks, and `cost.py` estimates its time. `fallback.py`
lends it to float32's pieces.
"""

from collections.abc import Sequence
from dataclasses import replace

from ...collective.conditional import masked
from ...collective.interface import Grid, Kernel, Needs, OperandNeeds, Reduces
from ...collective.occupancy import padded_bytes
from ...collective.requirements import specialist_refusal
from ...collective.tile_scheduler import Persistent
from ...core.chip import Chip
from ...core.cost import Estimate
from ...core.dtypes import COMPLEX128, DOUBLES, FLOAT32, SINGLES
from ...core.launch import Launch
from ...core.problem import Problem
from ...core.tracing import least, most, where
from ...tensors.order import are_aligned, orders
from ...tiles.kinds import WARP
from ...tiles.strips import STRIP_ROWS
from ..fp64 import chip_refusal
from .builder import build, parameters
from .config import SlicedConfig
from .cost import schedule
from .occupancy import in_registers, resident, shared_bytes

# The nanoseconds of a grid below which it gains by letting the next one start early, and by leaving room for that one.
BRIEF, VERY_BRIEF = 12_000, 5000
SHORT_K = 32


class Config(SlicedConfig):
    tag = "Config"

    def misfit(self, problem: Problem, chip: Chip) -> str | None:
        down, across, slices = self.warps
        rows, cols, depth = (16, 16, 16) if problem.in_halves else (8 if problem.is_complex else 16, 8, 8)
        if self.tile_m % (rows * down) or self.tile_n % (cols * across) or self.tile_k % (depth * slices):
            return f"cannot multiply {problem.a.dtype}; give each warp a multiple of {rows} x {cols} x {depth}"
        if shared_bytes(problem, self, self.stages) > chip.shared_bytes:
            return f"needs more than the {chip.shared_bytes} bytes of shared memory of {chip.arch}; use a smaller one"
        if self.split > 1 and not chip.has_clusters:
            return f"needs clusters, which {chip.arch} lacks; leave out split"
        return None

    def needs(self, problem: Problem, chip: Chip) -> Needs:
        operands = OperandNeeds(tensor_cores=False, widens=True, stores="any", pdl=chip.has_clusters)
        needs = Needs(operands, "never" if self.split else "if faster", problem.in_halves, triangles=True)
        if not problem.reduction or self.split > 1:
            return needs
        blocks = resident(problem, self, chip, self.stages)
        warps = blocks * min(self.threads // WARP, self.tile_m // STRIP_ROWS)
        return needs._replace(reduces=Reduces(self.tile_m, self.tile_n, 1, blocks * chip.sm_count, warps))

    def grid(self, problem: Problem, chip: Chip) -> Grid:
        problem = _oriented(problem)
        slots = tuple(chip.sm_count * min(blocks, resident(problem, self, chip, self.stages)) for blocks in (1, 2, 3))
        return Grid(problem.tiles(self.tile_m, self.tile_n), slots, one_order=not problem.is_complex)

    def estimate(self, problem: Problem, chip: Chip) -> Estimate:
        return schedule(_oriented(problem), self, chip).estimate

    def launch(self, problem: Problem, chip: Chip) -> Launch:
        problem = _oriented(problem)
        program = build(problem, self, chip.has_clusters)
        split, per_sm, (time, _) = schedule(problem, self, chip)
        params = parameters(program, problem, chip, split, not problem.reduction and time < BRIEF)
        # A short K leaves stages unused, and more blocks fit on an SM without them.
        slices = -(-problem.k // (program.slice_depth * split * problem.k_parts))
        stages = least(-(-slices * program.slice_depth // self.tile_k), self.stages)
        blocks, shared = params.tiling.cluster_tiles * split, most(stages * program.stage_bytes, program.gather.size)
        if program.pdl:  # the blocks would else crowd onto the SMs that the grid before leaves first
            leaves_room = (time < VERY_BRIEF) & (2 * per_sm <= resident(problem, self, chip, stages))
            shared = most(shared, padded_bytes(where(leaves_room, 2 * per_sm, per_sm), chip))
        launch = Launch(program, (params,), blocks, split, shared, program.pdl, in_registers(problem, self))
        if problem.reduction:
            return replace(launch, program=Persistent(program, program.scheduler))
        return masked(launch, program.scheduler, problem)


def _oriented(problem: Problem) -> Problem:
    """Narrow tiles are tall, so the longer side gives the rows. But a lone complex operand must be `a`."""
    if problem.reduction:
        return problem
    if (problem.a.dtype.kind == "c") != (problem.b.dtype.kind == "c"):
        return problem if problem.is_complex else problem.transposed
    return problem.transposed if problem.n > problem.m else problem


HALF_CONFIGS = (
    Config(128, 128, 64, (2, 4, 1), 4),
    Config(128, 64, 64, (4, 2, 1), 3),
    Config(128, 32, 32, (4, 1, 1), 4),
    Config(64, 64, 32, (2, 2, 1), 4),
    Config(64, 32, 64, (4, 1, 2), 4),
    Config(64, 16, 128, (4, 1, 2), 3),
)
REAL_CONFIGS = (
    Config(128, 64, 16, (4, 2, 1), 4),
    Config(64, 64, 16, (2, 2, 1), 3),
    Config(64, 48, 16, (2, 2, 1), 4),
    Config(64, 32, 32, (2, 2, 1), 3),
    Config(64, 24, 32, (4, 1, 2), 4),
    Config(64, 16, 32, (4, 1, 2), 4),
    Config(32, 32, 32, (2, 2, 1), 4),
    Config(32, 8, 64, (2, 1, 4), 3),
    Config(16, 16, 64, (1, 1, 4), 4),
)
SINGLE_CONFIGS = (
    Config(64, 64, 16, (2, 2, 1), 3),
    Config(64, 48, 16, (2, 2, 1), 4),
    Config(64, 48, 32, (2, 2, 2), 4),
    Config(64, 32, 32, (2, 1, 2), 3),
    Config(64, 24, 32, (4, 1, 2), 4),
    Config(64, 16, 64, (4, 1, 2), 4),
    Config(32, 32, 32, (2, 2, 1), 4),
    Config(32, 8, 128, (2, 1, 4), 3),
    Config(16, 16, 64, (1, 1, 4), 4),
)
COMPLEX_CONFIGS = (
    Config(64, 64, 16, (4, 2, 1), 4),
    Config(64, 32, 16, (4, 2, 1), 3),
    Config(64, 16, 16, (4, 1, 2), 4),
    Config(48, 48, 16, (2, 2, 1), 3),
    Config(32, 32, 16, (2, 2, 1), 3),
    Config(32, 16, 32, (2, 1, 2), 3),
    Config(32, 8, 32, (1, 1, 4), 4),
    Config(16, 16, 32, (1, 1, 4), 4),
)
# With a short K, these take the place of the Configs whose stages are deeper than that.
SHORT_HALF_CONFIGS = (Config(64, 128, 16, (2, 2, 1), 2), Config(64, 64, 16, (2, 2, 1), 2))
SHORT_REAL_CONFIGS = (Config(64, 64, 8, (2, 2, 1), 2),)


def _refusal(problem: Problem, chip: Chip) -> str | None:
    a, b = problem.a.dtype, problem.b.dtype
    if a != b or not (problem.in_halves or a in (*SINGLES, *DOUBLES)):
        return f"it multiplies floats of 16 bits and more, not {a} and {b}"
    if reason := specialist_refusal(problem, chip):
        return reason
    if not problem.in_halves:
        return chip_refusal(chip)
    if chip.capability < (8, 0):
        return f"it needs sm_80 or later, not {chip.arch}"
    if problem.accumulator != FLOAT32:
        return f"it sums {a} in float32, not {problem.accumulator}"
    if not all(order.contiguous for order in orders(problem)):
        return f"it takes {a} with contiguous rows or columns, in arrays that start on 16 bytes"
    return None


def _candidates(problem: Problem, chip: Chip) -> Sequence[Config]:
    if problem.is_complex:
        return COMPLEX_CONFIGS
    configs = HALF_CONFIGS if problem.in_halves else SINGLE_CONFIGS if problem.a.dtype == FLOAT32 else REAL_CONFIGS
    if problem.k > SHORT_K:
        return configs
    short = SHORT_HALF_CONFIGS if problem.in_halves else SHORT_REAL_CONFIGS
    return *short, *(config for config in configs if config.tile_k <= SHORT_K)


def _competes(problem: Problem, chip: Chip) -> bool:
    if problem.a.dtype == COMPLEX128 and problem.batch_count == 1 and least(problem.m, problem.n) == 1:
        return False  # gemv measures faster, though its estimate is longer
    return not are_aligned(problem) if problem.in_halves else chip.rates.dmma > 0


KERNEL = Kernel("sliced", (Config,), REAL_CONFIGS, _refusal, _candidates, competes=_competes)
