"""Repeated calls with the options of `matmul`, and of the other functions, beside the nearest call of a library."""

from collections.abc import Iterator
from typing import Any

import cupy
import ml_dtypes
import torch
from torch.nn import functional

import numbagemm as ng
from numbagemm import spectral

from .. import harness
from ..command import Job
from ..metrics import OURS, RIVAL, Row
from . import clock
from .arrays import LIBRARIES
from .clock import Calls, repeated

SIZE, GROUPS, FP8 = 1024, 8, ml_dtypes.float8_e4m3fn


def jobs() -> Iterator[Job]:
    for group in _with_out, _fused, _others, _readme:
        yield from group()


def job(
    call: str, ours: Calls, rival: str = "", theirs: Calls | None = None, library: str = "PyTorch", **how: Any
) -> Job:
    def raced() -> Row:
        times = clock.race({OURS: ours} | ({RIVAL: theirs} if theirs else {}), **how)
        return {"call": call, "library": library, "rival": rival, "times": times}

    return raced


def squares(count: int, dtype: Any = torch.float16) -> list[Any]:
    return [harness.normal((SIZE, SIZE), dtype) for _ in range(count)]


def _with_out() -> Iterator[Job]:
    tensors = a, b, out = squares(3)
    torchs = "`mm(a, b, out=out)`", repeated(lambda: torch.mm(a, b, out=out))
    cupys = "`a.dot(b, out)`", repeated(cupy.ndarray.dot, *map(LIBRARIES["CuPy"], tensors))
    for library, view in LIBRARIES.items():
        arrays, rival = list(map(view, tensors)), torchs if library == "PyTorch" else cupys
        yield job("`matmul(a, b, out)`", repeated(ng.matmul, *arrays), *rival, library)
        yield job("`plan(a, b, out)`", repeated(ng.plan(*arrays), *arrays), *rival, library)


def _fused() -> Iterator[Job]:
    a, b = squares(2)
    bias, alphas = b[0].clone(), [(2 + i / 4096,) for i in range(clock.WARM_UP + clock.TIMED)]
    yield job(
        "A new `alpha` each call",
        (lambda alpha: ng.matmul(a, b, alpha=alpha), alphas),
        "`addmm`, with `beta=0`",
        (lambda alpha: torch.addmm(bias, a, b, beta=0, alpha=alpha), alphas),
    )
    yield job("`bias`", repeated(lambda: ng.matmul(a, b, bias=bias)), "`addmm`", repeated(torch.addmm, bias, a, b))
    yield job(
        '`bias` and `"gelu"`',
        repeated(lambda: ng.matmul(a, b, bias=bias, epilogue="gelu")),
        "`_addmm_activation`",
        repeated(lambda: torch._addmm_activation(bias, a, b, use_gelu=True)),
    )
    yield job(
        "An epilogue that is a new lambda each call",
        repeated(lambda: ng.matmul(a, b, epilogue=lambda t: max(t, 0.1 * t))),
        "`mm` and `leaky_relu_`",
        repeated(lambda: functional.leaky_relu_(torch.mm(a, b), 0.1)),
    )
    x, w = squares(2, torch.float8_e4m3fn)
    w, (rows, columns) = w.T, (torch.ones(shape, device="cuda") for shape in [(SIZE, 1), (1, SIZE)])
    yield job(
        "FP8, with row and column scales",
        repeated(lambda: ng.matmul(x, w, scale_a=rows, scale_b=columns)),
        "`_scaled_mm`",
        repeated(lambda: torch._scaled_mm(x, w, rows, columns, out_dtype=torch.bfloat16)),
    )


def _others() -> Iterator[Job]:
    (a, b), other = squares(2), torch.cuda.Stream()

    def on_other() -> Any:
        with torch.cuda.stream(other):
            return torch.mm(a, b)

    yield job(
        "`stream=other`", repeated(lambda: ng.matmul(a, b, stream=other)), "`mm` in `stream(other)`", repeated(on_other)
    )

    (tokens,), experts = squares(1, torch.bfloat16), harness.normal((GROUPS, SIZE, SIZE), torch.bfloat16).mT
    offsets = torch.arange(0, SIZE + 1, SIZE // GROUPS, dtype=torch.int32, device="cuda")
    yield job(
        f"`grouped_matmul`, {GROUPS} groups in bfloat16",
        repeated(ng.grouped_matmul, tokens, experts, offsets),
        "`_grouped_mm`",
        repeated(torch._grouped_mm, tokens, experts, offsets[1:]),
    )

    yield job("`quantize`, blocks of 1 x 128", repeated(ng.quantize, a, FP8, (1, 128)))
    out = ng.quantize(a, FP8, (1, 128))
    yield job("The same with `out`", repeated(lambda: ng.quantize(a, FP8, (1, 128), out=out)))

    d, u, g = (harness.normal(shape, torch.float64) for shape in [(8, 8), (512, 8, 8, 8), (6, 512, 8, 8, 8)])
    yield job("`spectral.helmholtz(d, u, g)`", repeated(spectral.helmholtz, d, u, g))


def _readme() -> Iterator[Job]:
    tensors = [harness.normal((rows, 4096), torch.float16) for rows in (2048, 6144)]
    (x, w), (a, b) = (map(LIBRARIES[library], tensors) for library in ("Numba", "CuPy"))
    ours, theirs = repeated(lambda: ng.matmul(x, w, transpose_b=True)), repeated(cupy.ndarray.dot, a, b.T)
    yield job("The README's `matmul(x, w, transpose_b=True)`", ours, "`x.dot(w.T)`", theirs, "Numba")
