"""Races products that are reduced or gated in the kernel against what CuPy and PyTorch make of the same tasks.

python bench/reductions.py [part ...] [--rough] [--json results.json]
"""

import argparse
import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import cupy
import torch
from common import ahead, command, cross_entropy, harness
from common.harness import WrongResult, normal
from common.metrics import OURS, Row
from torch.nn import functional

import numbagemm as ng

CHUNK_BYTES = 2**31  # of the product, for a rival that cannot hold it all
CHECKED_ROWS = 512
UNCAPTURED = {"captured": False, "head_start": 24_000_000}  # as CuPy cannot capture cuBLAS in a graph


class Task(NamedTuple):
    ours: partial[Any]
    rivals: dict[str, Callable[[], Any]]
    error: Callable[[Any], float]  # of our result against float64, over what its type may lose
    products: int = 1
    captured: bool = False


def chunks(x: Any, n: int) -> Iterator[slice]:
    rows = max(CHUNK_BYTES // (n * x.itemsize), 1)
    return (slice(start, start + rows) for start in range(0, len(x), rows))


def sample(x: Any) -> slice:
    return slice(None, None, max(len(x) // CHECKED_ROWS, 1))


def nearest(dtype: Any, m: int, n: int, k: int, count: int | None = None, **options: Any) -> Task:
    """The nearest of `n` points to each of `m`, or the `count` nearest."""
    x, y = normal((m, k), dtype), normal((n, k), dtype)
    norms = y.float().square().sum(1)
    (cx, cy, cnorms), narrow = map(cupy.from_dlpack, (x, y, norms)), norms.to(dtype)

    def with_pytorch() -> Any:
        products = (torch.addmm(narrow, x[rows], y.mT, alpha=-2) for rows in chunks(x, n))
        return [each.topk(count, largest=False) if count else each.argmin(1) for each in products]

    def error(result: Any) -> float:
        distances = norms.double() - 2 * x[sample(x)].double() @ y.double().mT
        found = distances.gather(1, (result[1] if count else result[:, None])[sample(x)])
        return float((found - distances.topk(count or 1, largest=False)[0]).abs().max()) / (1e-6 * k)

    rivals = {"PyTorch": with_pytorch}
    if dtype == torch.float32 and not count:
        rivals = {"CuPy": lambda: (cnorms - 2 * (cx @ cy.T)).argmin(1)}
    op = "smallest" if count else "argmin"
    return Task(partial(ng.matmul_reduce, x, y.mT, op, k=count, alpha=-2, bias=norms, **options), rivals, error)


def gaussian(dot: float, at: Any, halves: Any) -> float:
    return math.exp(dot - halves[at.row] - halves[at.col])


def kernel_times_vector(dtype: Any, m: int, n: int, k: int, vectors: tuple[int, ...] = (), **options: Any) -> Task:
    x, v = normal((n, k), dtype) / k**0.5, normal((n, *vectors), dtype)
    halves = x.square().sum(1) / 2
    cx, cv, ch = map(cupy.from_dlpack, (x, v, halves))

    def error(result: Any) -> float:
        matrix = torch.exp(x[sample(x)].double() @ x.double().mT - halves[sample(x), None] - halves)
        return float(((result[sample(x)] - matrix @ v.double()) / (matrix @ v.double().abs())).abs().max()) / (
            8 * torch.finfo(dtype).eps
        )

    rivals = {"CuPy": lambda: [cupy.exp(cx[rows] @ cx.T - ch[rows, None] - ch) @ cv for rows in chunks(x, n)]}
    options |= {"weights": v, "epilogue": gaussian, "epilogue_args": (halves,)}
    return Task(partial(ng.matmul_reduce, x, x.mT, "sum", **options), rivals, error)


def swiglu(dtype: Any, m: int, n: int, k: int, **options: Any) -> Task:
    """The rivals take the two weights apart, and joined in one product."""
    x, both = normal((m, k), dtype), (normal((2 * n, k), torch.float32) / k**0.5).to(dtype)
    gate, weight, one = *both.chunk(2), torch.ones((), device="cuda")

    def product(x: Any, w: Any) -> Any:
        return x @ w.mT if dtype.itemsize > 1 else torch._scaled_mm(x, w.mT, one, one, out_dtype=torch.bfloat16)

    def joined(x: Any, both: Any) -> Any:
        gates, values = product(x, both).chunk(2, dim=1)
        return functional.silu(gates) * values

    def apart(x: Any, gate: Any, weight: Any) -> Any:
        return functional.silu(product(x, gate)) * product(x, weight)

    def error(result: Any) -> float:
        gates, values = (x.double()[sample(x)] @ both.double().mT).chunk(2, dim=1)
        exact = functional.silu(gates) * values
        return float(((result[sample(x)] - exact).abs() / (exact.abs() + 0.5)).max()) / 2**-7

    rivals: dict[str, Callable[[], Any]] = {
        "`torch.compile`": partial(torch.compile(apart, dynamic=False), x, gate, weight),
        "`torch.compile`, joined": partial(torch.compile(joined, dynamic=False), x, both),
    }
    return Task(partial(ng.matmul, x, weight.mT, gate=gate.mT, epilogue="silu", **options), rivals, error, 2, True)


class Case(NamedTuple):
    name: str
    task: Callable[..., Task]
    dtype: str
    sizes: tuple[int, int, int]

    def made(self, **options: Any) -> Task:
        torch.manual_seed(0)
        return self.task(getattr(torch, self.dtype), *self.sizes, **options)


MILLION = 10**6
PARTS = {
    "reductions": [
        *(Case("k-means", nearest, "float16", (MILLION, 20_000, k)) for k in (64, 128, 256)),
        Case("k-means", nearest, "float16", (MILLION, 1024, 128)),
        Case("k-means", nearest, "float32", (MILLION, 1024, 128)),
        Case("k-means on `mma`", partial(nearest, kernel="mma"), "float16", (MILLION, 20_000, 128)),
        *(Case("10 nearest", partial(nearest, count=10), "float16", (m, MILLION, 128)) for m in (10_000, 1000, 1)),
        Case("10 nearest", partial(nearest, count=10), "float32", (10_000, MILLION, 128)),
        Case("32 nearest", partial(nearest, count=32), "float16", (100_000, 4096, 128)),
        *(Case("Gaussian kernel", kernel_times_vector, "float64", (50_000, 50_000, k)) for k in (3, 32)),
        Case("Gaussian kernel", kernel_times_vector, "float32", (50_000, 50_000, 3)),
        Case("The same, 16 vectors", partial(kernel_times_vector, vectors=(16,)), "float32", (50_000, 50_000, 3)),
    ],
    "gates": [
        *(Case("SwiGLU", swiglu, "bfloat16", (m, 14336, 4096)) for m in (8192, 512, 16)),
        Case("SwiGLU", swiglu, "float8_e4m3fn", (8192, 14336, 4096)),
    ],
}


def raced(case: Case) -> Row:
    torch.cuda.empty_cache()
    cupy.get_default_memory_pool().free_all_blocks()
    task = case.made()
    if not (error := task.error(task.ours())) <= 1:
        raise WrongResult(f"{case.name} is wrong at {case.sizes}, by {error} times what rounding explains")
    contenders = {name: lambda _, run=run: run() is None for name, run in (task.rivals | {OURS: task.ours}).items()}
    times = harness.timed(contenders, [None], lambda *_: None, task.captured, **{} if task.captured else UNCAPTURED)
    sizes = dict(zip("mnk", case.sizes, strict=True)) | {"batch": 1, "flop": 2 * task.products * math.prod(case.sizes)}
    return {"name": case.name, "dtype": case.dtype, **sizes, "times": times}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rough", action="store_true", help=command.ROUGH)
    arguments = command.parse(parser, (*PARTS, "cross-entropy"))
    results = harness.host_run("reductions run", arguments.commit, cupy=cupy.__version__)
    if arguments.rough:
        results["rough"] = harness.roughen()
    chosen = {name: cases for name, cases in PARTS.items() if name in arguments.parts}
    ahead.compile_all(case.made().ours for cases in chosen.values() for case in cases)
    for name, cases in chosen.items():
        command.attempt(results, (partial(raced, case) for case in cases), name, arguments.json)
    if "cross-entropy" in arguments.parts:
        command.collect(results, cross_entropy.rows(), "cross-entropy", arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
