"""The Hopper kernel's ways to split K: among the blocks of a cluster, and through scratch memory."""

import contextlib
from dataclasses import replace

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, each_option, powers
from numba import cuda
from support import (
    BF16,
    E4M3,
    E5M2,
    F16,
    F32,
    GPU,
    I8,
    I32,
    LAYOUTS,
    assert_equal,
    check,
    eventually,
    fenced,
    integers,
    marked,
    operands,
    pinned,
    poison,
    problem_of,
    some,
    splits_k,
    wide,
)
from wgmma_cases import EDGES, IN_PARTS, SHARED, SPLITS, SWAPPED

import numbagemm as ng
from numbagemm.kernels import sm90
from numbagemm.planning.shapes import Fused
from numbagemm.runtime import devices

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]
EACH_KIND = [SHARED, SWAPPED, IN_PARTS]
DEEP = 5000 if GPU else 1100


def split_operands(config, tiles=1, k=DEEP, fast=False, **kinds):
    """That many tiles in a row, none of them full, whose K the Config really splits."""
    shape = config.tile_m - 3, tiles * config.tile_n - 8
    arrays = operands(*shape[:: -1 if config.swap else 1], k, **kinds)
    assert splits_k(pinned(problem_of(*arrays, terms=Fused(fast=fast)), config, devices.current().chip))
    return arrays


@pytest.mark.parametrize(
    ("config", "layout"),
    marked(
        [(config, layout) for i, config in enumerate(SPLITS) for layout in ("NT", ["NN", "TN", "TT"][i % 3])],
        [(config, "NT") for config in EACH_KIND],
    ),
    ids=str,
)
def test_every_config(config, layout):
    sm_count = devices.current().chip.sm_count
    check(*split_operands(config, layout=layout), config=config)
    if config.split > 1 and not (config.partials or config.multicasts):  # whole tiles first
        check(*split_operands(config, sm_count + 1, 200, layout=layout), config=config)
    for shape in [*EDGES, (520, 776, 2100)] if GPU else [(9, 8, 130)]:
        check(*operands(*shape, layout=layout), config=config)


@pytest.mark.parametrize("seed", some(range(1, 6), 0))
@pytest.mark.parametrize("config", [*EACH_KIND, sm90.Config(64, 64, 4, sm90.DOWN, split=2)], ids=str)
def test_in_the_emulator_under_a_seeded_schedule(config, seed):
    with ng.emulate(seed=seed):
        check(*split_operands(config, k=1100, layout="NT"), config=config)
        if not (config.partials or config.multicasts):
            check(*split_operands(config, 5, 200, layout="NT"), config=config)


CLUSTERS = [
    sm90.Config(64, 64, 4, sm90.DOWN, split=4, elastic=True),
    sm90.Config(128, 64, 4, sm90.ACROSS, split=2),
    sm90.Config(64, 64, 4, (2, 2), split=2, swap=True),
    sm90.Config(192, 96, 4, sm90.DOWN, split=4),
]


@pytest.mark.parametrize("layout", some(["NT", "TN"], 0))
@pytest.mark.parametrize("config", some(CLUSTERS, 0), ids=str)
def test_shares_that_multicast(config, layout):
    """One cluster tile, and then several, the last of which have blocks outside the result."""
    down, across = config.cluster
    for each, tiles in (config, (down, across)), (replace(config, persistent=False), (down + 1, across + 1)):
        shape = tiles[0] * config.tile_m - 8, tiles[1] * config.tile_n - 8
        arrays = operands(*shape[:: -1 if config.swap else 1], DEEP if GPU else 520, layout=layout)
        assert pinned(problem_of(*arrays), each, devices.current().chip).launch.cluster == config.blocks * config.split
        check(*arrays, config=each)


@pytest.mark.parametrize("config", some(CLUSTERS, 0), ids=str)
def test_a_cluster_that_multicasts_has_whole_tiles_if_they_take_several_waves(config):
    chip = devices.current().chip
    shape = 2 * config.tile_m - 8, (chip.sm_count + 1) * config.tile_n - 8
    arrays = operands(*shape[:: -1 if config.swap else 1], 200, layout="NT")
    assert pinned(problem_of(*arrays), config, chip).launch.cluster == config.blocks
    check(*arrays, config=config)


MODES = {"fp8": (E4M3, BF16, {}), "fast": (E5M2, F32, {"precision": "fast"}), "int8": (I8, I32, {})}
MODES["tf32"] = F32, F32, {"precision": "fast"}


@pytest.mark.parametrize(
    ("config", "mode"),
    marked([(config, mode) for config in (*EACH_KIND, SPLITS[1]) for mode in MODES], [(SHARED, "fp8")]),
    ids=str,
)
def test_other_types(config, mode):
    dtype, out_dtype, options = MODES[mode]
    arrays = split_operands(config, dtype=dtype, out_dtype=out_dtype, layout="NT", fast=bool(options))
    check(*arrays, config=config, **options)


@pytest.mark.parametrize("config", some(EACH_KIND), ids=str)
def test_block_scales_follow_each_share(config):
    a, b, out = split_operands(config, dtype=E4M3, out_dtype=F32, layout="NT")
    blocks = -(-DEEP // 128)
    scales = {"scale_a": fenced(powers((len(a), blocks))), "scale_b": fenced(powers((blocks, 1), seed=1))}
    check_fused(a, b, out, config=config, **scales)


@pytest.mark.parametrize("config", some([SHARED, IN_PARTS]), ids=str)
def test_int8_is_summed_exactly_before_an_epilogue_in_float32(config):
    """The shares are too large for float32, and cancel."""
    a, b, out = operands(16, 16, 16384, I8, F32, "NT")
    a[...], b[:8192], b[8192:], b[::1001] = 127, 127, -127, integers((17, 16), I8)
    check_fused(a, b, out, config=config, scale_a=0.5)


@pytest.mark.parametrize(("config", "stack"), some([(x, y) for y in ((), (2,)) for x in EACH_KIND], 2), ids=str)
def test_the_epilogue_runs_once_after_the_sum(config, stack):
    a, b, out = split_operands(config, out_dtype=F32, layout="NT", stacks=(stack, stack))
    options = {name: x for forms in each_option(stack, *out.shape[-2:], DEEP).values() for name, x in forms[-1].items()}
    options |= {"scale_a": fenced(powers((out.shape[-2], 1))), "scale_b": fenced(powers((1, out.shape[-1])))}
    assert options["epilogue"] is by_place
    check_fused(a, b, out, config=config, **options)


@pytest.mark.parametrize(("config", "layout"), some([(x, y) for x in EACH_KIND for y in ("NTT", "NTS")]), ids=str)
def test_results_of_any_layout(config, layout):
    for shape in (13, 61, DEEP), (16, 56, DEEP):
        check(*operands(*shape, layout=layout), config=config)


@pytest.mark.gpu
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("shape", [(1, 4096, 14336), (48, 6144, 4096), (200, 4104, 4096), (64, 64, 1 << 18)], ids=str)
def test_what_the_default_takes_for_few_rows_and_deep_k(shape, layout):
    check(*operands(*shape, BF16, F32, layout))


@pytest.mark.parametrize("config", marked([(x,) for x in SPLITS], [(x,) for x in EACH_KIND]), ids=str)
def test_random_numbers_give_the_same_bits_each_time(config):
    a, b, _ = split_operands(config, 3 if GPU else 1, layout="NT")
    random, results = np.random.default_rng(0), set()
    a, b = (random.standard_normal((len(x), -(-DEEP // 8) * 8)).astype(BF16) for x in (a, b.T))
    arrays = (ng.to_device(a), ng.to_device(b)) if GPU else (a, b)
    for seed in range(100 if GPU else 2):
        with contextlib.nullcontext() if GPU else ng.emulate(seed=seed):
            result = ng.to_host(ng.matmul(*arrays, transpose_b=True, config=config))
        results.add(result.tobytes())
    exact = wide(a) @ wide(b).T
    assert len(results) == 1 and np.linalg.norm(wide(result) - exact) < 2**-8 * np.linalg.norm(exact)


@pytest.mark.parametrize("config", marked([(x,) for x in SPLITS], [(SHARED,)]), ids=str)
def test_equal_rows_have_equal_bits_whichever_block_owns_them(config):
    random, shape = np.random.default_rng(0), (config.tile_m, config.tile_n)[:: -1 if config.swap else 1]
    a, b = (np.repeat(random.standard_normal((1, 4096)), rows, 0).astype(BF16) for rows in shape)
    (b if not config.swap else a)[...] = random.standard_normal((config.tile_n, 4096))
    result = ng.matmul(a, b.T, out_dtype=F32, config=config)
    lines = result.T if config.swap else result
    assert (lines == lines[0]).all() and np.allclose(result, wide(a) @ wide(b).T, atol=1e-2)


@pytest.mark.gpu
@pytest.mark.parametrize("config", EACH_KIND, ids=str)
def test_each_call_sees_the_one_before(config):
    """A grid may start, and prefetch, before the previous one ends."""
    values = integers((16, 2048), BF16)
    shift = ng.to_device(np.roll(np.eye(2048, dtype=BF16), 1, axis=0))
    here, there = ng.to_device(values), ng.to_device(poison(values.shape, BF16))
    stream = cuda.stream()
    ng.matmul(here, shift, there, transpose_b=True, config=config), cuda.synchronize()
    for _ in range(300):
        here, there = ng.matmul(here, shift, there, transpose_b=True, config=config, stream=stream), here
    assert_equal(here, np.roll(values, 300, axis=1))


@cuda.jit
def hold(flags):
    """Until the host sets the first flag. Each block sets one of the others as it starts."""
    flags[1 + cuda.blockIdx.x] = 1
    cuda.threadfence_system()
    for _ in range(20_000):  # about ten seconds, so that a product which waits for this fails and does not hang
        if cuda.atomic.add(flags, 0, 0):
            break
        cuda.nanosleep(500_000)


HYBRID = sm90.Config(64, 64, 12, (1, 4), hybrid=True)


@pytest.mark.gpu
@pytest.mark.filterwarnings("ignore:.*Grid size")
@pytest.mark.parametrize(
    "config", [*EACH_KIND, sm90.CONFIGS[1], replace(SHARED, split=2), replace(IN_PARTS, split=2), HYBRID], ids=str
)
def test_it_finishes_while_another_kernel_holds_some_sms(config):
    held, (first, second) = GPU.sm_count // 3, (cuda.stream() for _ in range(2))
    flags = cuda.mapped_array(1 + held, np.int32)
    for m, n, k in (56, 896, 8192), (64, 64 * (GPU.sm_count + 9), 512):
        a, b = integers((m, k), F16, 1), integers((n, k), F16, 2)
        arrays = ng.to_device(a), ng.to_device(b), ng.to_device(poison((m, n), F32))
        ng.matmul(*arrays, transpose_b=True, config=config, stream=second, alpha=2), cuda.synchronize()
        flags[:] = 0
        hold[held, 32, first, 47 * 1024](flags)  # whose shared memory leaves no room for a block of ours
        (released := cuda.event()).record(first)
        assert eventually(flags[1:].all)
        ng.matmul(*arrays, transpose_b=True, config=config, stream=second, alpha=3)
        second.synchronize()
        still_held, flags[0] = not released.query(), 1
        cuda.synchronize()
        assert still_held
        assert_equal(arrays[2], 3 * wide(a) @ wide(b).T)
