"""The time of one launch of the sliced kernel, and how many blocks should share the K of a tile."""

from typing import NamedTuple

from ...core.chip import Chip
from ...core.cost import BYTE, OVERLAP, Estimate, limit, soft_max
from ...core.dtypes import DOUBLES, SINGLES
from ...core.problem import Operand, Problem
from ...core.tracing import cached, least, most, where
from ...tensors.order import Order, orders
from ...tensors.tma import L2_LINE
from ...tiles.kinds import VECTOR_BYTES
from ..sm90.schedule import IN_LARGE_CLUSTERS
from .config import SlicedConfig
from .gather import LARGEST_CLUSTER

# Nanoseconds, fitted on an H200.
LAUNCH = 640
CLUSTER, SENT_BYTE = 376, 0.029  # of cluster split-K, and for each byte of a tile's accumulators
HALF_PRODUCT, DOUBLE_PRODUCT = 0.0005, 0.00404  # of an SM, for a multiply-add
HALF_ELEMENT, SINGLE_ELEMENT, DOUBLE_ELEMENT = 0.0114, 0.0358, 0.00746  # to bring a number to a warp's registers
COPIED_BYTE, OFF_LINE = 0.0105, 0.00272  # from L2, and more if the lines do not start on those of L2
SHORT_COPY, REALIGNED_BYTE = 0.0404, 0.0324  # for each copy of less than a vector, and for each byte that is shifted
WARP, GATHERED_BYTE, STORE = 60.2, 0.0128, 0.0548  # the start and the end of a block
LATENCY, COPY_LATENCY = 745, 752  # of a block and of each copy, which other blocks on the SM may hide
LONE_WARP = 0.89  # the share of its work for which a block of one warp would wait besides
L2_BYTE = 1 / 6200  # to all the SMs together
READ, WRITTEN = 1.11, 1.26  # factors on the time of memory
READ_RUN, WRITTEN_RUN = 24.6, 17.2  # the bytes that each part of a line costs besides its own
BRIEF = 4200  # of a grid's work, below which the next grid gains by starting early, though it then spreads less evenly
SHALLOWEST_SHARE = 32  # of K
AGAINST_PIECES = 2  # by NVIDIA's peak rates, an SM of sm_80 has half the float64 tensor cores that these times assume
OTHER_REGISTERS, REALIGNING = 52, 72  # that a thread needs besides its accumulators and fragments; and in 16 bits
MOST_RESIDENT = 5  # blocks on an SM. With more, the smallest Configs spill.


class Lines(NamedTuple):
    """An operand: the rows of `a`, or the columns of `b`."""

    length: int
    itemsize: int
    order: Order
    off_line: bool

    @classmethod
    def of(cls, x: Operand, length: int, order: Order) -> "Lines":
        pitch = (x.row_stride if order.by_rows else x.col_stride) * x.dtype.itemsize
        return cls(length, x.dtype.itemsize, order, (pitch > L2_LINE) & (pitch % L2_LINE > 0))

    def fetched(self, extent: int) -> float:
        """The bytes for one element of K of an average tile."""
        return self.itemsize * self.length / -(-self.length // extent)

    def copying(self, extent: int) -> float:
        """An SM's time for one element of K of a tile."""
        unit = self.order.alignment
        more = REALIGNED_BYTE if unit == 2 else SHORT_COPY / unit if unit < VECTOR_BYTES else 0
        return self.fetched(extent) * (COPIED_BYTE + OFF_LINE * self.off_line) + extent * self.itemsize * more

    def read(self, extent: int, depth: int, k: int) -> float:
        """What the operand costs memory, as a number of bytes."""
        part, whole = (depth, k) if self.order.by_rows else (extent, self.length)
        return self.length * k * (self.itemsize + READ_RUN / part * (whole > part))


class Schedule(NamedTuple):
    split: int
    early: bool  # whether the next grid may start as soon as this one has
    estimate: Estimate


@cached(16)
def _lines(problem: Problem) -> tuple[Lines, Lines, bool]:
    """Of `a` and of `b`, and whether those of the result are rows."""
    a, b = orders(problem)
    by_rows = Order.of(problem.out, problem.m, problem.n).by_rows
    return Lines.of(problem.a, problem.m, a), Lines.of(problem.b.transposed, problem.n, b), by_rows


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
    """The blocks that fit on an SM, each of which has a KiB of shared memory more than it asks for."""
    in_shared = (chip.shared_bytes + 1024) // (shared_bytes(problem, config, stages) + 1024)
    return most(least(in_shared, in_registers(problem, config)), 1)


def schedule(problem: Problem, config: SlicedConfig, chip: Chip) -> Schedule:
    (a, b, by_rows), (down, across, slices), tile_m, tile_n = (
        _lines(problem),
        config.warps,
        config.tile_m,
        config.tile_n,
    )
    tiles, area, warps, parts = (
        problem.tiles(tile_m, tile_n),
        tile_m * tile_n,
        config.threads // 32,
        1 + problem.is_complex,
    )
    if problem.in_halves:
        product, element, stride = HALF_PRODUCT, HALF_ELEMENT, 16 * slices
    else:
        product, stride = DOUBLE_PRODUCT * parts * (1 + (problem.b.dtype.kind == "c")), 8 * slices
        element = parts * (DOUBLE_ELEMENT if problem.a.dtype in DOUBLES else SINGLE_ELEMENT)
        if chip.capability < (9, 0) and problem.accumulator in SINGLES:
            product *= AGAINST_PIECES
    copying = a.copying(tile_m) + b.copying(tile_n)
    each = soft_max(OVERLAP, area * product, (tile_m * across + tile_n * down) * element, copying)
    part, whole = (tile_n, problem.n) if by_rows else (tile_m, problem.m)
    written = problem.m * problem.n * (WRITTEN * problem.out.dtype.itemsize + WRITTEN_RUN / part * (whole > part))
    read = READ * (a.read(tile_m, config.tile_k, problem.k) + b.read(tile_n, config.tile_k, problem.k))
    memory = BYTE * (problem.batch_count // problem.k_parts) * (read + written)
    fetched = tiles / problem.k_parts * problem.k * (a.fetched(tile_m) + b.fetched(tile_n))
    memory = most(memory, L2_BYTE * fetched)

    def time(split: int) -> float:
        depth = stride * -(-problem.k // (stride * split * problem.k_parts))
        steps = -(-depth // config.tile_k)
        block = depth * each + warps * WARP + area * (slices * acc_bytes(problem) * GATHERED_BYTE + STORE / split)
        blocks = -(-tiles * split // where(split > 2, int(chip.sm_count * IN_LARGE_CLUSTERS), chip.sm_count))
        together = least(blocks, resident(problem, config, chip, least(steps, config.stages)))
        waves = -(-blocks // together)
        working = blocks * block + waves * (LATENCY + block * (LONE_WARP / warps)) / together
        waiting = waves * (LATENCY + depth * (COPY_LATENCY / config.tile_k / (config.stages - 1)))
        sharing = (split > 1) * (CLUSTER + SENT_BYTE * area * acc_bytes(problem))
        return sharing + soft_max(OVERLAP, working, waiting, memory)

    split = config.split or 1
    fastest = time(split)
    if chip.has_clusters and not config.split and problem.k_parts == 1:
        for blocks in 1, 2, 4:  # on each SM
            other = least(
                least(blocks * int(chip.sm_count * IN_LARGE_CLUSTERS) // tiles, LARGEST_CLUSTER),
                problem.k // SHALLOWEST_SHARE,
            )
            other = most(other, 2)
            taken = time(other)
            split, fastest = where(taken < fastest, other, split), least(taken, fastest)

    def explain() -> tuple[str, str]:
        return limit(LAUNCH, memory, fastest), f"{tiles} tile(s)" + f" that {split} SMs each share" * (split > 1)

    return Schedule(split, fastest < BRIEF, Estimate(LAUNCH + fastest, explain))
