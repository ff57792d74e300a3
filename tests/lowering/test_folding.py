"""A stack times one matrix, as one large product."""

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, powers
from support import (
    E4M3,
    F16,
    F32,
    F64,
    H100,
    check,
    fenced,
    integers,
    kernel_case,
    placed,
    poison,
    problem_of,
    some,
)

import numbagemm as ng
from numbagemm.kernels import fp64
from numbagemm.kernels.registry import KERNELS
from numbagemm.planning.selection import choose


def stacked(values):
    """Fenced, with the rows of its matrices end to end."""
    return fenced(values.reshape(-1, values.shape[-1])).reshape(values.shape, copy=False)


def folds(*arrays, **options):
    return "the stack folds" in str(ng.plan(*map(placed, arrays), **options))


@pytest.mark.parametrize(
    ("a", "b", "whole"),
    [
        ((5, 24, 16), (16, 8), "1 x (120, 16) @ (16, 8)"),
        ((2, 3, 1, 16), (16, 8), "1 x (6, 16) @ (16, 8)"),
        ((2, 3, 8, 16), (2, 1, 16, 8), "2 x (24, 16) @ (16, 8)"),
        ((5, 24, 16), (16,), "1 x (120, 16) @ (16, 1)"),
        ((24, 16), (5, 16, 1), "1 x (24, 16) @ (16, 5)"),
        ((24, 16), (5, 16, 8), None),
        ((5, 24, 16), (5, 16, 8), None),
    ],
)
def test_what_folds(a, b, whole):
    reason = choose(problem_of(np.empty(a, F16), np.empty(b, F16)), H100).reasons[-1]
    assert f"folds into {whole};" in reason if whole else "folds" not in reason


def test_small_float64_matrices_times_one_are_tall_times_small():
    problem = problem_of(np.empty((10_000, 8, 8)), np.empty((8, 8)))
    assert "folds into 1 x (80000, 8) @ (8, 8)" in choose(problem, H100, "stack").reasons[-1]
    assert "folds" in choose(problem, H100, "dmma", fp64.CONFIGS[1]).reasons[-1]


@pytest.mark.usefixtures("device")
@pytest.mark.parametrize("kernel", [kernel_case(name, usual=name == "simt") for name in KERNELS])
@pytest.mark.parametrize(("m", "by_columns"), some([(7, False), (1, False), (8, True)], 2))
def test_the_epilogue_keeps_the_callers_coordinates(kernel, m, by_columns):
    dtype, stack, n, k = F64 if kernel == "dmma" else F16, (2, 3), 24, 16
    a, b = stacked(integers((*stack, m, k), dtype, 1)), fenced(integers((2, 1, k, n), dtype, 2))
    out, c = stacked(poison((*stack, m, n), dtype)), stacked(integers((*stack, m, n), F32, 3))
    bias, scale = fenced(integers((2, 1, 1, n), F32, 4)), stacked(powers((*stack, m, 1)))
    if by_columns:
        a, b, out, c, bias, scale = b.mT, a.mT, out.mT, c.mT, bias.mT, scale.mT
    extras = fenced(integers(out.shape[-2:-1], F32, 5)), fenced(integers((1, out.shape[-1]), F32, 6)), 3
    terms = {"c": c, "bias": bias, "scale_b" if by_columns else "scale_a": scale}
    check_fused(a, b, out, **terms, epilogue=by_place, epilogue_args=extras, kernel=kernel)
    assert folds(a, b, out, **terms, epilogue=by_place, epilogue_args=extras, kernel=kernel)


@pytest.mark.usefixtures("device")
def test_a_term_that_does_not_line_up_keeps_the_stack():
    a, b = stacked(integers((3, 7, 16), F16)), fenced(integers((16, 24), F16))
    out = stacked(poison((3, 7, 24), F16))
    check(a, b, out)
    assert folds(a, b, out) and not folds(a, b, out, c=out[0].copy(), kernel="simt")
    check(a, b, out, c=fenced(integers((7, 24), F16)), kernel="simt")


@pytest.mark.usefixtures("device")
@pytest.mark.wide
@pytest.mark.parametrize("m", [256, 192])
def test_block_scales_fold_if_their_blocks_are_whole(m):
    a, b = stacked(integers((2, m, 256), E4M3)), fenced(integers((256, 16), E4M3), "T")
    out, scale = stacked(poison((2, m, 16), F32)), stacked(powers((2, 2, 2)))
    check_fused(a, b, out, scale_a=scale)
    assert folds(a, b, out, scale_a=scale) == (m == 256)
