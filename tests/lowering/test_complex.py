"""complex64 and complex128 on the real tensor-core kernels."""

import numpy as np
import pytest
from fusion_cases import powers
from support import C64, C128, F32, GPU, check, fenced, integers, on_device, operands, placed, poison, some, wide
from wgmma_cases import EDGES

import numbagemm as ng
from numbagemm.kernels import fp64, sm80, sm90

pytestmark = [pytest.mark.usefixtures("device"), pytest.mark.hopper]

SHAPES = [*EDGES, (1100, 1300, 200)] if GPU else EDGES[1:3]
SMALL = [
    (C64, sm90.PIECES_CONFIGS[-1], "full"),
    (C128, fp64.CONFIGS[-1], "full"),
    (C64, sm80.PIECES_CONFIGS[-1], "full"),
    (C64, sm90.CONFIGS[-1], "fast"),
    (C64, sm80.CONFIGS[-1], "fast"),
]
LARGE = [
    *((C64, config, "full") for config in (*sm90.PIECES_CONFIGS[:-1], *sm80.PIECES_CONFIGS[:-1])),
    *((C128, config, "full") for config in fp64.CONFIGS[:-1]),
    *((C64, config, "fast") for config in (sm90.CONFIGS[1], sm80.CONFIGS[0])),
]


def ways(cases, *usual):
    return pytest.mark.parametrize(("dtype", "config", "precision"), some(cases, *usual), ids=str)


def conjugated(x, at, weights):
    return x.conjugate() + weights[at.row] * at.col + at.batch


@ways(SMALL + LARGE, 0, 1)
def test_every_config(dtype, config, precision):
    for shape in SHAPES:
        check(*operands(*shape, dtype), config=config, precision=precision)


@ways(SMALL)
def test_any_layout_and_stack(dtype, config, precision):
    for m, n, k, orders in (70, 9, 37, "TNT"), (3, 40, 1, "RSR"), (33, 1, 17, "SRS"), (1, 16, 50, "NTN"):
        a, b = fenced(integers((2, 1, m, k), dtype), orders[0], shift=1), fenced(integers((3, k, n), dtype), orders[1])
        check(a, b, fenced(poison((2, 3, m, n), dtype), orders[2]), config=config, precision=precision)


@ways(SMALL)
@pytest.mark.parametrize("order", "NT")
def test_every_option(dtype, config, precision, order):
    a, b, out = operands(37, 41, 20, dtype, layout="NN" + order, stacks=((2,), ()))
    c, bias, weights = (fenced(integers(shape, dtype, 3)) for shape in [(37, 41), (41,), (37,)])
    scale, amax = fenced(powers((37, 1))), fenced(poison((1,), F32))
    options = {"alpha": 1 - 2j, "beta": 2j, "c": c, "bias": bias, "scale_a": scale, "scale_out": 0.5, "amax": amax}
    on_device(a, b, out, epilogue=conjugated, epilogue_args=(weights,), config=config, precision=precision, **options)
    x = ((1 - 2j) * scale * wide(a) @ wide(b) + 2j * c + bias).conj() + np.outer(weights, range(41))
    x += np.arange(2).reshape(2, 1, 1)
    np.testing.assert_array_equal(out, x / 2)
    np.testing.assert_allclose(amax, abs(x).max(), rtol=1e-6)


@ways(SMALL[:3], 0)
@pytest.mark.filterwarnings("ignore:invalid value")
def test_rounding_and_special_values(dtype, config, precision):
    a, b = np.random.default_rng(0).standard_normal((2, 20, 200)).view(C128).astype(dtype)
    a[1, 0], a[2, 99], b[3, 5], a[4] = np.inf, complex(1, -np.inf), complex(np.nan, 0), a[4] * 1e35
    on_device(fenced(a), fenced(b.T), out := fenced(poison((20, 20), dtype)), config=config)
    left, right = wide(a)[:, None], wide(b)
    real = (left.real * right.real - left.imag * right.imag).sum(-1)
    imaginary = (left.real * right.imag + left.imag * right.real).sum(-1)
    allowed = 4 * np.finfo(dtype).eps * (abs(left) * abs(right)).sum(-1)
    for found, expected in (out.real, real), (out.imag, imaginary):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(found[~finite], expected[~finite])
        assert finite[4, 0] and (abs(found - expected)[finite] <= allowed[finite]).all()


def test_complex128_is_copied_only_where_k_is_contiguous():
    for layout, copies in ("NN", "a repacked to be real"), ("TN", "none"):
        arrays = map(placed, operands(16, 16, 16, C128, layout=layout))
        assert f"copies     {copies}\n" in str(ng.plan(*arrays, config=fp64.CONFIGS[-1]))


@pytest.mark.wide
@pytest.mark.parametrize(
    ("arch", "dtype", "kernel"),
    [("sm_75", C64, "simt"), ("sm_80", C64, "mma"), ("sm_80", C128, "dmma"), ("sm_100a", C64, "mma")],
    ids=str,
)
def test_other_chips(arch, dtype, kernel):
    with ng.emulate(arch):
        check(*operands(40, 36, 50, dtype), kernel=kernel)
