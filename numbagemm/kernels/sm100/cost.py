"""The time of one launch of the Blackwell kernel. Its constants are guesses, not fitted on a chip."""

from ...collective.pieces import promotion_interval
from ...core.chip import Chip
from ...core.cost import Estimate, TileRates, soft_max, tensor_unit, tile_estimate
from ...core.problem import Problem
from ...tiles.pieces import PIECES, PRODUCTS, SLICE
from .config import BLOCK_ROWS, BlackwellConfig

LOADED_BYTES = 100  # from L2 to an SM in a nanosecond, at 64 a cycle
ADDITIONS = 4  # on the CUDA cores, to promote an accumulator
IN_STEP = 3.4  # how fully the costs within a step overlap, as on Hopper
ENDS = 64  # filling the pipeline and storing a tile, as a length of K


def estimate(problem: Problem, config: BlackwellConfig, chip: Chip) -> Estimate:
    """Each element of K takes a block a soft maximum of the times of its loads, its products and their promotion."""
    dtype, peak, area = problem.a.dtype, chip.rates, BLOCK_ROWS * config.tile_n
    products, promotion = area / getattr(peak, tensor_unit(problem)), 0.0
    if problem.pieces:
        products *= len(PRODUCTS) / PIECES
        promotion = area * ADDITIONS / peak.single / (SLICE * promotion_interval(problem))
    time = soft_max(IN_STEP, config.stage_rows * dtype.itemsize / LOADED_BYTES, products, promotion)
    rates = TileRates(config.blocks * area / time, line=0, ends=ENDS)
    return tile_estimate(problem, chip, config.tile_m, config.tile_n, chip.sm_count // config.blocks, rates)
