"""Three loops of numerical linear algebra, with a library's own product and with ours."""

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import cupy
import torch
from torch import Tensor

import numbagemm as ng

from .. import harness
from .clock import Program

ORDERS, BLOCK = range(4420, 4581), 192
POWER_ORDER, POWER_STEPS = 12001, 30
TALL, VECTORS, SUBSPACE_STEPS = (400_000, 700), 48, 3


def trailing() -> Program:
    """The updates of a blocked LU factorisation, in place on views of one CuPy matrix, with a new order each time."""

    def given(order: int) -> Any:
        # The panels are not factorised, so only small entries stay bounded.
        return cupy.from_dlpack(harness.normal((order, order), torch.float64).mul_(0.01))

    def run(update: Callable[[Any, Any, Any], None], a: Any) -> Any:
        for end in range(BLOCK, len(a), BLOCK):
            update(a[end:, end - BLOCK : end], a[end - BLOCK : end, end:], a[end:, end:])
        return a

    def ours(lower: Any, upper: Any, rest: Any) -> None:
        ng.matmul(lower, upper, rest, alpha=-1, beta=1)

    def rival(lower: Any, upper: Any, rest: Any) -> None:
        rest -= lower @ upper

    orders = random.Random(0).sample(ORDERS, 30)
    return Program("Trailing updates", orders[:10], orders[10:], given, partial(run, ours), partial(run, rival), 1e-12)


def power() -> Program:
    a = harness.normal((POWER_ORDER, POWER_ORDER), torch.float32)

    def run(matmul: Callable[..., Tensor], v: Tensor) -> Tensor:
        for _ in range(POWER_STEPS):
            v = matmul(a, v)
            v /= torch.linalg.vector_norm(v)
        return v

    return _iteration("Power iteration", run, (POWER_ORDER,))


def subspace() -> Program:
    a = harness.normal(TALL, torch.float32)

    def run(matmul: Callable[..., Tensor], q: Tensor) -> Tensor:
        for _ in range(SUBSPACE_STEPS):
            q = _orthonormal(matmul(a.T, matmul(a, q)))
        return q

    return _iteration("Subspace iteration", run, (TALL[1], VECTORS))


def _iteration(name: str, run: Callable[..., Tensor], shape: tuple[int, ...]) -> Program:
    """An iteration in float32, from a new start of `shape` each time."""
    versions = partial(run, ng.matmul), partial(run, torch.matmul)
    return Program(name, range(3), range(3, 43), lambda _: harness.normal(shape, torch.float32), *versions, 1e-3)


def _orthonormal(z: Tensor) -> Tensor:
    """The Q of a Cholesky QR, all by PyTorch. Householder's QR would take as long as the products."""
    r = torch.linalg.cholesky_ex(z.T @ z, upper=True).L
    return torch.linalg.solve_triangular(r, z, upper=True, left=False)
