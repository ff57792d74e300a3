"""`x @ x.T`: when it is seen to be symmetric, what it then launches, and that its result is exactly so."""

import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
from recording import Phantom, recording
from support import (
    BF16,
    C64,
    C128,
    E4M3,
    F16,
    F32,
    F64,
    GPU,
    H100,
    I8,
    I32,
    assert_equal,
    backing_bytes,
    fenced,
    integers,
    on_device,
    pinned,
    poison,
    rounded,
    some,
    wide,
    workspaces,
)

import numbagemm as ng
from numbagemm.collective.triangle import Triangle
from numbagemm.core.cost import nanoseconds
from numbagemm.core.problem import triangle_tiles
from numbagemm.core.views import dense
from numbagemm.dispatch.call import CALL_MAKERS
from numbagemm.kernels import fp64, simt, sm80, sm90, sm100
from numbagemm.kernels.auxiliary.mirror import Mirror
from numbagemm.kernels.auxiliary.reduce import Reduction
from numbagemm.lowering import chunks, symmetry
from numbagemm.lowering.gemm import Gemm
from numbagemm.planning.selection import choose
from numbagemm.planning.shapes import describe
from numbagemm.runtime import compiler, devices

pytestmark = pytest.mark.usefixtures("device")
SIMT = simt.Config(16)


def gram(n, k, dtype, batch=(), hermitian=False):
    x = dense((*batch, n, k), dtype)
    return describe(x, x, None, None, (False, True), conjugates=(False, hermitian), one_address=True)[0]


def names(choice):
    return [launch.program.name for launch in choice.launches.launches]


@pytest.fixture
def triangles(monkeypatch, planned_afresh):
    """Every product that can takes the triangle, however small it is."""
    monkeypatch.setattr(symmetry, "nanoseconds", lambda steps, chip: not steps[0].problem.triangle)


@pytest.fixture
def with_room_to_split(device, monkeypatch):
    """The emulator's usual chip has too few SMs for several parts of a triangle."""
    if not GPU:
        monkeypatch.setattr(devices.current(), "chip", devices.current().chip._replace(sm_count=8))


def check(x, out, hermitian=False, alpha=1, **options):
    """The result must be float64's rounded once, and no byte around it may change."""

    def product(x, out, **options):
        return ng.matmul(x, x, out, transpose_b=True, conj_b=hermitian, alpha=alpha, **options)

    fence, before = backing_bytes(out).copy(), out.copy()
    on_device(x, out, function=product, **options)
    exact = alpha * wide(x) @ (wide(x).conj() if hermitian else wide(x)).mT
    np.testing.assert_array_equal(wide(out), wide(rounded(exact, out.dtype)))
    out[...] = before
    assert np.array_equal(backing_bytes(out), fence), "wrote outside the result"


def arrays(n, k, dtype, out_dtype=None, layout="NN", batch=(), shift=0):
    x = fenced(integers((*batch, n, k), dtype), layout[0], shift)
    return x, fenced(poison((*batch, n, n), out_dtype or dtype), layout[1])


@pytest.mark.parametrize("height", [16, 64, 128, 192, 256])
@pytest.mark.parametrize("width", [16, 48, 128, 176, 256])
def test_each_tile_that_touches_the_triangle_is_dealt_once(height, width):
    triangle = Triangle(height, width)
    for side, raster_group in itertools.product([1, 130, 512, 1100], [1, 3, 12]):
        rows, cols, params = -(-side // height), -(-side // width), triangle.parameters(side, raster_group)
        touching = [(row, col) for row, col in np.ndindex(rows, cols) if col * width < (row + 1) * height]
        assert sorted(triangle.place(params, rows, number) for number in range(params.tiles)) == touching
        assert triangle_tiles(side, height, width) == len(touching)


@pytest.mark.parametrize("config", [sm90.CONFIGS[0], sm90.CONFIGS[1], sm90.PIECES_CONFIGS[0]], ids=str)
def test_waves_are_compact(config):
    launch = pinned(gram(8192, 8192, BF16), config).launch
    scheduler, tiling, wave = launch.program.scheduler, launch.arguments[0].tiling, launch.blocks
    ranks = range(launch.cluster)
    tiles = [scheduler.locate(tiling, number, rank) for number in range(tiling.cluster_tiles) for rank in ranks]

    def lines(wave):
        """The rows of `x` that a wave reads, as `a` or as `b`."""
        spans = [range(x.row, x.row + config.tile_m) for x in wave] + [
            range(x.col, x.col + config.tile_n) for x in wave
        ]
        return len(set().union(*spans))

    fetched = [lines(tiles[first : first + wave]) for first in range(0, len(tiles), wave)]
    assert np.mean(fetched) <= 1.25 * 2 * np.sqrt(wave * config.tile_m * config.tile_n)


@pytest.mark.parametrize(
    ("dtype", "kernel"),
    [(BF16, None), (F32, None), (C64, None), *((x, y) for x in (F64, C128) for y in ("dmma", "wgmma"))],
    ids=str,
)
def test_a_large_product_is_half_the_work_with_one_copy(dtype, kernel):
    problem = gram(8192, 4096, dtype)
    half, whole = (choose(x, H100, kernel) for x in (problem, replace(problem, symmetric=False)))
    of_b = [name for name in workspaces(whole) if name.startswith("b ")]
    assert names(half)[-1] == "mirror" and len(workspaces(half)) == len(workspaces(whole)) - len(of_b)
    assert nanoseconds(half.steps, H100) < 0.6 * nanoseconds(whole.steps, H100)


@pytest.mark.parametrize(
    ("n", "k", "dtype"), [(128, 128, BF16), (512, 512, F16), (64, 64, F32), (96, 96, F64), (4096, 16, BF16)], ids=str
)
def test_a_small_or_shallow_product_launches_no_more_than_a_general_one(n, k, dtype):
    problem = gram(n, k, dtype)
    assert names(choose(problem, H100)) == names(choose(replace(problem, symmetric=False), H100))


WAYS = [
    (BF16, BF16, sm90.Config(64, 48, 14)),
    (F64, F64, fp64.CONFIGS[-1]),
    (I32, I32, SIMT),
    *((F16, F32, sm90.CONFIGS[i]) for i in (0, 1, 6, 9, 12)),
    *((F16, F32, config) for config in (sm90.HYBRID, sm90.PING_PONG_CONFIGS[0], sm90.SWAPPED_CONFIGS[0])),
    *((F16, F32, sm90.SPLIT_CONFIGS[i]) for i in (0, 1, 3, 4)),
    *((F32, F32, config) for config in (*sm90.PIECES_CONFIGS, sm80.PIECES_CONFIGS[-1])),
    *((F32, F32, config) for config in simt.CONFIGS),
    *((F16, F16, config) for config in sm80.CONFIGS),
    *((F64, F64, config) for config in fp64.CONFIGS[:-1]),
    (E4M3, E4M3, sm90.Config(64, 64, 12)),
    (I8, I32, sm90.Config(64, 64, 12)),
]


@pytest.mark.hopper
@pytest.mark.parametrize(("dtype", "out_dtype", "config"), some(WAYS, 0, 1, 2), ids=str)
def test_a_triangle_on_each_kernel(dtype, out_dtype, config, triangles):
    assert pinned(gram(136, 200, dtype), config).steps[-2].problem.triangle
    for n, k in [(136, 200), (520, 300), (1001, 70), (2056, 136)] if GPU else [(136, 200)]:
        check(*arrays(n, k, dtype, out_dtype), config=config)


@pytest.mark.wide
@pytest.mark.blackwell
@pytest.mark.parametrize("config", [sm100.CONFIGS[2], sm100.CONFIGS[4]], ids=str)
def test_a_triangle_on_blackwell(config, triangles):
    check(*arrays(392, 64, BF16), config=config)


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("dtype", "config", "hermitian", "layout"),
    some(
        [
            (C64, SIMT, True, "NT"),
            *itertools.product([C64], [SIMT, sm90.PIECES_CONFIGS[-1]], [False, True], ["NN", "RS"]),
            *itertools.product([C128], [fp64.CONFIGS[-1]], [False, True], ["NN", "TT"]),
            *itertools.product([BF16], [sm90.Config(64, 64, 12), sm80.CONFIGS[-1]], [False], ["TT", "SR", "RS"]),
        ],
        0,
    ),
    ids=str,
)
def test_stacks_of_any_layout(dtype, config, hermitian, layout, triangles):
    alpha = 1j if dtype.kind == "c" and not hermitian else -2
    for n, batch in (67, (2,)), (5, (2, 23)), (1, ()):
        check(*arrays(n, 9, dtype, None, layout, batch, shift=1), hermitian, alpha, config=config)


@pytest.mark.hopper
@pytest.mark.parametrize(
    ("dtype", "config"),
    some(
        [(C64, SIMT), (BF16, sm90.SPLIT_CONFIGS[-1]), (F32, sm90.SPLIT_PIECES_CONFIGS[-1]), (C128, fp64.CONFIGS[-1])], 0
    ),
    ids=str,
)
def test_the_reduction_of_a_split_k_mirrors(dtype, config, triangles, with_room_to_split):
    n = 17 if config is SIMT or dtype == C128 else 72
    *_, gemm, last = pinned(gram(n, 2048, dtype), config, devices.current().chip).steps
    assert gemm.problem.triangle and type(last) is Reduction
    check(*arrays(n, 2048, dtype, F32 if dtype == BF16 else dtype), dtype.kind == "c", 2, config=config)


@pytest.mark.wide
@pytest.mark.hopper
def test_chunks_of_a_triangle(triangles, monkeypatch):
    monkeypatch.setattr(chunks, "LONGEST_CHAIN", 256)
    config = sm90.Config(64, 64, 12, sm90.DOWN)
    assert [type(step) for step in pinned(gram(136, 704, F16), config).steps] == [Gemm, Gemm, Gemm, Mirror]
    check(*arrays(136, 704, F16, F32), config=config)


@pytest.mark.parametrize("dtype", some([BF16, F32, F64, C64]), ids=str)
def test_a_large_product_spills_no_register(dtype):
    for launch in choose(gram(8192, 8192, dtype), H100).launches.launches:
        _, log = compiler.link(launch, H100, "cubin")
        assert " 0 bytes stack frame, 0 bytes spill stores" in log and "Performance Loss" not in log


ROUNDING = [
    (C64, SIMT, "full"),
    *((dtype, None, "full") for dtype in (F16, BF16, E4M3, F32, F64, C64, C128)),
    (F32, None, "fast"),
    (C64, None, "fast"),
    (F32, SIMT, "full"),
    (F32, sm90.PIECES_CONFIGS[-1], "full"),
    (F16, sm90.Config(64, 64, 12, split=2), "full"),
    (F16, sm80.CONFIGS[-1], "full"),
    (C128, fp64.CONFIGS[-1], "full"),
]


@pytest.mark.hopper
@pytest.mark.parametrize(("dtype", "config", "precision"), some(ROUNDING, 0), ids=str)
def test_sums_that_round_are_exactly_symmetric(dtype, config, precision):
    large = [(300, 257), (1032, 520), (1600, 1024), (200, 30_000), (3072, 1024)]
    for n, k in [(7, 30), (70, 130), *(large if GPU else [])]:
        parts = np.random.default_rng(n).standard_normal((2, n, k))
        x = (parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]).astype(dtype)
        options = {"out_dtype": F32 if dtype.itemsize < 4 else None, "config": config, "precision": precision}
        result = ng.matmul(x, x.T, conj_b=True, alpha=0.3, **options)
        np.testing.assert_array_equal(result, result.conj().T)
        np.testing.assert_allclose(result[::37], 0.3 * wide(x[::37]) @ wide(x).conj().T, atol=2e-3 * k)


X = integers((12, 12), C64)
RECOGNISED = {
    "x @ x.T": (True, X, X.T, {}),
    "x.T @ x": (True, X[:, :5].T, X[:, :5], {}),
    "transpose_b": (True, X[:5], X[:5], {"transpose_b": True}),
    "both transposes": (True, X[:5], X[:5].T, {"transpose_a": True, "transpose_b": True}),
    "a stack": (True, X.reshape(3, 4, 12), X.reshape(3, 4, 12).mT, {}),
    "gaps": (True, X[::2, ::-3], X[::2, ::-3].T, {}),
    "a complex alpha": (True, X, X.T, {"alpha": 1j, "conj_a": True, "conj_b": True}),
    "an activation": (True, X.real, X.real.T, {"epilogue": "relu", "out_dtype": F16}),
    "x @ x": (False, X, X, {}),
    "a copy": (False, X, X.copy().T, {}),
    "fewer rows": (False, X[:5], X[:6].T, {}),
    "other strides": (False, X[:, ::2], X[:, :6].T, {}),
    "another type": (False, X.view(F32), X.view(I32).T, {}),
    "another byte order": (False, X.view(F32), X.view(F32.newbyteorder()).T, {}),
    "one matrix of a stack": (False, X.reshape(3, 4, 12), X[:4].T, {}),
    "Hermitian with a complex alpha": (False, X, X.T, {"alpha": 1j, "conj_b": True}),
    "c": (False, X, X.T, {"c": X}),
    "a bias": (False, X, X.T, {"bias": X[0]}),
    "a scale": (False, X, X.T, {"scale_a": X.real[:, :1]}),
    "amax": (False, X, X.T, {"amax": np.zeros(1, F32)}),
    "a function": (False, X, X.T, {"epilogue": lambda x, at: x + at.row}),
}


@pytest.mark.parametrize("case", RECOGNISED)
def test_what_is_seen_to_be_symmetric(case):
    expected, a, b, options = RECOGNISED[case]
    assert CALL_MAKERS[ng.matmul](a, b, **options).problem.symmetric == expected


def test_no_triangle_is_mirrored_onto_memory_that_it_shares():
    x, out = dense((12, 5), F32), dense((12, 12), F32)
    for strides, expected in ((48, 4), True), ((-4, 48), True), ((0, 4), False), ((8, 4), False):
        problem, _ = describe(x, x.transposed, out._replace(strides=strides), None, one_address=True)
        assert problem.symmetric == expected


def test_a_route_serves_only_calls_like_its_own(runs):
    x, y = (Phantom(address, *dense((4096, 4096), C64)[1:4]) for address in (2**40, 2**41))
    with recording(H100) as device:
        for b, transposed, alpha in list(itertools.product([x, y], [True, False], [2j, 2 + 0j, 2])) * 2:
            ng.matmul(x, b, transpose_b=transposed, conj_b=True, alpha=alpha)
            assert (device.take()[-1].identity[0].name == "mirror") == (b is x and transposed and alpha == 2)
    assert len(runs) == 8


@pytest.mark.parametrize("planned", [0, 1])
def test_a_plan_serves_symmetric_and_general_calls(planned, triangles):
    x, y = (integers((40, 9), I32, seed) for seed in range(2))
    both = ng.to_device(x), ng.to_device(y)
    plan = pickle.loads(pickle.dumps(ng.plan(both[0], both[planned], transpose_b=True, config=SIMT)))
    assert ("symmetric" in str(plan)) == (planned == 0)
    for _ in range(2):
        assert_equal(plan(both[0], both[0]), x @ x.T)
        assert_equal(plan(*both), x @ y.T)
