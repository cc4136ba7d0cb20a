"""A value that does not reach the result contributes exactly 0, whatever its own slope."""

import numpy as np
import pytest
import scipy.sparse
from libraries import assert_close, host

import gradarray as ga

NAN, INF = np.nan, np.inf
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def gradient(lib, f, x):
    def loss(x):
        xp = ga.array_namespace(x)
        return xp.sum(f(xp, x, lambda v: lib.array(np.asarray(v))))

    return ga.grad(loss)(lib.array(x, "float64"))


def overwritten(xp, x, const):
    y = xp.sqrt(x)
    y[0] = 0.0
    return y


def in_a_batch(function):
    return lambda xp, x, const: function(xp, x * const([[1.0], [NAN]]))[0, ...]


CASES = {
    "where": (lambda xp, x, c: xp.where(x > 0, xp.sqrt(x), 0.0), [-1, 4], [0, 0.25]),
    "both branches": (lambda xp, x, c: xp.where(x < 0, xp.log(-x), xp.log(x)), [-1, 4], [-1, 0.25]),
    "a chain": (lambda xp, x, c: xp.where(x != 0, xp.sin(x) / x - 1 / x, 1.0)[:1], [0, 1], [0, 0]),
    "index": (lambda xp, x, c: xp.sqrt(x)[1], [0, 4], [0, 0.25]),
    "mask": (lambda xp, x, c: xp.log(x)[x > 0], [0, 4], [0, 0.25]),
    "take": (lambda xp, x, c: xp.take(1 / x, c([1, 1])), [0, 2], [0, -0.5]),
    "rows": (lambda xp, x, c: xp.sqrt(x)[c([1]), c([0])], [[0], [4]], [[0], [0.25]]),
    "embedding": (lambda xp, x, c: ga.embedding(xp.sqrt(x), [1]), [[0], [4]], [[0], [0.25]]),
    "overwritten": (overwritten, [-1, 4], [0, 0.25]),
    "maximum": (lambda xp, x, c: xp.maximum(xp.sqrt(x), 1.0), [0, 4], [0, 0.25]),
    "clip": (lambda xp, x, c: xp.clip(xp.log(x), -9.0), [0, 4], [0, 0.25]),
    "relu": (lambda xp, x, c: ga.relu(xp.log(x)), [0, 4], [0, 0.25]),
    "max": (lambda xp, x, c: xp.max(xp.sqrt(x)), [0, 4], [0, 0.25]),
    "tril": (lambda xp, x, c: xp.tril(xp.log(x)), [[1, 0], [2, 4]], [[1, 0], [0.5, 0.25]]),
    "trace": (lambda xp, x, c: xp.linalg.trace(xp.log(x)), np.eye(2), np.eye(2)),
    "moved": (
        lambda xp, x, c: xp.flip(xp.concat([xp.reshape(xp.sqrt(x), (2, 1)).T] * 2))[1, 0],
        [0, 4],
        [0, 0.25],
    ),
    "cumulative sum": (lambda xp, x, c: xp.cumulative_sum(xp.sqrt(x))[0], [4, 0], [0.25, 0]),
    "cumulative product": (lambda xp, x, c: xp.cumulative_prod(x)[1], [2, 3, INF], [3, 2, 0]),
    "broadcast": (lambda xp, x, c: (x * c([3.0, NAN, 4.0]))[::2], 1, 7),
    "missing rows": (lambda xp, x, c: xp.matmul(c([[1.0, 2], [NAN, 1]]), x)[0], [1, 1], [1, 2]),
    "missing columns": (lambda xp, x, c: (x @ c([[1.0, INF], [2, 1]]))[:, 0], [[1, 1]], [[1, 2]]),
    "a missing matrix": (
        lambda xp, x, c: xp.tanh(xp.matmul(c([[[1.0]], [[NAN]]]), x))[0, ...],
        [[0]],
        [[1]],
    ),
    "vecdot": (in_a_batch(lambda xp, y: xp.vecdot(y, y)), [1, 2], [2, 4]),
    "norm": (in_a_batch(lambda xp, y: xp.linalg.vector_norm(y, axis=1)), [3, 4], [0.6, 0.8]),
    "var": (in_a_batch(lambda xp, y: xp.var(y, axis=1)), [1, 3], [-1, 1]),
    "std": (in_a_batch(lambda xp, y: xp.std(y, axis=1)), [1, 3], [-0.5, 0.5]),
    "prod": (in_a_batch(lambda xp, y: xp.prod(y, axis=1)), [2, 3], [3, 2]),
    "logsumexp": (in_a_batch(lambda xp, y: ga.logsumexp(y, 1)), [1, 1], [0.5, 0.5]),
    "log_softmax": (in_a_batch(lambda xp, y: ga.log_softmax(y)), [1, 1], [0, 0]),
    "cross_entropy": (
        in_a_batch(lambda xp, y: ga.cross_entropy(y, [0, 0], reduction="none")),
        [1, 1],
        [-0.5, 0.5],
    ),
    "a singular matrix": (
        lambda xp, x, c: xp.linalg.slogdet(x)[1][0],
        [[[2]], [[0]]],
        [[[0.5]], [[0]]],
    ),
    "solve": (lambda xp, x, c: xp.linalg.solve(x, c([[4.0, NAN]]))[:, 0], [[2]], [[-1]]),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_left_out_contributes_zero(each_lib, name):
    f, x, expected = CASES[name]
    assert_close(gradient(each_lib, f, x), expected, 1e-12, 1e-15)


@pytest.mark.parametrize(
    "f",
    [
        lambda xp, x, c: xp.sqrt(x) ** 2,
        lambda xp, x, c: (xp.sqrt(x) ** 2)[:1],
        lambda xp, x, c: xp.where(x >= 0, xp.sqrt(x) * xp.sqrt(x), 0.0),
        lambda xp, x, c: (y := xp.sqrt(x))[1] + xp.sum(y * c([0.0, 1.0])),
        lambda xp, x, c: xp.where(x > 0, xp.sum(xp.sqrt(x)), 0.0),
    ],
)
def test_a_zero_from_arithmetic_hides_nothing(each_lib, f):
    assert not np.isfinite(host(gradient(each_lib, f, [0, 4]))[0])


@pytest.mark.parametrize(("power", "second"), [(0.5, -1 / 32), (1.5, 3 / 8)])
def test_second_derivatives(each_lib, power, second):
    def first(xp, x, const):
        return ga.grad(lambda x: xp.sum(xp.where(x > 0, x**power, 0.0)))(x)

    assert_close(gradient(each_lib, first, [-1, 0, 4]), [0, 0, second], 1e-12)


def test_nansum():
    assert ga.grad(lambda w: np.nansum(w * np.array([3, NAN, 4])))(1.0) == 7


def test_a_sparse_matrix_with_missing_rows():
    matrix = scipy.sparse.csr_array([[1.0, 0], [NAN, 1]])
    assert_close(ga.grad(lambda x: (matrix @ np.sqrt(x))[0])(np.array([4.0, 0])), [0.25, 0])


def test_pullbacks_and_the_tape():
    _, pullback = ga.vjp(lambda x: np.sqrt(x)[1:], np.array([0.0, 4.0]))
    for scale in (1.0, 2.0):
        assert_close(pullback(np.full(1, scale)), [0, 0.25 * scale])
    tape = ga.Tape()
    hidden = tape.retain(tape.watch(np.array([0.0, 2.0])) * 2, "hidden")
    assert_close(tape.backward(np.sqrt(hidden)[1])["x"], [0, 0.5])
    assert_close(tape.retained["hidden"], [0, 0.25])


def test_a_finite_gradient_takes_one_pass():
    calls, double = [], ga.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (2 * x, None), lambda _, g: (calls.append(g) or 2 * g,))
    assert_close(ga.grad(lambda x: np.sqrt(double(x))[1])(np.array([1.0, 2.0])), [0, 0.5])
    assert len(calls) == 1
