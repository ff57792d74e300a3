"""Repeated calls that stand in for a library's own: `enable`, the operators, `@` and `einsum`."""

import operator
from collections.abc import Iterator

import torch
from torch.nn import functional

import numbagemm as ng
import numbagemm.torch

from ..command import Job
from .arrays import LIBRARIES
from .clock import repeated
from .options import job, squares


def jobs() -> Iterator[Job]:
    for group in _enabled, _linear, _arrays:
        yield from group()


def _enabled() -> Iterator[Job]:
    a, b, out = squares(3)
    bias, x, weight = b[0].clone(), a[None], torch.nn.Parameter(b)
    for call, calls in {
        "`torch.mm(a, b)`": repeated(torch.mm, a, b),
        "`torch.mm(a, b, out=out)`": repeated(lambda: torch.mm(a, b, out=out)),
        "`linear(x, w, bias)`": repeated(functional.linear, x, b, bias),
        "`linear(x, w)`, with autograd": repeated(functional.linear, x, weight),
    }.items():
        yield job(f"{call}, after `enable()`", calls, "The same, before", calls, context=numbagemm.torch.enable)


def _linear() -> Iterator[Job]:
    x, weight = squares(2)
    for how, w in ("", weight), (", with autograd", torch.nn.Parameter(weight)):
        ours, theirs = (repeated(linear, x[None], w) for linear in (numbagemm.torch.linear, functional.linear))
        yield job(f"`numbagemm.torch.linear(x, w)`{how}", ours, "`linear`", theirs)


def _arrays() -> Iterator[Job]:
    tensors = squares(2)
    ours, theirs = (repeated(operator.matmul, *map(LIBRARIES[library], tensors)) for library in ("Numba", "CuPy"))
    yield job("`a @ b`", ours, "CuPy's", theirs, "Numba")
    stacks = [x.view(16, 256, 256) for x in tensors]
    ours, theirs = (repeated(einsum, "bij,bkj->bik", *stacks) for einsum in (ng.einsum, torch.einsum))
    yield job('`einsum("bij,bkj->bik", a, b)`, 16 of 256³', ours, "`torch.einsum`", theirs)
