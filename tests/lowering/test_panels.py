"""A product whose workspaces would pass the bound runs in panels."""

import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from fusion_cases import by_place, check_fused, each_option, gated_model, model, powers
from recording import Phantom, recording
from reduction_cases import check_reduce, with_special_values
from support import (
    B200,
    BF16,
    C64,
    C128,
    E4M3,
    F16,
    F32,
    F64,
    H100,
    I8,
    I32,
    assert_equal,
    check,
    check_einsum,
    fenced,
    integers,
    kernel_case,
    on_device,
    operands,
    poison,
    some,
    wide,
    workspaces,
)
from wgmma_cases import IN_PARTS, SHARED, SWAPPED

import numbagemm as ng
from numbagemm.core.chip import Chip
from numbagemm.core.cost import nanoseconds
from numbagemm.core.views import dense
from numbagemm.dispatch import dispatcher, loading
from numbagemm.dispatch.products import ONE, product_for
from numbagemm.kernels import sm90
from numbagemm.kernels.auxiliary.repack import Copy
from numbagemm.lowering import chunks, panels
from numbagemm.lowering.gemm import Gemm
from numbagemm.planning import selection
from numbagemm.planning.einsum import network
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import Fused, describe
from numbagemm.runtime import compiler

BOUND, ALL = 4 * 2**30, 2**40
SMALL = sm90.CONFIGS[-1]
A100 = Chip("A100", (8, 0), 108)


@pytest.fixture
def lowered(monkeypatch, planned_afresh, device):
    """What each product is lowered to. The last must have panels."""
    met = []

    def noting(*arguments):
        met.append(panels.within_bound(*arguments))
        return met[-1]

    monkeypatch.setattr(selection, "within_bound", noting)
    network._launches.cache_clear()
    yield met
    network._launches.cache_clear()
    assert met[-1].panels.count > 1


@pytest.fixture
def cut(monkeypatch, lowered):
    """Gives every product panels of this shape at most, whatever its workspaces."""

    def into(batch=(ALL,) * 3, m=ALL, n=ALL, k=ALL):
        def best(whole):
            shape = (1,) * (len(whole.shape) - 6) + (*batch, m, n, k)
            return replace(whole, shape=tuple(map(min, whole.shape, shape)))

        monkeypatch.setattr(panels, "MOST_BYTES", -1)
        monkeypatch.setattr(panels, "_best", best)

    return into


def allocated(workspaces):
    return loading.placed(workspaces)[1]


def on(kernel):
    return {"config": SMALL} if kernel == "wgmma" else {"kernel": kernel}


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("op", "axis"), some(itertools.product(["smallest", "sum", "argmax", "logsumexp"], [-2, -1]), 0, 3)
)
@pytest.mark.parametrize("kernel", some(["wgmma", "gemv"], 0))
def test_the_partials_of_a_reduction_pass_from_panel_to_panel(op, axis, kernel, cut):
    """The tile is wider than a panel, so its padding has the columns of the next."""
    cut(batch=(1, 1, 1), m=128, n=128)
    (a, b, _), c = operands(200, 270, 24, F16, stacks=((2,), ())), with_special_values(200, 270)
    extras = fenced(integers((200,), F32, 4)), fenced(integers((1, 270), F32, 5)), 3
    options = {"c": c, "epilogue": by_place, "epilogue_args": extras}
    with np.errstate(invalid="ignore"):
        product = model(a, b, (2, 200, 270), **options)
    if op == "sum":
        options["weights"] = fenced(integers((product.shape[axis], 2), F32, 6))
    options |= {"config": sm90.Config(64, 192, 4)} if kernel == "wgmma" else {"kernel": kernel}
    check_reduce(a, b, op, axis, product, **options)


@pytest.mark.hopper
@pytest.mark.parametrize("reduced", some([False, True], 0))
def test_a_gate_is_cut_with_b(reduced, cut):
    cut(m=128, n=128)
    a, b, out = operands(200, 272, 24, F16, F32)
    options = {"gate": fenced(integers(b.shape, F16, 7)), "scale_gate": fenced(powers((1, 272))), "config": SMALL}
    if reduced:
        check_reduce(a, b, "argmin", -2, gated_model(a, b, out.shape, **options), **options)
    else:
        check_fused(a, b, out, **options)


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("stacks", "m", "n", "k", "bound", "cuts"),
    some(
        [
            (((), ()), 392, 24, 40, 70_000, {panels.ROWS}),
            (((), ()), 24, 392, 40, 70_000, {panels.COLS}),
            (((), ()), 24, 24, 700, 70_000, {panels.K}),
            (((), ()), 264, 264, 40, 80_000, {panels.ROWS, panels.COLS}),
            (((5,), (5,)), 24, 24, 40, 40_000, {panels.ROWS - 1}),
            (((3, 1), (2,)), 24, 24, 40, 20_000, {panels.ROWS - 2, panels.ROWS - 1}),
        ],
        *range(6),
    ),
    ids=str,
)
def test_float32_keeps_within_the_bound(stacks, m, n, k, bound, cuts, lowered, monkeypatch):
    monkeypatch.setattr(panels, "MOST_BYTES", bound)
    check(*operands(m, n, k, F32, stacks=stacks), config=SMALL)
    _, used, made = lowered[-1]
    assert allocated(used) <= bound
    assert cuts == {axis for axis in range(-6, 0) if len(made.starts[axis]) > 1}


@pytest.mark.parametrize("k", [ALL, 128], ids=["whole K", "cut K"])
@pytest.mark.parametrize("layout", ["NTN", pytest.param("TRT", marks=pytest.mark.wide)])
@pytest.mark.parametrize(
    "kernel", [kernel_case(x, usual=x == "simt") for x in ("simt", "wgmma", "tcgen05", "mma", "register_tile")]
)
def test_every_option_of_the_epilogue(kernel, layout, k, cut):
    cut((1, 1, 2), 128, 128, k)
    a, b, out = operands(131, 136, 136, F16, F32, layout, stacks=((3,), (3,)))
    options = {name: x for forms in each_option((3,), 131, 136, 136).values() for name, x in forms[-1].items()}
    options |= {"scale_a": fenced(powers((131, 1))), "scale_b": fenced(powers((3, 1, 136)))}
    check_fused(a, b, out, **options, **on(kernel))


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("stacks", "layout", "shape", "config"),
    some(
        [
            (((2, 4), (2, 1)), "NNN", {"batch": (1, 1, 2), "n": 128}, SWAPPED),
            (((2, 4), (2, 1)), "NNN", {"batch": (1, 1, 3), "m": 128}, SMALL),
            (((1,), (4,)), "NTT", {"batch": (1, 1, 2), "m": 128}, SMALL),
            (((2, 1, 2, 2), (2, 2, 1)), "NNN", {}, SMALL),
        ],
        0,
    ),
    ids=["into rows", "ragged", "into columns", "four axes"],
)
def test_a_function_sees_the_callers_coordinates_in_panels_that_fold(stacks, layout, shape, config, cut, lowered):
    cut(**shape)
    m, n = (129, 8) if "m" in shape else (8, 136)
    order = {"N": np.ascontiguousarray, "T": lambda x: np.ascontiguousarray(x.mT).mT}
    arrays = operands(m, n, 16, F16, F32, stacks=stacks)
    extras = fenced(integers((m,), F32, 4)), fenced(integers((1, n), F32, 5)), 3
    a, b, out = (order[each](x) for x, each in zip(arrays, layout, strict=True))
    check_fused(a, b, out, epilogue=by_place, epilogue_args=extras, config=config)
    assert any(step.problem.fold for step in lowered[-1].steps if type(step) is Gemm)


@pytest.mark.hopper
@pytest.mark.parametrize("k", some([ALL, 128], 1))
def test_the_result_may_be_added_to(k, cut):
    cut(m=128, n=128, k=k)
    a, b, _ = operands(136, 136, 136, F32)
    check(a, b, fenced(integers((136, 136), F32, 3)), alpha=2, beta=-1, config=SMALL)


@pytest.mark.parametrize("spans", some([[1, 128], [128, 1]], 0), ids=str)
@pytest.mark.parametrize("kernel", [kernel_case(x, usual=x == "simt") for x in ("simt", "wgmma", "mma")])
def test_block_scales(kernel, spans, cut):
    cut(m=128, n=128, k=256)
    a, b, out = operands(136, 144, 400, E4M3, F32)
    scale_a, scale_b = powers((-(-136 // spans[0]), 4)), powers((4, -(-144 // spans[1])), seed=1)
    check_fused(a, b, out, scale_a=fenced(scale_a), scale_b=fenced(scale_b), **on(kernel))


@pytest.mark.hopper
@pytest.mark.parametrize("k", some([ALL, 128], 0))
@pytest.mark.parametrize(
    ("first", "second", "result", "layout", "options"),
    some(
        [
            (E4M3, BF16, F32, "NNN", {"config": SMALL}),
            (BF16, BF16, BF16, "RST", {"config": SMALL}),
            (I8, I8, I32, "TNN", {"kernel": "mma"}),
            (I8, I8, F32, "NNN", {"config": SMALL}),
            (F32, F32, F32, "TNT", {"kernel": "mma"}),
            (F32, F32, F32, "TNN", {"config": SMALL, "precision": "fast"}),
            (F32, C64, C64, "NNN", {"config": SMALL}),
            (C128, C128, C128, "NTN", {"kernel": "dmma"}),
            (F64, C128, C128, "NTN", {"kernel": "dmma"}),
        ],
        6,
    ),
    ids=str,
)
def test_every_kind_of_copy(first, second, result, layout, options, k, cut):
    """A real operand of a complex product is copied twice: the second copy of each panel is of a new source."""
    cut(m=128, n=128, k=k)
    a, b = fenced(integers((257, 131), first, 1), layout[0]), fenced(integers((131, 129), second, 2), layout[1])
    check(a, b, fenced(poison((257, 129), result), layout[2]), **options)


@pytest.mark.hopper
@pytest.mark.parametrize("shapes", some([[(300,), (300,)], [(140, 300), (300,)], [(300,), (2, 300, 140)]], 1), ids=str)
def test_vectors(shapes, cut):
    cut((1, 1, 1), 128, 128, 128)
    a, b = (fenced(integers(shape, F32, i), "R") for i, shape in enumerate(shapes))
    check(a, b, fenced(poison((a @ b).shape, F32)), kernel="simt")


@pytest.mark.hopper
@pytest.mark.parametrize("k", some([ALL, 640], 1))
@pytest.mark.parametrize("config", some([IN_PARTS, SHARED, SMALL], 0), ids=str)
def test_panels_that_are_split_again_or_have_chunks(config, k, cut, lowered, monkeypatch):
    monkeypatch.setattr(chunks, "LONGEST_CHAIN", 256)
    cut(m=128, k=k)
    check(*operands(136, 24, 1200, F16, F32), config=config)
    assert config != IN_PARTS or "partial sums" in [x.name for x in lowered[-1].workspaces]


@pytest.mark.parametrize("kernel", [kernel_case(x, usual=x == "simt") for x in ("simt", "wgmma", "tcgen05", "mma")])
def test_groups_of_rows(kernel, cut):
    cut((1, 1, 2), 128, 128)
    a, b = fenced(integers((300, 21), BF16), shift=1), fenced(integers((5, 21, 136), BF16), shift=1)
    offsets = fenced(np.array([3, 20, 20, 260, 270, 297], I32), "S")
    extras = fenced(integers((300,), F32, 4)), fenced(integers((1, 136), F32, 5)), 3
    options = {"bias": fenced(integers((5, 1, 136), F32)), "epilogue": by_place, "epilogue_args": extras}
    check_fused(a, b, fenced(poison((300, 136), F32)), offsets, **options, **on(kernel))


def test_a_new_result_of_groups_has_zeros_in_its_gaps_and_offsets_are_clamped(cut):
    cut((1, 1, 1), 128, 128)
    a, b = integers((140, 8), F32), integers((3, 8, 136), F32)
    arrays = map(ng.to_device, (a, b, np.array([5, 130, 100, 135], I32)))
    expected = np.concatenate([np.zeros((5, 136)), a[5:130] @ b[0], a[130:135] @ b[2], np.zeros((5, 136))])
    assert_equal(ng.grouped_matmul(*arrays, kernel="simt"), expected)


@pytest.mark.parametrize("k", some([ALL, 128], 1))
@pytest.mark.parametrize("kernel", [kernel_case(x, usual=x == "simt") for x in ("simt", "wgmma", "mma")])
def test_groups_along_k(kernel, k, cut):
    cut((1, 1, 2), m=128, k=k)
    a, b, bounds = fenced(integers((136, 300), BF16)), fenced(integers((300, 24), BF16), shift=1), [3, 20, 20, 290]
    out, product = fenced(poison((3, 136, 24), F32)), product_for(False, False, None, kernel, None, "full")

    def run(a, b, offsets, out):
        return product.run(a, b, out, None, ONE, None, None, {"k_offsets": offsets}, None)

    on_device(a, b, fenced(np.array(bounds, I32)), out, function=run)
    assert_equal(out, np.stack([wide(a[:, i:j]) @ wide(b[i:j]) for i, j in itertools.pairwise(bounds)]))


def gram(x, out, **options):
    on_device(x, out, function=lambda x, out: ng.matmul(x, x, out, transpose_b=True, **options))


@pytest.mark.hopper
@pytest.mark.parametrize(("n", "k", "count"), some([(128, ALL, 6), (128, 128, 12), (ALL, 128, 2)], 1, 2))
@pytest.mark.parametrize(
    ("dtype", "order", "options"),
    some(
        [
            (F32, "N", {"config": SMALL}),
            (BF16, "T", {"config": SMALL}),
            (F32, "T", {"kernel": "mma"}),
            (C64, "N", {"config": SMALL, "conj_b": True}),
            (C128, "T", {"kernel": "dmma", "conj_a": True}),
        ],
        0,
    ),
    ids=str,
)
def test_a_symmetric_result_is_exactly_so(dtype, order, options, n, k, count, cut, lowered):
    cut(m=n, n=n, k=k)
    parts = np.random.default_rng(0).standard_normal((2, 257, 131))
    x = fenced((parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype))
    gram(x, out := fenced(poison((257, 257), F32 if dtype == BF16 else dtype), order), **options)
    exact = wide(x) @ wide(x).conj().T
    np.testing.assert_allclose(out, exact.conj() if "conj_a" in options else exact, rtol=0, atol=1e-3)
    assert np.array_equal(out, out.conj().T) and lowered[-1].panels.count == count


@pytest.mark.parametrize(("n", "k"), [(32768, 32768), (16384, 65536), (1024, 10**7), (100_000, 50_000)])
def test_a_large_symmetric_product_keeps_within_4_gib_at_half_the_work(n, k):
    general = product((n, k), (k, n))
    x = dense((n, k), F32)
    choice = choose(describe(x, x, None, None, (False, True), one_address=True)[0], H100)
    used = {step.workspace for step in choice.steps if step.workspace}
    assert all(x.size <= {y.name: y.size for y in choice.launches.workspaces}[x.name] for x in used)
    assert allocated(choice.launches.workspaces) <= BOUND
    assert nanoseconds(choice.steps, H100) < 0.7 * nanoseconds(choose(general, H100).steps, H100)


@pytest.mark.wide
def test_the_products_of_einsum(cut, monkeypatch):
    cut(m=128, n=128, k=128)
    monkeypatch.setattr("numbagemm.planning.einsum.ways.Product.nanoseconds", lambda *_: 0)
    monkeypatch.setattr("numbagemm.planning.einsum.ways.Product.floor", lambda *_: 0)
    a, b, c = (fenced(integers(shape, F32)) for shape in ((137, 139), (139, 141), (141, 143)))
    check_einsum("ij,jk,kl->il", a, b, c)
    network._steps.cache_clear()


@pytest.mark.hopper
def test_a_plan_says_that_there_are_panels(lowered, monkeypatch):
    monkeypatch.setattr(panels, "MOST_BYTES", 70_000)
    plan = ng.plan(*map(ng.to_device, operands(392, 24, 40, F32)[:2]), config=SMALL)
    assert "it runs in 4 panels of 1 x (128, 40) @ (40, 24)" in str(plan)


def product(a, b, dtype=F32, **terms):
    return describe(dense(a, dtype), dense(b, dtype), None, None, terms=Fused(**terms))[0]


@pytest.mark.parametrize("chip", [H100, A100, B200._replace(passed=frozenset({"tcgen05"}))], ids=lambda x: x.name)
@pytest.mark.parametrize(
    "problem",
    [
        product((40_000, 40_000), (40_000, 40_000)),
        product((10**7, 1000), (1000, 1000), C64),
        product((4096, 10**6), (10**6, 4096)),
        product((3, 1, 16384, 16384), (2, 16384, 16384)),
        product((400_000, 50257), (50257, 4096), BF16),
        product((65536, 131072), (131072, 65536), BF16),
        product((10**5, 10**5), (10**5, 10**5), I8),
        product((2 * 10**6, 4096), (256, 4096, 4096), offsets=dense((257,), I32)),
        product((4095, 10**6), (10**6, 4095), BF16, k_offsets=dense((9,), I32)),
    ],
    ids=str,
)
def test_a_large_product_keeps_within_4_gib_and_does_each_multiplication_once(problem, chip):
    choice = choose(problem, chip)
    assert choice.kernel != "simt" and allocated(choice.launches.workspaces) <= BOUND
    assert len(set(workspaces(choice))) == len(workspaces(choice))
    made = [step.problem for step in choice.steps if type(step) is Gemm]
    work = [x.batch_count // x.k_parts * np.prod(x.out_shape, dtype=object) * (x.pieces or x).k for x in made]
    assert sum(work) == problem.batch_count * problem.m * problem.n * problem.k


def test_a_product_of_any_size_keeps_within_4_gib_whatever_its_kernel():
    draw = random.Random(0)
    for kernel, dtype in [("wgmma", F32), ("mma", C64), ("wgmma", BF16), ("dmma", C128), ("mma", E4M3)] * 6:
        sizes = [2**40] * 4
        while not 2**31 < max(sizes[0] * x * y for x, y in zip(sizes[1:], sizes[2:] + sizes[1:2], strict=True)) < 2**33:
            sizes = [round(1000 ** draw.uniform(0, 1)), *(round(10 ** draw.uniform(1, 7)) for _ in range(3))]
        count, m, n, k = sizes
        choice = choose(product((count, m, k), (*draw.choice([[count], []]), k, n), dtype), H100, kernel)
        assert allocated(choice.launches.workspaces) <= BOUND, sizes


@pytest.mark.parametrize(
    ("a", "b", "most"),
    [
        ((10**7, 1024), (1024, 1024), 1),
        ((512, 32768), (32768, 200_000), 1),
        ((5000, 1024, 1024), (1024, 1024), 1),
        ((4096, 10**6), (10**6, 4096), 1),
        ((32768, 32768), (32768, 32768), 1.5),
    ],
    ids=str,
)
def test_panels_share_their_copies_and_their_kernels(a, b, most):
    choice = choose(product(a, b), H100)
    copied = sum(np.prod(x.batch) * x.rows * x.k for x in choice.steps if type(x) is Copy)
    assert 1 <= copied / (np.prod(a) + np.prod(b)) <= most
    assert len({compiler.identity(x) for x in choice.launches.launches if x.program.name == "wgmma"}) == 1


def test_a_product_within_the_bound_has_no_panels():
    choice = choose(product((16384, 16384), (16384, 16384)), H100)
    assert len(choice.launches.launches) == 2 and "panels" not in choice.reasons[-1]


def test_a_route_launches_the_panels_of_a_call(runs, monkeypatch):
    def launches(m):
        a, b = (Phantom(at << 40, *dense(shape, F32)[1:4]) for at, shape in ((1, (m, 4096)), (2, (4096, 4096))))
        ng.matmul(a, b, Phantom(3 << 40, *dense((m, 4096), F32)[1:4]))
        return device.take()

    sizes = 4096, 400_000, 400_001, 4100
    with recording(H100) as device:
        with monkeypatch.context() as patch:
            patch.setattr(dispatcher, "READERS", None)
            expected = list(map(launches, sizes))
        launches(4096), runs.clear()
        assert list(map(launches, sizes)) == expected and not runs
    assert len(expected[1]) > len(expected[0])


@pytest.mark.gpu
@pytest.mark.hopper
@pytest.mark.parametrize(
    ("m", "n", "k"),
    [(100_000, 1024, 8192), (1024, 1024, 400_000), (20480, 20480, 40_000)],
    ids=["rows", "K", "x @ x.T"],
)
def test_a_large_float32_product_is_right_and_takes_no_more_than_the_bound(m, n, k, torch, monkeypatch, planned_afresh):
    """Its pieces would take 4.6 GiB. The sums of small integers are exact, so a few vectors check every element."""
    taken, placed = [], loading.placed
    monkeypatch.setattr(loading, "placed", lambda workspaces: taken.append(placed(workspaces)) or taken[-1])
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free memory")
    a = torch.empty((m, k), device="cuda").random_(-3, 4)
    b = a.T if n > 1024 else torch.empty((k, n), device="cuda").random_(-3, 4)
    out = torch.full((m, n), torch.nan, device="cuda")
    ng.matmul(a, b, out, kernel="wgmma")

    def times(x, vectors):
        return torch.cat([rows.double() @ vectors for rows in x.split(2**25 // x.shape[1])])

    vectors = torch.empty((n, 4), dtype=torch.float64, device="cuda").random_(1, 1000)
    right = torch.equal(times(out, vectors), times(a, times(b, vectors)))
    del a, b, out
    torch.cuda.empty_cache()
    assert right and 2**30 < taken[-1][1] <= BOUND
