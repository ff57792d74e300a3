"""A very long K as a series of launches, each of which adds its chunk to float32 sums in scratch memory.

Tensor cores round each addition toward zero, so their error grows in step with K. This bounds it, on any kernel.
"""

import functools
import math
from collections.abc import Callable
from dataclasses import replace

from ..core.launch import Launch, Workspace
from ..core.problem import Operand, Problem
from ..core.views import dense

LONGEST_CHAIN = 2**16  # of K that one accumulator may sum
STEP = 256  # a chunk is a multiple of it, so that each starts as aligned as the first
CARRY = "carried sums"


def chunked(problem: Problem, whole: Launch, launch: Callable[[Problem], Launch]) -> Launch:
    """`whole` if its chains are short enough. Else its work in chunks, each a Problem for `launch`."""
    if not whole.truncating or problem.k <= LONGEST_CHAIN * whole.truncating or not whole.blocks:
        return whole
    carry, size = _carry(problem)
    first = Problem(
        problem.batch, problem.m, problem.n, problem.k, problem.a, problem.b, carry, problem.accumulator,
        fast=problem.fast, offsets=problem.offsets,
    )  # fmt: skip
    count = math.ceil(problem.k / (LONGEST_CHAIN * min(whole.truncating, launch(first).truncating)))
    depth, launch = STEP * math.ceil(problem.k / (count * STEP)), functools.cache(launch)

    def from_start(start: int, like: Problem) -> Launch:
        main = launch(replace(like, k=min(depth, problem.k - start), carry=carry if start else None))
        steps = (problem.a, problem.a.col_stride), (problem.b, problem.b.row_stride)
        shifts = tuple((x.name, start * stride * x.dtype.itemsize) for x, stride in steps)
        return replace(main, shifts=shifts, before=tuple(replace(copy, shifts=shifts) for copy in main.before))

    *starts, last_start = range(0, problem.k, depth)
    earlier: list[Launch] = []
    for start in starts:
        *others, storing = (replace(each, before=(), after=()) for each in from_start(start, first).sequence)
        earlier += [*others, replace(storing, updates=CARRY, workspace=None if start else Workspace(CARRY, size))]
    last = from_start(last_start, problem)
    return replace(last, before=(*earlier, *last.before))


def _carry(problem: Problem) -> tuple[Operand, int]:
    """Laid out in the order of the result, and its bytes. Groups share one matrix."""
    number, by_columns = problem.accumulator, problem.out.by_columns and not problem.offsets
    batch = (1,) * len(problem.batch) if problem.offsets else problem.batch
    layout = dense((*batch, *(problem.m, problem.n)[:: -1 if by_columns else 1]), number)
    *steps, line, _ = (stride // number.itemsize for stride in layout.strides)
    carry = Operand(CARRY, number, tuple(step * (x > 1) for x, step in zip(batch, steps, strict=True)), line, 1)
    return carry.transposed if by_columns else carry, layout.span[1]
