"""Races FP8's modes, and fused and grouped products, on a Hopper GPU. The Gaussian kernel matrix needs CuPy.

python bench/fused.py [part ...] [--json results.json]
"""

import argparse
import math
import sys
from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import torch
from common import command, harness, suites
from common.harness import Operands, scaled_mm
from common.metrics import OURS, PLAIN, Row
from common.workloads import Workload
from rich.progress import track

import numbagemm as ng
from numbagemm.dispatch.products import ONE, gradient_product

FP8 = "float8_e4m3fn"
CUBE = Workload("", "", FP8, "NT", 1, 8192, 8192, 8192, "bfloat16")
GAMMA = 1 / 256
EXPERT = 4096, 7168  # the N and K of each group's weights
GROUPS = {
    "8 groups of 4096": [4096] * 8,
    "32 groups of about 192": np.random.default_rng(0).multinomial(6144, [1 / 32] * 32).tolist(),
}


def row(work: Workload, times: Any, rival: str) -> Row:
    return asdict(work) | {"flop": work.flop, "times": times, "rival": rival}


def reference() -> Iterator[Row]:
    """Products of 16384 cubed, on normal inputs with a mean of 0.01."""
    for dtype in "bfloat16", FP8:
        work = Workload("", "N(0, 1) + 0.01", dtype, "NT", 1, 16384, 16384, 16384, "bfloat16", mean=0.01)
        yield suites.raced(work) | {"rival": "cuBLAS"}


def modes() -> Iterator[Row]:
    work = replace(CUBE, name='`precision="fast"`')
    contenders = {OURS: harness.ours(precision="fast")} | scaled_mm(use_fast_accum=True)
    yield row(work, harness.race(work, contenders), "`_scaled_mm`, fast")

    size, blocks = CUBE.m, CUBE.m // 128
    for name, shapes in (
        ("row and column scales", [(size, 1), (1, size)]),
        ("block scales", [(size, blocks), (blocks, blocks)]),
    ):
        scales = [torch.rand(shape, device="cuda") / 2 + 0.5 for shape in shapes]

        def model(_: Workload, x: Operands, scales: Any = scales) -> Any:
            a, b = (torch.kron(s.double(), s.new_ones(size // len(s), size // s.shape[1])) for s in scales)
            return (a * x.tensors[0].double()) @ (b * x.tensors[1].double())

        # PyTorch takes block scales only in column-major order.
        contenders = {OURS: harness.ours(scale_a=scales[0], scale_b=scales[1])}
        contenders |= scaled_mm(*(s.T.contiguous().T if 1 not in s.shape else s for s in scales))
        yield row(work := replace(CUBE, name=name), harness.race(work, contenders, model=model), "`_scaled_mm`")


def gelu() -> Iterator[Row]:
    """Our fused bias and GELU, in one race with cuBLASLt's and with our own plain product."""
    work = Workload("", "bias and `gelu_tanh`", "bfloat16", "NT", 1, 8192, 14336, 4096)
    sets, bias = harness.operands(work), harness.normal((work.n,), torch.bfloat16)
    out, product = sets[0].tensors[2], harness.product(work, sets[0])
    activated = torch.nn.functional.gelu(product + bias, approximate="tanh")

    def check(name: str, graph: Any) -> None:
        out.fill_(math.nan)
        graph.replay()
        harness.error(name, work, out, product if name == PLAIN else activated)

    contenders = {
        PLAIN: harness.ours(),
        OURS: harness.ours(bias=bias, epilogue="gelu_tanh"),
        "cublaslt": lambda x: torch._addmm_activation(bias, *x.tensors[:2], use_gelu=True, out=x.tensors[2]),
    }
    yield row(work, harness.timed(contenders, sets, check), "cuBLASLt, fused")


def similarity(dot: Any, at: Any, x_norms: Any, y_norms: Any, gamma: Any) -> Any:
    return math.exp(gamma * (dot + dot - x_norms[at.row] - y_norms[at.col]))


def gaussian() -> Iterator[Row]:
    """A Gaussian kernel matrix, against CuPy. Neither side is captured, as CuPy cannot capture cuBLAS in a graph.

    CuPy's product of float16 is float16, which leaves CuPy fewer bytes to move than a float32 product would.
    """
    import cupy

    work = Workload("", "Gaussian kernel matrix", "float16", "NT", 1, 16384, 16384, 128, "float32")
    (operands, *_), gamma = harness.operands(work), np.float32(GAMMA)
    a, b, out = operands.tensors
    norms = a.float().square().sum(1), b.float().square().sum(0)
    exact = (GAMMA * (2 * harness.product(work, operands) - norms[0][:, None] - norms[1])).exp_()
    x, y, result, x_norms, y_norms = map(cupy.from_dlpack, (a, b, out, norms[0][:, None], norms[1]))
    fused = cupy.ElementwiseKernel(
        "float16 dot, float32 x, float32 y, float32 gamma", "float32 k", "k = exp(gamma * (2 * float(dot) - x - y))"
    )
    rivals = {
        "CuPy": lambda _: cupy.exp(gamma * (2 * (x @ y) - x_norms - y_norms), out=result),
        "CuPy, `ElementwiseKernel`": lambda _: fused(x @ y, x_norms, y_norms, gamma, result),
    }
    ours = harness.ours(epilogue=similarity, epilogue_args=(*norms, gamma))

    def check(name: str, calls: Any) -> None:
        out.fill_(math.nan)
        calls.replay()
        if not ((out - exact).abs_() <= (1e-5 if name == OURS else 1e-3) * exact).all():
            sys.exit(f"{name} is wrong on {work}")

    times = harness.timed({OURS: ours} | rivals, [operands], check, captured=False)
    for name in rivals:
        yield row(work, {each: times[each] for each in (OURS, name)}, name)


def grouped() -> Iterator[Row]:
    for name, sizes in GROUPS.items():
        for dtype in "bfloat16", FP8:
            yield race_groups(Workload("", name, dtype, "NT", 1, sum(sizes), *EXPERT, "bfloat16"), sizes)


def race_groups(work: Workload, sizes: list[int], **options: Any) -> Row:
    """Race a grouped product on one set of operands, which is far larger than L2. Both sides allocate their result."""
    dtype, groups = getattr(torch, work.dtype), len(sizes)
    a, b = harness.normal((work.m, work.k), dtype), harness.normal((groups, work.n, work.k), dtype).mT
    offsets = torch.tensor([0, *sizes], device="cuda").cumsum(0).int()
    exact = torch.cat([rows.double() @ matrix.double() for rows, matrix in zip(a.split(sizes), b, strict=True)])
    rival, scales, results = torch._grouped_mm, {}, {}
    if work.dtype == FP8:
        rival, options = (
            torch._scaled_grouped_mm,
            options
            | {
                "scale_a": torch.ones(work.m, 1, device="cuda"),
                "scale_b": torch.ones(groups, 1, work.n, device="cuda"),
            },
        )
        scales = {name: options[name].squeeze() for name in ("scale_a", "scale_b")} | {"out_dtype": torch.bfloat16}
    contenders = {
        OURS: lambda _: results.update({OURS: ng.grouped_matmul(a, b, offsets, **options)}),
        "cublas": lambda _: results.update(cublas=rival(a, b, offs=offsets[1:], **scales)),
    }

    def check(name: str, graph: Any) -> None:
        results[name].fill_(math.nan)
        graph.replay()
        harness.error(name, work, results[name], exact)

    return row(work, harness.timed(contenders, [None], check), f"`{rival.__name__}`")


def gradient() -> Iterator[Row]:
    """The weights' gradient of each grouped product: `grad.T @ a` for each group, so the groups lie along K."""
    for name, sizes in GROUPS.items():
        yield race_gradient(Workload("", f"{name}, weights' gradient", "bfloat16", "TN", 1, *EXPERT, sum(sizes)), sizes)


def race_gradient(work: Workload, sizes: list[int]) -> Row:
    grad, a = (harness.normal((work.k, width), torch.bfloat16) for width in (work.m, work.n))
    offsets, results = torch.tensor([0, *sizes], device="cuda").cumsum(0).int(), {}
    contenders = {
        OURS: lambda _: results.update({OURS: gradient_product(grad.T, a, ONE, "full", offsets)}),
        "cublas": lambda _: results.update(cublas=torch._grouped_mm(grad.T, a, offs=offsets[1:])),
    }

    def check(name: str, graph: Any) -> None:
        results[name].fill_(math.nan)
        graph.replay()
        for out, x, y in zip(results[name], grad.split(sizes), a.split(sizes), strict=True):
            harness.error(name, replace(work, k=len(x)), out, x.double().T @ y.double())

    return row(work, harness.timed(contenders, [None], check), "`_grouped_mm`")


def passes() -> Iterator[Row]:
    """Time `quantize` and the repack, which memory bounds. The bytes of each count one read and one write."""
    x = harness.normal((16384, 16384), torch.bfloat16)
    for block in None, (1, None), (None, 1), (1, 128), (128, 1), (128, 128):
        results = []

        def check(_: str, graph: Any, results: Any = results) -> None:
            values, scales = results[-1]
            values.fill_(math.nan)
            graph.replay()
            scales = torch.kron(scales, scales.new_ones(len(x) // len(scales), len(x) // scales.shape[1]))
            if not ((values.float() * scales - x).abs() <= x.abs() / 15 + scales / 1000).all():
                sys.exit("quantize is wrong")

        contenders = {OURS: lambda _, block=block, results=results: results.append(ng.quantize(x, FP8, block))}
        yield {
            "name": f"`quantize`, block={block}",
            "bytes": 3 * x.numel(),
            "times": harness.timed(contenders, [None], check),
        }

    # NN repacks `b` and NT does not. With few rows in `a`, the difference in time is that of the repack.
    work = Workload("", "", "int8", "NN", 1, 16, 16384, 16384, "int32")
    times = [
        harness.race(replace(work, layout=layout), {OURS: harness.ours()})[OURS]["burst"] for layout in ("NN", "NT")
    ]
    yield {"name": "repack: NN less NT", "bytes": 2 * work.n * work.k, "times": {OURS: {"burst": times[0] - times[1]}}}


# Each part's section of the results, and its rows.
PARTS = {
    "modes": ("fused", modes),
    "gelu": ("fused", gelu),
    "gaussian": ("fused", gaussian),
    "grouped": ("fused", grouped),
    "gradient": ("fused", gradient),
    "reference": ("reference", reference),
    "passes": ("passes", passes),
}


def main() -> None:
    arguments = command.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), tuple(PARTS))
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        sys.exit("this benchmark needs a Hopper GPU")
    results = harness.provenance(arguments.commit) | {"title": "fused run", "health": harness.health()}
    if "passes" in arguments.parts:
        results["copy"] = harness.copy_bandwidth()
    for part in track(arguments.parts, "racing", auto_refresh=False):
        section, rows = PARTS[part]
        results.setdefault(section, []).extend(rows())
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
