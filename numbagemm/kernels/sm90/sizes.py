"""What the schedules and estimates of all Configs share of a Problem."""

import math
from typing import NamedTuple

from ...collective.pieces import k_granule
from ...collective.tma_operands import DEPTH_BYTES
from ...core.chip import Chip
from ...core.problem import Operand, Problem, triangle_tiles
from ...core.tracing import cached, least, most, where
from ...tensors.tma import L2_LINE, SECTOR, is_k_major, straddles_l2_lines
from ...tiles.swizzle import widest_swizzle
from .config import HopperConfig, can_narrow
from .schedule import Schedule

GROUP_SIZES = (0.7, 1, 1.3)  # a guess at their spread about the mean


class Lines(NamedTuple):
    """An operand: the rows of `a`, or the columns of `b`."""

    length: int
    k_major: bool
    alignment: int  # of its lines in memory: to a line of L2, to a sector, or to less

    @classmethod
    def of(cls, x: Operand, problem: Problem, length: int) -> "Lines":
        pitch = (most(x.row_stride, x.col_stride) if length > 1 else problem.k) * x.dtype.itemsize
        alignment = where(straddles_l2_lines(pitch), where(pitch % SECTOR == 0, SECTOR, 1), L2_LINE)
        return cls(length, is_k_major(x, problem.batch, length, problem.k), alignment)

    def tiles(self, extent: int) -> int:
        return most(-(-self.length // extent), 1)

    def inside(self, extent: int) -> float:
        """Those of an average tile."""
        return self.length / self.tiles(extent)

    def rows(self, extent: int, widest: int) -> tuple[float, float]:
        """The rows of 128 bytes that a tile fetches in a step, and those of them that TMA pads with zeros.

        A narrow row costs as much as a whole one.
        """
        if self.k_major:
            return self.inside(extent), 0
        box = widest_swizzle(2 * widest) // 2
        return -(-least(extent, self.length) // box) * DEPTH_BYTES / 2, (self.length < box) * DEPTH_BYTES / 2

    def is_off_line(self, extent: int) -> bool:
        return (self.alignment < L2_LINE) | (not self.k_major and (2 * extent % L2_LINE > 0) & (self.length > extent))


class Sizes(NamedTuple):
    a: Lines
    b: Lines
    batch_count: int
    steps: float  # along K, for each tile
    granules: int  # the most shares into which the blocks of a cluster could cut those steps
    line_bytes: int  # of a row of `a` or a column of `b`, in all the batch
    written: int  # bytes. The cost of a split-K reduction includes those of the partial products.
    grouped: bool  # then `a` has the rows of an average group
    triangle: bool
    elastic: bool  # whether an elastic Config may narrow its tiles

    def schedule(self, config: HopperConfig, chip: Chip) -> Schedule:
        (down, across), shares = config.cluster, GROUP_SIZES if self.grouped else (1,)
        if self.triangle:
            in_matrix = triangle_tiles(self.b.length, down * config.tile_m, across * config.tile_n)
            return Schedule.of(config, self.batch_count * in_matrix * down * across, self.granules, chip)
        rows = sum([math.ceil(share * self.a.length / (down * config.tile_m)) for share in shares])
        cols = -(-self.b.length // (across * config.tile_n))
        tiles = self.batch_count * rows * cols // len(shares) * down * across
        schedule = Schedule.of(config, tiles, self.granules, chip)
        if config.elastic and self.elastic:
            return schedule.narrowed(config, self.b.length, self.batch_count * rows * down * across)
        return schedule


@cached(16)
def sizes_of(problem: Problem) -> Sizes:
    a, b = Lines.of(problem.a, problem, problem.mean_m), Lines.of(problem.b.transposed, problem, problem.n)
    count, parts = problem.batch_count, problem.k_parts
    steps = -(-problem.mean_k * problem.a.dtype.itemsize // DEPTH_BYTES)
    granules = -(-steps // k_granule(problem)) // parts
    written = count * a.length * b.length * problem.written_bytes // (1 + problem.triangle) if parts == 1 else 0
    line_bytes = count // parts * problem.mean_k * problem.a.dtype.itemsize
    kinds = bool(problem.offsets), problem.triangle, can_narrow(problem)
    return Sizes(a, b, count, steps / parts, granules, line_bytes, written, *kinds)
