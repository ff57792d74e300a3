"""Polynomials through points of [-1, 1], on the host."""

from typing import Any

import numpy as np
from numpy.polynomial import Legendre

from ..core import checks

MOST_POINTS = 64


def gll(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The `n` Gauss-Lobatto-Legendre points, in rising order, and their weights."""
    n = checks.integer("n", n, range(2, MOST_POINTS + 1), f"2 to {MOST_POINTS} points")
    legendre = Legendre.basis(n - 1)
    inner = legendre.deriv().roots().real
    inner -= legendre.deriv()(inner) / legendre.deriv(2)(inner)  # a Newton step restores the last bits
    points = np.concatenate([[-1], (inner - inner[::-1]) / 2, [1]])
    return points, 2 / (n * (n - 1) * legendre(points) ** 2)


def derivative_matrix(points: Any) -> np.ndarray:
    """The matrix that maps a polynomial's values at `points` to its derivative's values there."""
    gaps = _gaps(points)
    products = gaps.prod(axis=1)
    d = products[:, None] / (products * gaps)
    np.fill_diagonal(d, 0)
    return d - np.diag(d.sum(axis=1))  # so that a constant gives zero


def interpolation_matrix(points: Any, targets: Any) -> np.ndarray:
    """The matrix that maps a polynomial's values at `points` to its values at `targets`."""
    gaps = _gaps(points)
    distances = _vector("targets", targets)[:, None, None] - _vector("points", points)
    return np.where(np.eye(len(gaps), dtype=bool), 1, distances / gaps).prod(axis=2)


def _gaps(points: Any) -> np.ndarray:
    """The matrix of differences between each two points, with ones on the diagonal."""
    x = _vector("points", points)
    if len(np.unique(x)) < len(x):
        raise ValueError(f"points={x} has one twice; pass distinct points")
    return x[:, None] - x + np.eye(len(x))


def _vector(name: str, given: Any) -> np.ndarray:
    if (x := np.asarray(checks.unmasked(name, given), np.float64)).ndim != 1:
        raise ValueError(f"{name} has shape {x.shape}; pass a vector, such as `gll(n)[0]`")
    return x
