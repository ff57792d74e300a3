"""Spectral-element operators in float64, on tensor cores. docs/spectral.md is the reference.

A field has the shape (elements, n, n, n), and its last three axes are k, j and i, or t, s and r.
"""

from .basis import derivative_matrix, gll, interpolation_matrix
from .in_kernels import contraction
from .jobs import Config
from .mesh import Geometry, geometry
from .operators import contract, convection, derivative, helmholtz, weak_divergence, weak_gradient

__all__ = [
    "Config",
    "Geometry",
    "contract",
    "contraction",
    "convection",
    "derivative",
    "derivative_matrix",
    "geometry",
    "gll",
    "helmholtz",
    "interpolation_matrix",
    "weak_divergence",
    "weak_gradient",
]
