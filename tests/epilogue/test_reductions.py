"""Every op of `matmul_reduce` on every kernel, against NumPy on the stored product."""

import numpy as np
import pytest
from fusion_cases import by_place, model, powers
from reduction_cases import OPS, check_reduce, with_special_values
from support import BF16, E4M3, F16, F32, F64, I8, chip_for, fenced, integers, operands, wide

import numbagemm as ng
from numbagemm.kernels import fp64, register_tile, simt, sliced, sm75, sm80, sm90, sm100
from numbagemm.lowering import reduction

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.filterwarnings("ignore:invalid value")]

# The ways to a reduction: a Config or a kernel's name, the operands' type, and any options.
WAYS = {
    "wgmma": (sm90.CONFIGS[1], BF16),
    "mma": (sm80.CONFIGS[-1], F16),
    "dmma": (fp64.CONFIGS[1], F64),
    "simt": (simt.Config(64), F64),
    "tcgen05": (sm100.Config(256, 128, 64, 4), BF16),
    "sgemm": (simt.SgemmConfig(64, 128, 16), F32),
    "sliced": (sliced.Config(64, 24, 32, (4, 1, 2), 4), F64),
    "wgmma int8": (sm90.Config(64, 64, 8), I8),
    "wgmma fp8": (sm90.Config(128, 128, 6), E4M3),
    "wgmma fast fp8": (sm90.Config(128, 256, 4), E4M3, {"precision": "fast"}),
    "wgmma pieces": (sm90.PIECES_CONFIGS[0], F32),
    "wgmma tf32": (sm90.Config(192, 48, 3), F32, {"precision": "fast"}),
    "wgmma hybrid": (sm90.Config(128, 128, 4, (2, 2), hybrid=True), BF16),
    "wgmma pieces, across": (sm90.Config(64, 32, 6, (1, 4)), F32),
    "wgmma, stored": (sm90.SWAPPED_CONFIGS[-1], F16),
    "tcgen05 int8": (sm100.Config(128, 256, 64, 4), I8),
    "tcgen05 pieces": (sm100.Config(128, 64, 64, 8), F32),
    "mma int8": (sm80.CONFIGS[0], I8),
    "mma fp8": (sm80.PROMOTING_CONFIGS[0], E4M3),
    "mma pieces": (sm80.CONFIGS[-1], F32),
    "mma tf32": (sm80.Config(64, 48, 64, (4, 1), 4), F32, {"precision": "fast"}),
    "mma_turing": (sm75.CONFIGS[1], F16),
    "register_tile": (register_tile.CONFIGS[0], BF16),
    "mma, many chunks": (sm80.Config(64, 136, 32, (4, 1), 3), BF16),
    "sliced halves": (sliced.HALF_CONFIGS[1], F16),
    "simt 32": (simt.Config(32), F32),
    "simt 16": (simt.Config(16), F64),
    "simt uint8": (simt.Config(32), np.dtype(np.uint8)),
    "gemv": ("gemv", F32),
}
USUAL_WAYS = 8  # each of which takes one op in the emulator


def cases(ops, usual):
    return [
        pytest.param(way, op, marks=[chip_for(way)] + [pytest.mark.wide] * (i >= usual or j != (i + 5) % len(ops)))
        for i, way in enumerate(WAYS)
        for j, op in enumerate(ops)
    ]


def taken(way, m, n, k=72, **layout):
    how, dtype, *more = WAYS[way]
    options = {"kernel" if isinstance(how, str) else "config": how} | dict(*more)
    return *operands(m, n, k, dtype, **layout)[:2], options


@pytest.fixture(params=[(1,), (64,)], ids=["long runs", "short runs"])
def runs_of_any_length(request, monkeypatch, planned_afresh):
    """A real GPU would give a test's few tiles a run each."""
    (waves,) = request.param
    monkeypatch.setattr(reduction, "_tiles_in_run", lambda *_: 3 if waves == 1 else 1)


@pytest.mark.usefixtures("runs_of_any_length")
@pytest.mark.parametrize(("way", "op"), cases(OPS, USUAL_WAYS))
def test_every_op_on_every_kernel(way, op):
    """Small integers make many ties. With `c` come NaN and infinities, and rows in which padding would win."""
    for m, n in (131, 900 if way.startswith(("wgmma", "tcgen05")) else 420), (2, 7):
        a, b, options = taken(way, m, n, layout="NT")
        product = wide(a) @ wide(b)
        if a.dtype.kind in "iu":
            c = fenced(np.outer(integers((m,), np.int32), np.full(n, 1000, np.int32)))
        else:
            c = with_special_values(m, n)
            c[m // 2 : -3] += 1000 * integers((m, 1), F32)[m // 2 : -3]
        check_reduce(a, b, op, product=product + c, c=c, **options)


@pytest.mark.usefixtures("runs_of_any_length")
@pytest.mark.parametrize(("way", "columns"), cases([(), (16,), (3,), (1,)], 2))
def test_weights_of_any_width_and_order(way, columns):
    a, b, options = taken(way, 37, 530)
    weights = fenced(integers((530, *columns), BF16 if columns == (16,) else F32), "T" if columns == (3,) else "N")
    weights[-1] = np.inf  # which padding must not meet
    check_reduce(a, b, "sum", weights=weights, **options)


@pytest.mark.parametrize(("way", "op"), cases(["largest", "sum"], 3))
def test_the_whole_epilogue_comes_first_along_either_axis_of_a_stack(way, op):
    m, n, stack = 70, 45, (2, 3)
    a, b, options = taken(way, m, n, stacks=(stack, (3,)))
    fused = {"alpha": 2, "bias": fenced(integers((n,), F32)), "scale_a": fenced(powers((m, 1))), "epilogue": by_place}
    fused["epilogue_args"] = fenced(integers((m,), F32, 4), "S"), fenced(integers((1, n), F32, 5)), 3
    product = model(a, b, (*stack, m, n), **fused)
    for axis in -1, -2:
        check_reduce(a, b, op, axis, product, "R", **fused, **options, **{"out_dtype": F32} if a.dtype == I8 else {})


@pytest.mark.hopper
@pytest.mark.usefixtures("runs_of_any_length")
@pytest.mark.parametrize("k", [pytest.param(k, marks=[pytest.mark.wide] * (k != 32)) for k in (1, 4, 5, 10, 17, 32)])
@pytest.mark.parametrize("op", ["largest", pytest.param("smallest", marks=pytest.mark.wide)])
def test_the_best_k_of_rows_in_any_order(op, k):
    """Rows that rise or fall replace the whole list at every step, or never."""
    a, b, options = taken("wgmma int8", 20, 300)
    c = fenced((np.arange(300) * integers((20, 1), np.int32) * 500).astype(np.int32))
    check_reduce(a, b, op, product=wide(a) @ wide(b) + c, c=c, k=k, **options)
    check_reduce(a, b[:, :k], op, product=wide(a) @ wide(b[:, :k]) + c[:, :k], c=c[:, :k], k=k, **options)


@pytest.mark.hopper
@pytest.mark.parametrize("config", [sm90.CONFIGS[1], pytest.param(sm90.CONFIGS[0], marks=pytest.mark.wide)], ids=str)
def test_a_stays_resident_only_where_every_lap_of_the_stages_has_the_same_steps(config, monkeypatch, planned_afresh):
    monkeypatch.setattr(reduction, "_tiles_in_run", lambda *_: 5)
    for steps in 1, 2, 3, 4, 5:
        a, b, _ = operands(600, 6 * 256, 64 * steps - 8)
        check_reduce(a, b, "sum", config=config)


@pytest.mark.hopper
@pytest.mark.usefixtures("runs_of_any_length")
@pytest.mark.parametrize("way", ["wgmma pieces", pytest.param("mma pieces", marks=pytest.mark.wide)])
def test_float32_that_is_too_large_for_pieces(way):
    a, b, options = taken(way, 140, 500)
    a[5] *= 2.0**70
    check_reduce(a, b, "smallest", **options)


@pytest.mark.hopper
def test_block_scales_and_amax():
    a, b, options = taken("wgmma fp8", 40, 300, 256, layout="NT")
    scales = {"scale_a": fenced(powers((40, 2))), "scale_b": fenced(powers((2, 3), seed=1))}
    product, amax = model(a, b, (40, 300), **scales), fenced(np.zeros(1, F32))
    check_reduce(a, b, "min", -2, product, amax=amax, **scales, **options)
    assert amax == abs(product).max()


@pytest.mark.hopper
def test_int8_is_compared_beyond_the_integers_of_float32():
    a, b = np.full((1, 2048), 127, I8), np.full((2048, 40), 127, I8)
    a[0, 0], b[0] = 1, np.arange(40) % 17
    check_reduce(fenced(a), fenced(b, "T"), "argmax")
    check_reduce(fenced(a), fenced(b, "T"), "largest")


@pytest.mark.hopper
@pytest.mark.parametrize("op", ["smallest", pytest.param("argmax", marks=pytest.mark.wide)])
def test_the_two_zeros_tie(op):
    a, b, options = taken("wgmma int8", 9, 40)
    a[...] = 0
    signs = fenced(np.where(integers((1, 40), F32) < 0, -1, 1).astype(F32))
    check_reduce(a, b, op, scale_b=signs, out_dtype=F32, **options)


@pytest.mark.hopper
def test_a_logsumexp_of_huge_numbers():
    a, b, options = taken("wgmma int8", 40, 64)
    product = wide(np.float32(1.1e20) * (wide(a) @ wide(b)).astype(F32))
    check_reduce(a, b, "logsumexp", product=product, alpha=1.1e20, out_dtype=F32, **options)


@pytest.mark.hopper
def test_a_long_sum_is_as_accurate_as_a_short_one(monkeypatch, planned_afresh):
    monkeypatch.setattr(reduction, "_tiles_in_run", lambda *_: 500)
    a, b = np.zeros((1, 8), F16), np.zeros((8, 500 * 16), F16)
    total = ng.to_host(ng.matmul_reduce(a, b, "sum", bias=np.full(8000, 0.1, F32), config=sm90.Config(64, 16, 8)))
    assert total == pytest.approx(8000 * float(np.float32(0.1)), rel=1.2e-7)


@pytest.mark.gpu
@pytest.mark.parametrize("op", OPS)
def test_long_runs_on_a_full_chip_give_the_same_bits_every_time(op):
    a, b, _ = operands(20_000, 3000, 128, layout="NT")
    check_reduce(a, b, op, product=wide(a.astype(F32) @ b.astype(F32)))
    x, y = (ng.to_device(np.random.default_rng(0).normal(size=z.shape).astype(BF16)) for z in (a, b))
    results = [ng.matmul_reduce(x, y, op, -2, k=9 if op.endswith("est") else None) for _ in range(5)]
    assert len({b"".join(ng.to_host(x).tobytes() for x in (r if type(r) is tuple else [r])) for r in results}) == 1


@pytest.mark.gpu
def test_a_product_of_more_than_two_to_the_40_elements():
    m, n = 2**20 + 3, 2**20 + 77
    a, b = integers((m, 16), F16, 1), integers((n, 16), F16, 2)
    sums = ng.matmul_reduce(a, b, "sum", transpose_b=True)
    np.testing.assert_array_equal(sums, wide(a) @ wide(b).sum(0))
    rows = [0, m // 2, m - 1]
    np.testing.assert_array_equal(ng.matmul_reduce(a, b.T, "argmax")[rows], (wide(a[rows]) @ wide(b).T).argmax(1))
