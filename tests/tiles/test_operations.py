"""`numbagemm.tiles` in ordinary `@cuda.jit` kernels: on the GPU if there is one, else in the emulator."""

import math
import operator

import numpy as np
import pytest
from numba import cuda
from support import BF16, F16, F32, F64, fenced, integers, launch, poison, some, sweep, wide
from tile_cases import assert_holds, numbered, results

import numbagemm as ng
from numbagemm import tiles
from numbagemm.tiles import RegisterTile, SharedTile, Warps

pytestmark = pytest.mark.filterwarnings("ignore:.*Grid size")
SQUARE = Warps(2, 2)


@pytest.mark.parametrize(
    ("dtype", "orders", "layout"),
    sweep(
        [F16, F32, BF16, F64],
        ["CC", "FC", "CF", "FF"],
        [((32, 64), (2, 2), None), ((24, 40), (3, 1), "row"), ((8, 96), (2, 4), "column"), ((16, 24), (1, 1), None)],
        usual=2,
    ),
    ids=str,
)
def test_every_way_from_global_memory_and_back(dtype, orders, layout):
    (rows, cols), warps, reuse = layout[0], Warps(*layout[1]), layout[2]
    shared = SharedTile(dtype, (rows, cols), warps, order=orders[0])
    held = RegisterTile(dtype, (rows, cols), warps, order=orders[1], reuse=reuse)

    @cuda.jit
    def kernel(source, direct, through_shared):
        at = cuda.blockIdx.x, cuda.blockIdx.y
        first, second, tile = shared.allocate(), shared.allocate(), tiles.split(source, rows, cols)[at]
        tiles.copy_async(tile, first)
        tiles.commit()
        tiles.store(held.load(tile), tiles.split(direct, rows, cols)[at])
        tiles.wait(0)
        cuda.syncthreads()
        tiles.store(held.load(first), second)
        cuda.syncthreads()
        tiles.copy(second, tiles.split(through_shared, rows, cols)[at])

    for shape in (rows + 8, 2 * cols - 8), (rows + 3, cols + 5):
        for order, other, shift in ("N", "T", 0), ("T", "N", 0), ("N", "S", 1), ("R", "R", 0):
            source = fenced(numbered(shape, dtype), order, shift)
            outs = results(shape, dtype, order), results(shape, dtype, other)
            launch(kernel, (2, 2), warps.threads, source, *outs)
            for out in outs:
                assert_holds(out, source)


def test_iterators_nest_transpose_and_give_zeros_outside():
    whole, small = SharedTile(F16, (32, 48), SQUARE), RegisterTile(F16, (16, 16), SQUARE)
    other = SharedTile(F16, (48, 32), SQUARE, order="F")

    @cuda.jit
    def kernel(x, out, facts):
        big, outs = tiles.split(x, 32, 48), tiles.split(out, 16, 16)
        first, second = whole.at(0), other.at(whole.nbytes)
        tiles.copy(big[0, 1], first)
        cuda.syncthreads()
        tiles.copy(first.T, second)
        cuda.syncthreads()
        of_shared, of_global = tiles.split(second, 16, 16), tiles.split(big[0, 1].T, 16, 16)
        for i in range(of_shared.shape[0]):
            for j in range(of_global.shape[1]):
                tiles.store(small.load(of_shared[i, j]), outs[i, j])
                tiles.store(small.load(of_global[i, j]).T, outs[i, j + 2].T)
        for i in range(3):
            outside = tiles.split(x, 16, 16)[(-1, 2, 2**40)[i], 0]
            tiles.store(small.load(outside), outs[i, 4])
            tiles.store(small.full(9), outside)
        facts[0], facts[1] = big.shape
        facts[2], facts[3] = first.T.shape

    x, out, facts = fenced(numbered((30, 88), F16)), results((48, 80), F16), results((4,))
    launch(kernel, 1, SQUARE.threads, x, out, facts, shared_bytes=2 * whole.nbytes)
    piece = np.pad(x[:, 48:], ((0, 2), (0, 8))).T
    assert_holds(out, np.hstack([piece, piece, np.zeros((48, 16))]))
    assert_holds(facts, [1, 2, 48, 32])
    assert_holds(x, numbered((30, 88), F16))


@pytest.mark.parametrize(
    ("dtype", "m", "n", "k", "warps"),
    some(
        [(F16, 16, 8, 8, (1, 1)), (BF16, 64, 48, 24, (2, 3)), (F16, 48, 24, 64, (1, 3)), (F64, 48, 32, 24, (2, 2))],
        1,
    ),
    ids=str,
)
def test_gemm_alone_added_and_transposed(dtype, m, n, k, warps):
    warps = Warps(*warps)
    left = RegisterTile(dtype, (m, k), warps, reuse="row")
    right = RegisterTile(dtype, (k, n), warps, reuse="column", order="F")
    sums = RegisterTile(total := F64 if dtype == F64 else F32, (m, n), warps)

    @cuda.jit(device=True)
    def product(a, b):
        return tiles.gemm(a, b), a

    @cuda.jit(lineinfo=True)
    def kernel(a, b, c, plain, added):
        y = right.load(tiles.split(b, k, n)[0, 0])
        alone, x = product(left.load(tiles.split(a, m, k)[0, 0]), y)
        tiles.store(alone, tiles.split(plain, m, n)[0, 0])
        tiles.store(tiles.gemm(x, y, c=sums.load(tiles.split(c, m, n)[0, 0])).T, tiles.split(added, n, m)[0, 0])

    a, b, c = fenced(integers((m, k), dtype, 1)), fenced(integers((k, n), dtype, 2)), fenced(integers((m, n), total, 3))
    launch(kernel, 1, warps.threads, a, b, c, plain := results((m, n), total), added := results((n, m), total))
    assert_holds(plain, wide(a) @ wide(b))
    assert_holds(added, (wide(a) @ wide(b) + c).T)


def test_a_fast_gemm_rounds_float32_and_feeds_the_next():
    warps = Warps(2, 1)
    left, shared = RegisterTile(F32, (32, 24), warps, reuse="row"), SharedTile(F32, (24, 24), warps)
    right = RegisterTile(F32, (24, 24), warps, reuse="column", order="F")

    @cuda.jit
    def kernel(a, b, out):
        staged = shared.allocate()
        tiles.copy(tiles.split(b, 24, 24)[0, 0], staged)
        cuda.syncthreads()
        y = right.load(staged)
        once = tiles.gemm(left.load(tiles.split(a, 32, 24)[0, 0]), y, precision="fast")
        tiles.store(tiles.gemm(once, y, once, precision="fast"), tiles.split(out, 32, 24)[0, 0])

    a, b, just_under = integers((32, 24), F32, 1), integers((24, 24), F32, 2), np.float32(1 - 2**-14)
    launch(kernel, 1, warps.threads, fenced(a * just_under), fenced(b * just_under), out := results((32, 24)))
    assert_holds(out, a @ b @ b + a @ b)


@pytest.mark.parametrize("arch", [None, pytest.param("sm_75", marks=pytest.mark.wide)])
def test_float64_keeps_every_bit_through_products_arithmetic_and_reductions(arch):
    left, right = (
        RegisterTile(F64, (16, 16), SQUARE, reuse="row"),
        RegisterTile(F64, (16, 16), SQUARE, reuse="column", order="F"),
    )
    narrow = RegisterTile(F32, (1, 16), SQUARE)

    @cuda.jit
    def kernel(a, b, out):
        x = tiles.gemm(left.load(tiles.split(a, 16, 16)[0, 0]), right.load(tiles.split(b, 16, 16)[0, 0]))
        y = narrow.full(3) * x + 1 - tiles.reduce(max, x, 1) + tiles.sum(x, 0)
        tiles.store(tiles.map(lambda i, y: y + i, tiles.indices(y, 0), -y), tiles.split(out, 16, 16)[0, 0])

    a, b = np.random.default_rng(0).integers(-(2**20), 2**20, (2, 16, 16)).astype(F64)
    arrays = fenced(a), fenced(b), results((16, 16), F64)
    if arch:
        with ng.emulate(arch) as gpu:
            gpu.launch(kernel, 1, SQUARE.threads, *arrays)
    else:
        launch(kernel, 1, SQUARE.threads, *arrays)
    x = a @ b
    assert_holds(arrays[2], np.arange(16)[:, None] - (3 * x + 1 - x.max(1)[:, None] + x.sum(0)))


def test_float64_is_rounded_once_to_16_bits():
    held = RegisterTile(F64, (8, 8), Warps(1, 1))

    @cuda.jit
    def kernel(x, half):
        tile = tiles.cast(held.load(tiles.split(x, 8, 8)[0, 0]), np.float16)
        tiles.store(tile, tiles.split(half, 8, 8)[0, 0])
        tiles.store(tiles.cast(tile, np.float64), tiles.split(x, 8, 8)[0, 0])

    x, half = fenced(np.array([[2049 + 1e-9, 2049, 2051 - 1e-9, -1e300, 1e-300, np.nan]])), results((1, 6), F16)
    launch(kernel, 1, 32, x, half)
    for out in half, x:
        assert_holds(out, [2050, 2048, 2050, -np.inf, 0, np.nan])


def test_each_warp_of_a_block_can_work_alone():
    left, right = RegisterTile(F16, (16, 16), Warps(1, 1)), RegisterTile(F16, (16, 16), Warps(1, 1), order="F")

    @cuda.jit
    def kernel(a, out):
        tile = tiles.split(a[cuda.threadIdx.x // 32], 16, 16)[0, 0]
        square = tiles.gemm(left.load(tile), right.load(tile))
        tiles.store(tiles.cast(square, out.dtype), tiles.split(out[cuda.threadIdx.x // 32], 16, 16)[0, 0])

    launch(kernel, 1, 96, a := fenced(integers((3, 13, 13), F16)), out := results((3, 13, 13), F16))
    assert_holds(out, wide(a) @ wide(a))


@pytest.mark.parametrize(("dtype", "order"), sweep([F16, BF16, F32], "CF", usual=1), ids=str)
def test_arithmetic_maps_and_indices_broadcast(dtype, order):
    full, column, row = (RegisterTile(dtype, shape, SQUARE, order=order) for shape in [(32, 16), (32, 1), (1, 16)])

    @cuda.jit
    def kernel(values, down, across, table, out):
        x, outs = full.load(tiles.split(values, 32, 16)[0, 0]), tiles.split(out, 32, 16)
        u, v = column.load(tiles.split(down, 32, 1)[0, 0]), row.load(tiles.split(across, 1, 16)[0, 0])
        y = x * u
        y -= 0.5
        tiles.store(2 - y / 4 + -v, outs[0, 0])
        tiles.store(u * v, outs[1, 0])
        rows, cols = tiles.indices(x, 0), tiles.indices(x, axis=-1)
        tiles.store(tiles.map(lambda x, i, j, table: x if i > j else table[j], x, rows, cols, table), outs[2, 0])
        tiles.store(tiles.map(math.fabs, x) / full.full(0), outs[3, 0])
        tiles.store(tiles.cast(u + 1, down.dtype), tiles.split(down, 32, 1)[0, 0])

    x, u, v = (fenced(integers(shape, dtype)) for shape in [(32, 16), (32,), (16,)])
    values, down, across = wide(x), wide(u)[:, None], wide(v)
    launch(kernel, 1, SQUARE.threads, x, u, v, fenced(values[1].astype(F32)), out := results((128, 16)))
    chosen, infinite = np.where(np.tri(32, 16, -1), values, values[1]), np.where(values, np.inf, np.nan)
    assert_holds(out, np.vstack([2 - (values * down - 0.5) / 4 - across, down * across, chosen, infinite]))
    assert_holds(u, down[:, 0] + 1)


def test_sizes_may_be_expressions_of_constants_and_indices_stay_integers():
    held, width, far = RegisterTile(F32, (16, 16), SQUARE), np.int64(32), 2**25

    @cuda.jit
    def kernel(table, out):
        half = width // 2
        for i in range(2):
            outs, x = tiles.split(out, held.shape[0], cols=half), held.full(0)
            places = -(far - (tiles.indices(x, held.warps.rows - 2) * 16 + tiles.indices(x, 1))) + i
            tiles.store(tiles.map(lambda j, table, far: table[j + far], places, table, far), outs[i, 0])
        tiles.store(x + tiles.indices(x, 1) / 2, tiles.split(out, half, half)[2, 0])

    launch(kernel, 1, SQUARE.threads, fenced(np.arange(257, dtype=F32)), out := results((48, 16)))
    places = np.arange(256).reshape(16, 16)
    assert_holds(out, np.vstack([places, places + 1, places % 16 / 2]))


def test_casts_round_to_nearest_even():
    held = RegisterTile(F32, (8, 8), Warps(1, 1))

    @cuda.jit
    def kernel(x, half, brain):
        tile = held.load(tiles.split(x, 8, 8)[0, 0])
        tiles.store(tiles.cast(tile, np.float16), tiles.split(half, 8, 8)[0, 0])
        tiles.store(tiles.cast(tiles.cast(tile, brain.dtype), np.float32), tiles.split(x, 8, 8)[0, 0])

    values = np.array([[2049, 2051, 257, 259, 1e5, -1e-7, np.nan, 1 / 3]], F32)
    launch(kernel, 1, 32, x := fenced(values), half := results((1, 8), F16), results((1,), BF16))
    with np.errstate(over="ignore"):
        assert_holds(half, values.astype(F16))
    assert_holds(x, values.astype(BF16))


@pytest.mark.parametrize(
    ("warps", "order", "reuse"),
    sweep([(1, 1), (2, 3), (2, 3), (4, 1)], "CCFF", [None, None, "row"], usual=(1,)),
    ids=str,
)
def test_reductions(warps, order, reuse):
    held = RegisterTile(F16, (64, 48), Warps(*warps), order=order, reuse=reuse)

    @cuda.jit
    def kernel(values, of_rows, of_cols, of_all, centred):
        x, rows, cols = (
            held.load(tiles.split(values, 64, 48)[0, 0]),
            tiles.split(of_rows, 64, 1),
            tiles.split(of_cols, 1, 48),
        )
        tiles.store(tiles.sum(x, axis=1), rows[0, 0])
        tiles.store(tiles.reduce(max, x, 1), rows[0, 1])
        tiles.store(tiles.reduce(operator.add, x, 0), cols[0, 0])
        tiles.store(tiles.reduce(min, x, 0), cols[1, 0])
        tiles.store(tiles.sum(tiles.sum(x, 1), 0), tiles.split(of_all, 1, 1)[0, 0])
        tiles.store(tiles.sum(tiles.sum(x, 0), 1), tiles.split(of_all, 1, 1)[1, 0])
        tiles.store(x - tiles.reduce(max, x, 1) - tiles.sum(x, 0), tiles.split(centred, 64, 48)[0, 0])

    x = np.random.default_rng(0).integers(-999, 999, (64, 48))
    outs = [results(shape) for shape in [(64, 2), (2, 48), (2,), (64, 48)]]
    launch(kernel, 1, held.warps.threads, fenced(x.astype(F16)), *outs)
    expected = np.c_[x.sum(1), x.max(1)], [x.sum(0), x.min(0)], x.sum(), x - x.max(1)[:, None] - x.sum(0)
    for out, values in zip(outs, expected, strict=True):
        assert_holds(out, values)


@pytest.mark.parametrize(("threads", "exactly"), [(64, ""), ((32, 4), ""), (256, "exactly_")], ids=str)
def test_a_block_that_does_not_fit_the_warps_is_stopped(threads, exactly):
    held = RegisterTile(F32, (16, 16), SQUARE)

    @cuda.jit
    def kernel(out):
        x = tiles.sum(held.full(1), 1) + held.full(0) if exactly_wanted else held.full(1)
        tiles.store(x, tiles.split(out, 16, 16)[0, 0])

    exactly_wanted, out = bool(exactly), poison((16, 16), F32)
    with ng.emulate() as gpu, pytest.raises(RuntimeError, match=f"(?s)trapped.*launch_with_{exactly}the_threads"):
        gpu.launch(kernel, 1, threads, out)
    assert np.isnan(out).all()
