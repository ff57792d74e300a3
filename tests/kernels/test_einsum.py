"""The kernels of `einsum`, and every way of a contraction, whichever the estimates would pick."""

import itertools

import numpy as np
import pytest
from support import BF16, C64, C128, F16, F32, F64, GPU, H100, I8, I32, fenced, forget_routes, integers, some
from support import check_einsum as check

import numbagemm as ng
from numbagemm.core.views import dense
from numbagemm.dispatch import choosing, loading
from numbagemm.kernels.einsum import gathering
from numbagemm.planning.einsum import equations, network, ways
from numbagemm.planning.selection import choose
from numbagemm.runtime import compiler
from numbagemm.tensors import labelled

pytestmark = pytest.mark.usefixtures("device")


def operands(subscripts, extents, dtype, orders="NN"):
    terms = zip(subscripts.partition("->")[0].split(","), orders, strict=False)
    return [fenced(integers([extents[x] for x in term], dtype, i), order) for i, (term, order) in enumerate(terms)]


def forget():
    for cache in network._steps, network._launches, loading.load:
        cache.cache_clear()
    forget_routes()


@pytest.fixture
def each_way(monkeypatch):
    """Checks a contraction in each of the ways that are `wanted`, and gives those."""

    def run(subscripts, arrays, wanted, **options):
        found = []

        def fastest(*arguments):
            found[:] = filter(wanted, ways.ways(*arguments))
            return found[turn]

        monkeypatch.setattr(network, "fastest", fastest)
        for turn in itertools.count():
            forget()
            check(subscripts, *arrays, **options)
            if turn + 1 == len(found):
                return found

    yield run
    forget()


@pytest.mark.parametrize(
    ("subscripts", "shape", "dtype", "order"),
    some(
        [
            ("ab->ba", (70, 131), F32, "N"),
            ("abcd->cadb", (5, 6, 7, 9), F32, "R"),
            ("aab->ba", (9, 9, 70), F32, "S"),
            ("abc->bac", (50, 6, 3), F32, "N"),
            ("abc->cba", (9, 8, 11), C64, "N"),
            ("abc->bac", (5, 6, 77), F64, "N"),
            ("ab->ba", (9001, 3), F16, "N"),
            ("ab->ba", (5, 9001), I8, "N"),
            ("abc->bac", (9001, 2, 2), I32, "N"),
            ("abc->bac", (2, 9001, 8), F64, "N"),
            ("abcdefghijk->kafbjcidheg", (2,) * 11, C128, "N"),
        ],
        *range(7),
    ),
    ids=str,
)
def test_a_transposition(subscripts, shape, dtype, order):
    check(subscripts, fenced(integers(shape, dtype), order))


@pytest.mark.wide
def test_indices_in_64_bits(monkeypatch, each_way):
    monkeypatch.setattr(labelled, "LONGEST_NARROW", 0)
    extents = {"a": 3, "k": 40, "b": 50, "j": 7}
    each_way("akb,jk->bja", operands("akb,jk", extents, F32), lambda way: ways.Product not in map(type, way))


TILINGS = [
    (dtype, x) for dtype in (F32, F64) for x in (*gathering.TILINGS[dtype], gathering.tilings(dtype, 24, H100)[-1])
]
TILINGS += [(dtype, gathering.tilings(dtype, k, H100)[-1]) for dtype in (F32, F64) for k in (8, 16, 32)]
LAYOUTS = "zakb,zjkc->zabjc", "zabk,zjck->zjcab", "zkab,zcjk->zbcaj"


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("subscripts", "dtype", "tiling"), some([(x, *y) for x in LAYOUTS for y in TILINGS], 0, len(TILINGS) + 7), ids=str
)
def test_gett(each_way, subscripts, dtype, tiling):
    def wanted(way):
        return len(way) == 1 and getattr(way[0], "tiling", None) == tiling

    lengths = [k for k in (2, 8, 13, 21, 24, 32, 37, 64) if tiling in gathering.tilings(dtype, k, H100)]
    for k in lengths[-2:] + lengths[:1] * bool(GPU):
        extents = {"z": 2, "a": 3, "b": tiling.rows // 2 + 1, "j": 2, "c": tiling.cols // 2 + 3, "k": k}
        each_way(subscripts, operands(subscripts, extents, dtype), wanted)


@pytest.mark.wide
@pytest.mark.parametrize(("arch", "dtype"), [("sm_75", F32), ("sm_80", F64)], ids=str)
def test_gett_on_older_chips(each_way, arch, dtype):
    arrays = operands("akb,jk", {"a": 3, "k": 37, "b": 50, "j": 7}, dtype)
    with ng.emulate(arch):
        each_way("akb,jk->abj", arrays, lambda way: len(way) == 1 and type(way[0]) is gathering.Gathering)


@pytest.mark.wide
@pytest.mark.parametrize(("dtype", "tiling"), TILINGS, ids=str)
def test_gett_fits_the_registers(dtype, tiling):
    k = 40 if tiling in gathering.TILINGS[dtype] else tiling.depth
    a, b, out = (dense(shape, dtype) for shape in ((99, k, 999), (30, k), (99, 999, 30)))
    extents = (equation := equations.parsed("akb,jk->abj", [a.shape, b.shape])).extents([a.shape, b.shape])
    tensors = [network._tensor(*x, extents) for x in zip("abc", (*equation.inputs, "abj"), (a, b, out), strict=True)]
    (launch,) = gathering.Gathering(*tensors, "", "ba", "j", "k", tiling).launches(H100).launches
    assert " 0 bytes spill stores" in compiler.link(launch, H100, "cubin")[1]


@pytest.mark.parametrize(
    ("subscripts", "dtype", "orders"),
    some(
        [
            ("akbl,lczk->cabz", I32, "NN"),
            *itertools.product(
                ["akbl,lczk->cabz", "zaklb,kzlc->zabc", "azkb,ckl->bca", "kla,lk->a", "zcak,zbkl->czbla"],
                [F32, F64, BF16, I8, C64, C128],
                ["NT"],
            ),
            ("akbl,lczk->cabz", F64, "RS"),
        ],
        0,
    ),
    ids=str,
)
def test_every_way(each_way, subscripts, dtype, orders):
    extents = {"a": 9, "b": 24, "c": 17, "z": 3, "k": 8, "l": 6}
    if not GPU:
        extents = {label: extent // 3 + 1 for label, extent in extents.items()}

    def wanted(way):
        return all(x.tiling == gathering.TILINGS[dtype][0] for x in way if type(x) is gathering.Gathering)

    found = each_way(subscripts, operands(subscripts, extents, dtype, orders), wanted)
    assert any(ways.Product in map(type, way) for way in found)


def steps(subscripts, extents, dtype):
    terms = subscripts.replace("->", ",").split(",")
    *views, out = (dense(tuple(extents[x] for x in term), dtype) for term in terms)
    equation = equations.parsed(subscripts, [x.shape for x in views])
    products = ways.Products(False, choosing.config_for)
    return network.EinsumJob(equation, tuple(terms[:-1]), tuple(views), out, True, "auto", products).steps(H100)


@pytest.mark.parametrize(
    ("subscripts", "dtype", "kinds"),
    [
        ("ak,kb->ab", F16, ["Product"]),
        ("akbc,dk->adbc", F16, ["Product"]),  # in which `a` joins the batch
        ("akbl,ckl->abc", F16, ["Transposition", "Product"]),
        ("akbl,ldkc->abcd", F64, ["Transposition", "Transposition", "Product"]),
        ("akbc,jk->abjc", F32, ["Gathering"]),
        ("abck,abck->abc", F32, ["Loop", "Loop"]),
    ],
)
def test_only_what_strides_cannot_express_is_copied(subscripts, dtype, kinds):
    found = steps(subscripts, dict.fromkeys("abcdkl", 80) | {"z": 8, "j": 24, "a": 512}, dtype)
    assert [type(step).__name__ for step in found] == kinds


@pytest.mark.parametrize("dtype", [F16, I8, F64, C128], ids=str)
def test_a_copy_needs_no_second_copy(dtype):
    *copies, product = steps("akbl,ldkc->abcd", dict.fromkeys("abcdkl", 51), np.dtype(dtype))
    assert len(copies) == 2 and len(product.launches(H100).launches) == 1


@pytest.mark.parametrize("dtype", [F16, F32, F64], ids=str)
def test_a_plain_product_is_that_of_matmul(dtype):
    for m, n, k in (4096, 4096, 4096), (700, 3000, 1000), (1111, 999, 2048):
        (step,) = steps("mk,nk->mn", {"m": m, "n": n, "k": k}, dtype)
        assert (step.problem.m, step.target.labels) == (m, "nm")
        assert step.launches(H100) == choose(step.problem, H100).launches


def test_a_long_chain_reuses_its_workspaces():
    found = steps("ab,bc,cd,de,ef,fg,gh->ah", dict.fromkeys("bcdefgh", 64) | {"a": 8}, F64)
    assert {step.target.name for step in found if "intermediate" in step.target.name} == {
        "intermediate 0",
        "intermediate 1",
    }
