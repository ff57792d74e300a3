"""The few Configs that one weight matrix may use, whatever the rows of `a`. Else each batch size could compile anew."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from ..collective.interface import Config, Kernel
from ..core.chip import Chip
from ..core.cost import is_copy, nanoseconds
from ..core.problem import Operand, Problem
from ..kernels.registry import KERNELS
from ..lowering.passes import lower
from ..tensors.tma import L2_LINE

MOST_KERNELS = 10  # compiled for one `b` and any rows of `a`, up to the last of ROWS
ROWS = (16, 64, 128, 192, 256, 384, 512, 640, *range(768, 4097, 256))


def candidates(kernel: Kernel, problem: Problem, chip: Chip) -> Sequence[Config]:
    """The kernel's Configs that fit the problem."""
    return [config for config in kernel.candidates(problem, chip) if not config.misfit(problem, chip)]


def shortlist(kernel: Kernel, problem: Problem, chip: Chip) -> Sequence[Config]:
    if len(kernel.candidates(problem, chip)) < MOST_KERNELS or problem.batch_count != 1 or problem.m > ROWS[-1]:
        return candidates(kernel, problem, chip)
    return _shortlist(kernel.name, _similar(problem), chip)


def _similar(problem: Problem) -> Problem:
    """A list takes milliseconds to make, so all products of about this N and K, and of this alignment, share one."""

    def normal(x: Operand) -> Operand:
        line = L2_LINE // x.dtype.itemsize
        rows, cols = (
            max(n, -1) if n <= line else 2 * line + math.gcd(n, line) % line for n in (x.row_stride, x.col_stride)
        )
        return Operand(x.name, x.dtype, (0,) * len(x.batch_strides), rows, cols, x.aligned)

    a = replace(problem.a, row_stride=problem.k) if problem.m == 1 and problem.a.col_stride == 1 else problem.a
    out = Operand("out", problem.out.dtype, (0,) * len(problem.batch), L2_LINE, 1)
    bare = problem.without_epilogue(out.transposed if problem.out.by_columns else out)
    scale_a, scale_b = (
        x and x._replace(array=replace(normal(x.array), row_stride=0)) for x in (bare.scale_a, bare.scale_b)
    )
    n, k = problem.n + -problem.n % 64, 1 << problem.k.bit_length() >> 1
    return replace(bare, m=0, n=n, k=k, a=normal(a), b=normal(problem.b), scale_a=scale_a, scale_b=scale_b, fold=None)


@functools.lru_cache(maxsize=1024)
def _shortlist(name: str, similar: Problem, chip: Chip) -> tuple[Config, ...]:
    """Each Config in turn is the one that gains most over all ROWS. The first is general, so it serves any rows."""
    configs = candidates(KERNELS[name], similar, chip)
    costs = [[_cost(problem, config, chip) for config in configs] for problem in (replace(similar, m=m) for m in ROWS)]
    times, launches, copies = np.array(costs).T
    times, launches, room = np.log(times), launches.max(axis=1), MOST_KERNELS - copies.max()
    allowed, chosen = np.array([config in KERNELS[name].configs for config in configs]), []
    while allowed.any():
        pick = int(np.where(allowed, times.sum(axis=1), math.inf).argmin())
        chosen.append(configs[pick])
        times, room = np.minimum(times, times[pick]), room - launches[pick]
        allowed = launches <= room
    return tuple(dict.fromkeys(chosen))


def _cost(problem: Problem, config: Config, chip: Chip) -> tuple[float, int, int]:
    """The nanoseconds and the count of all steps but the copies, which every Config needs; and the count of those."""
    steps = lower(problem, config, chip, chunks=False)
    own = tuple(step for step in steps if not is_copy(step))
    return nanoseconds(own, chip), len(own), len(steps) - len(own)
