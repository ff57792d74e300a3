"""The time of one launch of `mma` or `mma_turing`, and how many of its blocks fit on an SM."""

import math
from typing import NamedTuple

from ...core.chip import Chip
from ...core.cost import (
    H100,
    LAUNCH,
    PDL_LAUNCH,
    Estimate,
    byte_time,
    clock_slowdown,
    limit,
    slowdown,
    soft_max,
    tensor_unit,
)
from ...core.designs import HOPPER
from ...core.problem import Problem
from ...core.tracing import least, most
from ...tiles.kinds import WARP
from ..occupancy import in_shared
from .config import Blocking
from .matrix import unaligned_operands

MOST_RESIDENT = 4
OTHER_REGISTERS = 56  # that a thread needs besides its accumulators and operands
NEAR_PEAK = 0.9  # the share of their peak that slower tensor cores are taken to reach
# A chip that has not been timed is taken to need this share of its SMs for all its bandwidth, where half of an H100's
# will do; and to bring an SM a byte from L2 in so many nanoseconds.
SATURATING_SMS, L2_BYTE = 0.85, 1 / 32
PIECES_WORK = 2.4  # six products and a promotion for each three pieces
# Nanoseconds, fitted on an H100.
STORED_BYTE = 0.0158  # by an SM
MEMORY, READ_RUN = 1.07, 7.3  # a factor on the time of memory, and the bytes that each part of a line costs more
QUICK_REDUCTION = 1160  # by which that of split-K is faster than its estimate, which is a fit to `wgmma`
OVERLAP = 3.85


class Costs(NamedTuple):
    """A kernel's nanoseconds on an H100."""

    product: float  # of an SM, for a 16-bit multiply-add
    read: float  # for a byte from shared memory to a warp's registers
    copied: float  # for a byte from L2 to shared memory
    stall: float  # for which the warps of a block wait in each step, and which other blocks on the SM may hide
    lone_warp: float  # the share of its work for which a block of one warp would wait besides
    latency: float  # of a step's loads
    ends: float  # of a block
    element: float  # more for each number of a step, for each operand that is not loaded in vectors
    element_latency: float  # of such loads, for each k


class Buffering(NamedTuple):
    """How a mainloop holds its operands."""

    depth: int  # of a step, in 16-bit numbers
    in_flight: int  # the steps whose loads overlap
    shared_bytes: int
    registers: int  # of a thread


def _resident(problem: Problem, config: Blocking, buffering: Buffering, chip: Chip) -> int:
    threads, sets = WARP * math.prod(config.warps), 2 if problem.promotes or problem.pieces else 1
    registers = sets * config.tile_m * config.tile_n // threads + buffering.registers + OTHER_REGISTERS
    in_registers = 2**16 // (min(registers, 255) * threads)
    return max(min(in_shared(buffering.shared_bytes, chip), in_registers, MOST_RESIDENT), 1)


def _per_k(problem: Problem, config: Blocking, costs: Costs, chip: Chip) -> float:
    """An SM's time for one 16-bit number along the K of one block."""
    (down, across), tile_m, tile_n = config.warps, config.tile_m, config.tile_n
    at_peak, clock = slowdown(chip, tensor_unit(problem)) / H100.rates.half, clock_slowdown(chip)
    products = (
        tile_m * tile_n * max(costs.product * clock, at_peak / NEAR_PEAK) * (PIECES_WORK if problem.pieces else 1)
    )
    read = 2 * (tile_m * across + tile_n * down) * costs.read * clock
    copied = 2 * (tile_m + tile_n) * (costs.copied if chip.capability == HOPPER else L2_BYTE)
    return soft_max(OVERLAP, products, read, copied)


def estimate(problem: Problem, config: Blocking, costs: Costs, buffering: Buffering, chip: Chip) -> Estimate:
    tile_m, tile_n, depth = config.tile_m, config.tile_n, buffering.depth
    tiles = problem.tiles(tile_m, tile_n)
    steps = -(-problem.mean_k * problem.a.dtype.itemsize // (2 * depth * problem.k_parts))
    step, latency = depth * _per_k(problem, config, costs, chip), costs.latency / buffering.in_flight
    if problem.in_halves and (unaligned := unaligned_operands(problem)):
        step, latency = step + unaligned * depth * (tile_m + tile_n) * costs.element, depth * costs.element_latency

    blocks = most(-(-tiles // chip.sm_count), 1)  # on the busiest SM
    together = least(blocks, _resident(problem, config, buffering, chip))
    waves = -(-blocks // together)
    stalls = steps * (costs.stall + step * costs.lone_warp / math.prod(config.warps)) + costs.ends
    working = blocks * (steps * step + tile_m * tile_n * problem.written_bytes * STORED_BYTE)
    working += waves * stalls / together
    waiting = waves * (steps * latency + costs.ends)
    memory = byte_time(chip) * problem.moved_bytes * (MEMORY + READ_RUN / (2 * depth))
    if chip.capability != HOPPER:
        memory *= most(SATURATING_SMS * chip.sm_count / most(tiles, 1), 1)
    time, launch = soft_max(OVERLAP, working, waiting, memory), PDL_LAUNCH if chip.has_clusters else LAUNCH
    return Estimate(
        launch + time - QUICK_REDUCTION * (problem.k_parts > 1),
        lambda: (limit(launch, memory, time), f"{tiles} tile(s) in {waves} wave(s)"),
    )
