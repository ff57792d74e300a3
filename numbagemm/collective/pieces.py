"""How a TMA mainloop takes float32 as pieces."""

from ..core.problem import Problem
from ..tiles.pieces import PIECES


def k_granule(problem: Problem) -> int:
    """The stages that a TMA mainloop takes together."""
    return PIECES if problem.pieces else 1


def promotion_interval(problem: Problem) -> int:
    """The pieces from one promotion to the next: those of two slices, which is faster, or of one, which is more exact.

    It takes one to match cuBLAS where its own sums are short: if K is, or if a small result makes it split K.
    """
    assert problem.pieces
    size = problem.batch_count // problem.k_parts * problem.mean_m * problem.n // (4 if problem.complex_as_real else 1)
    return PIECES * (2 if problem.pieces.k >= 128 and size > 512**2 else 1)
