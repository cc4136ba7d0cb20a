"""At a singular point a derivative is right or not finite, also where rounding hides the point."""

import itertools

import numpy as np
import pytest
from libraries import NUMPY, assert_close, host
from scipy.special import xlogy

import gradarray as ga

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
V = np.array([1.0, 2.0, 3.0])


def with_namespace(f):
    return lambda x: f(ga.array_namespace(x), x)


def gradient(lib, f, x, dtype="float64"):
    return host(ga.grad(with_namespace(f))(lib.array(x, dtype)))


def hessian(lib, f, x):
    x = np.asarray(x, float)
    _, pullback = ga.vjp(ga.grad(with_namespace(f)), lib.array(x))
    return np.stack([host(pullback(lib.array(e.reshape(x.shape)))).ravel() for e in np.eye(x.size)])


def assert_right_or_not_finite(actual, expected):
    finite = np.isfinite(actual)
    np.testing.assert_allclose(actual[finite], np.asarray(expected)[finite], 1e-6, 1e-9)


def test_the_entropy_has_an_infinite_slope_at_0():
    assert ga.grad(lambda p: xlogy(p, p))(0.0) == -np.inf
    assert ga.grad(lambda y: xlogy(0.0, y))(0.0) == 0
    fit = ga.minimize(lambda p: np.sum(xlogy(p, p) + p), np.array([1.0]), lower=0)
    assert fit.success
    assert_close(fit.x, [np.exp(-2)], 1e-6)


SINGULAR = [np.arange(1, 10).reshape(3, 3) / 10, np.outer(V, V) / 7, np.zeros((3, 3))]


@pytest.mark.parametrize("x", [*SINGULAR, np.eye(3), np.diag([1, 1, 1e-17])])
def test_the_determinant_to_second_order(each_lib, x):
    # det x = ε_ikm ε_jln x_ij x_kl x_mn / 6
    sign = np.zeros((3, 3, 3))
    for order in itertools.permutations(range(3)):
        sign[order] = np.linalg.det(np.eye(3)[list(order)])
    second = np.einsum("ikm,jln,mn->ijkl", sign, sign, x)
    det = lambda xp, x: xp.linalg.det(x)  # noqa: E731
    assert_close(gradient(each_lib, det, x), np.einsum("ijkl,kl", second, x) / 2, 1e-12, 1e-14)
    assert_close(hessian(each_lib, det, x), second.reshape(9, 9), 1e-12, 1e-14)


@pytest.mark.parametrize("x", [SINGULAR[0], np.eye(3)])
def test_the_determinant_to_third_order(x):
    ga.check_grads(np.linalg.det, x, order=3)


def through_eigh(xp, a):
    values, vectors = xp.linalg.eigh(a)
    return xp.sum((vectors * xp.log(values)) @ vectors.T)


def through_svd(xp, a):
    u, s, vh = xp.linalg.svd(a)
    return xp.sum((u * xp.log(s)) @ vh)


@pytest.mark.parametrize("f", [through_eigh, through_svd])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_tie_that_rounding_splits(each_lib, f, dtype):
    assert not np.isfinite(gradient(each_lib, f, 2 * np.eye(3) + np.outer(V, V), dtype)[0, 1])


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x: xp.sum(xp.linalg.eigh(x + x.T)[1][:, -1]) ** 2,
        lambda xp, x: xp.linalg.eigvalsh(x + x.T)[-1],
        lambda xp, x: (
            xp.sum(xp.linalg.svd(x)[0][:, 0]) ** 2 + xp.sum(xp.linalg.svd(x)[2][0, :]) ** 2
        ),
        lambda xp, x: xp.sum(xp.linalg.svd(x[:, :2], full_matrices=False)[0][:, 0]) ** 2,
        lambda xp, x: xp.linalg.matrix_norm(x, ord=2),
    ],
)
def test_ties_among_the_other_values_do_no_harm(each_lib, f):
    ga.check_grads(with_namespace(f), each_lib.array(np.outer(V, V)))


@pytest.mark.parametrize("name", ["eigvalsh", "svdvals"])
def test_second_derivatives_of_a_value_that_does_not_tie(name):
    top = -1 if name == "eigvalsh" else 0
    ga.check_grads(lambda x: getattr(np.linalg, name)(x + x.T)[top], np.outer(V, V), order=2)


@pytest.mark.parametrize("x", SINGULAR)
def test_qr_of_dependent_columns(each_lib, x):
    assert_right_or_not_finite(
        gradient(each_lib, lambda xp, x: xp.sum(xp.linalg.qr(x)[1] ** 2), x), 2 * x
    )
    assert not np.isfinite(gradient(each_lib, lambda xp, x: xp.sum(xp.linalg.qr(x)[0]), x)).any()


def test_the_singular_vector_of_a_value_at_rounding_level(each_lib):
    f = lambda xp, x: xp.sum(xp.linalg.svd(x, full_matrices=False)[0]) ** 2  # noqa: E731
    assert not np.isfinite(gradient(each_lib, f, np.outer(V, [0.1, 0.7]))).any()


@pytest.mark.parametrize("shape", [(3, 3), (4, 3), (3, 4)])
def test_a_pseudoinverse_that_cuts_off_a_large_value(each_lib, shape):
    x = np.eye(*shape) * np.array([3, 2, 0.5, 0])[: shape[1]] + np.random.default_rng(0).normal(
        0, 0.1, shape
    )
    ga.check_grads(
        with_namespace(lambda xp, x: xp.linalg.pinv(x, rtol=0.4)), each_lib.array(x), order=2
    )
    ga.check_grads(lambda x: np.linalg.pinv(x, rcond=1e-9), np.eye(*shape), order=2)


@pytest.mark.parametrize(
    ("dtype", "scale"),
    [
        ("float32", 1e-25),
        ("float32", 1e-22),
        ("float32", 1e25),
        ("float64", 1e-170),
        ("float64", 1e170),
    ],
)
def test_norms_and_deviations_whose_squares_are_out_of_range(each_lib, dtype, scale):
    x = np.array([3, 4]) * scale
    for order, expected in (2, [0.6, 0.8]), (3, np.array([9, 16]) / 91 ** (2 / 3)):
        norm = lambda xp, x, order=order: xp.linalg.vector_norm(x, ord=order)  # noqa: E731
        assert_close(gradient(each_lib, norm, x, dtype), expected, 1e-5)
    assert_close(gradient(each_lib, lambda xp, x: xp.std(x), x, dtype), [-0.5, 0.5], 1e-5)


@pytest.mark.parametrize("size", [3, 7, 1001])
def test_the_deviation_of_equal_values(each_lib, size):
    x = np.full(size, 0.1)
    assert not gradient(each_lib, lambda xp, x: xp.std(x), x).any()
    assert_right_or_not_finite(gradient(each_lib, lambda xp, x: xp.sqrt(xp.var(x)), x), 0 * x)


@pytest.mark.parametrize(
    ("f", "x", "exact"),
    [
        (lambda xp, x: xp.linalg.vector_norm(x) ** 2, [0, 0], 2 * np.eye(2)),
        (lambda xp, x: xp.linalg.vector_norm(x, ord=3) ** 2, [0], [[2]]),
        (lambda xp, x: xp.linalg.vector_norm(x, ord=1) ** 2, [0], [[2]]),
        (lambda xp, x: xp.linalg.vector_norm(x, ord=xp.inf) ** 2, [0], [[2]]),
        (lambda xp, x: xp.linalg.matrix_norm(x, ord=2) ** 2, [[0]], [[2]]),
        (lambda xp, x: xp.hypot(x[0], x[1]) ** 2, [0, 0], 2 * np.eye(2)),
        (lambda xp, x: xp.std(x) ** 2, [0.1] * 3, (2 * np.eye(3) - 2 / 3) / 3),
        (lambda xp, x: x[0] ** x[1], [0, 1], [[0, -np.inf], [-np.inf, 0]]),
        (lambda xp, x: xp.linalg.slogdet(x)[1], [[0]], [[-np.inf]]),
    ],
)
def test_second_derivatives_at_a_kink_are_exact_or_nan(each_lib, f, x, exact):
    assert_right_or_not_finite(hessian(each_lib, f, x), exact)


def test_second_derivatives_of_piecewise_linear_functions_are_0(each_lib):
    f = lambda xp, x: xp.sum(abs(x) + ga.relu(x) + x**2) + xp.max(x)  # noqa: E731
    assert_close(hessian(each_lib, f, [0, 0]), 2 * np.eye(2))


def test_powers_at_0():
    assert_close(hessian(NUMPY, lambda xp, x: xp.sum(x ** np.arange(4.0)), [0]), [[2]])
    assert_close(hessian(NUMPY, lambda xp, x: x[0] ** x[1], [0, 2]), [[2, 0], [0, 0]])
    assert not np.isfinite(ga.grad(lambda y: 0.0**y)(0.0))
    assert not np.isfinite(ga.grad(lambda y: np.arctan2(y, 0.0))(0.0))


@pytest.mark.parametrize("name", ["eigh", "svd"])
def test_the_small_values_of_a_graded_matrix_do_not_count_as_tied(name):
    data = np.random.default_rng(0).normal(size=(500, 5)) * [1000, 100, 1, 0.5, 0.2]
    f = ga.grad(lambda x: np.sum(getattr(np.linalg, name)(x)[-1] ** 4))
    matrix = data.T @ data / 500
    expected = f(matrix)
    assert_close(f(matrix.astype("f4")), expected, 1e-3, 1e-3 * abs(expected).max())


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("f", [through_eigh, through_svd])
def test_ties_in_a_random_basis(each_lib, f, dtype):
    rng = np.random.default_rng(0)
    for size in (3, 4, 5, 10, 30):
        basis = np.linalg.qr(rng.normal(size=(size, size)))[0]
        values = np.r_[2.0, 2.0, rng.uniform(0.5, 40, size - 2)]
        assert not np.isfinite(gradient(each_lib, f, (basis * values) @ basis.T, dtype)).any()
