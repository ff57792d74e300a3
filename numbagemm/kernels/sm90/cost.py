"""How long the Hopper kernel takes with a Config, from the machine's numbers."""

import math
from typing import NamedTuple

from ...collective import split_k
from ...collective.tma_operands import DEPTH_BYTES
from ...core.problem import Operand, Problem
from ...tensors.tma import L2_LINE, is_k_major, widest_swizzle
from .config import DOWN, Config
from .schedule import Schedule

SECTOR = 32  # bytes, of a line of L2

# Nanoseconds, fitted on an H100. A step is one stage along K, and a row 128 bytes of one.
PRODUCT = 0.0157  # for each sum of a tile, in a step
NARROWEST, THIRD_GROUP = 48, 1.03  # a narrower tile takes as long, and one of three warpgroups this much longer
POWER = 0.0145  # for each sum again, as the power cap slows a chip whose SMs all work
ROW = 1.43  # from L2 to an SM, while all the others load too
LONE_SM = 0.1  # the share of that which is left if no other does
SHORTEST_STEP = 83
MULTICAST_STEP, SHARING_STEP, PROMOTION = 25, 7, 23  # more for each step, in a cluster of either kind or if it promotes
TILE, CHUNK = 467, 35  # besides its steps, and for each chunk of its store
BYTE = 1 / 3210  # of memory
LAUNCH, FIRST_SUM = 1450, 0.0195  # and for each sum of a tile, to fill the pipeline and empty it
EXCHANGE, SENT_SUM = 868, 0.115
PARTIALS, PARTIAL_SUM = 3280, 0.0041
# Factors on a row. It is cheaper if the next block takes it too, by multicast or by asking at the same time.
MULTICAST, BESIDE, SOMETIMES_BESIDE, UNSHARED = 0.42, 0.57, 0.63, 1.06
OFF_LINE, OFF_SECTOR, OFF_SECTOR_IN_CLUSTER = 1.44, 2.67, 1.94
# Factors on a byte.
OFF_SECTOR_IN_MEMORY, WRITTEN_ALONE, IDLE_SMS = 1.12, 1.1, 0.108
IN_STEP, IN_WAVE = 3.39, 3.07  # how fully the costs of each overlap
GROUP_SIZES = (0.7, 1, 1.3)  # a guess at their spread about the mean


class Lines(NamedTuple):
    """An operand: the rows of `a`, or the columns of `b`."""

    length: int
    k_major: bool
    alignment: int  # of its lines in memory, in bytes

    @classmethod
    def of(cls, x: Operand, problem: Problem, length: int) -> "Lines":
        pitch = (max(x.row_stride, x.col_stride) if length > 1 else problem.k) * x.dtype.itemsize
        alignment = math.gcd(pitch, L2_LINE) if pitch > L2_LINE else L2_LINE
        return cls(length, is_k_major(x, problem.batch, length, problem.k), alignment)

    def tiles(self, extent: int) -> int:
        return max(-(-self.length // extent), 1)

    def rows(self, extent: int, clustered: bool) -> float:
        """What a tile fetches in a step. A narrow row costs as much as a whole one, and more if it is out of line."""
        rows = self.length / self.tiles(extent)
        if not self.k_major:
            box = widest_swizzle(2 * extent) // 2
            rows = max(rows / box, 1) * DEPTH_BYTES / 2
        if self.alignment < SECTOR:
            return rows * (OFF_SECTOR_IN_CLUSTER if clustered else OFF_SECTOR)
        return rows * (OFF_LINE if self.alignment < L2_LINE else 1)


class Sizes(NamedTuple):
    """All that the model needs of a product."""

    a: Lines
    b: Lines
    batch_count: int
    k_bytes: int
    out_size: int
    most_parts: int
    grouped: bool  # then `a` has the rows of an average group
    sm_count: int

    @classmethod
    def of(cls, problem: Problem, sm_count: int) -> "Sizes":
        a, b = Lines.of(problem.a, problem, problem.evened.m), Lines.of(problem.b.transposed, problem, problem.n)
        sizes = problem.k * problem.a.dtype.itemsize, problem.out.dtype.itemsize
        return cls(a, b, problem.batch_count, *sizes, split_k.most_parts(problem), bool(problem.offsets), sm_count)

    @property
    def steps(self) -> int:
        return -(-self.k_bytes // DEPTH_BYTES)

    def operands(self, config: Config) -> tuple[Lines, Lines]:
        return (self.b, self.a) if config.swap else (self.a, self.b)

    def schedule(self, config: Config) -> Schedule:
        (a, b), (down, across) = self.operands(config), config.cluster
        shares = GROUP_SIZES if self.grouped else (1,)
        rows = sum([math.ceil(share * a.length / (down * config.tile_m)) for share in shares])
        cols = -(-b.length // (across * config.tile_n))
        tiles = self.batch_count * rows * cols // len(shares) * down * across
        return Schedule.of(config, tiles, self.steps, self.most_parts, self.sm_count)


class Candidate(NamedTuple):
    config: Config
    products: int = 1  # in a step
    promotions: float = 0  # in a step, of a part of the tile each


class Estimate(NamedTuple):
    nanoseconds: float
    schedule: Schedule
    limit: str

    def __str__(self) -> str:
        parts, whole, shared, sharers, places = self.schedule
        work = [f"K in {parts} parts"] * (parts > 1)
        work += [f"{whole} tile(s) in {-(-whole // places)} wave(s)"] * bool(whole)
        work += [f"{shared} tile(s) that {sharers} SMs each share"] * bool(shared)
        return (
            f"in about {self.nanoseconds / 1e3:.1f} us, limited by {self.limit}, with {' and '.join(work) or 'no tile'}"
        )


def soft_max(sharpness: float, *times: float) -> float:
    """A little more than the longest."""
    return float(sum([time**sharpness for time in times]) ** (1 / sharpness))


def estimate(sizes: Sizes, candidate: Candidate) -> Estimate | None:
    """None if the Config would split K, and cannot here."""
    config = candidate.config
    parts, whole, shared, sharers, places = schedule = sizes.schedule(config)
    if config.splits and parts == sharers == 1:
        return None
    (a, b), area, steps = sizes.operands(config), config.tile_m * config.tile_n, sizes.steps / parts
    results, row_bytes = sizes.batch_count * a.length * b.length, config.tile_n * sizes.out_size
    read = sizes.batch_count * (a.length + b.length) * sizes.k_bytes
    read_cost = OFF_SECTOR_IN_MEMORY if min(a.alignment, b.alignment) < SECTOR else 1
    memory = BYTE * (read * read_cost + results * sizes.out_size * (1 if config.multicasts else WRITTEN_ALONE))
    ends = TILE + CHUNK * row_bytes / widest_swizzle(row_bytes) * config.tile_m / 128

    def wave(tiles: int, sharers: int) -> float:
        busy = tiles * sharers / sizes.sm_count
        step = _step(sizes, candidate, _fetched(a, b, config, sharers), busy)
        step += SHARING_STEP * (sharers < schedule.sharers)
        waiting = memory * tiles / (whole + shared) * (1 + IDLE_SMS * (1 - busy))
        return soft_max(IN_WAVE, steps / sharers * step + ends, waiting)

    waves = (whole // places, places, 1), (1, whole % places, 1), (1, shared, sharers)
    working = sum([count * wave(tiles, blocks) for count, tiles, blocks in waves if count * tiles])
    fixed = LAUNCH + FIRST_SUM * area + (EXCHANGE + SENT_SUM * area * (1 - 1 / sharers)) * (shared > 0)
    fixed += (PARTIALS + PARTIAL_SUM * parts * results) * (parts > 1)
    limit = "the launch" if fixed > working else "memory" if 2 * memory**IN_WAVE > working**IN_WAVE else "the SMs"
    return Estimate(fixed + working, schedule, limit)


def _fetched(a: Lines, b: Lines, config: Config, sharers: int) -> float:
    """The rows that a step costs an SM. The next block has the next tile down, if there is one."""
    from_a, from_b = a.rows(config.tile_m, config.multicasts), b.rows(config.tile_n, config.multicasts)
    if sharers > 1:
        return UNSHARED * (from_a + from_b)
    if config.multicasts:
        return from_a + MULTICAST * from_b if config.cluster == DOWN else MULTICAST * from_a + from_b
    if (rows := a.tiles(config.tile_m)) > 1:
        return from_a + (SOMETIMES_BESIDE if rows % 2 else BESIDE) * from_b
    return (BESIDE if b.tiles(config.tile_n) > 1 else 1) * from_a + from_b


def _step(sizes: Sizes, candidate: Candidate, fetched: float, busy: float) -> float:
    """With that share of the SMs `busy`."""
    config, products, promotions = candidate
    alone = PRODUCT * config.tile_m * max(config.tile_n, NARROWEST) * (THIRD_GROUP if config.tile_m > 128 else 1)
    together = POWER * config.tile_m * config.tile_n * busy
    loading = ROW * fetched * (LONE_SM + (1 - LONE_SM) * busy)
    time = soft_max(IN_STEP, products * alone, products * together, loading, SHORTEST_STEP)
    # Pieces and small groups measure faster with multicast, even where L2 should keep up.
    return time + MULTICAST_STEP * (config.multicasts and products == 1 and not sizes.grouped) + PROMOTION * promotions
