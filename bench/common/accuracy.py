"""The error of float32 products against float64, for each K and four kinds of data, beside cuBLAS's."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import torch
from rich.progress import track

from . import ahead, harness
from .workloads import Workload

DEPTHS = tuple(2**i for i in range(4, 17))
SIDES = (64, 512, 2048)  # of the square result. For a small result cuBLAS uses split-K, which is more accurate.
OPTIONS = {
    "full": {},
    **{kernel: {"kernel": kernel} for kernel in ("wgmma", "mma", "simt")},
    "fast": {"precision": "fast", "kernel": "wgmma"},
}
CONTENDERS = {name: harness.ours(**options) for name, options in OPTIONS.items()} | {
    "SGEMM": harness.rival("cublas"),
    "cuBLAS TF32": harness.rival("cublas", tf32=True),
}


def normal(side: int, k: int) -> Any:
    return torch.randn(2, side, k, device="cuda")


def uniform(side: int, k: int) -> Any:
    return torch.rand(2, side, k, device="cuda")


def log_uniform(side: int, k: int) -> Any:
    """Values from 1e-10 to 1e10. All are positive, so that the errors of truncation add up."""
    return 10 ** (20 * uniform(side, k) - 10)


def cancelling(side: int, k: int) -> Any:
    """Operands in which each term has a partner, anywhere along K, that cancels all but a thousandth of it."""
    a, b = normal(side, k // 2)
    pairs = torch.stack([torch.cat([a, -a * (1 + 1e-3 * torch.randn_like(a))], 1), torch.cat([b, b], 1)])
    return pairs[..., torch.randperm(k, device="cuda")]


DATA = {"normal": normal, "uniform(0, 1)": uniform, "log-uniform": log_uniform, "cancelling": cancelling}


def errors(a: Any, b: Any) -> dict[str, dict[str, float]]:
    """Each contender's errors, in float32 epsilons: in norm, and at the worst element over `abs(a) @ abs(b)`."""
    exact, bound = a.double() @ b.double(), a.abs().double() @ b.abs().double()
    tensors, found = (a, b, torch.empty_like(exact, dtype=torch.float32)), {}
    for name, contender in CONTENDERS.items():
        out = tensors[2].fill_(torch.nan)
        contender(harness.Operands(tensors))
        error = (out - exact).abs() / torch.finfo(torch.float32).eps
        found[name] = {"norm": float(error.norm() / exact.norm()), "worst": float((error / bound).max())}
    return found


def calls() -> Iterator[partial[Any]]:
    for side, k, options in itertools.product(SIDES, DEPTHS, OPTIONS.values()):
        yield ahead.call(Workload("accuracy", "", "float32", "NN", 1, side, side, k), **options)


def study() -> list[dict[str, Any]]:
    torch.manual_seed(0)
    rows = []
    for name, side, k in track(list(itertools.product(DATA, SIDES, DEPTHS)), "accuracy", auto_refresh=False):
        a, b = DATA[name](side, k)
        rows.append({"data": name, "side": side, "k": k, "errors": errors(a.contiguous(), b.T.contiguous())})
    return rows
