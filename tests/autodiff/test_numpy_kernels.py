"""The kernels that stand in for NumPy's functions cannot be told from them."""

import gc
import operator
import weakref

import numpy as np
import pytest
import scipy.special
from libraries import assert_close, numpy_dtype

import gradarray as ga

pytestmark = pytest.mark.kernels


def assert_same(function, x):
    expected, found = function(x), ga.vjp(function, x)[0]
    assert (type(found), found.dtype, found.shape) == (
        type(expected),
        expected.dtype,
        expected.shape,
    )
    assert found.tobytes() == expected.tobytes()


def laid_out(rng, shape, dtype):
    """An array of this shape: contiguous, with gaps, broadcast, reversed or transposed."""
    choice = rng.integers(8)
    if choice == 0:
        return rng.normal(size=shape[::-1]).astype(dtype).T
    if choice == 1 and shape:
        return np.broadcast_to(rng.normal(size=(*shape[:-1], 1)).astype(dtype), shape)
    x = rng.normal(size=[size + (choice < 4) for size in shape]).astype(dtype)
    x = x[(*map(slice, shape), ...)]
    return x[::-1] if choice == 2 and shape else x


@pytest.mark.parametrize("seed", range(60))
def test_broadcast_arithmetic(seed):
    rng, dtype = np.random.default_rng(seed), ["f4", "f8"][seed % 2]
    shape = [int(rng.choice([700, 9001])), *rng.choice([1, 2, 3, 8], rng.integers(1, 3))]
    shape = rng.permutation(shape) if seed % 3 == 0 else shape
    x, y = (
        laid_out(rng, [n if rng.random() < 0.7 else 1 for n in shape[rng.integers(2) :]], dtype)
        for _ in range(2)
    )
    for op in (operator.add, operator.sub, operator.mul, operator.truediv):
        for other in (y, 0.3, 2):
            assert_same(lambda x, op=op, other=other: op(x, other), x)
            assert_same(lambda x, op=op, other=other: op(other, x), x)
    large = np.broadcast_to(x, np.broadcast_shapes(x.shape, y.shape)).copy()
    strides = []
    ga.vjp(lambda x: strides.append((x * y).strides) or x, large)
    assert np.array_equal(
        *(np.extract(np.array(large.shape) > 1, s) for s in (strides[0], (large * y).strides))
    )


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize("shape", [(5,), (3000, 8, 4), (7, 129), (40, 1, 27), (2, 130, 3), (9, 1)])
def test_sums_and_means(dtype, shape):
    x = np.random.default_rng(0).normal(size=shape).astype(dtype)
    for axis in [None, *range(x.ndim), *([(0, 1), (-1, -2), (0, -1)] if x.ndim > 1 else [])]:
        for keepdims in (False, True):
            for function in (np.sum, np.mean):
                options = {"axis": axis, "keepdims": keepdims}
                assert_same(lambda x, f=function, options=options: f(x, **options), x)
        assert_same(lambda x, axis=axis: np.sum(abs(x) * -0.0, axis), x)


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_logsumexp_over_short_axes(axis):
    x = 500 * np.random.default_rng(0).normal(size=(90, 8, 4))
    x[0], x[1, 2, 1], x[2, 0, 0], x[3, 7, 3] = -np.inf, np.nan, np.nan, np.inf
    assert_close(ga.logsumexp(x, axis), scipy.special.logsumexp(x, axis), 1e-14, 1e-14)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_16_bit_value_is_converted_and_rounded(dtype):
    dtype = numpy_dtype(dtype)
    halves = np.arange(2**16 - 3, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        halves = halves[np.isfinite(halves)]
        assert_same(lambda x: x.astype(np.dtype("f4")), halves)
        wide = halves.astype("f4")
        ties = wide[1:] / 2 + wide[:-1] / 2
        for x in (ties, np.nextafter(ties, 0), wide * 3):
            assert_same(lambda x: x.astype(dtype), x)


@pytest.mark.parametrize(
    ("fault", "function"),
    [
        ("overflow", lambda x: x * np.full(3, 1e30, "f4")),
        ("overflow", lambda x: np.sum(x * 3e28, axis=1)),
        ("overflow", lambda x: x.astype(np.dtype("f2"))),
        ("underflow", lambda x: x * np.full(3, 1e-30, "f4") * np.full(3, 1e-30, "f4")),
        ("divide", lambda x: x / np.zeros(3, "f4")),
        ("divide", lambda x: x[0] / 0),
        ("invalid", lambda x: x * np.inf - np.full(3, np.inf, "f4")),
    ],
)
def test_errstate_is_obeyed(fault, function):
    with np.errstate(all="raise"), pytest.raises(FloatingPointError, match=fault):
        ga.vjp(function, np.full((50_000, 3), 1e10, "f4"))


@pytest.mark.parametrize(("dtype", "rtol"), [("f4", 5e-7), ("f8", 1e-15)])
def test_sigmoid_and_softplus(dtype, rtol):
    x = np.array([*np.linspace(-80, 80, 40_001), -np.inf, np.inf, np.nan], dtype)
    assert_close(ga.sigmoid(x), scipy.special.expit(x.astype("f8")), rtol)
    assert_close(ga.softplus(x), -scipy.special.log_expit(-x.astype("f8")), rtol)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_elements_and_stacks_to_second_order(dtype):
    def function(x):
        rows = np.stack([np.stack([x[0, 1] * x[-1, -1], x[0, 1]]), x[1] * x[1][0]])
        return np.sum(np.sin(rows)) + np.sum(x) * x[0, 0]

    x = np.array([[0.3, 0.7], [1.1, -0.4]], dtype)
    assert_same(function, x)
    ga.check_grads(function, x.astype("f8"), order=2)
    assert_close(ga.grad(function)(x), ga.grad(function)(x.astype("f8")), 1e-5)
    with pytest.raises(IndexError, match="out of bounds"):
        ga.grad(lambda x: x[2, 0])(x)


def test_a_cycle_through_a_custom_backward_pass_is_collected():
    class Layer:
        def backward(self, _, g):
            return (g,)

    layer, function = Layer(), ga.custom_vjp(np.copy)
    function.defvjp(lambda x: (x, None), layer.backward)
    layer.pullback = ga.vjp(lambda x, f=function: np.tanh(f(x * 2) * 3), np.ones(2))[1]
    alive = weakref.ref(layer)
    del layer, function
    gc.collect()
    assert alive() is None
