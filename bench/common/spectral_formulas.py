"""The spectral operators in plain array code. With PyTorch they are the rival, and with NumPy the tests' reference."""

from collections.abc import Callable
from typing import Any, NamedTuple


class Formulas:
    def __init__(self, library: Any) -> None:
        self.library = library

    def contract(self, d: Any, u: Any, axis: int) -> Any:
        return self.library.einsum({1: "kl,...lji", 2: "jl,...kli", 3: "il,...kjl"}[axis] + "->...kji", d, u)

    def gradient(self, d: Any, u: Any) -> list[Any]:
        return [self.contract(d, u, axis) for axis in (3, 2, 1)]

    def divergence(self, d: Any, r: Any, s: Any, t: Any) -> Any:
        return self.contract(d.T, r, 3) + self.contract(d.T, s, 2) + self.contract(d.T, t, 1)

    def helmholtz(self, d: Any, u: Any, g: Any, h1: Any = 1.0, h2: Any = 1.0, mass: Any = None) -> Any:
        gradient, rows = self.gradient(d, u), ((g[0], g[3], g[4]), (g[3], g[1], g[5]), (g[4], g[5], g[2]))
        w = self.divergence(d, *(h1 * _dot(row, gradient) for row in rows))
        return w if mass is None else w + h2 * mass * u

    def weak_gradient(self, d: Any, u: Any, metric: Any, w3: Any) -> Any:
        gradient = self.gradient(d, u)
        return self.library.stack([w3 * _dot(row, gradient) for row in metric])

    def derivative(self, d: Any, u: Any, metric: Any, jacinv: Any) -> Any:
        return jacinv * _dot(metric, self.gradient(d, u))

    def convection(self, d: Any, u: Any, velocity: Any, metric: Any, jacinv: Any) -> Any:
        gradient = self.gradient(d, u)
        return jacinv * _dot(velocity, [_dot(row, gradient) for row in metric])

    def weak_divergence(self, d: Any, u: Any, metric: Any, w3: Any) -> Any:
        weighted = w3 * u
        return self.divergence(d, *(weighted * factor for factor in metric))


def _dot(a: Any, b: Any) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


class Case(NamedTuple):
    function: str
    fields: dict[str, tuple[int, ...]]  # each argument that is a field, and the shape of its leading axes
    options: dict[str, Any]

    def arguments(self, make: Callable[[tuple[int, ...]], Any], elements: int, n: int) -> dict[str, Any]:
        shared = {"d": (n, n)} | ({"w3": (n, n, n)} if self.function.startswith("weak") else {})
        shapes = shared | {name: (*stack, elements, n, n, n) for name, stack in self.fields.items()}
        return {name: make(shape) for name, shape in shapes.items()} | self.options


CASES = {
    "Helmholtz": Case("helmholtz", {"u": (), "g": (6,), "h1": ()}, {}),
    "Helmholtz with mass": Case("helmholtz", {"u": (), "g": (6,), "h1": (), "h2": (), "mass": ()}, {}),
    "Helmholtz, three fields": Case("helmholtz", {"u": (3,), "g": (6,), "h1": ()}, {}),
    "weak gradient": Case("weak_gradient", {"u": (), "metric": (3, 3)}, {}),
    "derivative": Case("derivative", {"u": (), "metric": (3,), "jacinv": ()}, {}),
    "convection": Case("convection", {"u": (), "velocity": (3,), "metric": (3, 3), "jacinv": ()}, {}),
    "weak divergence": Case("weak_divergence", {"u": (), "metric": (3,)}, {}),
    **{f"contraction, axis {axis}": Case("contract", {"u": ()}, {"axis": axis}) for axis in (1, 2, 3)},
}
