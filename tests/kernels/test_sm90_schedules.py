"""The Hopper kernel's elastic tiles, ping-pong, large and hybrid clusters, and its store of a swapped result."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from fusion_cases import check_fused, powers, random_options
from numba import cuda
from support import (
    BF16,
    E4M3,
    F16,
    F32,
    GPU,
    H100,
    I8,
    I32,
    assert_equal,
    check,
    fenced,
    forget_routes,
    integers,
    on_device,
    operands,
    pinned,
    poison,
    problem_of,
    some,
)
from wgmma_cases import EDGES

import numbagemm as ng
from numbagemm.core.views import dense
from numbagemm.epilogue.tma_store.transposed import TransposedStore
from numbagemm.kernels.sm90 import Config
from numbagemm.planning.shapes import Fused, describe
from numbagemm.runtime import devices, gpcs

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]

ELASTIC, PING_PONG = Config(64, 128, 4, elastic=True), Config(128, 64, 3, ping_pong=True)
SWAPPED, HYBRID = replace(ELASTIC, swap=True), Config(64, 64, 4, (2, 2), hybrid=True)


def chip():
    return devices.current().chip


def launches(config, *arrays, fast=False):
    return pinned(problem_of(*arrays, terms=Fused(fast=fast)), config, chip()).launches.launches


def filling(config, width, waves=2, k=200, **kinds):
    """Operands whose tiles fill so many waves only at this width. The last row and column of tiles are not whole."""
    down, across = config.cluster
    shape = down * config.tile_m - 8, waves * chip().sm_count // (down * across) * across * width - 8
    arrays = operands(*shape[:: -1 if config.swap else 1], k, **kinds)
    assert launches(config, *arrays, fast=True)[0].arguments[0].tiling.width == width
    return arrays


@pytest.fixture
def spare_sms(monkeypatch):
    """Gives the emulator one GPC for a Config's cluster, and as many SMs outside it."""

    def give(config):
        if not GPU:
            grown = chip()._replace(sm_count=2 * config.blocks, gpcs=((1, config.blocks),))
            monkeypatch.setattr(devices.current(), "chip", grown)
            forget_routes()

    yield give
    forget_routes()


ELASTICS = [
    (ELASTIC, "NT"),
    (SWAPPED, "NT"),
    (replace(ELASTIC, cluster=(2, 1)), "NN"),
    (Config(128, 256, 4, elastic=True), "NT"),
    (Config(128, 256, 4, (2, 1), elastic=True), "TN"),
    (Config(128, 256, 4, (1, 2), elastic=True, swap=True), "NN"),
    (Config(192, 192, 4, (1, 2), elastic=True, swap=True), "TT"),
    (Config(64, 64, 12, elastic=True), "NN"),
]


@pytest.mark.parametrize(("config", "layout"), some(ELASTICS, 0, 1, 2), ids=str)
def test_every_width_of_an_elastic_tile(config, layout):
    for width in config.widths:
        check(*filling(config, width, 1 if width < config.tile_n * 0.7 else 2, layout=layout), config=config)
    for shape in EDGES:
        check(*operands(*shape, layout=layout), config=config)


@pytest.mark.parametrize(
    ("dtype", "out_dtype", "order", "options"),
    some([(F16, F32, "N", {}), (I8, I32, "N", {}), (E4M3, BF16, "S", {"precision": "fast"}), (I8, I8, "N", {})], 1),
    ids=str,
)
def test_elastic_tiles_of_other_types(dtype, out_dtype, order, options):
    arrays = filling(ELASTIC, 112, k=336, dtype=dtype, out_dtype=out_dtype, layout="NT" + order)
    check(*arrays, config=ELASTIC, **options)


@pytest.mark.parametrize("config", some([replace(SWAPPED, split=4), Config(128, 256, 4, split=4, elastic=True)], 0))
def test_a_narrowed_tile_splits_k(config):
    for width in config.widths:
        shape = config.tile_m * max(chip().sm_count // 5, 1), width - 3 * config.swap
        arrays = operands(*shape[:: -1 if config.swap else 1], 1100, layout="NT")
        (launch,) = launches(config, *arrays)
        assert (launch.cluster, launch.arguments[0].tiling.width) == (4, width)
        check(*arrays, config=config)


def counting(x, at, visits):
    cuda.atomic.add(visits, (at.row, at.col), 1)
    return x


@pytest.mark.parametrize("config", some([ELASTIC, SWAPPED], 0), ids=str)
def test_an_epilogue_meets_each_element_once_in_a_narrowed_tile(config):
    a, b, out = filling(config, 96, layout="NT")
    visits, amax = fenced(np.zeros(out.shape, I32)), fenced(poison((1,), F32))
    on_device(a, b, out, config=config, epilogue=counting, epilogue_args=(visits,), amax=amax)
    assert (visits == 1).all() and amax[0] == abs(a.astype(F32) @ b.astype(F32)).max()


@pytest.mark.parametrize("seed", some(range(6)))
@pytest.mark.parametrize("config", [ELASTIC, SWAPPED, PING_PONG], ids=str)
def test_every_option(config, seed):
    a, b, out = operands(136, 96 * chip().sm_count, 200, layout="NT")
    check_fused(a, b, out, config=config, **random_options(seed, (), *out.shape, 200, blocks=False))


PING_PONGS = [PING_PONG, Config(128, 192, 5, (2, 1), ping_pong=True), Config(64, 256, 5, ping_pong=True)]


@pytest.mark.parametrize(("config", "layout"), some([(x, y) for y in ("NT", "TN") for x in PING_PONGS], 0), ids=str)
def test_ping_pong_with_any_count_of_tiles_and_steps(config, layout):
    sms = chip().sm_count
    for tiles, k in (1, 64), (sms + 1, 8), (2 * sms + 1, 200), (3 * sms + 2, 64 * config.stages):
        check(*operands(config.tile_m - 5, tiles * config.tile_n - 8, k, layout=layout), config=config)
    check(*operands(200, 72, 100, layout=layout, stacks=((sms,), ())), config=config)


CLUSTERS = [(2, 2), (4, 1), (1, 4), (4, 2), (2, 4), (8, 1), (1, 8)]


@pytest.mark.parametrize(("cluster", "layout"), some([(x, y) for y in ("NT", "TN") for x in CLUSTERS], 3), ids=str)
def test_large_clusters(cluster, layout):
    for shape in (1, 8, 8), (129, 264, 65), (2100, 2200, 330) if GPU else (300, 136, 330):
        check(*operands(*shape, layout=layout), config=Config(64, 64, 3, cluster))


HYBRIDS = [
    (HYBRID, BF16),
    (Config(128, 256, 4, (4, 2), hybrid=True), BF16),
    (Config(128, 256, 4, (4, 2), hybrid=True), E4M3),
    (replace(ELASTIC, cluster=(4, 1), hybrid=True), F16),
    (replace(PING_PONG, cluster=(1, 4), hybrid=True), F16),
]


@pytest.mark.parametrize(("config", "dtype"), some(HYBRIDS, 0), ids=str)
def test_a_companion_takes_its_share_of_the_tiles(config, dtype, spare_sms):
    spare_sms(config)
    height, width = config.tile_m * config.cluster[0], config.tile_n * config.cluster[1]
    cols = chip().sm_count // config.blocks + 1
    arrays = operands(2 * height - 70, cols * width - 24, 144, dtype, BF16, "NT")
    lead, companion = launches(config, *arrays)
    assert (lead.cluster, companion.cluster, companion.output) == (config.blocks, 2, "out")
    assert lead.blocks + companion.blocks == chip().sm_count // config.blocks * config.blocks
    check(*arrays, config=config)
    check(*operands(9, 8, 16, dtype, BF16, "NT"), config=config)


@pytest.mark.wide
def test_a_companion_has_the_block_scales_and_the_epilogue(spare_sms):
    spare_sms(HYBRID)
    a, b, out = operands(250, 128 * chip().sm_count // 4, 700, E4M3, F32, "NT")
    scales = {"scale_a": fenced(powers((250, 6))), "scale_b": fenced(powers((6, b.shape[1] // 128), seed=1))}
    check_fused(a, b, out, config=HYBRID, amax=fenced(poison((1,), F32)), **scales)


@pytest.mark.parametrize("seed", some(range(1, 5), 0))
@pytest.mark.parametrize("config", [replace(SWAPPED, tile_m=128), PING_PONG, Config(64, 64, 3, (2, 2))], ids=str)
def test_in_the_emulator_under_a_seeded_schedule(config, seed):
    with ng.emulate(seed=seed):
        check(*operands(200, 392, 270, layout="NT"), config=config)


@pytest.mark.gpu
@pytest.mark.parametrize("captured", [False, True])
def test_each_hybrid_call_sees_the_one_before(captured, torch):
    """The companion never waits before it reads, and the next call waits only for the companion."""
    config, values = Config(128, 256, 4, (4, 2), hybrid=True), integers((4096, 4096), F16)
    shift, here = (torch.from_numpy(x).cuda() for x in (np.roll(np.eye(4096, dtype=F16), 517, axis=0), values))
    there, graph = torch.full_like(here, np.nan), torch.cuda.CUDAGraph()

    def twenty():
        for _ in range(10):
            ng.matmul(shift, ng.matmul(shift, here, there, config=config), here, config=config)

    twenty()
    if captured:
        with torch.cuda.graph(graph):
            twenty()
    for _ in range(9):
        graph.replay() if captured else twenty()
    assert_equal(here.cpu().numpy(), np.roll(values, 200 * 517, axis=0))


@pytest.mark.parametrize(("out_dtype", "n", "transposed"), [(BF16, 72, True), (BF16, 76, False), (F32, 72, False)])
def test_tma_stores_a_swapped_result_of_16_bits(out_dtype, n, transposed):
    (launch,) = launches(SWAPPED, *operands(40, n, 8, out_dtype=out_dtype, layout="NT"))
    assert isinstance(launch.program.store, TransposedStore) == transposed == launch.program.store.by_tma


@pytest.mark.parametrize(("config", "reason"), [(PING_PONG, "ping_pong"), (HYBRID, "hybrid")], ids=str)
def test_groups_and_full_float32_are_refused(config, reason):
    a, b, offsets = dense((64, 64), BF16), dense((2, 64, 64), BF16), dense((3,), I32)
    for problem in describe(a, b, None, None, terms=Fused(offsets=offsets))[0], problem_of(*operands(8, 8, 8, F32)):
        with pytest.raises(ValueError, match=f"leave out {reason}"):
            pinned(problem, config, H100)


def test_the_gpcs_follow_from_the_counts_of_clusters():
    """The counts are an H200's."""
    counts = [0, 132, 66, 39, 30, 22, 17, 15, 15, 9, 7, 7, 7, 7, 7, 7, 7, 2, 2]
    assert gpcs.explaining(counts.__getitem__, 18) == ((2, 18), (5, 16), (1, 8))


@pytest.mark.parametrize(
    ("version", "blocking", "overlaps"), [(13000, "0", True), (13000, "1", False), (12020, "", False)]
)
def test_grids_overlap_unless_launches_block_or_the_driver_is_old(version, blocking, overlaps, monkeypatch):
    monkeypatch.setenv("CUDA_LAUNCH_BLOCKING", blocking)
    monkeypatch.setattr(gpcs, "driver_version", lambda: version)
    monkeypatch.setattr(
        gpcs, "driver", SimpleNamespace(cuDeviceGetUuid=lambda _: (0, SimpleNamespace(bytes=b"a card")))
    )
    monkeypatch.setattr(gpcs, "_asked", lambda *_: ((8, 16),))
    found = gpcs.with_own_clusters(H100, 0)
    assert (found.gpcs, found.overlaps_grids) == (((8, 16),), overlaps)


@pytest.mark.gpu
def test_the_driver_tells_the_gpcs():
    assert 0.8 * GPU.sm_count < sum(count * sms for count, sms in GPU.gpcs) <= GPU.sm_count
