"""The few Configs that one weight matrix may use, whatever the rows of `a`. Else each batch size could compile anew."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..collective.interface import Config, Kernel
from ..core.chip import Chip
from ..core.cost import is_copy, nanoseconds
from ..core.problem import EpilogueSpec, Operand, Problem
from ..core.tensor_map import TMA_ALIGNMENT
from ..core.tracing import bit_floor, most, where
from ..lowering.passes import lower, prepared
from ..tensors.tma import L2_LINE, straddles_l2_lines
from .ranking import candidates

MOST_KERNELS = 9  # compiled for one `b` and any rows of `a`, up to the last of ROWS
LEAST_GAIN = 0.0006  # the share of the mean time that a Config must save, for each second that it takes to compile
FEW_ROWS = (16, 64, 96, 128, 160, 208, 256, 320, 384, 448, 512, 640, 768, 1024)
ROWS = (*FEW_ROWS, 1280, 1536, 2048, 2560, 3072, 4096, 5120, 6144, 8192, 12288, 16384)
# A symmetric product or a heavy epilogue has no list past these rows, where one often lacks its fastest Config.
SPECIAL_ROWS = 4096
# The rows, and whether with the narrowest N. Batches are often a power of two, so those count more.
SAMPLES = ((16, 0), (16, 1), *zip(ROWS[1:], itertools.cycle((0, 1))))
LIKELIHOODS = np.array([3 if rows.bit_count() == 1 else 1 for rows, _ in SAMPLES])
# Each shortlist costs the host about 2 ms, once. Where rows straddle lines of L2, multicast counts more than N.
WIDTHS_IN_OCTAVE, STRADDLING_WIDTHS_IN_OCTAVE = 4, 2
ALIGNED_PITCH = 2 * L2_LINE  # of a typical operand, in bytes

Shortlist = tuple[int, ...]  # places among the Configs of a Weight


class Weight(NamedTuple):
    """Stands for all products of about one N and K, and of one alignment, as these share a shortlist."""

    problem: Problem  # with no rows, and the widest N
    narrowest: int  # N
    configs: tuple[Config, ...]
    general: tuple[bool, ...]  # whether each of them suits any rows
    kernels: tuple[int, ...]  # that each needs, besides the copies
    seconds: tuple[float, ...]  # that those take to compile
    room: int  # for so many kernels

    def shortlist(self, estimates: Sequence[Sequence[float]]) -> Shortlist:
        """From the `own_estimate` of each Config at each of SAMPLES. One of the picks is general, to serve any rows."""
        times = np.log(estimates).T * (LIKELIHOODS / LIKELIHOODS.sum())
        kernels, prices = np.array(self.kernels), LEAST_GAIN * np.array(self.seconds)
        general_prices = np.where(self.general, prices, math.inf)

        def best_beside(picks: list[int]) -> list[int]:
            """The Config that gains most over its price, if any does."""
            least = times[picks].min(axis=0, initial=math.inf)
            served = any(self.general[pick] for pick in picks)
            totals = np.minimum(times, least).sum(axis=1) + (prices if served else general_prices)
            totals[kernels > self.room - sum(self.kernels[pick] for pick in picks)] = math.inf
            best = int(totals.argmin())
            return [] if served and totals[best] >= least.sum() else [best]

        picks: list[int] = []
        while more := best_beside(picks):
            picks += more
        for _ in range(len(picks)):  # early picks are compromises, which the later ones may have made needless
            picks = picks[1:] + best_beside(picks[1:])
        return tuple(sorted(picks))


def weight_of(kernel: Kernel, problem: Problem, chip: Chip) -> Weight | None:
    """The Weight, if the problem's Configs must come from a shortlist."""
    is_one_matrix = problem.batch_count == 1 and not (
        problem.k_offsets or problem.fuses_reduction or problem.fuses_gate
    )
    if problem.a.by_columns and problem.m > 1:  # its rows are no tokens, and set its alignment
        return None
    most_rows = SPECIAL_ROWS if problem.symmetric or problem.epilogue.is_heavy else ROWS[-1]
    if len(kernel.candidates(problem, chip)) <= MOST_KERNELS or not is_one_matrix or problem.m > most_rows:
        return None
    a = replace(problem.a, row_stride=problem.k) if problem.m == 1 and problem.a.col_stride == 1 else problem.a
    out = Operand("out", problem.out.dtype, (0,) * len(problem.batch), L2_LINE, 1)
    bare = problem.without_epilogue(out.transposed if problem.out.by_columns else out)
    scale_a, scale_b = (
        x and x._replace(array=replace(_typical(x.array), row_stride=0)) for x in (bare.scale_a, bare.scale_b)
    )
    straddles = _straddles(a) | _straddles(problem.b)  # then both count as doing so, which makes for fewer lists
    a, b = _typical(a, straddles), _typical(problem.b, straddles)
    widths = where(straddles, STRADDLING_WIDTHS_IN_OCTAVE, WIDTHS_IN_OCTAVE)
    unit = most(bit_floor(problem.n) // widths, where(problem.n > 16, 64, 16))
    n = problem.n + -problem.n % unit
    narrowest = where(n == problem.n, n, n - unit + 8)  # a round N, as a model's often is, has a list to itself
    k = bit_floor(problem.k * 3 // 2)  # the nearest power of two
    sizes: dict[str, Any] = {"batch": (1,) * len(problem.batch), "m": 0, "n": n, "k": k}
    sizes["epilogue"] = EpilogueSpec("silu" if problem.epilogue.is_heavy else None)
    typical = replace(bare, **sizes, a=a, b=b, scale_a=scale_a, scale_b=scale_b, fold=None)

    configs = tuple(candidates(kernel, typical, chip))
    needs = [config.needs(typical, chip) for config in configs]
    copies = len(prepared(replace(typical, m=ROWS[-1]), needs[0].operands)[1])
    general = tuple(x in kernel.configs for x in configs)
    kernels = tuple(1 + (x.split_k != "never") + x.companion for x in needs)
    seconds = tuple(x.compile_seconds for x in needs)
    return Weight(typical, narrowest, configs, general, kernels, seconds, MOST_KERNELS - copies)


def _straddles(x: Operand) -> bool:
    return straddles_l2_lines(most(x.row_stride, x.col_stride) * x.dtype.itemsize)


def _typical(x: Operand, straddles: bool = False) -> Operand:
    """An operand whose lines are as well aligned: to those of L2, to 16 bytes, or to neither."""
    size = x.dtype.itemsize

    def typical(stride: int) -> Any:
        if stride <= 1:
            return 1 if stride == 1 else 0 if stride == 0 else -1
        return (ALIGNED_PITCH + where(stride * size % TMA_ALIGNMENT, size, where(straddles, TMA_ALIGNMENT, 0))) // size

    return Operand(
        x.name, x.dtype, (0,) * len(x.batch_strides), typical(x.row_stride), typical(x.col_stride), x.aligned
    )


def own_estimate(weight: Weight, sample: tuple[int, int], config: Config, chip: Chip) -> float:
    """The nanoseconds of all steps but the copies, which every Config needs."""
    rows, n = sample[0], where(sample[1], weight.narrowest, weight.problem.n)
    steps = lower(replace(weight.problem, m=rows, n=n), config, chip, chunks=False)
    return nanoseconds(tuple(step for step in steps if not is_copy(step)), chip)


@functools.lru_cache(maxsize=1024)
def shortlist(weight: Weight, chip: Chip) -> Shortlist:
    return weight.shortlist([[own_estimate(weight, each, x, chip) for x in weight.configs] for each in SAMPLES])
