"""The errors of float64 products by residues and of cuBLAS's DGEMM, against arithmetic of twice the precision."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import torch

import numbagemm as ng

from .metrics import OURS, Row

SIDE, SAMPLE = 2048, 256  # of a result; and the rows and columns of it that are checked
DEPTHS = tuple(2**i for i in range(6, 16))
LU_ORDER, LU_BLOCK = 16384, 4096
EPSILON = torch.finfo(torch.float64).eps


def normal(k: int) -> Any:
    """`a`, and the transpose of `b`."""
    return torch.randn(2, SIDE, k, dtype=torch.float64, device="cuda")


def uniform(k: int) -> Any:
    return torch.rand(2, SIDE, k, dtype=torch.float64, device="cuda")


def triangular(k: int) -> Any:
    """A lower triangle, stretched to this K, times an upper one."""
    return normal(k) * (torch.arange(k, device="cuda") * SIDE <= torch.arange(SIDE, device="cuda")[:, None] * k)


def graded(k: int, bits: int) -> Any:
    """Along K, the numbers of `a` grow by so many bits, and those of `b` shrink."""
    grades = 2 ** torch.linspace(0, bits, k, dtype=torch.float64, device="cuda")
    return normal(k) * torch.stack([grades, 1 / grades])[:, None]


def cancelling(k: int) -> Any:
    """Each term has a partner, anywhere along K, that cancels all but a billionth of it."""
    a, b = normal(k // 2)
    pairs = torch.stack([torch.cat([a, -a * (1 + 1e-9 * torch.randn_like(a))], 1), torch.cat([b, b], 1)])
    return pairs[..., torch.randperm(k, device="cuda")]


DATA: dict[str, Callable[[int], Any]] = {
    "normal": normal,
    "uniform(0, 1)": uniform,
    "half zeros": lambda k: normal(k) * (uniform(k) < 0.5),
    "90% zeros": lambda k: normal(k) * (uniform(k) < 0.1),
    "triangular": triangular,
    "cancelling": cancelling,
    "rows scaled by up to 1e50": lambda k: normal(k) * 10 ** (100 * uniform(1) - 50),
    "uniform times exp(normal)": lambda k: uniform(k) * normal(k).exp(),
    "graded along K, 4 bits": lambda k: graded(k, 4),
    "graded along K, 40 bits": lambda k: graded(k, 40),
}


def _halves(x: Any) -> tuple[Any, Any]:
    """Veltkamp's split, into two numbers of 26 bits."""
    scaled = x * (2**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def less_exact(result: Any, a: Any, bt: Any) -> Any:
    """`result - a @ bt.T`, whose own error is about 2**-100 of the terms. K must be a power of two."""
    (b_high, b_low), rows = _halves(bt), []
    for given, row in zip(result.split(8), a[:, None].split(8), strict=True):
        (high, low), terms = _halves(row), row * bt
        lost = (high * b_high - terms + high * b_low + low * b_high + low * b_low).sum(-1)  # Dekker's product
        while terms.shape[-1] > 1:
            x, y = terms.chunk(2, -1)
            terms = x + y
            of_y = terms - x
            lost += ((x - (terms - of_y)) + (y - of_y)).sum(-1)  # Knuth's sum
        rows.append(given - terms[..., 0] - lost)
    return torch.cat(rows)


def errors() -> Iterator[Row]:
    """In epsilons, at the worst element over `abs(a) @ abs(b)`. `native` is the share that has `dmma`'s bits."""
    torch.manual_seed(0)
    some = slice(None, None, SIDE // SAMPLE)
    for name, k in itertools.product(DATA, DEPTHS):
        a, bt = DATA[name](k)
        results = {OURS: ng.matmul(a, bt.T, kernel="wgmma"), "DGEMM": a @ bt.T}
        native = float((results[OURS] == ng.matmul(a, bt.T, kernel="dmma")).double().mean())
        bound = (EPSILON * a[some].abs() @ bt[some].abs().T).clamp(min=1e-300)
        worst = {
            x: float((less_exact(y[some, some], a[some], bt[some]).abs() / bound).max()) for x, y in results.items()
        }
        yield {"data": name, "k": k, "errors": worst, "native": native}


def lu(name: str) -> Row:
    """A blocked LU factorisation with partial pivoting, whose trailing updates are ours or DGEMM's.

    The factors' residual is that of a sample of `P @ A - L @ U`, in norm. The solution's is its backward error.
    """
    torch.manual_seed(0)
    matrix = torch.randn(LU_ORDER, LU_ORDER, dtype=torch.float64, device="cuda")
    work, order, seconds = matrix.clone(), torch.arange(LU_ORDER, device="cuda"), 0.0
    for start in range(0, LU_ORDER, LU_BLOCK):
        stop = start + LU_BLOCK
        panel, pivots = torch.linalg.lu_factor(work[start:, start:stop])
        rows = list(range(start, LU_ORDER))
        for i, pivot in enumerate(pivots.tolist()):
            rows[i], rows[pivot - 1] = rows[pivot - 1], rows[i]
        work[start:], order[start:] = work[rows], order[rows]
        work[start:, start:stop] = panel
        if stop < LU_ORDER:
            right = work[start:stop, stop:]
            right[:] = torch.linalg.solve_triangular(panel[:LU_BLOCK], right, upper=False, unitriangular=True)
            seconds += _update(name, work[stop:, start:stop], right, work[stop:, stop:])

    some, lower, upper = slice(None, None, LU_ORDER // SAMPLE), work.tril(-1).fill_diagonal_(1), work.triu()
    sample = matrix[order[some]][:, some]
    factors = less_exact(sample, lower[some], upper.T[some].contiguous()).norm() / sample.norm()
    b = torch.randn(LU_ORDER, 16, dtype=torch.float64, device="cuda")
    x = torch.linalg.solve_triangular(upper, torch.linalg.solve_triangular(lower, b[order], upper=False), upper=True)
    solution = (matrix @ x - b).norm() / (matrix.norm() * x.norm())
    return {"name": name, "seconds": seconds, "Factors": float(factors), "Solution": float(solution)}


def _update(name: str, left: Any, right: Any, rest: Any) -> float:
    """The GPU's seconds for `rest -= left @ right`. A run on a copy goes first, to compile and allocate."""
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    for out in rest.clone(), rest:
        start.record()
        ng.matmul(left, right, out, alpha=-1, beta=1) if name == OURS else out.addmm_(left, right, alpha=-1)
        end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3
