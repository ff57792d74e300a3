"""TMA, pipelines, roles and wgmma in a `tiles.kernel`: on the GPU if there is one, else in the emulator."""

import numpy as np
import pytest
from numba import cuda
from support import BF16, E4M3, E5M2, F16, F32, F64, I8, I32, fenced, integers, some, sweep, wide
from tile_cases import assert_holds, numbered, results, run

from numbagemm import tiles
from numbagemm.tiles import WARPGROUP, Pipeline, RegisterTile, SharedTile, TmaTile, Warps

pytestmark = pytest.mark.hopper
LAYOUT = {"C": "N", "F": "T"}


@pytest.mark.parametrize(
    ("dtype", "order", "line_bytes"), sweep([F16, F32, I8, F64], "CF", [256, 64, 192, 96], usual=3), ids=str
)
def test_threads_and_tma_agree_on_where_each_element_lies(dtype, order, line_bytes):
    length = max(line_bytes // dtype.itemsize // 8 * 8, 8)
    rows, cols = shape = (64, length) if order == "C" else (length, 64)
    tile = TmaTile(dtype, shape, order=order)
    held = RegisterTile(dtype, shape, Warps(4, 1) if order == "C" else Warps(1, 4), order=order)

    shared = {"pipe": Pipeline(tile, 1), "stored": tile, "copied": tile}

    @tiles.kernel(WARPGROUP, loads={"x": tile}, stores={"by_store": tile, "by_copy": tile}, shared=shared)
    def kernel(x, plain, by_load, by_store, by_copy, pipe, stored, copied):
        batch, i, j = cuda.blockIdx.z, cuda.blockIdx.x, cuda.blockIdx.y
        tiles.tma_load(x[1, batch, i, j], pipe.acquire(0))
        pipe.commit(0)
        tiles.store(held.load(pipe.wait(0)), tiles.split(by_load[batch], rows, cols)[i, j])
        source = tiles.split(plain[batch], rows, cols)[i, j]
        tiles.store(held.load(source), stored)
        tiles.sync_warpgroup()
        tiles.tma_store(stored, by_store[batch, i, j])
        tiles.copy(source, copied)
        tiles.sync_warpgroup()
        tiles.tma_store(copied, by_copy[batch, i, j])

    whole = (2, 70, length + 16) if order == "C" else (2, length + 16, 70)
    x, outs = (
        fenced(numbered((2, *whole), dtype), LAYOUT[order]),
        [results(whole, dtype, LAYOUT[order]) for _ in range(3)],
    )
    run(kernel, x, fenced(x[1]), *outs, grid=(3, 3, 2))
    for out in outs:
        assert_holds(out, x[1])


@pytest.mark.filterwarnings("ignore:.*will be slow")  # two of the widest products take all the registers
@pytest.mark.parametrize(
    ("types", "orders", "n", "k", "in_registers"),
    some(
        [
            ((F16, F16), "CC", 192, 128, True), ((BF16, BF16), "FF", 24, 48, False), ((I8, I8), "CF", 48, 64, True),
            ((F16, F16), "FC", 48, 32, False), ((BF16, BF16), "CC", 96, 16, False), ((F16, F16), "CF", 256, 32, True),
            ((E4M3, E5M2), "CF", 40, 256, False), ((E5M2, E5M2), "CF", 8, 96, True), ((I8, I8), "CF", 256, 128, False),
            ((F32, F32), "CF", 72, 40, False), ((BF16, BF16), "CF", 8, 192, False),
        ],
        0, 1, 2,
    ),
    ids=str,
)  # fmt: skip
def test_wgmma_in_each_type_order_and_swizzle(types, orders, n, k, in_registers):
    left, right = TmaTile(types[0], (128, k), order=orders[0]), TmaTile(types[1], (k, n), order=orders[1])
    held, acc = (
        RegisterTile(types[0], (64, k), WARPGROUP),
        RegisterTile(I32 if I8 in types else F32, (64, n), WARPGROUP),
    )
    operand = (lambda tile: held.load(tile)) if in_registers else (lambda tile: tile)

    @tiles.kernel(Warps(8, 1), loads={"a": left, "b": right}, shared={"pipe": Pipeline((left, right), 2)})
    def kernel(a, b, out, pipe):
        half, sums = cuda.threadIdx.x // 128, acc.full(1)
        for step in range(a.shape[1]):
            a_tile, b_tile = pipe.acquire(step)
            tiles.tma_load(a[0, step], a_tile)
            tiles.tma_load(b[step, 0], b_tile)
            pipe.commit(step)
            a_tile, b_tile = pipe.wait(step)
            own = operand(tiles.split(a_tile, 64, k)[half, 0])
            afresh = tiles.wgmma(own, b_tile, precision="fast")
            sums = tiles.wgmma_wait(tiles.wgmma(own, b_tile, sums, "fast")) + tiles.wgmma_wait(afresh)
            pipe.release(step)
        tiles.store(sums, tiles.split(out, 64, n)[half, 0])

    a, b = integers((125, 2 * k + 5), types[0], 1), integers((2 * k + 5, n - 1), types[1], 2)
    out = results((125, n - 1), acc.dtype)
    run(kernel, fenced(a, LAYOUT[orders[0]]), fenced(b, LAYOUT[orders[1]]), out)
    assert_holds(out, 2 * wide(a) @ wide(b) + 1)


@pytest.mark.filterwarnings("error:.*will be slow")
@pytest.mark.parametrize(("cluster", "order"), some([(2, "C"), (4, "F"), (1, "F"), (8, "C")], 0))
def test_a_product_stays_in_flight_across_steps_of_a_multicast_pipeline(cluster, order):
    roles = producer, consumer = tiles.roles((1, 4))
    left, right = TmaTile(F16, (64, 64)), TmaTile(F16, (64, 128), order=order, multicast=True)
    acc, pipe = (
        RegisterTile(F32, (64, 128), WARPGROUP),
        Pipeline((left, right), 3, producer=producer, consumer=consumer),
    )

    @tiles.kernel(roles, loads={"a": left, "b": right}, shared={"pipe": pipe}, cluster=cluster)
    def kernel(a, b, out, pipe):
        steps = a.shape[1]
        if producer.enter():
            for k in range(steps):
                a_tile, b_tile = pipe.acquire(k)
                tiles.tma_load(a[cuda.blockIdx.x, k], a_tile)
                tiles.tma_load(b[k, 0], b_tile)
                pipe.commit(k)
        elif consumer.enter():
            sums = acc.full(0)
            for k in range(steps):
                a_tile, b_tile = pipe.wait(k)
                for part in range(2):
                    a_part, b_part = tiles.split(a_tile, 64, 32)[0, part], tiles.split(b_tile, 32, 128)[part, 0]
                    sums = tiles.wgmma(a_part, b_part, sums)
                tiles.wgmma_wait(pending=2)
                if k > 0:
                    pipe.release(k - 1)
            tiles.store(tiles.wgmma_wait(sums), tiles.split(out, 64, 128)[cuda.blockIdx.x, 0])

    a, b = integers((64 * cluster + 3, 520), F16, 1), integers((520, 120), F16, 2)
    for seed in None, 1:
        run(kernel, fenced(a), fenced(b, LAYOUT[order]), out := results((len(a), 120)), grid=2 * cluster, seed=seed)
        assert_holds(out, wide(a) @ wide(b))


def test_a_role_can_fill_stages_itself_and_two_maps_can_share_a_tile():
    """The producer dequantises `b`, and loads each half of `a`'s tile from an array of its own."""
    roles = consumer, producer = tiles.roles((4, 4), (200, 104))
    half, left, right = TmaTile(F16, (32, 64)), TmaTile(F16, (64, 64)), TmaTile(F16, (64, 64))
    narrow, acc = RegisterTile(I8, (64, 64), WARPGROUP), RegisterTile(F32, (64, 64), WARPGROUP)
    pipe = Pipeline([left, right], 2, producer=producer, consumer=consumer)

    @tiles.kernel(roles, loads={"top": half, "bottom": half}, shared={"pipe": pipe})
    def kernel(top, bottom, b, out, pipe):
        if consumer.enter():
            sums = acc.full(0)
            for k in range(top.shape[1]):
                a_tile, b_tile = pipe.wait(k)
                sums = tiles.wgmma_wait(tiles.wgmma(a_tile, b_tile, sums))
                pipe.release(k)
            tiles.store(sums, tiles.split(out, 64, 64)[0, 0])
        elif producer.enter():
            for k in range(top.shape[1]):
                a_tile, b_tile = pipe.acquire(k)
                tiles.tma_load(top[0, k], tiles.split(a_tile, 32, 64)[0, 0])
                tiles.tma_load(bottom[0, k], tiles.split(a_tile, 32, 64)[1, 0])
                tiles.store(tiles.cast(narrow.load(tiles.split(b, 64, 64)[k, 0]), np.float16), b_tile)
                pipe.commit(k)

    a, b, out = integers((64, 300), F16, 1), integers((300, 64), I8, 2), results((64, 64))
    run(kernel, fenced(a[:32]), fenced(a[32:]), fenced(b), out)
    assert_holds(out, wide(a) @ wide(b))


@pytest.mark.parametrize("dtype", some([F32, F64], 0), ids=str)
def test_each_warpgroup_reduces_the_columns_of_its_own_product(dtype):
    roles = _, consumers = tiles.roles((1, 12))
    square, number = TmaTile(F16, (64, 64)), dtype.type

    @tiles.kernel(roles, shared={"left": TmaTile(F16, (192, 64)), "right": square})
    def kernel(a, sums, places, left, right):
        if consumers.enter():
            group = consumers.warpgroup()
            own = tiles.split(left, 64, 64)[group, 0]
            tiles.copy(tiles.split(a, 64, 64)[group, 0], own)
            if group == 0:
                tiles.copy(tiles.split(a, 64, 64)[0, 0], right)
            consumers.sync()
            product = tiles.cast(tiles.wgmma_wait(tiles.wgmma(own, right)), number)
            tiles.store(tiles.sum(product, 0), tiles.split(sums, 1, 64)[group, 0])
            tiles.store(tiles.argmax(product, 0), tiles.split(places, 1, 64)[group, 0])

    a, outs = integers((192, 64), F16), (results((3, 64), dtype), results((3, 64), I32))
    run(kernel, fenced(a), *outs)
    exact = (wide(a) @ wide(a[:64])).reshape(3, 64, 64)
    assert_holds(outs[0], exact.sum(1))
    assert_holds(outs[1], exact.argmax(1))


def test_a_pipeline_of_plain_shared_tiles_carries_copies_from_role_to_role():
    roles = producer, consumer = tiles.roles((2, 4))
    stage, held = SharedTile(F32, (32, 24), Warps(2, 1)), RegisterTile(F32, (32, 24), WARPGROUP)

    @tiles.kernel(roles, shared={"pipe": Pipeline(stage, 2, producer=producer, consumer=consumer)})
    def kernel(x, out, pipe):
        steps = tiles.split(x, 32, 24)
        if producer.enter():
            for i in range(steps.shape[0]):
                tiles.copy(steps[i, 0], pipe.acquire(i))
                pipe.commit(i)
        elif consumer.enter():
            total = held.full(0)
            for i in range(steps.shape[0]):
                total = total + held.load(pipe.wait(i))
                pipe.release(i)
            tiles.store(total, tiles.split(out, 32, 24)[0, 0])

    run(kernel, x := fenced(integers((224, 24), F32)), out := results((32, 24)))
    assert_holds(out, x.reshape(7, 32, 24).sum(0))


def test_warpgroups_take_their_turns_in_order_and_a_role_meets_at_its_own_barrier():
    roles = few, many = tiles.roles((2, 12))

    @tiles.kernel(roles, shared_bytes=4096)
    def kernel(order, mirrored):
        memory, thread = cuda.shared.array(0, np.int32), cuda.threadIdx.x
        if few.enter():
            memory[thread] = thread
            few.sync()
            mirrored[thread] = memory[63 - thread]
        elif many.enter():
            memory[thread] = 0
            many.sync()
            group = many.warpgroup()
            for _ in range(3):
                many.take_turn()
                if thread % 128 == 0:
                    order[memory[128]] = group
                    memory[128] += 1
                many.pass_turn()

    for seed in range(3):
        run(kernel, order := results((9,), I32), mirrored := results((64,), I32), seed=seed)
        assert_holds(order, [0, 1, 2] * 3)
        assert_holds(mirrored, np.arange(64)[::-1])
