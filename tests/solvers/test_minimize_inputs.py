import numpy as np
import pytest
from libraries import assert_close

import gradarray as ga


@pytest.mark.parametrize("x0", [np.ones(2), {"w": np.ones(2)}], ids=["bare", "tree"])
@pytest.mark.parametrize(
    ("fun", "jac", "match"),
    [
        (lambda x: 1.0, lambda x: None, "jac returned no gradient"),
        (lambda x: (1.0, None), True, "fun returned no gradient"),
        (lambda x: (1.0, {}), True, "fun returned no gradient"),
        (lambda x: np.ones(2).sum(), None, "not computed from"),
    ],
)
def test_no_gradient_at_all_is_refused(x0, fun, jac, match):
    with pytest.raises(ga.GradArrayError, match=match):
        ga.minimize(fun, x0, jac=jac)


def test_zero_and_partly_absent_gradients_are_taken():
    assert ga.minimize(lambda x: (1.0, 0 * x), [1.0], jac=True).success
    result = ga.minimize(lambda p: (p["a"] - 2) ** 2, {"a": 0.0, "unused": 5.0})
    assert result.x == pytest.approx({"a": 2, "unused": 5})
    walled = ga.minimize(lambda x: (x[0] - 0.25) ** 2 if x[0] < 0.5 else 1e9, [0.0])
    assert walled.x == pytest.approx([0.25])


def test_one_variable_in_either_shape(lib):
    def square(x):
        return (x - 2) ** 2

    for jac in (None, lambda x: 2 * (x[0] - 2), lambda x: lib.xp.reshape(2 * (x - 2), ())):
        assert_close(ga.minimize(square, lib.array([0.0]), jac=jac).x, np.array([2.0]))


@pytest.mark.parametrize(
    ("upper", "expected"),
    [([1, None], [[1, 9], [1, 9]]), ([[1, 2], [None, 4]], [[1, 2], [9, 4]])],
)
def test_lists_as_bounds(upper, expected):
    def bowl(x):
        return np.sum((x - 9) ** 2)

    x0, expected = np.zeros((2, 2)), np.array(expected, float)
    assert_close(ga.minimize(bowl, x0, upper=upper).x, expected)
    nested = ga.minimize(lambda p: bowl(p["a"][0]), {"a": [x0]}, upper={"a": [upper]})
    assert_close(nested.x["a"][0], expected)
