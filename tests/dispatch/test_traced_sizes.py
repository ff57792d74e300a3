"""For new sizes, a Route must ask of the driver exactly what a Call that is planned in Python would."""

import contextlib
import itertools
import random
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from functools import partial

import numpy as np
import pytest
from recording import Phantom, recording
from support import BF16, E4M3, F16, F32, F64, H100

import numbagemm as ng
from numbagemm.core.chip import Tuned, Winner, Workload
from numbagemm.core.views import dense
from numbagemm.dispatch import dispatcher
from numbagemm.dispatch.products import ONE, gradient_product
from numbagemm.runtime import traces

I8, I32, C64, C128 = map(np.dtype, ("i1", "i4", "c8", "c16"))
CHIPS = {
    "H100": H100,
    "T4": H100._replace(capability=(7, 5), sm_count=40),
    "A100": H100._replace(capability=(8, 0), sm_count=108),
    "B200": H100._replace(capability=(10, 0), sm_count=148, passed=frozenset({"tcgen05"})),
}
ADDRESSES = itertools.count(2**40, 2**40)


def size(draw, most=5000):
    extent = round(most ** draw.random())
    return draw.choice([extent, extent + -extent % 8, extent + -extent % 8, extent + -extent % 128])


def array(draw, dtype, *shape, order="C"):
    padding = draw.choice([0, 0, 0, 8, 1])
    shape = (*shape[:-2], *shape[-2:][:: -1 if order == "F" else 1])
    view = dense((*shape[:-1], shape[-1] + padding), np.dtype(dtype))._replace(shape=shape)
    view = view.transposed if order == "F" else view
    return Phantom(next(ADDRESSES) % 2**49 + 256 * draw.randrange(1, 99), view.shape, view.strides, dtype)


def product(draw, dtype, other=None, batch=(), out=None, most=5000, deepest=5000):
    m, n, k, batch = size(draw, most), size(draw, most), size(draw, deepest), [size(draw, each) for each in batch]
    a = array(draw, dtype, *batch, m, k, order=draw.choice("CCCF"))
    b = array(draw, other or dtype, *draw.choice([batch, []]), k, n, order=draw.choice("CF"))
    return partial(ng.matmul, a, b, out and array(draw, out, *batch, m, n, order=draw.choice("CCF")))


def gram(draw):
    """Some of these start at one address, and yet are not symmetric."""
    batch, dtype = draw.choice([[], [], [size(draw, 50)]]), draw.choice([BF16, F32, C128])
    x = array(draw, dtype, *batch, size(draw, 9000), size(draw, 50_000), order=draw.choice("CF"))
    rows = draw.choice([x.shape[-2]] * 3 + [-(-x.shape[-2] // 2)])
    y = Phantom(x.address, (*batch, rows, x.shape[-1]), x.strides, dtype)
    return partial(ng.matmul, x, y, transpose_b=True, conj_b=True)


def vectors(draw, **options):
    dtype, (m, n) = draw.choice([F32, F64, C64, I32, F16]), draw.sample([size(draw, 50_000), draw.randint(1, 8)], 2)
    k, batch = size(draw, 50_000), draw.choice([[], [], [size(draw, 50)]])
    a, b = (array(draw, dtype, *batch, *shape, order=draw.choice("CF")) for shape in ((m, k), (k, n)))
    return partial(ng.matmul, a, b, **options)


def small_matrices(draw, **options):
    """A long stack of them, or one times a tall matrix."""
    dtype, (m, n, k) = draw.choice([F32, F64, C64, I32, F16]), (draw.randint(1, 20) for _ in range(3))
    count = draw.randrange(1100, 100_000)
    shapes = draw.choice([((count, m, k), (count, k, n)), ((count, m, k), (k, n)), ((70 * count, k), (k, n))])
    return partial(ng.matmul, *(array(draw, dtype, *x, order=draw.choice("CCCF")) for x in shapes), **options)


def fused(draw):
    call = product(draw, BF16, out=BF16)
    bias, amax = array(draw, F32, call.args[1].shape[1]), array(draw, F32, 1)
    return partial(call, bias=bias, alpha=draw.random(), beta=draw.random(), epilogue="gelu", amax=amax)


def own_function(draw):
    call = product(draw, F16, batch=[8], most=500)
    rows = array(draw, F32, call.args[0].shape[1])
    return partial(call, epilogue=lambda x, at, rows, y: x * rows[at.row] + y, epilogue_args=(rows, draw.random()))


def block_scales(draw):
    m, n, k = (size(draw) for _ in range(3))
    scales = array(draw, F32, m, -(-k // 128)), array(draw, F32, -(-k // 128), -(-n // 128))
    a, b = array(draw, E4M3, m, k), array(draw, E4M3, k, n, order="F")
    return partial(ng.matmul, a, b, scale_a=scales[0], scale_b=scales[1], scale_out=draw.random())


def gated(draw):
    call = product(draw, draw.choice([BF16, BF16, E4M3, F32]), batch=draw.choice([[], [6]]))
    b = call.args[1]
    return partial(call, gate=Phantom(next(ADDRESSES) % 2**49, b.shape, b.strides, b.dtype), scale_gate=draw.random())


def reduced(draw):
    a, b, _ = product(draw, draw.choice([BF16, BF16, I8, F32, F64]), batch=draw.choice([[], [6]]), most=50_000).args
    axis, op = draw.choice([-1, -2]), draw.choice(["sum", "argmin", "largest"])
    length = (a.shape[-2], b.shape[-1])[axis]
    more = {"sum": {"weights": array(draw, F32, length, 3)}, "largest": {"k": min(length, 5)}}.get(op, {})
    return partial(ng.matmul_reduce, a, b, op, axis, **more)


def groups(draw):
    m, n, k, count = size(draw), size(draw), size(draw), size(draw, 64)
    arrays = array(draw, BF16, m, k), array(draw, BF16, count, k, n), array(draw, I32, count + 1)
    return partial(ng.grouped_matmul, *arrays)


def groups_along_k(draw):
    m, n, k = (size(draw) for _ in range(3))
    a, b = array(draw, BF16, m, k, order="F"), array(draw, BF16, k, n)
    return partial(gradient_product, a, b, ONE, "full", array(draw, I32, size(draw, 64) + 1))


def quantize(draw):
    x, block = (
        array(draw, BF16, size(draw), size(draw), order=draw.choice("CF")),
        draw.choice([None, (1, 128), (1, None)]),
    )
    return partial(ng.quantize, x, E4M3, block)


def helmholtz(draw):
    shape = size(draw), *[draw.choice([4, 8])] * 3
    d, u, g = array(draw, F64, *shape[2:]), array(draw, F64, *shape), array(draw, F64, 6, *shape)
    return partial(ng.spectral.helmholtz, d, u, g, h1=draw.random())


FAMILIES = {
    "bfloat16": partial(product, dtype=BF16),
    "float16 into float32": partial(product, dtype=F16, out=F32),
    "deep": partial(product, dtype=F16, most=500, deepest=500_000),
    "batch": partial(product, dtype=F16, batch=[3000], most=300, deepest=300),
    "float32": partial(product, dtype=F32),
    "TF32": lambda draw: partial(product(draw, F32), precision="fast"),
    "float64": partial(product, dtype=F64, out=F64),
    "float64 batch": partial(product, dtype=F64, batch=[4, 3000], most=80, deepest=80),
    "complex64": partial(product, dtype=C64),
    "complex128": partial(product, dtype=C128),
    "residues": lambda draw: partial(
        product(draw, draw.choice([F64, C128]), batch=draw.choice([[], [5]])), kernel="mma_turing"
    ),
    "int8": partial(product, dtype=I8),
    "int32": partial(product, dtype=I32),
    "mixed": partial(product, dtype=E4M3, other=BF16),
    "named": lambda draw: partial(product(draw, F16), kernel="mma_turing"),
    "vectors": vectors,
    "small matrices": small_matrices,
    "symmetric": gram,
    "fused": fused,
    "own function": own_function,
    "block scales": block_scales,
    "gated": gated,
    "reduced": reduced,
    "groups": groups,
    "groups along K": groups_along_k,
    "quantize": quantize,
    "spectral": helmholtz,
}


@contextlib.contextmanager
def no_routes():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dispatcher, "READERS", None)
        yield


def outcome(device, call):
    result = call()
    layouts = [(x.shape, x.strides, x.dtype) for x in (result if type(result) is tuple else [result])]
    return layouts, device.take()


def compare(device, runs, drawn):
    for call in drawn:
        with no_routes():
            expected = outcome(device, call)
        outcome(device, call), runs.clear()
        assert outcome(device, call) == expected, [vars(x) for x in call.args if type(x) is Phantom]
        assert not runs


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("count", [25, pytest.param(300, marks=pytest.mark.wide)])
def test_on_hopper(family, count, runs):
    draw = random.Random(count)
    with recording(H100) as device:
        compare(device, runs, (FAMILIES[family](draw) for _ in range(count)))


def for_sliced(draw):
    """A 16-bit vector with gaps has no contiguous line, and is refused by name."""
    while True:
        call = product(draw, dtype := draw.choice([BF16, F32, F64, C64]), deepest=50_000)
        if dtype != BF16 or 1 not in (*call.args[0].shape, *call.args[1].shape):
            return partial(call, kernel="sliced")


SPECIALISTS = {
    "gemv": partial(vectors, kernel="gemv"),
    "stack": partial(small_matrices, kernel="stack"),
    "sliced": for_sliced,
}


@pytest.mark.parametrize("kernel", SPECIALISTS)
@pytest.mark.parametrize("count", [25, pytest.param(300, marks=pytest.mark.wide)])
def test_a_specialist_by_name(kernel, count, runs):
    draw = random.Random(count)
    with recording(H100) as device:
        compare(device, runs, (SPECIALISTS[kernel](draw) for _ in range(count)))
        assert kernel in {program.name for program, *_ in device.identities}


@pytest.mark.parametrize("chip", list(CHIPS)[1:])
@pytest.mark.parametrize("count", [3, pytest.param(30, marks=pytest.mark.wide)])
def test_on_other_chips(chip, count, runs):
    draw = random.Random(count)
    with recording(CHIPS[chip]) as device:
        compare(device, runs, (family(draw) for family in FAMILIES.values() for _ in range(count)))


def linear(m, n, k, dtype=BF16):
    x, w = (Phantom(next(ADDRESSES) % 2**49 + 256, *dense((rows, k), dtype)[1:4]) for rows in (m, n))
    return partial(ng.matmul, x, w, transpose_b=True)


def test_a_stored_winner_serves_only_its_own_sizes(runs):
    key = Workload(("bfloat16",) * 3, "NT", "full", (1, 300, 512, 512))
    chip = H100._replace(tuned=Tuned("a file", {key: Winner("simt", ("Config", {"tile": 32}))}))
    with recording(chip) as device:
        compare(device, runs, (linear(m, 512, 512) for m in (299, 300, 301, 300)))
        names = [outcome(device, linear(m, 512, 512))[1][-1].identity[0].name for m in (299, 300)]
    assert names == ["wgmma", "simt"]


@pytest.fixture
def learnt(monkeypatch):
    """Has an item for each branch that a tree of traces gains."""
    learnt, learn = [], traces.Traces._learn
    monkeypatch.setattr(traces.Traces, "_learn", lambda *arguments: learnt.append(1) or learn(*arguments))
    return learnt


def test_the_trailing_updates_of_new_orders_seldom_run_python(learnt):
    def block(order, top, left, *shape):
        return Phantom(2**40 + 8 * (top * order + left), shape, (8 * order, 8), F64)

    with recording(H100):
        for orders in range(4420, 4500, 7), range(4500, 4580, 7):
            learnt.clear()
            for order in orders:
                for end in range(192, order, 192):
                    rest, at = order - end, partial(block, order)
                    lower, upper = at(end, end - 192, rest, 192), at(end - 192, end, 192, rest)
                    ng.matmul(lower, upper, at(end, end, rest, rest), alpha=-1, beta=1)
    assert len(learnt) < 8


def test_a_size_that_is_compiled_in_keeps_a_trace_for_each_value(learnt, runs):
    def stack(count, side):
        a, b = (Phantom(next(ADDRESSES) % 2**49 + 256, *dense((count, side, side), F64)[1:4]) for _ in "ab")
        return partial(ng.matmul, a, b, kernel="stack")

    with recording(H100) as device:
        for count in 2000, 3000:
            learnt.clear()
            compare(device, runs, (stack(count + side, side) for side in (3, 5, 7, 9, 5)))
    assert not learnt


@pytest.mark.parametrize(
    ("chip", "dtype", "most"),
    [("H100", BF16, 25), ("H100", F32, 25), ("H100", F64, 25), ("T4", F16, 35), ("T4", F32, 25)],
    ids=str,
)
def test_new_sizes_seldom_run_python(chip, dtype, most, learnt):
    draw = random.Random(0)
    with recording(CHIPS[chip]):
        for _ in range(2):
            learnt.clear()
            for _ in range(500):
                linear(*(8 * draw.randrange(1, 512) for _ in range(3)), dtype)()
    assert len(learnt) < most


def test_threads_that_share_a_route_each_launch_their_own(runs):
    drawn = [linear(m, 512, 512) for m in [*range(1, 400, 7), *[64] * 200]]
    with recording(H100) as device:
        with no_routes():
            expected = [repr(x[1:]) for call in drawn for x in outcome(device, call)[1]]
        with ThreadPoolExecutor(4) as pool:
            for future in [pool.submit(copy_context().run, call) for call in drawn]:
                future.result()
        assert sorted(repr(x[1:]) for x in device.take()) == sorted(expected)


def test_sizes_too_large_for_a_trace_are_planned_in_python(runs):
    with recording(H100) as device:
        for call in linear(64, 64, 64, I32), linear(2**30, 2**24, 2, I32):
            with no_routes():
                expected = outcome(device, call)
            runs.clear()
            assert outcome(device, call) == expected and len(runs) == 1


def test_bad_sizes_raise_each_time_with_their_own_values():
    with recording(H100) as device:
        outcome(device, linear(64, 64, 64))
        for k in 72, 80, 72:
            with pytest.raises(ValueError, match=f"64 columns must match b's {k} rows"):
                ng.matmul(linear(64, 64, 64).args[0], linear(64, 64, k).args[1], transpose_b=True)
        assert not device.take()


def test_blocks_of_one_matrix_are_copied_exactly_if_they_overlap(runs):
    draw, whole, quick = random.Random(1), np.empty((12, 12)), 0

    def block(rows, cols, base):
        top, left = draw.randrange(13 - rows), draw.randrange(13 - cols)
        return base[top : top + rows, left : left + cols][:: draw.choice([1, 1, -1]), :: draw.choice([1, 1, -1])]

    with recording(H100) as device:
        for _ in range(300):
            (m, n, k), base = (draw.randrange(2, 6) for _ in range(3)), draw.choice([whole, whole.T])
            a, b, out = blocks = block(m, k, base), block(k, n, base), block(m, n, base)
            call = partial(ng.matmul, *(Phantom.like(x, whole, 2**40) for x in blocks), beta=1, kernel="simt")
            outcome(device, call), runs.clear()
            overlaps = np.shares_memory(a, out) or np.shares_memory(b, out)
            assert any(x[0] == "copy" for x in outcome(device, call)[1]) == overlaps == bool(runs)
            quick += not overlaps
    assert 50 < quick < 250
