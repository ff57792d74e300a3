"""The shape of the panels of a product by residues, from its bytes alone.

To search by estimates, as `panels.py` does for other products, would take the host longer than the product takes.
"""

import itertools
from collections.abc import Iterator

from ..collective.requirements import DEEPEST_INT8
from ..core.problem import Problem
from ..core.tracing import least
from ..kernels.auxiliary.residues.layout import DEPTH
from ..kernels.auxiliary.residues.moduli import BASES
from ..kernels.auxiliary.residues.norms import MOST_SHARES

SIDE_UNIT = 512  # the largest cluster tile
CUTS = (1, 2, 3, 4, 5, 6, 8, 10, 12, 16, 20, 24, 32, 48, 64, 128, 256)
PANEL_BYTES = 1e9  # that memory moves in the time that a panel costs the host and the launches
ROW_BYTES = 8 * MOST_SHARES + 8  # at most, of a row's sums of squares, its exponent and its threshold
RESIDENT_BYTES, DEEP_SIDE = 3 * 2**30, 4096  # about the residues that panels share, and their side if they cut K


def panel_shape(problem: Problem, most_bytes: int) -> tuple[int, int, int] | None:
    """The rows, columns and K with which one matrix fits and moves the fewest bytes, if any do."""
    return min(_fitting(problem, most_bytes), default=(0, None))[1]


def _fitting(problem: Problem, most_bytes: int) -> Iterator[tuple[float, tuple[int, int, int]]]:
    m, n, k, size, planes = problem.m, problem.n, problem.k, problem.a.dtype.itemsize, BASES[problem.a.dtype].count
    for parts, across in itertools.product((-(-k // (DEEPEST_INT8 + 1 - DEPTH)) << i for i in range(6)), CUTS):
        depth, cols = _share(k, parts, DEPTH), _share(n, across, SIDE_UNIT)
        line, element = (planes + 1) * depth + ROW_BYTES, planes + size * parts * (parts > 1)
        room = (most_bytes - cols * line) // (line + cols * element) // SIDE_UNIT * SIDE_UNIT
        if room < (cols if problem.symmetric else SIDE_UNIT):
            continue
        rows = cols if problem.symmetric else _share(m, -(-m // room), SIDE_UNIT)
        down, across = -(-m // rows), -(-n // cols)
        # With K whole, the panels of a row or of a column share the residues of one operand.
        lines = m * across + n * down if parts > 1 else min(m * across + n, m + n * down)
        moved = lines * k * (2 * size + planes) + parts * (2 * m * n * (planes + size) + down * across * PANEL_BYTES)
        yield moved, (min(rows, m), min(cols, n), min(depth, k))


def _share(extent: int, count: int, unit: int) -> int:
    return unit * -(-extent // (count * unit))


def repeated_lines(problem: Problem) -> int:
    """About how many rows and columns of one matrix the panels take residues of again. Its sizes may be traced."""
    m, n, line = problem.m, problem.n, problem.k * (BASES[problem.a.dtype].count + 1)
    with_k_whole = least(m * (n * line // RESIDENT_BYTES), n * (m * line // RESIDENT_BYTES))
    return least(with_k_whole, m * ((n - 1) // DEEP_SIDE) + n * ((m - 1) // DEEP_SIDE))
