"""The cost interface: a lowered product is a list of Steps, and each Step estimates its time in nanoseconds.

The constants are fitted on Hopper. `byte_time` and the slowdowns carry them over to another chip, by its peak rates.
Those of launches and latencies stay as they are.
"""

import functools
import operator
from collections.abc import Callable, Iterable
from typing import Any, Literal, NamedTuple, Protocol

from .chip import Chip
from .designs import HOPPER
from .dtypes import DOUBLES, FP8, INT8, DType
from .launch import Launch, Workspace
from .problem import Problem
from .tracing import most

LAUNCH = 2300  # of a grid that does not overlap the one before it
PDL_LAUNCH = 700  # of a copy that does, and that may share its launch
COPIES = 1500  # a share of what a call's copies cost the host, which in a CUDA graph is nothing
OVERLAP = 3.07  # how fully an SM's work overlaps its waits for memory, as the sharpness of `soft_max`
H100 = Chip("H100", HOPPER, 132)
H100_BYTE = 1 / 3210  # of its memory

Unit = Literal["half", "int8", "fp8", "tf32", "dmma", "single", "double"]


def tensor_unit(problem: Problem) -> Unit:
    """The rate that applies to a lowered product of 32 bits or fewer, on tensor cores."""
    dtype = problem.a.dtype
    return "int8" if dtype == INT8 else "fp8" if dtype in FP8 else "tf32" if problem.in_tf32 else "half"


def byte_time(chip: Chip) -> float:
    """The nanoseconds for a byte of memory."""
    ratio = H100.bandwidth / chip.bandwidth
    # Hopper's estimates were fitted across an H100 and an H200 at one rate, so there no memory counts as faster.
    return H100_BYTE * (max(ratio, 1) if chip.capability == HOPPER else ratio)


def slowdown(chip: Chip, unit: Unit) -> float:
    """An H100's rate for one SM, over the chip's. CUDA cores stand in for tensor cores that it lacks."""
    rates = chip.rates
    return getattr(H100.rates, unit) / (getattr(rates, unit) or (rates.double if unit == "dmma" else rates.single))


def core_slowdown(chip: Chip, number: DType) -> float:
    """For the multiply-adds of CUDA cores in that type."""
    return slowdown(chip, "double" if number in DOUBLES else "single")


def clock_slowdown(chip: Chip) -> float:
    """For what takes as many cycles on any SM: loads, stores and plain instructions."""
    return H100.design.gigahertz / chip.design.gigahertz


class Estimate(NamedTuple):
    nanoseconds: float  # infinite for a Config that is not meant for the product
    # What takes the longest, and how the tiles are dealt out. It is put off, as only a plan prints it.
    explain: Callable[[], tuple[str, Any]] = lambda: ("", "")


class Step(Protocol):
    """One launch of a lowered product. Planning estimates many Steps, and makes Launches only of those it chooses."""

    @property
    def workspace(self) -> Workspace | None:
        """The workspace that this step is the first to write."""

    def estimate(self, chip: Chip) -> Estimate: ...

    def launch(self, chip: Chip) -> Launch: ...


Steps = tuple[Step, ...]


def is_copy(step: Step) -> bool:
    """Whether the step copies an operand."""
    return bool(step.workspace and step.workspace.purpose)


def copied_bytes(steps: Steps) -> int:
    return sum([step.workspace.size for step in steps if step.workspace and is_copy(step)])


def nanoseconds(steps: Steps, chip: Chip) -> float:
    return total([step.estimate(chip).nanoseconds for step in steps]) + COPIES * (copied_bytes(steps) > 0)


def total(times: Iterable[float]) -> float:
    """From Python 3.12, `sum` rounds floats in a way of its own, which a trace would not follow."""
    return functools.reduce(operator.add, times, 0)


def soft_max(sharpness: float, *times: float) -> float:
    """A little more than the longest of the times."""
    return total([time**sharpness for time in times]) ** (1 / sharpness)


def limit(fixed: float, memory: float, working: float) -> str:
    """What takes the longest, if `working` is the soft maximum of the SMs' time and that of `memory`."""
    return "the launch" if fixed > working else "memory" if 2 * memory**OVERLAP > working**OVERLAP else "the SMs"


class TileRates(NamedTuple):
    """Describes a kernel that has no fitted model of its own."""

    multiply_adds: float  # by one tile's SMs in a nanosecond
    line: float  # what one element of a row of `a`, or of a column of `b`, costs to bring, in multiply-adds
    ends: float  # filling the pipeline and storing the tile, as a length of K
    latency: float = 0  # the fewest nanoseconds for each element of K
    memory: float = 1  # a factor on the time of the bytes that are moved
    stores: float = 1  # and another on those of the result


def tile_estimate(problem: Problem, chip: Chip, tile_m: int, tile_n: int, places: int, rates: TileRates) -> Estimate:
    """The time of a launch in which the chip works on `places` tiles at once, wave after wave, at its own `rates`."""
    tiles = problem.tiles(tile_m, tile_n)
    waves, depth = -(-tiles // places), problem.mean_k / problem.k_parts
    each = (tile_m * tile_n + rates.line * (tile_m + tile_n)) / rates.multiply_adds
    rows, cols = problem.mean_m, problem.n
    stored = rows * cols * problem.written_bytes // (4 if problem.complex_as_real else 1)
    moved = problem.input_bytes + rates.stores * stored
    memory = rates.memory * byte_time(chip) * problem.batch_count / problem.k_parts * moved
    working = soft_max(OVERLAP, most(waves * each * (depth + rates.ends), depth * rates.latency), memory)
    return Estimate(LAUNCH + working, lambda: (limit(LAUNCH, memory, working), f"{tiles} tile(s) in {waves} wave(s)"))
