"""The Blackwell kernel: on a Blackwell if there is one, else in the emulator."""

import contextlib
import functools
import itertools

import numpy as np
import pytest
from fusion_cases import check_fused, powers
from support import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    GPU,
    LAYOUTS,
    check,
    fenced,
    integers,
    marked,
    on_device,
    operands,
    poison,
    sweep,
    wide,
)
from tcgen05_cases import ALL_CONFIGS, PAIR, SINGLE
from wgmma_cases import EDGES

import numbagemm as ng
from numbagemm.kernels.sm100 import CONFIGS
from numbagemm.runtime import devices

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.blackwell]
run = functools.partial(on_device, kernel="tcgen05")
SEEDS = None, 1, 2, 3


def schedule(seed):
    return contextlib.nullcontext() if GPU else ng.emulate("sm_100a", seed=seed)


def persistent(config, k=136):
    """Three tiles for each block, so that an accumulator is used again. The last tiles are ragged."""
    rows = -(-devices.current().chip.sm_count // config.blocks)
    return (rows - 1) * config.tile_m + 136, 2 * config.tile_n + 24, k


@pytest.mark.parametrize(
    ("config", "layout"),
    marked(list(itertools.product(ALL_CONFIGS, LAYOUTS)), list(zip(ALL_CONFIGS[:2], LAYOUTS, strict=False))),
    ids=str,
)
def test_every_config_and_layout(config, layout, pytestconfig):
    shapes = [*EDGES, persistent(config), persistent(config, 8)]
    runs = itertools.product(shapes, SEEDS) if pytestconfig.getoption("wide") else zip(shapes, itertools.cycle(SEEDS))
    for shape, seed in runs:
        with schedule(seed):
            check(*operands(*shape, layout=layout), run, config=config)


@pytest.mark.parametrize(
    ("config", "dtype", "out_dtype", "layout"),
    marked(
        list(itertools.product([SINGLE, PAIR, CONFIGS[1]], [F16, BF16], [F16, BF16, F32, E4M3], ["NT", "TN"])),
        [(PAIR, F16, F32, "NT")],
    ),
    ids=str,
)
def test_every_type_with_alpha_and_c(config, dtype, out_dtype, layout):
    for m, n, k in (63, 80, 63), (129, 272, 65):
        c = fenced(integers((m, n), F32, 3))
        check(*operands(m, n, k, dtype, out_dtype, layout), run, config=config, alpha=0.5, beta=-2, c=c)


@pytest.mark.parametrize(
    ("config", "types"),
    marked(
        list(itertools.product(ALL_CONFIGS, itertools.product([E4M3, E5M2], repeat=2))),
        [(PAIR, (E4M3, E5M2))],
    ),
    ids=str,
)
def test_fp8_with_tensor_and_row_scales(config, types):
    for (m, n, k), seed in zip([(63, 72, 63), persistent(config, 272)], SEEDS, strict=False):
        a, b = fenced(integers((m, k), types[0], 1)), fenced(integers((k, n), types[1], 2), "T")
        options = {"config": config, "scale_a": fenced(powers((m, 1))), "scale_b": fenced(powers(()))}
        with schedule(seed):
            check_fused(a, b, fenced(poison((m, n), BF16)), **options)


@pytest.mark.wide
@pytest.mark.parametrize("layout", LAYOUTS)
def test_fp8_of_any_layout_keeps_sums_as_wide_as_float32(layout):
    a, b, out = operands(130, 40, 4099, E4M3, F32, layout)
    a[:, 0], b[0] = 256, 256
    check(a, b, out, run)


@pytest.mark.parametrize(
    ("config", "out_dtype"),
    sweep([SINGLE, PAIR, CONFIGS[0]], [BF16, F32, E4M3], usual=()),
    ids=str,
)
def test_results_that_tma_cannot_store(config, out_dtype):
    for shape in (1, 1, 1), (63, 65, 63), (257, 131, 70):
        check(*operands(*shape, BF16, out_dtype, "NT"), run, config=config)
    for order in "NTRS":
        a, b, out = operands(136, 72, 72, BF16, out_dtype, "NT", stacks=((2,), ()))
        check(a, b, fenced(out, order, shift=1), run, config=config)


@pytest.mark.parametrize(("config", "layout"), [(SINGLE, "NNT"), (PAIR, "NTT")], ids=str)
@pytest.mark.wide
def test_column_major_results(config, layout):
    for n, m, k in EDGES:
        check(*operands(m, n, k, layout=layout), run, config=config)


@pytest.mark.parametrize("stacks", [((5,), (5,)), ((), (3,)), ((2, 1, 2), (3, 1))], ids=str)
def test_stacks_in_one_launch(stacks):
    for config, layout in (SINGLE, "NN"), (PAIR, "TN"):
        check(*operands(136, 72, 100, layout=layout, stacks=stacks), run, config=config)


@pytest.mark.parametrize(("axis", "size"), sweep(range(3), [1, 7, 4097]))
@pytest.mark.wide
def test_one_long_or_short_axis_with_the_default_config(axis, size):
    shape = [200, 136, 72]
    shape[axis] = size
    check(*operands(*shape, layout="NT"), run)


def test_nan_and_infinity_stay_where_they_belong():
    """A later tile must not see what an earlier one left in its accumulator."""
    a, b, out = operands(*persistent(SINGLE))
    a[2:200], a[1, 0], b[0] = np.nan, np.inf, 1
    check(a, b, out, run, config=SINGLE)


@pytest.mark.wide
def test_random_numbers_are_summed_in_float32_the_same_way_each_time():
    random = np.random.default_rng(0)
    a, b = (random.standard_normal(shape).astype(BF16) for shape in ((264, 8192), (8192, 136)))
    arrays = ng.to_device(a), ng.to_device(b)
    results = [ng.to_host(ng.matmul(*arrays, out_dtype=F32, kernel="tcgen05")) for _ in range(20 if GPU else 2)]
    exact = wide(a) @ wide(b)
    assert np.linalg.norm(results[0] - exact) < 2e-5 * np.linalg.norm(exact)
    assert all(np.array_equal(result, results[0]) for result in results)
