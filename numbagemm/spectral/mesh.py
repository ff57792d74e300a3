"""The geometric factors of a mesh."""

from typing import Any, NamedTuple

import numpy as np

from ..api.transfer import to_device, to_host
from .basis import derivative_matrix, gll
from .jobs import POINTS
from .operators import contract

PAIRS = ((0, 0), (1, 1), (2, 2), (0, 1), (0, 2), (1, 2))


class Geometry(NamedTuple):
    """The geometric factors of a mesh. Each is the operators' argument of the same name."""

    d: Any
    w3: Any
    metric: Any
    jacinv: Any
    g: Any
    mass: Any


def geometry(x: Any, y: Any, z: Any) -> Geometry:
    """The Geometry of a mesh, from three fields: the coordinates of each element's Gauss-Lobatto-Legendre points.

    NumPy arrays give NumPy arrays, and other arrays give Numba device arrays. Only the derivatives run on the GPU.
    """
    coordinates = {"x": x, "y": y, "z": z}
    shape = tuple(getattr(x, "shape", ()))
    for name, field in coordinates.items():
        own = tuple(getattr(field, "shape", ()))
        if len(own) != 4 or own != (shape[0], *[shape[-1]] * 3) or own[-1] not in POINTS:
            raise ValueError(f"{name} has shape {own}; pass three arrays of (elements, n, n, n), with n from 2 to 16")
        if not str(field.dtype).endswith("float64"):
            raise TypeError(f"{name} is {field.dtype}, and spectral elements are float64; convert it")
    points, weights = gll(shape[-1])
    d, w3 = derivative_matrix(points), weights[:, None, None] * weights[:, None] * weights

    r, s, t = (np.stack([to_host(contract(d, field, axis)) for field in (x, y, z)]) for axis in (3, 2, 1))
    metric = np.stack([np.cross(a, b, axis=0) for a, b in ((s, t), (t, r), (r, s))], axis=1).copy()
    jacobian = (r * metric[:, 0]).sum(axis=0)
    if len(wrong := np.flatnonzero(~(jacobian > 0).all(axis=(1, 2, 3)))):
        raise ValueError(
            f"x, y and z make element {wrong[0]} flat or inside out: its Jacobian is {jacobian[wrong[0]].min():.3g}; "
            "order its points so that axes 3, 2 and 1 are right-handed"
        )
    g = np.stack([(metric[:, a] * metric[:, b]).sum(axis=0) for a, b in PAIRS]) * (w3 / jacobian)
    factors = Geometry(d, w3, metric, 1 / jacobian, g, w3 * jacobian)
    return factors if isinstance(x, np.ndarray) else Geometry(*map(to_device, factors))
