"""The time of one launch of the Hopper kernel: its waves, each a soft maximum of the SMs' time and of memory's.

`bench/fit.py` fits the constants. It passes arrays for them, so no branch may depend on one.
"""

import math
from typing import NamedTuple

from ...collective.pieces import promotion_interval
from ...collective.tma_operands import DEPTH_BYTES
from ...core.chip import Chip
from ...core.cost import H100, Estimate, limit, slowdown, soft_max, total
from ...core.problem import Problem
from ...core.tracing import least, may_hold, most, where
from ...epilogue.tma_store import suits_tma, suits_transposed_store
from ...tensors.tma import SECTOR
from ...tiles.pieces import PIECES
from ...tiles.swizzle import widest_swizzle
from .config import HopperConfig
from .costs import FITTED, Costs
from .promotion import instruction_width, scale_band
from .sizes import Lines, Sizes, sizes_of

# The timings of the fit have no bias, no block scales, and no pieces with a short K. These are from other timings.
TERM = 0.015  # for each accumulator, to add a bias or `c`
BAND = 23  # in a step, for each further block scale of `b` in a tile
MODULO = 0.037  # for each accumulator of residues
DENSE_BITS = 1.06  # a factor on a step of residues, which draw more power than the small numbers of the fit
PIECES_OUT = 0.13  # for each accumulator of pieces, besides its store
L2_FOR_AN_SM = H100.l2_bytes / H100.sm_count
MOSTLY = 0.8  # the blocks whose neighbour shares their `b`, if the rows of tiles are odd


def estimate(problem: Problem, config: HopperConfig, chip: Chip, costs: Costs = FITTED) -> Estimate:
    """A Config that would split K, and cannot here, has an infinite one: a plain Config would do the same."""
    sizes = sizes_of(problem)
    whole, shared, sharers, slots, width = schedule = sizes.schedule(config, chip)
    needless = config.splits and not config.elastic and problem.k_parts == 1 and sharers == 1
    if needless is True:
        return Estimate(math.inf)
    tile, area = Tile(problem, config, chip, costs, sizes, width), config.tile_m * width
    memory = tile.traffic(whole == 0) / chip.bandwidth
    hidden, exposed = tile.ends()

    def wave(tiles: int, sharing: bool) -> float:
        blocks = sharers if sharing else 1
        busy = tiles * blocks / chip.sm_count
        steps = sizes.steps / blocks * tile.step(sharing, busy)
        unevenly = 1 + costs.idle_sms * (1 - busy) + costs.uneven * (busy > 0.5) * (1 / most(busy, 0.5) - 1)
        waiting = memory * tiles / (whole + shared) * unevenly
        return soft_max(costs.overlap, soft_max(costs.overlap, steps, hidden) + exposed, waiting)

    last = whole % slots
    waves = (whole // slots, slots, False), (last > 0, last, False), (shared > 0, shared, True)
    working = total([count * wave(tiles, sharing) for count, tiles, sharing in waves if may_hold(count)])
    fixed = costs.launch + costs.last_store * hidden + costs.cluster_launch * config.multicasts
    fixed = fixed + costs.companion * config.hybrid + costs.pieces_launch * bool(problem.pieces)
    if config.partials:
        fixed = fixed - costs.quick_reduction * (problem.k_parts > 1)
    if config.elastic and sizes.elastic:
        fixed = fixed + costs.elastic_launch * config.tile_n
    if config.split > 1:
        fixed = (
            fixed + costs.split_launch + area * (costs.sent_sum * (1 - 1 / sharers) + costs.added_sum * (sharers > 2))
        )
    return Estimate(where(needless, math.inf, fixed + working), lambda: (limit(fixed, memory, working), schedule))


class Tile(NamedTuple):
    """The costs of one tile. A step is one stage along K, and a row 128 bytes of one."""

    problem: Problem
    config: HopperConfig
    chip: Chip
    costs: Costs
    sizes: Sizes
    width: int

    def traffic(self, sharing: bool) -> float:
        """The cost of the whole launch to memory, in bytes. Lines that far-apart blocks read cost more."""
        _, config, chip, costs, sizes, width = self
        (down, across), a, b = config.cluster, sizes.a, sizes.b
        rows, cols = a.tiles(down * config.tile_m), b.tiles(across * width)
        twice = a.length * (1 - 1 / cols) + b.length * (1 - 1 / rows)
        apart = costs.reread_apart * sharing + costs.reread_clustered * config.multicasts
        outgrows = least(a.length, b.length) * sizes.line_bytes > sizes.batch_count * chip.l2_bytes / 2
        each = costs.read_byte + costs.off_sector_byte * (least(a.alignment, b.alignment) < SECTOR)
        read = (a.length + b.length) * each + twice * (costs.reread + apart + costs.outgrown * outgrows)
        written = costs.written_byte + costs.written_alone * (not config.multicasts)
        return sizes.line_bytes * read + sizes.written * written

    def ends(self) -> tuple[float, float]:
        """Besides the steps: the time that the next tile's steps can hide, and the rest."""
        problem, config, _, costs, sizes, width = self
        area, stored = config.tile_m * width, sizes.a.inside(config.tile_m) * sizes.b.inside(width)
        by_tma = problem.complex_as_real or suits_tma(problem)
        each = costs.stored if by_tma else costs.transposed if suits_transposed_store(problem) else costs.copied
        row_bytes = config.tile_n * problem.written_bytes
        store = each * stored * problem.written_bytes + costs.chunk * row_bytes / widest_swizzle(row_bytes)
        more = TERM * bool(problem.bias or problem.c) + PIECES_OUT * bool(problem.pieces)
        more += MODULO * bool(problem.moduli)
        epilogue = area * (costs.converted + costs.activation * problem.epilogue.is_heavy + more)
        if config.ping_pong:
            return store + epilogue, costs.ping_pong_tile
        if problem.pieces or problem.promotes:
            return costs.promoted_store * store, costs.tile + epilogue + store
        return store, costs.tile + epilogue + costs.elastic * area * (config.elastic and sizes.elastic)

    def step(self, sharing: bool, busy: float) -> float:
        """With that share of the SMs `busy`."""
        problem, config, chip, costs, sizes, width = self
        products, bands, area = 2 if problem.pieces else 1, config.tile_m / 64, config.tile_m * width
        (landed, fetched), padding = self.rows(sharing), area - sizes.a.inside(config.tile_m) * sizes.b.inside(width)
        stages = config.stages_of((config.tile_m + width) * DEPTH_BYTES) if config.elastic else config.stages
        # L2's bandwidth goes with its size. Once half of the SMs work, some have to share the port of their TPC.
        crowd = (busy + costs.shared_port * (busy > 0.5)) * (L2_FOR_AN_SM * chip.sm_count / chip.l2_bytes)
        time = soft_max(
            costs.in_step,
            products * costs.product * slowdown(chip, "half") * area,
            products * costs.operand_read * bands * (64 + width),
            products * costs.power * (area - costs.padding * padding) * busy**costs.power_cap,
            costs.row * fetched * crowd + costs.landed_row * landed,
            costs.latency / stages,
            costs.shortest_step,
        )
        if problem.pieces:
            time = time + costs.pieces * width * PIECES / promotion_interval(problem)
        elif problem.moduli:
            time = time * DENSE_BITS
        elif problem.promotes:
            bands = width // scale_band(problem, width) - width // instruction_width(problem, width)
            time = time + BAND * max(bands, 0) + costs.lone_promotion * width * (config.tile_m == 64)
        # Pieces and groups measure faster with multicast, even where L2 should keep up.
        return time + costs.multicast_step * (config.multicasts and not (problem.pieces or problem.offsets))

    def rows(self, sharing: bool) -> tuple[float, float]:
        """What a step costs the SM to take in, and L2 to give. The next block has the next tile down, if any."""
        _, config, _, costs, (a, b, *_), width = self
        (down, across), rows = config.cluster, a.tiles(config.tile_m)
        (from_a, padded_a), (from_b, padded_b) = a.rows(config.tile_m, config.tile_m), b.rows(width, config.tile_n)
        beside_a, beside_b = (rows == 1) & (b.tiles(width) > 1), where(rows % 2, (rows > 1) * MOSTLY, 1)
        alone = sharing or config.multicasts
        fetched = from_a * self.share(a, config.tile_m, across, 0 if alone else beside_a)
        fetched = fetched + from_b * self.share(b, width, down, 0 if alone else beside_b)
        landed = from_a + from_b + costs.zero_fill * (padded_a + padded_b)
        return landed, fetched * (costs.unshared if sharing else costs.clustered if alone else 1)

    def share(self, lines: Lines, extent: int, sharers: int, beside: float) -> float:
        """A factor on a row. It is cheaper if other blocks take it too: by multicast, or by asking at the same time."""
        costs, off_line, off_sector = self.costs, lines.is_off_line(extent), lines.alignment < SECTOR
        factor = 1 + costs.off_line * off_line + costs.off_sector * off_sector
        return factor / (sharers**costs.multicast + costs.beside * beside * (1 - off_sector))
