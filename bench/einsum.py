"""Races `einsum` against CuPy's and PyTorch's on the 48 contractions of TCCG, in float32 and float64.

python bench/einsum.py [part ...] [--json results.json]

In the part `einsum`, each side gives its result the layout that it likes. In `row-major`, each must make it row-major.
"""

import argparse
import functools
import math
import sys
from typing import Any

import cupy
import torch
from common import command, harness, tccg
from common.metrics import OURS, Row
from rich.progress import track

import numbagemm as ng

SECTIONS = {"einsum": "einsum", "row-major": "row-major einsum"}
BURSTS = 3  # so that each contender goes first once
HEAD_START_CYCLES = 12_000_000  # about 6 ms, in which CuPy, which cannot be captured, queues a whole burst


def ours(case: tccg.Contraction, row_major: bool, *operands: Any) -> functools.partial[Any]:
    out = operands[0].new_full(case.shapes[0], math.nan) if row_major else None
    return functools.partial(ng.einsum, case.subscripts, *operands, out=out)


def precompile(cases: list[tccg.Contraction], row_major: bool) -> None:
    memory = torch.empty(max(math.prod(x) for case in cases for x in case.shapes), dtype=torch.float64, device="cuda")
    calls = []
    for case in cases:
        out, *operands = (memory.view(getattr(torch, case.dtype))[: math.prod(x)].view(x) for x in case.shapes)
        calls.append(functools.partial(ng.einsum, case.subscripts, *operands, out=out if row_major else None))
    ng.precompile(*calls)


def race(case: tccg.Contraction, row_major: bool) -> Row:
    """One set of operands is enough, as each call moves more than L2 holds several times over."""
    dtype, subscripts = getattr(torch, case.dtype), case.subscripts
    tensors = [harness.normal(shape, dtype) for shape in case.shapes[1:]]
    arrays = [cupy.from_dlpack(x) for x in tensors]
    laid_out = torch.Tensor.contiguous if row_major else torch.as_tensor
    calls = {
        "CuPy": lambda: cupy.asarray(cupy.einsum(subscripts, *arrays), order="C" if row_major else "K"),
        "PyTorch": lambda: laid_out(torch.einsum(subscripts, *tensors)),
        OURS: ours(case, row_major, *tensors),
    }
    exact, errors, in_order = torch.einsum(subscripts, *(x.double() for x in tensors)), {}, []
    allowed = 32 * torch.finfo(dtype).eps * case.flop / 2 / exact.numel()

    def check(name: str, _: Any) -> None:
        tensors[0].new_full(exact.shape, math.nan)  # which poisons the memory that the result is given next
        result = torch.from_dlpack(calls[name]())
        difference = (result - exact).abs()
        if name == OURS and not (difference <= allowed).all():  # so NaN fails
            sys.exit(f"{subscripts} is wrong in {case.dtype}, by up to {difference.max().item()}")
        errors[name] = float(difference.norm() / exact.norm())
        in_order.extend([name] if result.is_contiguous() else [])

    contenders = {name: lambda _, call=call: call() is None for name, call in calls.items()}  # which drops the result
    times = harness.timed(contenders, [None], check, captured=False, bursts=BURSTS, head_start=HEAD_START_CYCLES)
    row = case._asdict() | {"subscripts": subscripts, "extents": case.extents, "flop": case.flop, "row-major": in_order}
    return row | {"times": {name: times[name] | {"error": errors[name]} for name in times}}


def main() -> None:
    arguments = command.parse(argparse.ArgumentParser(description=__doc__.splitlines()[0]), ("einsum",), ("row-major",))
    if not torch.cuda.is_available():
        sys.exit("this benchmark needs a GPU")

    results = {"title": "einsum run"} | harness.provenance(arguments.commit) | {"health": harness.health()}
    results["versions"]["cupy"] = cupy.__version__
    torch.backends.cuda.matmul.allow_tf32 = False  # as it is in CuPy, unless CUPY_TF32 is set
    cases = [*tccg.contractions("float32"), *tccg.contractions("float64")]
    for part in arguments.parts:
        precompile(cases, part == "row-major")
        results[SECTIONS[part]] = [race(case, part == "row-major") for case in track(cases, part, auto_refresh=False)]
    command.publish(results, arguments.json)


if __name__ == "__main__":
    main()
