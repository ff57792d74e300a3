"""Solves Poisson's equation with spectral elements, and plots the error against the order. See poisson.md.

python docs/poisson.py [--points 14] [--plot poisson.png]
"""

import argparse
from collections.abc import Callable

import numpy as np

from numbagemm import spectral

ACROSS = 2  # elements along each side of the unit cube


def mesh(n: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The coordinates of each element's points; the number of each point; and which numbers are interior."""
    side = ACROSS * (n - 1) + 1
    ek, ej, ei, k, j, i = np.indices((ACROSS,) * 3 + (n,) * 3).reshape(6, -1, n, n, n)
    numbers = np.ravel_multi_index((ek * (n - 1) + k, ej * (n - 1) + j, ei * (n - 1) + i), (side,) * 3)
    interior = np.pad(np.ones((side - 2,) * 3), 1).ravel()

    points = (spectral.gll(n)[0] + 1) / 2
    box = np.stack([ei + points[i], ej + points[j], ek + points[k]]) / ACROSS
    bulge = np.sin(np.pi * box).prod(axis=0)  # zero on the walls, which so stay flat
    return box + np.multiply.outer([0.08, -0.05, 0.06], bulge), numbers, interior


def conjugate_gradients(apply: Callable[[np.ndarray], np.ndarray], b: np.ndarray) -> tuple[np.ndarray, int]:
    x, residual, direction, steps = np.zeros_like(b), b, b, 0
    while (size := residual @ residual) > 1e-28 * (b @ b):
        image = apply(direction)
        length = size / (direction @ image)
        x, residual = x + length * direction, residual - length * image
        direction, steps = residual + (residual @ residual) / size * direction, steps + 1
    return x, steps


def solve(n: int) -> tuple[float, int]:
    """The largest error with `n` points along each axis of an element, and the steps that it took."""
    coordinates, numbers, interior = mesh(n)
    geometry = spectral.geometry(*coordinates)
    exact = np.sin(np.pi * coordinates).prod(axis=0)

    def assemble(field: np.ndarray) -> np.ndarray:
        """Add up what the elements that share a point hold there."""
        return interior * np.bincount(numbers.ravel(), field.ravel())

    def laplacian(u: np.ndarray) -> np.ndarray:
        return assemble(spectral.helmholtz(geometry.d, u[numbers], geometry.g))

    u, steps = conjugate_gradients(laplacian, assemble(geometry.mass * 3 * np.pi**2 * exact))
    return abs(u[numbers] - exact).max(), steps


def plot(errors: dict[int, float], path: str) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(5, 3.2), layout="constrained")
    axes = figure.subplots()
    axes.semilogy(list(errors), list(errors.values()), marker="o")
    axes.set(xticks=list(errors), xlabel="order of the polynomials, n - 1", ylabel="largest error")
    axes.set_title(f"Poisson's equation on {ACROSS**3} deformed elements")
    axes.grid(alpha=0.3)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--points", type=int, choices=range(3, 17), default=14, help="the largest n")
    parser.add_argument("--plot", help="where to save it; needs matplotlib")
    arguments, errors = parser.parse_args(), {}
    for n in range(3, arguments.points + 1):
        errors[n - 1], steps = solve(n)
        print(f"order {n - 1:2}: error {errors[n - 1]:.1e} after {steps} steps", flush=True)
    if arguments.plot:
        plot(errors, arguments.plot)
