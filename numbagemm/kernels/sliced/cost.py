"""The time of one launch of the sliced kernel, and how many blocks should share the K of a tile."""

from functools import partial
from typing import Any, NamedTuple

from ...core.chip import Chip
from ...core.cost import Estimate, byte_time, clock_slowdown, limit, slowdown, soft_max
from ...core.dtypes import SINGLES
from ...core.problem import Operand, Problem
from ...core.tracing import cached, least, where
from ...tensors.order import Order, orders
from ...tensors.tma import SECTOR, straddles_l2_lines
from ...tiles.kinds import VECTOR_BYTES
from .config import SlicedConfig
from .gather import LARGEST_CLUSTER
from .occupancy import acc_bytes, busiest, resident, widest_split

# Nanoseconds, fitted on an H200.
LAUNCH = 850
CLUSTER, SENT_BYTE = 360, 0.0293  # of cluster split-K: for each block, and for each byte of a tile's accumulators
HALF_PRODUCT, DOUBLE_PRODUCT = 0.000544, 0.00382  # of an SM, for a multiply-add
HALF_ELEMENT, SINGLE_ELEMENT = 0.0124, 0.0301  # to bring a number to a warp's registers. A float64 is never the limit.
COPIED_BYTE, OFF_LINE = 0.00867, 0.00192  # from L2, and more if the lines do not start on those of L2
SHORT_COPY, REALIGNED_BYTE = 0.0405, 0.0288  # for each copy of less than a vector, and for each byte that is shifted
PAST_K = 0.55  # the share of its time that a copy takes past the end of K
WARP, GATHERED_BYTE = 32.4, 0.0176  # the start and the end of a block
COMPLEX_STORE, ODD_STORE = 0.222, 0.0206  # more for each complex element, or each 16-bit one that is stored alone
LATENCY, COPY_LATENCY = 736, 554  # of a block and of each copy, which other blocks on the SM may hide
LONE_WARP = 1.11  # the share of its work for which a block of one warp would wait besides
IDLE_SMS = 0.167  # the share of its time that a block would save if all the other SMs were idle
READ, WRITTEN = 0.97, 0.72  # factors on the time of memory
READ_RUN, SPLIT_SECTOR = 19.2, 85.5  # the bytes that each part of a line costs more, if read or if written off a sector
QUICK_REDUCTION = 1740  # by which that of workspace split-K is faster than its estimate, which is a fit to `wgmma`
OVERLAP = 2.4  # as the sharpness of `soft_max`
SHALLOWEST_SHARE = 32  # of K


class Lines(NamedTuple):
    """An operand: the rows of `a`, or the columns of `b`."""

    length: int
    itemsize: int
    order: Order
    off_line: bool

    @classmethod
    def of(cls, x: Operand, length: int, order: Order) -> "Lines":
        pitch = (x.row_stride if order.by_rows else x.col_stride) * x.dtype.itemsize
        return cls(length, x.dtype.itemsize, order, straddles_l2_lines(pitch))

    def copying(self, extent: int) -> float:
        """An SM's time for one element of K of an average tile."""
        unit, rows = self.order.alignment, self.length / -(-self.length // extent)
        more = REALIGNED_BYTE if unit == 2 else SHORT_COPY / unit if unit < VECTOR_BYTES else 0
        return self.itemsize * (rows * (COPIED_BYTE + OFF_LINE * self.off_line) + extent * more)

    def read(self, extent: int, depth: int, k: int) -> float:
        """What the operand costs memory, as a number of bytes."""
        part, whole = (depth, k) if self.order.by_rows else (extent, self.length)
        return self.length * k * (self.itemsize + READ_RUN / part * (whole > part))


class Schedule(NamedTuple):
    split: int
    blocks: int  # of the busiest SM
    estimate: Estimate


@cached(16)
def _lines(problem: Problem) -> tuple[Lines, Lines, bool]:
    """Of `a` and of `b`, and whether those of the result are rows."""
    a, b = orders(problem)
    by_rows = Order.of(problem.out, problem.m, problem.n).by_rows
    return Lines.of(problem.a, problem.m, a), Lines.of(problem.b.transposed, problem.n, b), by_rows


def _memory(problem: Problem, config: SlicedConfig, chip: Chip) -> float:
    (a, b, by_rows), size = _lines(problem), problem.written_bytes
    part, whole = (config.tile_n, problem.n) if by_rows else (config.tile_m, problem.m)
    straddles = (whole > part) & (whole * size % SECTOR > 0)
    written = problem.m * problem.n * (WRITTEN * size + SPLIT_SECTOR / part * straddles)
    read = READ * (a.read(config.tile_m, config.tile_k, problem.k) + b.read(config.tile_n, config.tile_k, problem.k))
    return byte_time(chip) * (problem.batch_count // problem.k_parts) * (read + written)


def _block(problem: Problem, config: SlicedConfig, chip: Chip) -> tuple[float, float, float]:
    """An SM's time for each element of a block's K, and for each that follows in its last stage; and for its ends."""
    (a, b, by_rows), (down, across, slices), area = _lines(problem), config.warps, config.tile_m * config.tile_n
    pace = clock = clock_slowdown(chip)
    if problem.in_halves:
        product = HALF_PRODUCT * max(slowdown(chip, "half"), clock)  # only tcgen05 reaches a higher peak in a cycle
        element, store = HALF_ELEMENT, ODD_STORE * ((problem.n if by_rows else problem.m) % 2)
    else:
        parts, single = 1 + problem.is_complex, problem.a.dtype in SINGLES
        pace = slowdown(chip, "dmma")  # of the loads too, as in `dmma`, so that the two rank as they were timed
        product = DOUBLE_PRODUCT * parts * (1 + (problem.b.dtype.kind == "c")) * pace
        element, store = parts * SINGLE_ELEMENT * single, COMPLEX_STORE * problem.is_complex
    copying = (a.copying(config.tile_m) + b.copying(config.tile_n)) * pace
    loading = (config.tile_m * across + config.tile_n * down) * element * pace
    ends = config.threads // 32 * WARP + area * (slices * acc_bytes(problem) * GATHERED_BYTE + store)
    return soft_max(OVERLAP, area * product, loading, copying), PAST_K * copying, ends * clock


def schedule(problem: Problem, config: SlicedConfig, chip: Chip) -> Schedule:
    tiles, stride = problem.tiles(config.tile_m, config.tile_n), (16 if problem.in_halves else 8) * config.warps[2]
    (each, past, ends), memory = _block(problem, config, chip), _memory(problem, config, chip)

    def timed(split: int) -> tuple[Any, ...]:
        depth = stride * -(-problem.k // (stride * split * problem.k_parts))
        steps = -(-depth // config.tile_k)
        room = resident(problem, config, chip, least(steps, config.stages))
        blocks = busiest(tiles, split, room, chip)
        block = depth * each + (steps * config.tile_k - depth) * past + ends + CLUSTER * (split > 1)
        block *= 1 - IDLE_SMS * (1 - tiles * split / (blocks * chip.sm_count))
        together = least(blocks, room)
        waves = -(-blocks // together)
        working = blocks * block + waves * (LATENCY + block * (LONE_WARP * 32 / config.threads)) / together
        waiting = waves * (LATENCY + depth * (COPY_LATENCY / config.tile_k / (config.stages - 1)))
        sending = (split > 1) * (SENT_BYTE * config.tile_m * config.tile_n * acc_bytes(problem))
        return sending + soft_max(OVERLAP, working, waiting, memory), split, blocks

    fastest = timed(config.split or 1)
    if chip.has_clusters and not (config.split or problem.reduction) and problem.k_parts == 1:
        widest = least(problem.k // SHALLOWEST_SHARE, LARGEST_CLUSTER)
        for other in (timed(widest_split(tiles, blocks, widest, chip)) for blocks in (1, 2, 3)):
            fastest = tuple(map(partial(where, other[0] < fastest[0]), other, fastest))
    time, split, blocks = fastest

    def explain() -> tuple[str, str]:
        return limit(LAUNCH, memory, time), f"{tiles} tile(s)" + f" that {split} SMs each share" * (split > 1)

    return Schedule(split, blocks, Estimate(LAUNCH + time - QUICK_REDUCTION * (problem.k_parts > 1), explain))
