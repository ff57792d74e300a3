"""Races `linear_cross_entropy` on the head of Llama 3 8B: its time, its memory and the errors of its gradients."""

from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch.nn import functional

from numbagemm.torch import linear_cross_entropy

from . import harness
from .metrics import OURS, Row

TOKENS, CLASSES, WIDTH = 8192, 128256, 4096
SPREAD = 3  # the standard deviation of the logits
EXACT_ROWS = 1024  # at a time, in float64


def in_bfloat16(x: Any, weight: Any, target: Any) -> Any:
    return functional.cross_entropy(x @ weight.mT, target)


def in_float32(x: Any, weight: Any, target: Any) -> Any:
    """As Transformers takes the loss."""
    return functional.cross_entropy((x @ weight.mT).float(), target)


def contenders() -> dict[str, Callable[..., Any]]:
    return {
        "PyTorch": in_bfloat16,
        "PyTorch, logits as float32": in_float32,
        "`torch.compile` of that": torch.compile(in_float32),
        OURS: linear_cross_entropy,
    }


def with_gradients(loss_of: Callable[..., Any], x: Any, weight: Any, target: Any) -> tuple[Any, ...]:
    loss = loss_of(x, weight, target)
    return loss.detach(), *torch.autograd.grad(loss, (x, weight))


def exact(x: Any, weight: Any, target: Any) -> tuple[Any, ...]:
    x, weight, total = x.detach().double().requires_grad_(), weight.detach().double().requires_grad_(), 0
    for rows, own in zip(x.split(EXACT_ROWS), target.split(EXACT_ROWS), strict=True):
        loss = functional.cross_entropy(rows @ weight.mT, own, reduction="sum") / len(x)
        loss.backward()
        total += loss.detach()
    return total, x.grad, weight.grad


def rows() -> Iterator[Row]:
    """The memory is the peak above the inputs, and includes the gradients."""
    torch.manual_seed(0)
    x = harness.normal((TOKENS, WIDTH), torch.bfloat16).requires_grad_()
    weight = harness.normal((CLASSES, WIDTH), torch.bfloat16).mul_(SPREAD / WIDTH**0.5).requires_grad_()
    inputs, losses = (x, weight, torch.randint(CLASSES, (TOKENS,), device="cuda")), contenders()
    reference = exact(*inputs)

    def race(run: Callable[..., Any], sustained: bool) -> Any:
        calls = {name: lambda _, loss=loss: run(loss, *inputs) is None for name, loss in losses.items()}
        return harness.timed(calls, [None], lambda *_: None, sustained, captured=False, head_start=24_000_000)

    with torch.no_grad():
        forward = race(lambda loss, *inputs: loss(*inputs), sustained=False)
    both = race(with_gradients, sustained=True)
    for name, loss in losses.items():
        torch.cuda.reset_peak_memory_stats()
        before, results = torch.cuda.memory_allocated(), with_gradients(loss, *inputs)
        row = {"name": name, "flop": 2 * TOKENS * CLASSES * WIDTH, "forward": forward[name], "both": both[name]}
        row["bytes"] = torch.cuda.max_memory_allocated() - before
        errors = dict(zip(("loss", "input", "weight"), map(harness.difference, results, reference), strict=True))
        if name == OURS and not max(errors.values()) < 2**-8:
            raise harness.WrongResult(f"linear_cross_entropy is wrong, by {errors}")
        del results
        yield row | {"errors": errors}
