import itertools
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import BF16, H100, operands, problem_of, some

from numbagemm.kernels import wgmma
from numbagemm.parts import scheduler
from numbagemm.parts.epilogue import Epilogue
from numbagemm.parts.store import Store

TEMPLATE = problem_of(*operands(8, 8, 8))


def tiles_of_each_block(problem, config, chip=H100):
    """Runs the scheduler's device functions as the plain Python that they are."""
    launch = wgmma.launch(problem, config, chip)
    walker, tiling = launch.program.scheduler, launch.arguments[0].tiling
    with pytest.MonkeyPatch.context() as patcher:
        for block in range(launch.blocks):
            position = SimpleNamespace(blockIdx=SimpleNamespace(x=block), gridDim=SimpleNamespace(x=launch.blocks))
            patcher.setattr(scheduler, "cuda", position)
            tiles, patch = [], walker.first(tiling)
            while patch < tiling.patches:
                tiles.append(walker.locate(tiling, patch, block % launch.cluster))
                patch = walker.after(tiling, patch)
            yield tiles


@settings(derandomize=True, deadline=None, max_examples=150, database=None)
@given(
    m=st.integers(1, 2500),
    n=st.integers(1, 300).map(lambda n: 8 * n),
    stack=st.tuples(*[st.integers(1, 2)] * 2, st.integers(1, 3)),
    config=st.sampled_from(wgmma.CONFIGS),
    persistent=st.booleans(),
    sm_count=st.sampled_from([2, 7, 114, 132]),
)
def test_each_tile_is_computed_once_and_peers_keep_step(m, n, stack, config, persistent, sm_count):
    problem, config = replace(TEMPLATE, m=m, n=n, stack=stack), replace(config, persistent=persistent)
    blocks = list(tiles_of_each_block(problem, config, H100._replace(sm_count=sm_count)))
    inside = sorted(tile[:3] for tiles in blocks for tile in tiles if tile.row < m and tile.col < n)
    assert inside == list(itertools.product(range(0, m, config.tile_m), range(0, n, config.tile_n), np.ndindex(stack)))
    assert all(blocks)
    if config.cluster != (1, 1):
        shared = (lambda tile: (tile.col, tile.stack)) if config.cluster[0] > 1 else lambda tile: (tile.row, tile.stack)
        for first, second in zip(blocks[::2], blocks[1::2], strict=True):
            assert list(map(shared, first)) == list(map(shared, second))


@pytest.mark.parametrize("config", some(wgmma.CONFIGS, 0, 1), ids=str)
def test_a_wave_is_compact(config):
    wave = [tiles[0] for tiles in tiles_of_each_block(replace(TEMPLATE, m=8192, n=8192), config)]
    fetched = len({tile.row for tile in wave}) * config.tile_m + len({tile.col for tile in wave}) * config.tile_n
    assert fetched <= 1.25 * 2 * np.sqrt(len(wave) * config.tile_m * config.tile_n)


@pytest.mark.parametrize("width", range(16, 257, 16))
def test_no_store_buffer_is_refilled_while_tma_may_read_it(width):
    store = Store(width, BF16, Epilogue.of(TEMPLATE), by_tma=True)
    for buffers in range(1, store.chunks + 1):
        pending = []
        for chunk in list(range(store.chunks)) * 3:
            pending = pending[: replace(store, buffers=buffers).stores_since[chunk]]
            assert chunk % buffers not in pending
            pending.insert(0, chunk % buffers)
