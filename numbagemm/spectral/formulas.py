"""What each spectral operator does at a point. `kernels.Operator` does the contractions around it.

`ur`, `us` and `ut` are the derivatives of `u` along the axes i, j and k of its element. The formulas are Neko's.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

from ..jit import device


@dataclass(frozen=True)
class Formula:
    """`at_point` takes `u`, its three derivatives if it `differentiates`, and the coefficients.

    `at_point` returns the components of the result. If the formula `integrates`, it returns `wr`, `ws`, `wt` and `w`
    instead, for the result `D.T wr + D.T ws + D.T wt + w`.
    """

    differentiates: ClassVar[bool] = True
    integrates: ClassVar[bool] = False
    gives_vector: ClassVar[bool] = False
    takes_vectors: ClassVar[bool] = False  # whether `u` may be three fields

    at_point: ClassVar[Any]


@device
def flux(ur: float, us: float, ut: float, g: Any, h1: float) -> tuple[float, float, float]:
    g11, g22, g33, g12, g13, g23 = g
    wr = h1 * (g11 * ur + g12 * us + g13 * ut)
    ws = h1 * (g12 * ur + g22 * us + g23 * ut)
    wt = h1 * (g13 * ur + g23 * us + g33 * ut)
    return wr, ws, wt


@device
def along(metric: Any, ur: float, us: float, ut: float) -> float:
    """The Jacobian times the derivative along one of x, y and z."""
    dr, ds, dt = metric
    return dr * ur + ds * us + dt * ut


class Laplacian(Formula):
    integrates = takes_vectors = True

    @device
    def at_point(self, u: float, ur: float, us: float, ut: float, g: Any, h1: float) -> Any:
        wr, ws, wt = flux(ur, us, ut, g, h1)
        return wr, ws, wt, 0.0


class Helmholtz(Formula):
    integrates = takes_vectors = True

    @device
    def at_point(self, u: float, ur: float, us: float, ut: float, g: Any, h1: float, h2: float, mass: float) -> Any:
        wr, ws, wt = flux(ur, us, ut, g, h1)
        return wr, ws, wt, h2 * mass * u


class WeakGradient(Formula):
    gives_vector = True

    @device
    def at_point(self, u: float, ur: float, us: float, ut: float, metric: Any, w3: float) -> Any:
        x, y, z = metric
        return w3 * along(x, ur, us, ut), w3 * along(y, ur, us, ut), w3 * along(z, ur, us, ut)


class Derivative(Formula):
    @device
    def at_point(self, u: float, ur: float, us: float, ut: float, metric: Any, jacinv: float) -> Any:
        return (jacinv * along(metric, ur, us, ut),)


class Convection(Formula):
    @device
    def at_point(self, u: float, ur: float, us: float, ut: float, velocity: Any, metric: Any, jacinv: float) -> Any:
        (vx, vy, vz), (x, y, z) = velocity, metric
        return (jacinv * (vx * along(x, ur, us, ut) + vy * along(y, ur, us, ut) + vz * along(z, ur, us, ut)),)


class WeakDivergence(Formula):
    differentiates, integrates = False, True

    @device
    def at_point(self, u: float, metric: Any, w3: float) -> Any:
        dr, ds, dt = metric
        return w3 * u * dr, w3 * u * ds, w3 * u * dt, 0.0
