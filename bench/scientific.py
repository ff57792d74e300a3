"""Times the products of scientific programs: those bound by memory, awkward float32 data, x @ x.T and mixed types.

python bench/scientific.py [part ...] [--rough] [--json results.json]
"""

import argparse
import math
from collections.abc import Callable
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

import cupy
import torch
from common import ahead, command, harness
from common.harness import Contender, Operands, WrongResult
from common.metrics import GENERAL, OURS, SYRK, Row
from common.workloads import Workload
from cupy import cublas

import numbagemm as ng

FLOATS = ("float16", "bfloat16", "float32", "float64", "complex64", "complex128")
STACKED = (2, 3, 4, 5, 6, 8, 9, 12, 13, 16)
STREAMED_BYTES = 105e6  # of each product in the part `bandwidth`
RIVAL_BURSTS = 2  # in that part, where a copy is the measure and a rival may take a hundred times as long as we do
SIDES, SYMMETRIC_SIDE = (1024, 4096), 8192
MIXED = [
    ("float32", "float64", "float64"),
    ("float32", "complex64", "complex64"),
    ("float64", "complex128", "complex128"),
    ("int8", "float16", "float16"),
]
RARE = 0.0002
# CuPy cannot capture cuBLAS in a graph. In these 12 ms, it queues a whole burst.
UNCAPTURED = {"captured": False, "head_start": 24_000_000}


def row(work: Workload, times: dict[str, Any]) -> Row:
    return asdict(work) | {"flop": work.flop, "times": times}


def with_cupy(sets: list[Operands], function: Callable[..., object]) -> Contender:
    """A contender that calls `function` on CuPy's views of the operands, which are made before the race."""
    views = {id(x): tuple(map(cupy.from_dlpack, x.tensors)) for x in sets}
    return lambda x: function(*views[id(x)]) is None  # which drops the result


def cupy_matmul(sets: list[Operands]) -> dict[str, Contender]:
    return {"CuPy": with_cupy(sets, lambda a, b, _: a @ b)}


def streamed(dtype: str) -> list[Workload]:
    """The matrix has an odd number of rows. So each of its orders is read along and across, aligned and not."""
    elements = math.ceil(STREAMED_BYTES / getattr(torch, dtype).itemsize)
    side = 64 * math.ceil(elements**0.5 / 64)
    shapes = {
        "row-major matrix x vector": ("NN", 1, side + 1, 1, side),
        "column-major matrix x vector": ("TN", 1, side + 1, 1, side),
        "vector x row-major matrix": ("NN", 1, 1, side, side + 1),
        "vector x column-major matrix": ("NT", 1, 1, side, side + 1),
        "dot product": ("NN", 1, 1, 1, elements // 2),
    } | {f"stack of {n} x {n}": ("NN", elements // (3 * n * n), n, n, n) for n in STACKED}
    return [Workload("bandwidth", name, dtype, *shape) for name, shape in shapes.items()]


def as_vectors(x: Operands) -> Operands:
    """The operands with a single row of `a`, or a single column of `b`, as an array of one axis."""
    a, b, out = x.tensors
    return Operands((a.squeeze(0), b.squeeze(-1), out.squeeze()))


def gemv(x: Operands) -> None:
    a, b, out = as_vectors(x).tensors
    torch.mv(*((a, b) if b.ndim == 1 else (b.mT, a)), out=out)


def bandwidth(work: Workload, copy: float) -> Row:
    """We are timed apart from the rivals, as a slow rival would cut our burst to one call, which L2 partly serves."""
    sets = harness.operands(work)
    vectors, options = list(map(as_vectors, sets)), {}
    ours = harness.race(work, {OURS: harness.ours()}, sets=vectors)
    if work.dtype == "int32":
        sets, rivals, options = vectors, cupy_matmul(vectors), UNCAPTURED
    elif work.m == work.n == 1:
        sets, rivals = vectors, {"dot": lambda x: torch.dot(*x.tensors[:2])}
    else:
        rivals = harness.rivals() | ({"gemv": gemv} if work.batch == 1 else {})
    theirs = harness.timed(rivals, sets, lambda *_: None, bursts=RIVAL_BURSTS, **options)
    return row(work, ours | theirs) | {"bytes": sets[0].nbytes, "copy": copy} | harness.chosen(vectors[0])


def scaled(factor: float) -> Callable[[Any], Any]:
    return lambda x: x.double() * factor


def sprinkled(value: float) -> Callable[[Any], Any]:
    """A few elements become `value`, and keep their signs."""
    return lambda x: torch.where(torch.rand_like(x) < RARE, x * value, x)


def with_nan_column(x: Any) -> Any:
    return x.index_fill(1, torch.tensor([x.shape[1] // 2], device=x.device), math.nan)


DATA = {  # what becomes of a normal `a`, and of a normal `b`
    "normal": (scaled(1), scaled(1)),
    "near 1e12": (scaled(1e12), scaled(1e12)),
    "near 1e-20": (scaled(1e-20), scaled(1e-20)),
    "a column of NaN": (with_nan_column, scaled(1)),
    "0.02% NaN": (sprinkled(math.nan), sprinkled(math.nan)),
    "0.02% infinities": (sprinkled(math.inf), sprinkled(math.inf)),
    "near 1e30 by near 1e-30": (scaled(1e30), scaled(1e-30)),
    "subnormals": (scaled(1e-40), scaled(1)),
}


def data(work: Workload) -> Row:
    sets = harness.operands(work)
    for x in sets:
        for tensor, change in zip(x.tensors[:2], DATA[work.name], strict=True):
            tensor.copy_(change(tensor))
    a, b, out = sets[0].tensors
    exact = harness.product(work, sets[0])
    rounded = exact.float()
    finite = rounded.isfinite()
    # Below the smallest normal number, each term may lose the last bit of a subnormal, however small the term is.
    magnitude = a.double().abs() @ b.double().abs() + work.k * torch.finfo(torch.float32).tiny / harness.SUMMING

    def check(name: str, graph: Any) -> None:
        if name == OURS:
            out.fill_(math.nan).masked_fill_(~finite, 0)
            graph.replay()
            if not (finite | (out == rounded) | (out.isnan() & rounded.isnan())).all():
                raise WrongResult(f"{name} has the wrong NaNs or infinities on {work}")
            harness.error(name, work, out[finite], exact[finite], magnitude[finite])

    return row(work, harness.timed({OURS: harness.ours()} | harness.rivals(), sets, check))


def with_own_transpose(x: Operands) -> Operands:
    a, _, out = x.tensors
    return Operands((a, a.mT, out))


def symmetric(work: Workload) -> Row:
    sets, ours = harness.operands(work), harness.ours()
    contenders = {OURS: lambda x: ours(with_own_transpose(x))}
    if has_syrk := work.dtype != "bfloat16":  # CuPy copies neither array if both are row-major
        contenders[SYRK] = with_cupy(sets, lambda a, _, out: cublas.syrk("N", a, out))
    contenders[GENERAL] = ours  # last, so that the longest call sets the rest
    out, gram = sets[0].tensors[2], harness.product(work, with_own_transpose(sets[0]))

    def check(name: str, graph: Any) -> None:
        out.fill_(math.nan)
        graph.replay()
        if name == GENERAL:
            harness.error(name, work, out, harness.product(work, sets[0]))
        elif name == SYRK:  # which writes only the upper triangle
            if not harness.difference(out.triu(), gram.triu()) < 1e-4:
                raise WrongResult(f"{name} is wrong on {work}")
        else:
            # The terms of the diagonal are all positive, so its sums, and float64's too, round at a larger size.
            harness.error(name, work, out, gram, work.k + 4 * gram.abs())
            if not torch.equal(out, out.mT):
                raise WrongResult(f"{name} is not exactly symmetric on {work}")

    return row(work, harness.timed(contenders, sets, check, **UNCAPTURED if has_syrk else {}))


def mixed(work: Workload) -> Row:
    sets = harness.operands(work)

    def check(name: str, calls: Any) -> None:
        if name == OURS:
            out = sets[0].tensors[2].fill_(math.nan)
            calls.replay()
            magnitude = work.k * (harness.INT8_DEVIATION if work.dtype == "int8" else 1)
            harness.error(name, work, out, harness.product(work, sets[0]), magnitude)

    return row(work, harness.timed({OURS: harness.ours()} | cupy_matmul(sets), sets, check, **UNCAPTURED))


class Part(NamedTuple):
    works: list[Workload]
    race: Callable[[Workload], Row]
    forms: tuple[Callable[[Operands], Operands], ...] = (lambda x: x,)  # in which our calls take the operands


def parts(copy: float) -> dict[str, Part]:
    def cube(part: str, name: str, dtype: str, side: int, layout: str = "NN", **more: str) -> Workload:
        return Workload(part, name, dtype, layout, 1, side, side, side, **more)

    streams = [work for dtype in FLOATS for work in streamed(dtype)]
    streams += [work for work in streamed("int32") if work.m == work.n == 1]
    grams = [cube("symmetric", "", x, SYMMETRIC_SIDE, "NT") for x in ("bfloat16", "float32", "float64")]
    pairs = [cube("mixed", "", a, side, b_dtype=b, out_dtype=out) for a, b, out in MIXED for side in SIDES]
    return {
        "bandwidth": Part(streams, partial(bandwidth, copy=copy), (as_vectors,)),
        "data": Part([cube("data", name, "float32", side) for side in SIDES for name in DATA], data),
        "symmetric": Part(grams, symmetric, (lambda x: x, with_own_transpose)),
        "mixed": Part(pairs, mixed),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rough", action="store_true", help=command.ROUGH)
    arguments = command.parse(parser, ("bandwidth", "data", "symmetric", "mixed"))

    results = harness.host_run("scientific run", arguments.commit, cupy=cupy.__version__)
    results["copy"] = harness.copy_bandwidth()
    if arguments.rough:
        results["rough"] = harness.roughen()
    chosen = {name: part for name, part in parts(results["copy"]).items() if name in arguments.parts}
    ahead.compile_all(
        partial(ng.matmul, *form(harness.blank(work)).tensors)
        for part in chosen.values()
        for work in part.works
        for form in part.forms
    )
    for name, part in chosen.items():
        command.attempt(results, (partial(part.race, work) for work in part.works), name, arguments.json)
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
