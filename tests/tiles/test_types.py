"""Tiles of int8, FP8, int32 and int64, and float32 in full precision."""

import math
import re

import ml_dtypes
import numpy as np
import pytest
from numba import cuda
from support import BF16, E4M3, E5M2, F16, F32, F64, I8, I32, fenced, integers, launch, rounded, some, sweep, wide
from tile_cases import assert_holds, numbered, results, run

import numbagemm as ng
from numbagemm import tiles
from numbagemm.tiles import RegisterTile, SharedTile, Warps

pytestmark = [pytest.mark.filterwarnings("ignore:.*Grid size"), pytest.mark.hopper]
SQUARE, I64 = Warps(2, 2), np.dtype(np.int64)


@pytest.mark.parametrize(("dtype", "orders"), sweep([I8, I64, E4M3, I32], ["CC", "FC", "FF", "CF"], usual=3), ids=str)
def test_every_way_from_global_memory_and_back(dtype, orders):
    shared = SharedTile(dtype, (32, 64), SQUARE, order=orders[0])
    held = RegisterTile(dtype, (32, 64), SQUARE, order=orders[1])

    @tiles.kernel(SQUARE, shared={"first": shared, "second": shared})
    def kernel(source, direct, through_shared, first, second):
        at = cuda.blockIdx.x, cuda.blockIdx.y
        tile = tiles.split(source[0], 32, 64)[at]
        tiles.copy_async(tile, first)
        tiles.commit()
        tiles.store(held.load(tile), tiles.split(direct, 32, 64)[at])
        tiles.wait(0)
        cuda.syncthreads()
        tiles.store(held.load(first), second)
        cuda.syncthreads()
        tiles.copy(second, tiles.split(through_shared, 32, 64)[at])

    for shape, order in [((48, 80), "N"), ((48, 80), "T"), ((37, 71), "N"), ((37, 71), "S")]:
        values, outs = numbered(shape, dtype), [results(shape, dtype, order) for _ in range(2)]
        run(kernel, fenced(values[None], order), *outs, grid=(2, 2))
        for out in outs:
            assert_holds(out, values)


def product_kernel(types, k, precision="full", m=32, n=32):
    left = RegisterTile(types[0], (m, k), SQUARE, reuse="row")
    right = RegisterTile(types[1], (k, n), SQUARE, reuse="column", order="F")
    acc = RegisterTile(I32 if types[0] == I8 else F32, (m, n), SQUARE)
    as_a, as_b = (dtype if dtype in (E4M3, E5M2) else None for dtype in types)

    @cuda.jit
    def kernel(a, b, out):
        a_tiles, b_tiles, sums = tiles.split(a, m, k, as_a), tiles.split(b, k, n, as_b), acc.full(0)
        for i in range(a_tiles.shape[1]):
            if precision == "fast":
                sums = tiles.gemm(left.load(a_tiles[0, i]), right.load(b_tiles[i, 0]), sums, precision="fast")
            else:
                sums = tiles.gemm(left.load(a_tiles[0, i]), right.load(b_tiles[i, 0]), sums)
        tiles.store(sums, tiles.split(out, m, n)[0, 0])

    return kernel


@pytest.mark.parametrize(
    ("types", "k", "precision"),
    some(
        [((I8, I8), 48, "full"), ((E4M3, E5M2), 64, "full"), ((E5M2, E4M3), 32, "fast"), ((F32, F32), 24, "full")], 0, 1
    ),
    ids=str,
)
def test_small_integers_multiply_exactly(types, k, precision):
    a, b, out = integers((30, 150), types[0], 1), integers((150, 27), types[1], 2), results((30, 27), F32)
    out = out.view(I32) if types[0] == I8 else out
    given = (x.view(np.uint8) if x.dtype in (E4M3, E5M2) else x for x in (fenced(a), fenced(b, "T")))
    launch(product_kernel(types, k, precision), 1, 128, *given, out)
    assert_holds(out, wide(a) @ wide(b))


@pytest.mark.parametrize(("dtype", "cc"), some([(F32, (8, 0)), (F32, (7, 5)), (I8, (7, 5))], 0), ids=str)
def test_a_product_of_a_useful_size_keeps_its_tiles_in_registers(dtype, cc):
    kernel = product_kernel((dtype, dtype), 32, m=128, n=64)
    arrays = [getattr(cuda, x.name)[:, :] for x in (dtype, dtype, I32 if dtype == I8 else F32)]
    ptx, _ = cuda.compile_ptx(kernel.py_func, tuple(arrays), cc=cc)
    assert not re.search(r"\bcall\b|\.local", ptx)


def test_fp8_in_full_precision_keeps_every_bit_of_a_large_sum():
    a, b, out = np.ones((32, 128), E4M3), np.ones((128, 32), E4M3), results((32, 32))
    a[:, :32], b[:32] = 256, 256
    launch(product_kernel((E4M3, E4M3), 32), 1, 128, a.view(np.uint8), b.view(np.uint8), out)
    assert_holds(out, 32 * 256**2 + 96)


@pytest.mark.parametrize("arch", [None, pytest.param("sm_75", marks=pytest.mark.wide)])
def test_float32_is_multiplied_in_full_precision_over_its_whole_range(arch):
    kernel, random = product_kernel((F32, F32), 24), np.random.default_rng(0)

    def multiplied(a, b):
        out = np.full((32, 32), np.nan, F32)
        if not arch:
            launch(kernel, 1, 128, a.astype(F32), b.astype(F32), out)
        else:
            with ng.emulate(arch) as gpu:
                gpu.launch(kernel, 1, 128, a.astype(F32), b.astype(F32), out)
        return out

    a, b = (wide(random.standard_normal(shape).astype(F32)) for shape in [(32, 96), (96, 32)])
    for left, right in (1, 1), (2.0**-110, 2.0**30), (2.0**120, 2.0**-100):
        error = abs(multiplied(a * left, b * right) / (left * right) - a @ b) / (abs(a) @ abs(b))
        assert error.max() < 2.0**-22
    np.testing.assert_array_equal(multiplied(a, np.eye(96, 32)), a[:, :32])
    a[1, 50], a[20, 3] = np.inf, np.nan
    np.testing.assert_allclose(multiplied(a, b), a @ b, atol=1e-4)


@pytest.mark.parametrize(
    ("source", "target", "order"),
    some(
        [
            (F32, I8, "C"), (E4M3, F16, "F"), (F64, E5M2, "C"), (I8, I32, "C"), (F16, E4M3, "F"), (E5M2, I8, "C"),
            (F32, I32, "C"), (I64, I32, "F"), (F64, I64, "C"), (I32, BF16, "C"), (I32, I8, "C"), (E5M2, E4M3, "C"),
        ],
        0, 1, 2,
    ),
    ids=str,
)  # fmt: skip
def test_a_cast_rounds_once_and_saturates(source, target, order):
    held, name = RegisterTile(source, (32, 64), SQUARE, order=order), target.type

    @tiles.kernel(SQUARE)
    def kernel(x, out):
        tiles.store(tiles.cast(held.load(tiles.split(x, 32, 64)[0, 0]), name), tiles.split(out, 32, 64)[0, 0])

    random = np.random.default_rng(0)
    values = random.standard_normal((32, 64)) * 4.0 ** random.integers(-3, 18 if source.itemsize > 2 else 5, (32, 64))
    values[0, :6] = 0.5, 1.5, 2.5, -2.5, 127.5, 1.125 + 2.0**-40
    values[1, 0] = 2**25 + 2**17 + 1 if source.itemsize > 2 else 0
    values = rounded(values, source)
    if source.kind != "i":
        values[1, 1] = np.nan
    run(kernel, fenced(values), out := results((32, 64), target))
    if target.kind == "i":
        expected = np.nan_to_num(wide(values)).round().clip(np.iinfo(target).min, np.iinfo(target).max)
    else:
        # ml_dtypes rounds through float32, so these are first rounded to the target's digits.
        fraction, exponent = np.frexp(wide(values))
        info = ml_dtypes.finfo(target)
        digits = info.nmant + 1 - np.maximum(info.minexp + 1 - exponent, 0)
        expected = rounded(np.ldexp(np.ldexp(fraction, digits).round(), exponent - digits), target)
    assert_holds(out, expected)


@pytest.mark.parametrize(("dtype", "order"), sweep([F32, I64, F16], "CF", usual=2), ids=str)
def test_argmin_and_argmax_take_the_first_of_equals_and_the_first_nan(dtype, order):
    held = RegisterTile(dtype, (32, 48), SQUARE, order=order)

    @cuda.jit
    def kernel(x, by_row, by_column):
        tile = held.load(tiles.split(x, 32, 48)[0, 0])
        tiles.store(tiles.argmin(tile, axis=1), tiles.split(by_row, 32, 1)[0, 0])
        tiles.store(tiles.cast(tiles.argmax(tile, 0), np.int64), tiles.split(by_column, 1, 48)[0, 0])

    x, outs = (
        np.random.default_rng(0).integers(-9, 9, (32, 48)).astype(dtype),
        (results((32,), I32), results((48,), I64)),
    )
    if dtype == I64:
        x += 2**60  # which float64 could not tell apart
    else:
        x[3, [40, 7]] = x[[20, 30], 5] = np.nan
    launch(kernel, 1, 128, x, *outs)
    assert_holds(outs[0], x.argmin(1))
    assert_holds(outs[1], x.argmax(0))


def test_labels_past_float32s_integers_stay_exact_through_maps_sums_and_arithmetic():
    held, labels = RegisterTile(F32, (32, 16), Warps(2, 1)), RegisterTile(I64, (32, 1), Warps(2, 1))
    per_row, start = RegisterTile(F32, (32, 1), Warps(2, 1)), 2**55 + 1

    @cuda.jit
    def kernel(x, out, sums):
        columns, least, label = tiles.split(x, 32, 16), per_row.full(math.inf), labels.full(-1)
        for j in range(columns.shape[1]):
            tile = held.load(columns[0, j])
            new, place = tiles.reduce(min, tile, 1), tiles.argmin(tile, 1) + labels.full(start) + 16 * j
            label = labels.map(
                lambda new, least, place, label: place if new < least else label, new, least, place, label
            )
            least = tiles.map(min, new, least)
        tiles.store(-label, tiles.split(out, 32, 1)[0, 0])
        counts = tiles.indices(held.full(0), 1) + 2**26 + 0 * tiles.indices(held.full(0), 0)
        tiles.store(tiles.sum(counts, 1, np.int32), tiles.split(sums, 32, 1)[0, 0])

    x, out, sums = np.random.default_rng(0).random((32, 64), F32), np.zeros(32, I64), results((32,), I32)
    launch(kernel, 1, 64, x, out, sums)
    np.testing.assert_array_equal(out, -(x.argmin(1) + start))
    assert_holds(sums, 2**30 + 120)


@pytest.mark.parametrize(("dtype", "order"), some([(F32, "C"), (I8, "F")], 0), ids=str)
def test_a_register_tile_splits_where_no_warps_share_it_out(dtype, order):
    held = RegisterTile(dtype, (64, 48), Warps(1, 2), order=order)

    @cuda.jit
    def kernel(x, out):
        pieces, places = tiles.split(held.load(tiles.split(x, 64, 48)[0, 0]), 32, 48), tiles.split(out, 32, 48)
        tiles.store(pieces[1, 0], places[0, 0])
        tiles.store(tiles.split(pieces[0, 0].T, 48, 16)[0, 1].T, tiles.split(places[1, 0], 16, 48)[0, 0])

    launch(kernel, 1, 64, x := numbered((64, 48), dtype), out := results((48, 48), dtype))
    assert_holds(out, np.vstack([x[32:], x[16:32]]))
