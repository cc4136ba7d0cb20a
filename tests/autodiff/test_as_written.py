"""Code as users write it gives the plain program's value, and that value's derivative."""

import numpy as np
import pytest
import scipy.special
import torch
from libraries import assert_close, host

import gradarray as ga

WITH_DTYPE = {
    "astype": lambda x, dtype: np.astype(x, dtype),
    "sum": lambda x, dtype: np.sum(x, dtype=dtype),
    "mean": lambda x, dtype: x.mean(dtype=dtype),
    "prod": lambda x, dtype: np.prod(x, dtype=dtype),
    "cumsum": lambda x, dtype: np.cumsum(x, dtype=dtype),
    "full_like": lambda x, dtype: np.full_like(x, x[0], dtype=dtype),
    "linspace": lambda x, dtype: np.linspace(x[0], x[1], 3, dtype=dtype),
}


@pytest.mark.parametrize("dtype", [np.float64, float, "f8", np.dtype("f8")], ids=repr)
@pytest.mark.parametrize("name", WITH_DTYPE)
def test_every_spelling_of_a_numpy_dtype(name, dtype):
    x, function = np.array([0.5, 2.0], "f4"), WITH_DTYPE[name]
    np.testing.assert_array_equal(
        ga.vjp(lambda x: function(x, dtype), x)[0], function(x, dtype), strict=True
    )
    ga.check_grads(lambda x: function(x, dtype), x)


def test_the_namespaces_own_dtypes(any_lib):
    def loss(x):
        xp = ga.array_namespace(x)
        whole = xp.astype(xp.astype(x, xp.int32), xp.float32)
        return xp.sum(xp.asarray(x, dtype=xp.float32) * whole, dtype=xp.float32)

    assert_close(ga.grad(loss)(any_lib.array([1.5, 2.5])), [1, 2])


EDGES_OF_TORCH = {
    "sum of no dims": ([[1.0, 2.0]], lambda x: x.sum(dim=())),
    "mean of no dims": ([1.0, 2.0], lambda x: x.mean(dim=[], keepdim=True)),
    "amax of no dims": ([1.0, 2.0], lambda x: x.amax(dim=())),
    "std of no dims": ([1.0, 2.0], lambda x: x.std(dim=())),
    "norm of no dims": ([1.0, 2.0], lambda x: x.norm(dim=())),
    "normalize over no dims": ([1.0, 2.0], lambda x: torch.nn.functional.normalize(x, dim=())),
    "0-d sum": (0.4, lambda x: x.sum(0)),
    "0-d max": (0.4, lambda x: x.max(-1).values),
    "0-d var": (0.4, lambda x: x.var(correction=0)),
    "0-d squeeze": (0.4, lambda x: x.squeeze(-1)),
    "0-d cumsum": (0.4, lambda x: x.cumsum(0)),
    "0-d softmax": (0.4, lambda x: x.softmax(0)),
}


@pytest.mark.parametrize("name", EDGES_OF_TORCH)
def test_torchs_reading_of_dim(name):
    values, function = EDGES_OF_TORCH[name]
    x = torch.tensor(values, dtype=torch.float64)
    torch.testing.assert_close(ga.vjp(function, x)[0], function(x))
    ga.check_grads(function, x)


def test_ties_along_a_dim_share_the_gradient():
    assert ga.grad(lambda x: x.max(0).values)(torch.ones(2)).tolist() == [0.5, 0.5]


@pytest.mark.parametrize("name", ["cholesky", "eigvalsh", "eigh"])
def test_a_matrix_of_which_only_one_triangle_is_filled(lib, name):
    def function(x):
        result = getattr(ga.array_namespace(x).linalg, name)(x)
        return result[1] ** 2 if name == "eigh" else result

    lower = np.array([[4.0, 0, 0], [1, 3, 0], [0.5, -1, 6]])
    ga.check_grads(function, lib.array(lower, "float64"), order=2)
    batch = lib.array(np.stack([lower, lower + np.tril(lower, -1).T]), "float64")
    y, pullback = ga.vjp(function, batch)
    lopsided, symmetric = host(pullback(y * y))
    assert_close(symmetric, symmetric.T)
    assert_close(lopsided, np.tril(symmetric) + np.tril(symmetric, -1))


def test_a_custom_operation_gets_its_default_arguments():
    @ga.custom_vjp
    def scaled(x, factor=3.0, *, verbose=False):
        return x * factor

    scaled.defvjp(lambda x, factor: (x * factor, factor), lambda factor, g: (g * factor, None))
    assert ga.grad(scaled)(1.0) == 3


def test_check_grads_takes_a_python_float_beside_any_library(lib):
    point = {"a": lib.array([1.0, 2.0], "float64"), "b": 2.0}
    ga.check_grads(lambda p: p["a"] ** 2 * p["b"] ** 2, point, order=2)


def test_numbers_and_options_of_numpys_own():
    def loss(x):
        spread, ones = np.broadcast_arrays(x, 1.0)
        return np.sum(spread * ones) * np.linalg.matrix_rank(x, tol=0.5)

    assert_close(ga.grad(loss)(np.diag([1.0, 1.0, 0.1])), np.full((3, 3), 2))


@pytest.mark.parametrize("unread", [0.0, 7.0, np.nan, np.inf])
def test_an_unread_triangle_may_hold_anything_beside_a_huge_variance(unread):
    matrix = np.array([[1e9, 0, 0], [0, 4, unread], [0, 1, 3]], "f4")
    gradient = ga.grad(lambda a: np.linalg.cholesky(a)[2, 2])(matrix)
    assert_close([gradient[2, 1], gradient[1, 2]], [-0.25 / 2.75**0.5, 0])


def test_einsum_does_not_combine_plain_operands_in_their_own_dtype():
    flags = np.ones((4, 3), bool)
    f = ga.value_and_grad(lambda x: np.einsum("bi,bj,ij->", flags, flags, np.outer(x, x)))
    value, gradient = f(np.array([1.0, 2.0, 3.0]))
    assert (value, gradient.tolist()) == (144, [48] * 3)


@pytest.mark.parametrize("module", [np, torch], ids=["numpy", "torch"])
def test_eigenvectors_from_the_upper_triangle_have_the_librarys_signs(module):
    a = np.random.default_rng(0).normal(size=(20, 4, 4))
    a = module.asarray(a + a.mT)
    vectors = ga.vjp(lambda a: module.linalg.eigh(a, UPLO="U")[1], a)[0]
    assert_close(vectors, module.linalg.eigh(a, UPLO="U")[1], 0)


def test_arguments_by_keyword():
    assert_close(ga.grad(lambda x: np.repeat(a=x, repeats=2).sum())(np.ones(2)), [2, 2])
    assert_close(ga.grad(lambda x: torch.mul(other=x, input=x).sum())(torch.ones(2)), [2, 2])


def test_a_namesake_is_not_taken_for_the_function_with_a_rule():
    x = torch.ones(2)
    with pytest.raises(ga.NotDifferentiableError, match=r"torch\.binary_cross_entropy_with"):
        ga.vjp(lambda x: torch.binary_cross_entropy_with_logits(x, x), x)
    with pytest.raises(ga.NotDifferentiableError, match=r"scipy\.special\.airy"):
        ga.vjp(scipy.special.airy, np.ones(2))
