"""How many blocks of the sliced kernel fit on an SM, and how many the busiest SM gets."""

from ...collective.occupancy import clusters, gpcs_of, in_shared
from ...core.chip import Chip
from ...core.problem import Problem
from ...core.tracing import least, most, where
from ...tiles.kinds import VECTOR_BYTES
from .config import SlicedConfig

OTHER_REGISTERS, REALIGNING = 52, 72  # that a thread needs besides its accumulators and fragments; and in 16 bits
MOST_RESIDENT = 5  # blocks on an SM. With more, the smallest Configs spill.


def acc_bytes(problem: Problem) -> int:
    return 4 if problem.in_halves else 16 if problem.is_complex else 8


def in_registers(problem: Problem, config: SlicedConfig) -> int:
    """The blocks for which an SM has registers. The compiler is held to it, as one more register may cost a block."""
    (down, across, _), size = config.warps, acc_bytes(problem)
    rows, cols = config.tile_m // down, config.tile_n // across
    registers = rows * cols * size * (1 + problem.is_complex) // 128 + (rows + cols) * size // 16
    registers += REALIGNING if problem.in_halves else OTHER_REGISTERS
    return min(max(2**16 // (registers * config.threads), 1), MOST_RESIDENT)


def shared_bytes(problem: Problem, config: SlicedConfig, stages: int) -> int:
    """The most that a block needs, whatever the orders and alignments, if it uses so many stages."""
    sides, realigning = (config.tile_m, config.tile_n), VECTOR_BYTES * problem.in_halves  # for each line
    stage = sum(x * config.tile_k * problem.a.dtype.itemsize + realigning * max(x, config.tile_k) for x in sides)
    gathered = config.warps[2] * (config.tile_m * config.tile_n + 8 * max(sides)) * acc_bytes(problem)
    return most(stages * stage, gathered)


def resident(problem: Problem, config: SlicedConfig, chip: Chip, stages: int) -> int:
    return most(least(in_shared(shared_bytes(problem, config, stages), chip), in_registers(problem, config)), 1)


def widest_split(tiles: int, blocks: int, limit: int, chip: Chip) -> int:
    """The largest cluster, from 2 up to `limit`, with which all the tiles run at once with so many blocks on an SM."""
    gpcs, all_sms = gpcs_of(chip)
    in_gpcs = sum([count * sms for count, sms in gpcs]) * chip.sm_count // all_sms
    split = most(least(in_gpcs * blocks // tiles, limit), 2)
    return where(clusters(split, blocks, chip) < tiles, most(split - 1, 2), split)


def busiest(tiles: int, split: int, resident: int, chip: Chip) -> int:
    """The blocks that the busiest SM gets, if they are spread as evenly as the clusters let them."""
    wave = clusters(split, resident, chip)
    waves = (tiles - 1) // wave
    last = tiles - waves * wave
    blocks = -(-last * split // chip.sm_count)
    return waves * resident + least(blocks + (clusters(split, blocks, chip) < last), resident)
