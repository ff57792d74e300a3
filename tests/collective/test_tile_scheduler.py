import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BF16, H100, operands, problem_of, some

from numbagemm.collective import tile_scheduler
from numbagemm.epilogue.fusion import Epilogue
from numbagemm.epilogue.tma_store import TmaStore
from numbagemm.kernels import sm90

TEMPLATE = problem_of(*operands(8, 8, 8))


def tiles_of_each_block(problem, config, chip=H100):
    """Runs the scheduler's device functions as the plain Python that they are."""
    launch = config.launch(problem, chip)
    walker, tiling = launch.program.scheduler, launch.arguments[0].tiling
    with pytest.MonkeyPatch.context() as patcher:
        for block in range(launch.blocks):
            position = SimpleNamespace(blockIdx=SimpleNamespace(x=block), gridDim=SimpleNamespace(x=launch.blocks))
            patcher.setattr(tile_scheduler, "cuda", position)
            tiles, cluster_tile = [], walker.first(tiling)
            while cluster_tile < tiling.cluster_tiles:
                tiles.append(walker.locate(tiling, cluster_tile, block % launch.cluster))
                cluster_tile = walker.after(tiling, cluster_tile)
            yield tiles


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    m=st.integers(1, 2500),
    n=st.integers(1, 300).map(lambda n: 8 * n),
    stack=st.tuples(*[st.integers(1, 2)] * 2, st.integers(1, 3)),
    config=st.sampled_from(sm90.CONFIGS),
    persistent=st.booleans(),
    sm_count=st.sampled_from([2, 7, 114, 132]),
)
def test_each_tile_is_computed_once_and_peers_keep_step(m, n, stack, config, persistent, sm_count):
    problem, config = replace(TEMPLATE, m=m, n=n, batch=stack), replace(config, persistent=persistent)
    blocks = list(tiles_of_each_block(problem, config, chip := H100._replace(sm_count=sm_count)))
    width = config.launch(problem, chip).arguments[0].tiling.width if config.elastic else config.tile_n
    inside = sorted(tile[:3] for tiles in blocks for tile in tiles if tile.row < m and tile.col < n)
    assert inside == list(itertools.product(range(0, m, config.tile_m), range(0, n, width), np.ndindex(stack)))
    assert all(blocks)
    if config.cluster != (1, 1):
        shared = (lambda tile: (tile.col, tile.batch)) if config.cluster[0] > 1 else lambda tile: (tile.row, tile.batch)
        for first, second in zip(blocks[::2], blocks[1::2], strict=True):
            assert list(map(shared, first)) == list(map(shared, second))


@pytest.mark.parametrize("config", some(sm90.CONFIGS, 0, 1), ids=str)
def test_a_wave_is_compact(config):
    wave = [tiles[0] for tiles in tiles_of_each_block(replace(TEMPLATE, m=8192, n=8192), config)]
    fetched = len({tile.row for tile in wave}) * config.tile_m + len({tile.col for tile in wave}) * config.tile_n
    assert fetched <= 1.25 * 2 * np.sqrt(len(wave) * config.tile_m * config.tile_n)


@pytest.mark.parametrize("width", range(16, 257, 16))
def test_no_store_buffer_is_refilled_while_tma_may_read_it(width):
    store = TmaStore(width, BF16, Epilogue.of(TEMPLATE, 2), by_tma=True)
    for buffers in range(1, store.chunks + 1):
        pending = []
        for chunk in list(range(store.chunks)) * 3:
            turn = replace(store, buffers=buffers).turns[chunk]
            pending = pending[: turn.stores_since]
            assert turn.buffer not in pending
            pending.insert(0, turn.buffer)
