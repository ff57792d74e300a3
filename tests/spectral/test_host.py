"""What needs no kernel: the bases, and the errors."""

import numpy as np
import pytest
from numba import cuda
from numpy.polynomial import Polynomial

import numbagemm as ng
from numbagemm import spectral
from numbagemm.spectral import Config, contract, contraction, helmholtz

D, U, G = np.ones((4, 4)), np.ones((3, 4, 4, 4)), np.ones((6, 3, 4, 4, 4))


def test_the_known_rule_of_five_points():
    points, weights = spectral.gll(5)
    np.testing.assert_allclose(points, [-1, -((3 / 7) ** 0.5), 0, (3 / 7) ** 0.5, 1], 1e-15)
    np.testing.assert_allclose(weights, [1 / 10, 49 / 90, 32 / 45, 49 / 90, 1 / 10], 1e-14)


@pytest.mark.parametrize("n", [*range(2, 17), 64])
def test_polynomials_are_integrated_differentiated_and_interpolated_exactly(n):
    points, weights = spectral.gll(n)
    high, low = (Polynomial(np.random.default_rng(n).standard_normal(terms)) for terms in (2 * n - 2, n))
    assert weights @ high(points) == pytest.approx(high.integ(lbnd=-1)(1), abs=1e-13)
    np.testing.assert_allclose(spectral.derivative_matrix(points) @ low(points), low.deriv()(points), 0, n**3 * 1e-15)
    targets = np.linspace(-1, 1, 7)
    np.testing.assert_allclose(spectral.interpolation_matrix(points, targets) @ low(points), low(targets), 0, 1e-13)


def cube(n, elements=1):
    return np.broadcast_to(1.0, (elements, n, n, n))


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda out: contract(D, U, 0, out), ValueError, "axis=0 is out of range; pass 1, 2 or 3"),
        (lambda out: contract(D, U, 1.0, out), TypeError, "axis=1.0 is not an integer"),
        (lambda out: contract(D, U[0], 1, out), ValueError, r"u has shape \(4, 4, 4\); pass \(elements, n, n, n\)"),
        (lambda out: contract(np.ones((17, 17)), cube(17), 1), ValueError, "u has shape .* 2 to 16 points"),
        (lambda out: contract(np.ones((17, 4)), U, 1), ValueError, r"d has shape \(17, 4\); use 2 to 16"),
        (lambda out: contract(D[:, :3], U, 1, out), ValueError, r"d has shape \(4, 3\), .* 4 columns"),
        (lambda out: contract(D[:3], U, 1, out, transpose=True), ValueError, "4 rows, as it is transposed"),
        (lambda out: contract(D[:3], U, 1, out), ValueError, r"out has shape .* the result \(3, 3, 4, 4\)"),
        (lambda out: contract(D, U.astype("f4"), 1, out), TypeError, "u is float32, .* float64; convert it"),
        (lambda out: contract(D.tolist(), U, 1, out), TypeError, "d is a list"),
        (lambda out: contract(D, U, 1, accumulate=True), ValueError, "nothing to add to; pass `out`"),
        (lambda out: contract(D, U, 1, out, transpose="no"), TypeError, "transpose='no' is not a flag"),
        (lambda out: contract(D, U, 1, out, config=4), TypeError, "config=4 is not a spectral Config"),
        (lambda out: contract(D[:2], U, 1, config=Config(2, packed=True)), ValueError, "packs only .* not 2 x 4"),
        (lambda out: contract(D, cube(4, 2**18), 1), ValueError, "too large for an emulated .* use a GPU"),
        (lambda out: Config(3), ValueError, "warps=3 is out of range; pass 2, 4 or 8"),
        (lambda out: helmholtz(D, U[..., :3], G, out), ValueError, r"u has shape \(3, 4, 4, 3\)"),
        (lambda out: helmholtz(D, G, G), ValueError, "or a stack of 3"),
        (lambda out: helmholtz(D[:1, :1], cube(1), G), ValueError, "2 to 16 points"),
        (lambda out: helmholtz(D[:3], U, G, out), ValueError, r"d has shape \(3, 4\).* a matrix of \(4, 4\)"),
        (lambda out: helmholtz(D, U, G[:5], out), ValueError, r"g has shape \(5, .* pass \(6, 3, 4, 4, 4\)"),
        (lambda out: helmholtz(D, U, [*G[:5]], out), ValueError, "g has 5 arrays; pass 6"),
        (lambda out: helmholtz(D, U, [*G[:5], U[:2]], out), ValueError, r"g\[5\] has shape \(2, 4, 4, 4\)"),
        (lambda out: helmholtz(D, U, 1.0, out), TypeError, "g=1.0 is one number; pass a stack or a sequence of 6"),
        (lambda out: helmholtz(D, U, G, out, h1=1j), TypeError, "h1 is a complex"),
        (lambda out: helmholtz(D, U, G, out, h1=np.ones(4)), ValueError, r"h1 has shape \(4,\)"),
        (lambda out: helmholtz(D, U, G, out, h2=2), ValueError, "h2 has nothing to scale; pass `mass`"),
        (lambda out: spectral.weak_gradient(D, U, G[:3], U[0], out), ValueError, r"the result \(3, 3, 4, 4, 4\)"),
        (lambda out: spectral.derivative(D, U, U, U, out), ValueError, r"metric has shape \(3, 4, 4, 4\)"),
        (lambda out: spectral.geometry(U, U, U[:2]), ValueError, r"z has shape \(2, 4, 4, 4\)"),
        (lambda out: spectral.geometry(U, U.astype(int), U), TypeError, "y is int64"),
        (lambda out: spectral.geometry(*np.indices((1, 2, 2, 2), float)[1:]), ValueError, "element 0 .* inside out"),
        (lambda out: spectral.gll(1), ValueError, "n=1 is out of range"),
        (lambda out: spectral.derivative_matrix([0, 1, 1]), ValueError, "distinct points"),
        (lambda out: spectral.derivative_matrix(8), ValueError, r"points has shape \(\); pass a vector"),
        (lambda out: contraction((1, 8, 8, 17), 1, Config(2)), ValueError, r"shape\[3\]=17"),
        (lambda out: contraction((1, 8, 8, 8), 1, None), TypeError, "config=None"),
    ],
)
def test_a_bad_argument_is_named_and_nothing_is_written(call, error, complaint):
    out = np.zeros_like(U)
    with ng.emulate(), pytest.raises(error, match=complaint):
        call(out)
    assert not out.any()


def test_an_order_that_does_not_fit_the_chips_shared_memory():
    with ng.emulate("sm_75"), pytest.raises(ValueError, match=r"16 points .* sm_75 has 65536; use a lower order"):
        helmholtz(np.ones((16, 16)), cube(16), [1] * 6)


def test_the_device_function_refuses_other_arrays():
    function = contraction((1, 4, 4, 4), 1, Config(2))
    with pytest.raises(TypeError, match="contraction: u is a 2-D array of float64; pass a 4-D array"):
        cuda.compile_ptx(lambda x: function(x, x, x), (cuda.float64[:, :],), cc=(8, 0))
