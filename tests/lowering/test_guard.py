"""The accuracy of float64 as residues, and the guard that proves it.

The four grading tests follow the descriptions of Demmel et al., "How to grade the accuracy of the BLAS".
"""

import math
from dataclasses import replace

import numpy as np
import pytest
from residue_cases import EPSILON, error, no_native, normal, product  # noqa: F401
from support import C128, F64, GPU, some

from numbagemm.kernels import fp64
from numbagemm.kernels.auxiliary.residues import guard

pytestmark = [pytest.mark.hopper, pytest.mark.usefixtures("device")]
N = 256 if GPU else 48
SPANS = some([40, 0, 2, 6, 12, 500], 0)  # numbers run from 2**-span to 2**span


def grades(span, count=N):
    return 2.0 ** np.linspace(-span, span, count).round()


def assert_grade_a(a, b):
    """No element is further off than a float64 sum of N terms may be, nor the worst much further than `dmma`'s."""
    ours, native = (error(product(a, b, **how), a, b).max() for how in ({}, {"config": fp64.CONFIGS[-1]}))
    assert ours <= max(1.1 * native, 2) and ours <= N / 2


def rotated(span, signed):
    """Each row is the one above it, turned by one place. Every diagonal element is the same benign sum."""
    random = np.random.default_rng(span)
    x, turns = random.uniform(1, 2, N), (np.arange(N) - np.arange(N)[:, None]) % N
    signs = random.choice([-1, 1], (2, N, N)) if signed else (1, 1)
    return (x * grades(span))[turns] * signs[0], (x / grades(span))[turns].T * signs[1]


@pytest.mark.parametrize("span", SPANS)
def test_grading_1_a_tiny_value_among_exact_zeros_is_recovered(span):
    random = np.random.default_rng(span)
    a, b = random.uniform(1, 2, (2, N, N)) * 2.0 ** (span // 2)
    targets = np.arange(0, N, 4)
    for i in targets:  # the row and the column have non-zeros in different places, but for one
        in_row, shared = random.random(N) < 0.5, random.integers(N)
        a[i, ~in_row], b[in_row, i] = 0, 0
        a[i, shared], b[shared, i] = random.uniform(1, 2, 2) * 2.0 ** -(span // 2)
    assert np.array_equal(product(a, b)[targets, targets], (a @ b)[targets, targets])


@pytest.mark.parametrize("span", SPANS)
def test_grading_2_cancelling_terms_of_any_size_keep_the_bound_of_each_element(span):
    a, b = rotated(span, signed=True)
    assert_grade_a(a, b)


@pytest.mark.parametrize("span", SPANS)
def test_grading_3_scaled_rows_and_columns_keep_their_accuracy(span):
    a, b = np.random.default_rng(span).uniform(1, 2, (2, N, N))
    a, b = grades(span)[:, None] * a, b * grades(span)[::-1]
    assert_grade_a(a, b)


@pytest.mark.parametrize("span", SPANS)
def test_grading_4_no_order_of_k_spoils_a_benign_sum(span):
    (a, b), random = rotated(span, signed=False), np.random.default_rng(0)
    for _ in range(10 if GPU else 2):
        order = random.permutation(N)
        assert_grade_a(a[:, order], b[order])


def test_without_the_guard_grading_fails(monkeypatch, planned_afresh):
    launch = guard.Guard.launch

    def with_no_columns(step, chip):
        (params,) = (made := launch(step, chip)).arguments
        return replace(made, arguments=(params._replace(n=np.int32(0)),))

    monkeypatch.setattr(guard.Guard, "launch", with_no_columns)
    a, b = rotated(40, signed=False)
    assert error(product(a, b), a, b).max() > 1e6


def cancelling(random, k):
    a, b = random.normal(size=(2, N, k // 2))
    return np.stack([np.hstack([a, -a * (1 + 1e-9 * random.normal(size=a.shape))]), np.hstack([b, b])])


DATA = {
    "uniform": lambda random, k: random.random((2, N, k)),
    "cancelling": cancelling,
    "normal": lambda random, k: random.normal(size=(2, N, k)),
    "sparse": lambda random, k: random.normal(size=(2, N, k)) * (random.random((2, N, k)) < 0.4),
    "triangular": lambda random, k: np.tril(random.normal(size=(2, N, k)), k // 2),
    "graded": lambda random, k: random.normal(size=(2, N, k)) * np.stack([grades(2, k), 1 / grades(2, k)])[:, None],
    "constant": lambda random, k: random.random((2, N, 1)).repeat(k, 2),
}


@pytest.mark.usefixtures("no_native")
@pytest.mark.parametrize("data", some(list(DATA), 0, 1, 3))
def test_ordinary_data_passes_with_an_error_under_two_epsilons(data):
    a, bt = DATA[data](np.random.default_rng(0), 512)
    assert error(product(a, bt.T), a, bt.T).max() < 2


@pytest.mark.usefixtures("no_native")
@pytest.mark.parametrize("dtype", some([F64, C128], 0), ids=str)
def test_whatever_passes_keeps_the_bound_when_every_rounding_goes_one_way(dtype):
    """Each matrix of the stack is more lopsided than the last, and so the guard's limit lies among them."""
    count, k = 8, 128
    a, b = np.ones((count, 1, k)), np.ones((count, k, 1))
    small = 2.0 ** -np.arange(1, count + 1) * (1 + 255 * EPSILON)
    a[:, 0, ::2], b[:, 1::2, 0] = small[:, None], small[:, None]
    a, b = (x * (1 + 1j) if dtype == C128 else x for x in (a, b))
    errors = np.concatenate([error(product(x, y), x, y)[0] for x, y in zip(a, b, strict=True)])
    passed = ~np.isnan(errors)
    assert passed[0] and not passed[-1] and errors[passed].max() <= (math.sqrt(k) + 1) / 2


@pytest.mark.usefixtures("no_native")
@pytest.mark.parametrize(("terms", "passes"), [(7, False), (9, True)])
def test_the_limit_is_where_the_proof_ends(terms, passes):
    """A row of 256 ones is scaled to a norm of 2**58. Half of two such norms is 2**-53 of eight of their terms."""
    a, b = np.zeros((1, 512)), np.zeros((512, 1))
    a[0, :256], b[256 - terms : 512 - terms] = 1, 1
    np.testing.assert_equal(product(a, b).item(), terms if passes else np.nan)


def test_a_native_kernel_that_transposes_a_wide_product_takes_the_right_tile():
    a, b = normal((130, 64), C128), normal((64, 390), C128)
    a[3, 32:], b[:32, 200] = 0, 0
    errors = error(product(a, b), a, b)
    assert errors.max() < 4 and errors[:128, 128:256].max() > 0.4 > errors[128:].max()


@pytest.mark.usefixtures("no_native")
def test_only_the_tiles_that_fail_are_rejected_until_they_are_too_many():
    a, b = normal((300, 64)), normal((64, 260))
    a[290, 32:], b[:32, 130] = 0, 0
    assert np.array_equal(np.argwhere(np.isnan(product(a, b))[::128, ::128]), [[2, 1]])
    a[0, 0] = np.inf
    assert np.isnan(product(a, b)).all()


@pytest.mark.usefixtures("no_native")
def test_rows_and_columns_of_zeros_pass():
    a, b = normal((20, 64)), normal((64, 24))
    a[3], a[4], b[:, 5] = 0, -0.0, 0
    result = product(a, b)
    assert error(result, a, b).max() < 1 and not np.signbit(result[3:5]).any()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("in_a", "in_b"),
    [
        (np.nan, 1),
        (np.inf, 0),  # against a column of zeros
        (1, -np.inf),
        (2.0**1000, 2.0**-1000),
        (2.0**1000, 2.0**30),
        (2.0**-1074, 1),  # whose high word is zero
        (2.0**-600, 1),  # whose squares underflow
        (2.0**-1000, 2.0**-60),
        (2.0**440, 2.0**440),
        (2.0**-450, 2.0**-450),
    ],
)
def test_a_row_or_column_at_the_edge_of_float64_gives_what_a_float64_sum_does(in_a, in_b):
    a, b = np.random.default_rng(0).integers(1, 4, (2, 20, 20)).astype(F64)
    a[2] *= in_a
    b[:, 3] *= in_b
    np.testing.assert_array_equal(product(a, b), (a[:, :, None] * b).sum(axis=1))


@pytest.mark.usefixtures("no_native")
@pytest.mark.parametrize("dtype", some([F64, C128], 0), ids=str)
def test_integers_are_exact_up_to_53_bits(dtype):
    random = np.random.default_rng(0)
    (a, c), (b, d) = random.integers(-(2**30), 2**30, (2, 20, 64)), random.integers(-(2**16), 2**16, (2, 64, 24))
    a[0], b[:, 0], b[:, 1] = 2**30 - 1, 2**16 - 1, 1 - 2**16  # as far out as a dot product can be
    if dtype == F64:
        assert np.array_equal(product(a.astype(F64), b.astype(F64)), a @ b)
    else:
        assert np.array_equal(product(a + 1j * c, b + 1j * d), (a @ b - c @ d) + 1j * (a @ d + c @ b))


def test_integers_too_large_to_scale_are_exact_too():
    a = 2**52 - np.random.default_rng(0).integers(1, 99, (8, 2**14 if GPU else 256))
    b = np.eye(a.shape[1], 8, dtype=int) - np.eye(a.shape[1], 8, -1, dtype=int)
    assert np.array_equal(product(a.astype(F64), b.astype(F64)), a @ b)


@pytest.mark.parametrize("dtype", some([F64, C128], 0, 1), ids=str)
@pytest.mark.parametrize("spread", [0, 30])
def test_a_permutation_or_the_identity_is_exact(dtype, spread):
    random = np.random.default_rng(spread)
    real, imaginary = random.uniform(1, 2, (2, 16, 16)) * 2.0 ** random.integers(0, spread + 1, (2, 16, 16))
    x, order = real + 1j * imaginary if dtype == C128 else real, random.permutation(16)
    assert np.array_equal(product(np.eye(16, dtype=dtype)[order], x), x[order])
    assert np.array_equal(product(x, np.eye(16, dtype=dtype)), x)


def test_a_tiny_imaginary_part_keeps_its_own_accuracy():
    """As differentiation by a complex step needs."""
    a, b = (normal(shape) + 1e-30j * normal(shape, seed=1) for shape in ((9, 64), (64, 11)))
    terms = np.hstack([a.real, a.imag]), np.vstack([b.imag, b.real])
    assert error(product(a, b).imag, *terms).max() < 4
