"""float32 on tensor cores, in pieces and as TF32; and the accuracy that `simt` shares with them."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from fusion_cases import check_fused, random_options
from support import (
    BF16,
    E4M3,
    F16,
    F32,
    GPU,
    assert_equal,
    check,
    fenced,
    integers,
    on_device,
    operands,
    placed,
    poison,
    some,
    wide,
)
from wgmma_cases import ALL_CONFIGS, EDGES, PERSISTENT_ON_A_GPU

import numbagemm as ng
from numbagemm.kernels import simt, sm80, sm90

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]

SHAPES = EDGES + PERSISTENT_ON_A_GPU[1:] if GPU else [*EDGES[:3], (264, 136, 70)]
SMALL = {"wgmma": sm90.PIECES_CONFIGS[-1], "mma": sm80.PIECES_CONFIGS[-1], "simt": simt.Config(16)}
each_kernel = pytest.mark.parametrize("config", SMALL.values(), ids=SMALL)
on_tensor_cores = pytest.mark.parametrize("config", [SMALL["wgmma"], SMALL["mma"]], ids=["wgmma", "mma"])
INFO = np.finfo(F32)


def product(a, b, config, **options):
    out = fenced(poison((len(a), b.shape[1]), F32))
    on_device(fenced(a.astype(F32)), fenced(b.astype(F32)), out, config=config, **options)
    return out


def any_bits(shape):
    """Finite numbers of every exponent, subnormals among them, with the type's own edges first."""
    values = np.random.default_rng(0).integers(2**32, size=shape, dtype=np.uint32).view(F32)
    values[~np.isfinite(values)] = 1
    values.flat[:6] = (
        INFO.max,
        -INFO.max,
        INFO.smallest_subnormal,
        INFO.tiny,
        np.nextafter(INFO.tiny, 0),
        1 - INFO.epsneg,
    )
    return values


def in_epsilons(result, a, b):
    """The error in norm, and that of the worst element relative to `abs(a) @ abs(b)`."""
    error = abs(result - wide(a) @ wide(b)) / INFO.eps
    return np.linalg.norm(error) / np.linalg.norm(wide(a) @ wide(b)), (error / (abs(wide(a)) @ abs(wide(b)))).max()


IN_PIECES = [
    *sm90.PIECES_CONFIGS,
    sm90.Config(128, 176, 2, (1, 2), persistent=False),
    sm90.Config(64, 16, 3, (2, 1)),
    *sm80.PIECES_CONFIGS,
]


@pytest.mark.wide
@pytest.mark.parametrize("config", IN_PIECES, ids=str)
def test_every_config_in_pieces(config):
    for shape in SHAPES:
        a, b, out = operands(*shape, F32)
        a[:, ::16] *= 257  # two pieces in each operand, in sums that stay exact
        b[::32] *= 257
        check(a, b, out, config=config)


@pytest.mark.parametrize("config", some([*ALL_CONFIGS, *sm80.CONFIGS], 7), ids=str)
def test_every_config_in_tf32(config):
    for shape in SHAPES:
        check(*operands(*shape, F32), config=config, precision="fast")


@pytest.mark.wide
def test_a_large_result_is_promoted_half_as_often():
    a, b = np.random.default_rng(0).random((2, 528, 144), F32)
    often, seldom = (product(a[:rows], b.T, sm90.PIECES_CONFIGS[0])[:8] for rows in (8, 528))
    assert not np.array_equal(often, seldom) and max(in_epsilons(seldom, a[:8], b.T)) < 2


@pytest.mark.parametrize("precision", some(["full", "fast"], 1))
@pytest.mark.parametrize("config", some([SMALL["wgmma"], SMALL["mma"]], 0), ids=["wgmma", "mma"])
def test_any_layout_and_stack(config, precision):
    for m, n, k, orders in (130, 40, 37, "TN"), (3, 136, 1, "RS"), (70, 8, 49, "SR"), (1, 16, 77, "NT"):
        a, b = fenced(integers((2, 1, m, k), F32), orders[0], shift=1), fenced(integers((3, k, n), F32), orders[1])
        check(a, b, fenced(poison((2, 3, m, n), F32)), config=config, precision=precision)


@pytest.mark.wide
@pytest.mark.parametrize("precision", ["full", "fast"])
@pytest.mark.parametrize(("seed", "out_dtype", "order"), [(0, F32, "T"), (1, BF16, "N"), (2, F16, "S"), (3, E4M3, "N")])
@on_tensor_cores
def test_fused_and_grouped_products(config, seed, out_dtype, order, precision):
    a, b, out = operands(150, 72, 100, F32, out_dtype, "NN" + order, stacks=((), (3,)))
    options = random_options(seed, (3,), 150, 72, 100, blocks=False) | {"config": config, "precision": precision}
    check_fused(a, b, out[0] if seed % 2 else out, fenced(np.array([1, 70, 70, 141])) if seed % 2 else None, **options)


@pytest.mark.wide
@pytest.mark.parametrize("precision", ["full", "fast"])
def test_mma_takes_an_empty_k(precision):
    check(*operands(5, 8, 0, F32), config=SMALL["mma"], precision=precision)


@each_kernel
def test_the_identity_returns_every_bit(config):
    values = any_bits((40, 40))
    values[20:][abs(values[20:]) > 2.0**81] = 0  # in these rows nothing is mended
    np.testing.assert_array_equal(product(values, np.eye(40), config), values)
    np.testing.assert_array_equal(product(np.eye(40), values.T, config), values.T)


@each_kernel
@pytest.mark.filterwarnings("ignore:invalid value", "ignore:overflow")
def test_special_values_give_what_float32_gives(config):
    a, b, out = operands(70, 72, 41, F32)
    a[69, 40], a[1, 0], a[2, 7], b[40, 23], b[3, 5] = np.inf, -np.inf, np.nan, np.inf, np.nan
    a[4], b[:, 6] = 1e30, 1e30  # each sum is finite but the one in which they meet
    a[8:11], b[:, 9] = 0, 0
    a[8, :2], a[9, :2], a[10, 1], b[:2, 9] = (INFO.max, -INFO.max), INFO.max, 2.0**126 * 1.9999, (1, 1.9999)
    b[0, 10], b[1, 10] = INFO.smallest_subnormal, 0  # which is no zero to an infinity
    on_device(a, b, out, config=config)
    expected = (wide(a) @ wide(b)).astype(F32)
    special = ~np.isfinite(expected) & (np.arange(70) // 2 != 4)[:, None]  # the order decides in rows 8 and 9
    assert np.isnan(expected[special]).any() and out[1, 10] == -np.inf and out[4, 6] == out[9, 9] == np.inf
    np.testing.assert_array_equal(out[special], expected[special])
    usual = np.isfinite(bound := (abs(wide(a)) @ abs(wide(b))).astype(F32))
    assert usual[10, 9] and (abs(out - expected)[usual] <= 4 * INFO.eps * bound[usual]).all()


@each_kernel
def test_the_largest_float_survives_a_small_term_anywhere_along_k(config):
    a = np.diag(np.full(64, INFO.max))
    a[1:, 0] = -3 * 2.0**103
    np.testing.assert_allclose(product(a, np.ones((64, 8)), config), INFO.max, rtol=2 * INFO.eps)


@each_kernel
def test_rows_and_columns_of_any_scale_keep_their_accuracy(config):
    random = np.random.default_rng(0)
    a = (random.standard_normal((24, 100)) * np.geomspace(1e-44, 1e18, 24)[:, None]).astype(F32)
    b = (random.standard_normal((100, 24)) * np.geomspace(1e-30, 1e18, 24)).astype(F32)
    allowed = INFO.eps * (abs(wide(a)) @ abs(wide(b))) + 50 * float(INFO.smallest_subnormal)
    assert (abs(product(a, b, config) - wide(a) @ wide(b)) <= 2 * allowed).all()


@each_kernel
@pytest.mark.parametrize("k", [16, 512, pytest.param(65536, marks=pytest.mark.gpu)])
def test_the_error_does_not_grow_with_k(config, k):
    random = np.random.default_rng(0)
    for a, b in random.standard_normal((2, 16, k), F32), random.random((2, 16, k), F32):
        assert max(in_epsilons(product(a, b.T, config), a, b.T)) < 2


@pytest.mark.parametrize("config", [SMALL["wgmma"], sm80.CONFIGS[-1]], ids=["wgmma", "mma"])
def test_tf32_rounds_its_inputs(config):
    steps = np.array([0, 0.25, 0.49, 0.51, 0.75, 1, np.inf, -0.25])
    values, expected = (np.outer([1, -4], 1 + np.ldexp(x, -10)) for x in (steps, [0, 0, 0, 1, 1, 1, np.inf, 0]))
    values, expected, one = values.reshape(-1, 1), expected.reshape(-1, 1), np.ones((1, 8))
    np.testing.assert_array_equal(product(values, one, config, precision="fast"), expected * one)
    np.testing.assert_array_equal(product(one.T, values.T, config, precision="fast"), (expected * one).T)


def test_the_plan_says_what_is_repacked():
    for layout, precision, copies in [
        ("NT", "full", "a repacked in bfloat16 pieces, b repacked in bfloat16 pieces"),
        ("NT", "fast", "none"),
        ("NN", "fast", "b repacked to be K-major"),
    ]:
        plan = ng.plan(
            *map(placed, operands(64, 64, 64, F32, layout=layout)), config=SMALL["wgmma"], precision=precision
        )
        assert f"copies     {copies}\n" in str(plan)


@pytest.mark.wide
def test_a_plan_leaves_to_another_kernel_what_its_kernel_would_refuse_or_copy_too_much_of(runs):
    square = placed(np.zeros((4096 if GPU else 1024,) * 2, F32))
    plan, named = (pickle.loads(pickle.dumps(ng.plan(square, square, kernel=x))) for x in (None, "wgmma"))
    a, b = integers((2, 1, 2, 1, 8, 8), F32), integers((2, 1, 2, 8, 8), F32)
    assert plan.kernel == "wgmma"
    assert_equal(plan(placed(a), placed(b)), a @ b)
    with pytest.raises(ValueError, match="up to 3 stack axes"):
        named(placed(a), placed(b))
    a, b = np.broadcast_to(np.ones(64, F32), (640, 64)), np.ones((64, 8), F32)
    assert_equal(plan(placed(a), placed(b)), a @ b)
    first, second = (call.job.choice(call.device.chip) for call in runs[::2])
    assert first.kernel == "simt" and second.kernel != "wgmma" and not second.copies


@pytest.mark.parametrize("change", [{"tile_n": 256, "stages": 4}, {"stages": 1}])
def test_a_config_that_cannot_hold_pieces_is_refused(change):
    with pytest.raises(ValueError, match="cannot multiply float32 in full precision; use a tile_n of up to 192"):
        on_device(*operands(8, 8, 8, F32), config=replace(SMALL["wgmma"], **change))


@pytest.mark.wide
@pytest.mark.parametrize(
    ("arch", "precision"), [("sm_80", "full"), ("sm_86", "full"), ("sm_89", "fast"), ("sm_120", "fast")]
)
def test_other_chips(arch, precision):
    with ng.emulate(arch):
        check(*operands(130, 136, 200, F32), kernel="mma", precision=precision)


@pytest.mark.gpu
@pytest.mark.parametrize("precision", ["full", "fast"])
def test_the_ptx_for_sm_80(as_older_chip, precision):
    as_older_chip("sm_80")
    check(*operands(300, 264, 200, F32), kernel="mma", precision=precision)
