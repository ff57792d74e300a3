"""The fused operators against their formulas, and the mathematics that those must have."""

import numpy as np
import pytest
from spectral_cases import EINSUM, assert_close, maker, results, run
from support import GPU, placed, sweep

import numbagemm as ng
from bench.common.spectral_formulas import CASES
from docs import poisson
from numbagemm import spectral
from numbagemm.spectral import Config

pytestmark = pytest.mark.usefixtures("device")
FUSED = [name for name, case in CASES.items() if case.function != "contract"]
ORDERS = [8, 2, 5, 4, 10, 3, 7]


def check(name, arguments, order=None, **options):
    expected = getattr(EINSUM, CASES[name].function)(**arguments)
    assert_close(run(CASES[name].function, results(expected.shape, order), **arguments, **options), expected)


def with_a_tail(name, n, order=None):
    return CASES[name].arguments(maker(order), 256 // n**3 + 1 + (n > 6), n)


@pytest.mark.parametrize(("name", "n"), sweep(FUSED, ORDERS, usual=(0, 2, 4, 6)))
def test_every_operator(name, n):
    check(name, with_a_tail(name, n))


@pytest.mark.wide
@pytest.mark.parametrize("n", [6, 9, *range(11, 17)])
@pytest.mark.parametrize("name", ["Helmholtz, three fields", "convection", "weak divergence"])
def test_the_other_orders(name, n):
    check(name, with_a_tail(name, n))


@pytest.mark.parametrize(("name", "n", "warps"), sweep([FUSED[2], FUSED[3]], [6, 8], [8, 2], usual=1))
def test_other_warp_counts(name, n, warps):
    check(name, with_a_tail(name, n), config=Config(warps))


@pytest.mark.parametrize(("name", "n", "packed"), sweep([FUSED[2], FUSED[6]], [4, 2], [True, False], usual=(1,)))
def test_one_elements_nan_reaches_no_other(name, n, packed):
    arguments = with_a_tail(name, n)
    arguments["u"][..., 1, :, :, :] = np.nan
    check(name, arguments, config=Config(4, packed=packed))


@pytest.mark.parametrize(("name", "order"), sweep([FUSED[2], FUSED[3]], "RTS", usual=1))
def test_any_strides(name, order):
    check(name, with_a_tail(name, 5, order), order)


@pytest.mark.wide
def test_three_fields_that_do_not_fit_shared_memory_together():
    with ng.emulate("sm_75"):
        check(FUSED[2], with_a_tail(FUSED[2], 8))


def test_coefficients_may_be_numbers_sequences_and_broadcast():
    make = maker()
    d, u, g, mass, h1 = make((4, 4)), make((6, 4, 4, 4)), make((6, 6, 4, 4, 4)), make((4, 4, 4)), make((6, 1, 1, 1))
    g[3:] = 0
    diagonal = [*map(placed, g[:3]), 0, 0.0, np.float64(0)]
    result = run("helmholtz", results(u.shape), d=d, u=u, g=diagonal, h1=h1, h2=3, mass=mass)
    assert_close(result, EINSUM.helmholtz(d, u, g, h1, 3, mass))


@pytest.mark.parametrize("elements", [0, 1, pytest.param(100_003, marks=pytest.mark.gpu)])
@pytest.mark.parametrize(("name", "n"), [(FUSED[0], 8), (FUSED[3], 4)])
def test_element_counts_and_a_new_result(name, n, elements):
    arguments = CASES[name].arguments(maker(), elements, n)
    result = getattr(spectral, CASES[name].function)(**arguments | {"u": ng.to_device(arguments["u"])})
    assert_close(ng.to_host(result), getattr(EINSUM, CASES[name].function)(**arguments))


@pytest.mark.parametrize("arch", ["sm_75", "sm_80", pytest.param("sm_120", marks=pytest.mark.wide)])
def test_other_architectures_in_the_emulator(arch):
    with ng.emulate(arch, seed=1):
        check(FUSED[0], with_a_tail(FUSED[0], 5))


@pytest.mark.gpu
@pytest.mark.parametrize("n", [2, 8, 11])
@pytest.mark.parametrize("arch", ["sm_75", "sm_80"])
def test_ptx_for_an_older_chip_on_this_gpu(arch, n, as_older_chip):
    as_older_chip(arch)
    check(FUSED[2], with_a_tail(FUSED[2], n))


@pytest.fixture(params=[5, pytest.param(8, marks=pytest.mark.wide)])
def curved(request):
    """The coordinates of a deformed mesh, and its Geometry."""
    coordinates = poisson.mesh(request.param)[0]
    return coordinates, spectral.geometry(*coordinates)


def test_helmholtz_is_symmetric_and_its_laplacian_maps_constants_to_zero(curved):
    (x, _, _), (d, _, _, _, g, mass) = curved
    u, v = maker()((2, *x.shape))
    au, av, a1 = spectral.helmholtz(d, np.stack([u, v, np.full_like(u, 3)]), g, h1=1 + x, h2=2, mass=mass)
    assert (v * au).sum() == pytest.approx((u * av).sum(), rel=1e-12) and (u * au).sum() > 0
    np.testing.assert_allclose(a1, 2 * mass * 3, 0, 1e-13)


def test_a_curved_mesh_has_the_right_volume_and_gradients(curved):
    (x, y, z), (d, w3, metric, jacinv, _, mass) = curved
    assert mass.sum() == pytest.approx(1, abs=1e-13)
    u = 2 * x - 3 * y + 5 * z
    gradient = spectral.weak_gradient(d, u, metric, w3)
    np.testing.assert_allclose(gradient, np.multiply.outer([2, -3, 5], mass), 1e-11)
    np.testing.assert_allclose(spectral.convection(d, u, (y, z, x), metric, jacinv), 2 * y - 3 * z + 5 * x, 0, 1e-11)
    v = maker()(u.shape)  # the divergence term is the transpose of the gradient
    assert (u * spectral.weak_divergence(d, v, metric[1], w3)).sum() == pytest.approx((v * gradient[1]).sum())


@pytest.mark.parametrize("n", [5, *(pytest.param(n, marks=pytest.mark.wide) for n in (2, 8, 16))])
def test_derivatives_are_exact_on_polynomials(n):
    t, s, r = np.meshgrid(*[spectral.gll(n)[0]] * 3, indexing="ij")
    x, y, z = (field[None] for field in ((r + s) / 2, s, (t - r) / 2))  # a sheared element
    geometry = spectral.geometry(*map(ng.to_device, (x, y, z)))
    base = (x + 2 * y - z) / 4
    for metric, slope in zip(ng.to_host(geometry.metric), (1, 2, -1), strict=True):
        result = spectral.derivative(geometry.d, base ** (n - 1), metric, geometry.jacinv)
        np.testing.assert_allclose(result, slope / 4 * (n - 1) * base ** (n - 2), 0, 1e-12)


@pytest.mark.wide
def test_the_examples_error_falls_exponentially():
    errors = np.array([poisson.solve(n)[0] for n in ((3, 5, 7, 9, 11, 13) if GPU else (3, 5))])
    assert errors[0] < 0.1 and (errors[1:] < errors[:-1] / 10).all()
