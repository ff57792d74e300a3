"""The three kernels that are built from tiles."""

import functools

import numpy as np
import pytest
from support import (
    BF16,
    F16,
    F32,
    GPU,
    LAYOUTS,
    check,
    fenced,
    integers,
    on_device,
    operands,
    placed,
    poison,
    some,
    sweep,
    wide,
)

import numbagemm as ng
from numbagemm.kernels import register_tile, sm75, sm80
from numbagemm.runtime import devices

pytestmark = pytest.mark.usefixtures("device")

SMALLEST = {"mma": sm80.CONFIGS[-1], "mma_turing": sm75.CONFIGS[-1], "register_tile": register_tile.CONFIGS[0]}
KERNELS = list(SMALLEST)
ALL_CONFIGS = [
    *sm80.CONFIGS,
    *sm75.CONFIGS,
    *register_tile.CONFIGS,
    sm80.Config(96, 96, 32, (2, 4), 2),
    sm80.Config(32, 32, 64, (1, 1), 5),
    sm75.Config(64, 160, 64, (4, 2)),
    sm80.SMALL_CONFIG,
    register_tile.ByWarp(32, 16, 32),
]
ODD = [(3, 5, 7), (63, 65, 63), (129, 257, 65)]  # whose elements move one at a time


def edges(layout):
    """Shapes that move in vectors. Only an axis that is contiguous in no array can be odd."""
    odd_m, odd_k = layout[0] == "N", layout[:2] == "TN"
    return [(m - odd_m, n, k - odd_k) for m, n, k in [(8, 8, 8), (136, 264, 72), (264, 120, 328)]]


def name(value):
    return f"{type(value).__module__.rpartition('.')[2]}.{value}" if hasattr(value, "tile_m") else str(value)


@pytest.fixture(params=KERNELS)
def run(request):
    return functools.partial(on_device, config=SMALLEST[request.param])


@pytest.mark.parametrize(("config", "layout"), sweep(ALL_CONFIGS, LAYOUTS, usual=(3, 6, 7)), ids=name)
def test_every_config_and_layout(config, layout):
    for shape in edges(layout) + [(1000, 1512, 1096)] * bool(GPU):
        check(*operands(*shape, F16, layout=layout), config=config)


@pytest.mark.parametrize(("config", "layout"), sweep([*SMALLEST.values(), sm80.CONFIGS[0]], LAYOUTS, usual=1), ids=name)
def test_odd_sizes(config, layout):
    for shape in ODD:
        check(*operands(*shape, F16, layout=layout), config=config)


@pytest.mark.parametrize(
    ("kernel", "dtype", "out_dtype"), sweep(KERNELS, [BF16, F16], [F32, BF16, F16], usual=()), ids=str
)
def test_every_type_with_alpha_and_c(kernel, dtype, out_dtype):
    for m, n, k in edges("NN"):
        c = fenced(integers((m, n), F32, 3), "R")
        check(*operands(m, n, k, dtype, out_dtype), config=SMALLEST[kernel], alpha=0.5, beta=-2, c=c)


@pytest.mark.parametrize(("kernel", "layout"), sweep(KERNELS, ["RSS", "SNR", "NTT"]))
def test_any_strides_and_alignment_in_place(kernel, layout):
    a, b, out = (
        fenced(integers(shape, F16, i), order, shift=i == 1)
        for i, (shape, order) in enumerate(zip([(72, 40), (40, 136), (72, 136)], layout, strict=True))
    )
    check(a, b, out, config=SMALLEST[kernel], beta=2)


@pytest.mark.parametrize("run", some(KERNELS, 0), indirect=True)
def test_stacks_and_broadcasts(run):
    for stacks in ((5,), (5,)), ((), (3,)), ((2, 1, 4), (3, 1)):
        check(*operands(70, 72, 40, F16, stacks=stacks), run)
    a, b, out = operands(70, 72, 40, F16)
    check(np.broadcast_to(a[0], a.shape), np.broadcast_to(b[0], b.shape), out, run)


@pytest.mark.parametrize(
    ("shape", "layout"),
    sweep(
        [(16, 16, 16), (40, 64, 72), (32, 32, 32), (3, 5, 7), (17, 24, 100), (64, 33, 1)], ["NT", "NN", "TNT"], usual=1
    ),
    ids=str,
)
def test_long_stacks_of_small_matrices(shape, layout):
    for_each_sm = register_tile.FEWEST_BY_WARP if max(shape[:2]) <= 32 else 4
    stack = (for_each_sm * devices.current().chip.sm_count + 3,)
    arrays = operands(*shape, layout=layout, stacks=(stack, stack))
    kernel = "register_tile" if max(shape[:2]) <= 32 else "mma"
    assert "the matrices are small" in str(ng.plan(*map(placed, arrays), kernel=kernel))
    check(*arrays, kernel=kernel)


@pytest.mark.parametrize("kernel", some(KERNELS, 0))
def test_vectors_and_no_k(kernel):
    run = functools.partial(on_device, config=SMALLEST[kernel])
    vector, matrix = fenced(integers((200,), F16)), fenced(integers((200, 200), F16))
    check(vector, matrix, fenced(poison((200,), F16)), run)
    check(matrix, vector, fenced(poison((200,), F16)), run)
    check(*operands(9, 16, 0, F16), run)


def test_nan_and_infinity_stay_where_they_belong(run):
    a, b, out = operands(32, 64, 40, F16)
    a[2:], a[1, 0], b[0] = np.nan, np.inf, 1
    check(a, b, out, run, beta=0, c=fenced(poison(out.shape, F16)))


@pytest.mark.parametrize("kernel", KERNELS)
def test_random_numbers_are_summed_in_float32_the_same_way_each_time(kernel):
    m, n, k, repeats = (520, 776, 8192, 20) if GPU else (64, 64, 2048, 2)
    a, b = (np.random.default_rng(0).standard_normal(shape).astype(F16) for shape in ((m, k), (k, n)))
    arrays = ng.to_device(a), ng.to_device(b)
    results = [ng.to_host(ng.matmul(*arrays, out_dtype=F32, kernel=kernel)) for _ in range(repeats)]
    exact = wide(a) @ wide(b)
    assert np.linalg.norm(results[0] - exact) < 2e-5 * np.linalg.norm(exact)
    assert all(np.array_equal(result, results[0]) for result in results)


def on_architectures(*names):
    return [(kernel, arch) for kernel in KERNELS for arch in names if (kernel, arch) != ("mma", "sm_75")]


@pytest.mark.parametrize(("kernel", "arch"), some(on_architectures("sm_75", "sm_80", "sm_86", "sm_120")))
def test_other_architectures_in_the_emulator(kernel, arch):
    """The second shape gets the largest Config that fits the chip."""
    with ng.emulate(arch, seed=1):
        check(*operands(63, 65, 63, F16), kernel=kernel)
        m, n = (71, 72) if kernel == "register_tile" else (255, 504)
        check(*(arrays := operands(m, n, 200, F16)), kernel=kernel)
        assert f".target {arch}" in ng.plan(*arrays, kernel=kernel).ptx


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("kernel", "arch"), on_architectures("sm_75", "sm_80"))
def test_ptx_for_an_older_chip_on_this_gpu(kernel, arch, layout, as_older_chip):
    as_older_chip(arch)
    for shape in [*edges(layout), ODD[-1], (1000, 1512, 1096)]:
        check(*operands(*shape, F16, layout=layout), kernel=kernel)
