"""The compiled float32 paths of softmax, cross-entropy and relu, against torch in float64."""

import math
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from libraries import assert_close, assert_equal, host

import gradarray as ga
from gradarray._backends.cpu import activations


def scores(width, spread=8):
    return (np.random.default_rng(width).normal(size=(70, width)) * spread).astype("f4")


def test_the_exponential_is_right_over_its_whole_range():
    x = np.linspace(-87, 0, 200_001, dtype="f4")[None]
    weights = ga.softmax(x).astype("f8")
    assert_close(weights[:, 30_000:] / weights[0, -1], np.exp(x.astype("f8"))[:, 30_000:], 3e-7)


@pytest.mark.parametrize("width", [1, 7, 16, 1001])
@pytest.mark.parametrize("reduction", ["mean", "sum"])
@pytest.mark.parametrize("shift", [0, -500])
def test_cross_entropy(lib, width, reduction, shift):
    x, labels = scores(width) + shift, np.arange(70) % width
    twin = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = 3 * torch.nn.functional.cross_entropy(
        twin, torch.tensor(labels), reduction=reduction
    )
    expected.backward()
    value, grad = ga.value_and_grad(
        lambda x: 3 * ga.cross_entropy(x, lib.array(labels), reduction=reduction)
    )(lib.array(x))
    assert value.dtype == grad.dtype == lib.xp.float32
    assert_close(value, expected, 2e-6)
    assert_close(grad, twin.grad, 2e-6, 1e-6)


def test_cross_entropy_pulls_back_twice_and_has_second_derivatives(lib):
    x, labels = lib.array(scores(3, 1)), lib.array(np.arange(70) % 3)

    def loss(x):
        return ga.cross_entropy(x, labels, reduction="sum")

    _, pullback = ga.vjp(loss, x)
    assert_close(pullback(2.0), 2 * host(pullback(1.0)))
    first = host(ga.softmax(x))[:, 0]
    curvature = ga.grad(lambda x: ga.array_namespace(x).sum(ga.grad(loss)(x)[:, 0]))(x)
    assert_close(host(curvature)[:, 0], first * (1 - first), 1e-4)


@pytest.mark.parametrize("label", [-1, 3])
def test_a_label_out_of_range_raises(lib, label):
    with pytest.raises(ga.RowIndexError):
        ga.grad(ga.cross_entropy)(lib.array(scores(3)), lib.array([0] * 69 + [label]))


def test_rows_that_are_not_finite(lib):
    inf, nan = math.inf, math.nan
    rows = [[-inf, -inf], [-inf, 2], [inf, 2], [nan, 2], [-nan, 2], [3e38, -3e38], [-1e30, -1e30]]
    expected = [-inf, 2, inf, nan, nan, 3e38, -1e30]
    assert_close(ga.logsumexp(lib.array(rows), axis=1), expected)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_relu_keeps_nan_and_blocks_infinite_gradients(lib, dtype):
    x = lib.array([-1, 0, 2, math.nan, -math.inf] * 9, dtype)
    y, pullback = ga.vjp(ga.relu, x)
    assert_equal(y, [0, 0, 2, math.nan, 0] * 9)
    gradient = pullback(lib.array([math.inf, math.nan, 3, 4, 5] * 9, dtype))
    assert_equal(gradient, [0, 0, 3, 4, 0] * 9)


@pytest.mark.parametrize(("backend", "compiled"), [("auto", True), ("portable", False)])
@pytest.mark.parametrize(
    "f", [ga.relu, ga.softmax, lambda x: ga.cross_entropy(x, np.zeros(70, int))]
)
def test_the_portable_backend_runs_no_kernel(monkeypatch, backend, compiled, f):
    spy = Mock()
    for name in ("relu", "softmax"):
        setattr(spy, name, Mock(wraps=getattr(activations, name)))
        monkeypatch.setattr(activations, name, getattr(spy, name))
    ga.set_backend(backend)
    try:
        ga.grad(lambda x: f(x).sum())(scores(4))
    finally:
        ga.set_backend("auto")
    assert bool(spy.mock_calls) == compiled
