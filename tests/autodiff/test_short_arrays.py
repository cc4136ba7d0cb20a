"""The tape's own loops for short NumPy arrays cannot be told from NumPy's."""

import operator

import numpy as np
import pytest

import gradarray as ga

every_operator = pytest.mark.parametrize("op", [operator.add, operator.sub, operator.mul])


@every_operator
@pytest.mark.parametrize("dtype", ["f4", "f8", ">f8"])
@pytest.mark.parametrize("shape", [(0,), (1,), (3, 5), (512,), (513,)])
def test_results_are_numpys(op, dtype, shape):
    x, y = np.random.default_rng(0).normal(size=(2, *shape)).astype(dtype)
    for other in (0.1, -0.0, 3, y, y[::-1], y[:1], y.astype("f4"), np.float64(0.1)):
        for function in (lambda x, y=other: op(x, y), lambda x, y=other: op(y, x)):
            expected, found = function(x), ga.vjp(function, x)[0]
            assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
            assert found.tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("fault", "function"),
    [
        ("overflow", lambda x: x * 1e30),
        ("overflow", lambda x: x + 1e300),
        ("underflow", lambda x: x * 1e-30 * 1e-30),
        ("invalid", lambda x: x * np.inf - x * np.inf),
    ],
)
def test_errstate_is_obeyed(fault, function):
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=fault):
        ga.vjp(function, np.full(3, 1e10, "f4"))


@pytest.mark.parametrize("size", [7, 600])
def test_gradients_on_either_side_of_the_limit(size):
    x = np.linspace(-2, 2, size)
    found = ga.grad(lambda x: np.sum(np.tanh(0.5 * x - 1.0) * x + x))(x)
    np.testing.assert_allclose(found, np.tanh(x / 2 - 1) + x / 2 / np.cosh(x / 2 - 1) ** 2 + 1)
