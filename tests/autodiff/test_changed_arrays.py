"""A plain array may change after use: the gradient is right, or for a large one raises."""

import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.special
import torch
from libraries import assert_close, assert_equal, host

import gradarray as ga
import gradarray.scipy

LARGE = 10_000


def refilled_rows(p):
    row, total = np.empty(2), 0.0
    for t, y in (1, 1), (2, 3), (3, 4):
        row[:] = 1, t
        total = total + (row @ p - y) ** 2
    return total


def test_a_fit_that_refills_one_row():
    assert_close(ga.minimize(refilled_rows, np.zeros(2)).x, [-1 / 3, 1.5], 1e-6)
    fit = scipy.optimize.minimize(refilled_rows, np.zeros(2), method=gradarray.scipy.lbfgs)
    assert_close(fit.x, [-1 / 3, 1.5], 1e-6)


BINARY = "multiply divide pow remainder hypot atan2 logaddexp maximum minimum copysign"
USES = {
    **{
        name: lambda xp, x, a, name=name: getattr(xp, name)(x, a) * getattr(xp, name)(a, x)
        for name in f"{BINARY} matmul vecdot".split()
    },
    "a view": lambda xp, x, a: x * a.T[:1, :],
    "solve": lambda xp, x, a: xp.linalg.solve(a, x) * xp.linalg.solve(x, a),
    "clip": lambda xp, x, a: xp.clip(x, a) ** 2,
    "tensordot": lambda xp, x, a: xp.tensordot(a, x, axes=1),
    "probabilities": lambda xp, x, a: ga.cross_entropy(x, a),
    "weights": lambda xp, x, a: ga.embedding_bag(x * 1, [[0, 1], [1, 1]], weights=a),
}


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("name", USES)
def test_every_rule_keeps_the_values_that_it_saw(each_lib, name, dtype):
    x = each_lib.array([[0.9, 0.3], [0.45, 0.7]], "float64")

    def loss(x, change):
        xp, a = ga.array_namespace(x), each_lib.array([[0.8, 0.4], [0.1, 0.95]], dtype)
        y = USES[name](xp, x, a)
        if change:
            a[...] = 5.0
        return xp.sum(y)

    def second(x, change):
        return ga.array_namespace(x).sum(ga.grad(loss)(x, change) ** 2)

    for f in (loss, second):
        assert_equal(ga.grad(f)(x, True), ga.grad(f)(x, False))


@pytest.mark.parametrize("size", [2, LARGE * 10])
def test_conditions_and_indices_of_any_size(each_lib, size):
    def loss(x):
        xp, mask = ga.array_namespace(x), each_lib.array(np.arange(size) == 0)
        rows = each_lib.array(np.zeros(min(size, 8200), int))
        total = xp.sum(xp.where(mask, x, 0.0)) + xp.sum(x[mask]) + xp.mean(xp.take(x, rows))
        mask[...], rows[...] = False, 1
        return total

    assert_close(ga.grad(loss)(each_lib.array(np.ones(size)))[:2], [3, 0], 1e-9)


def test_a_counter_that_bounds_a_slice():
    def loss(x):
        start = torch.tensor(0)
        total = x[start : start + 1].sum() + 2 * x[start]
        start += 1
        return total

    assert_equal(ga.grad(loss)(torch.ones(2)), [3, 0])


@pytest.mark.parametrize("size", [3, 1000, 8192, 8193, LARGE * 50])
def test_a_refill_is_right_up_to_the_limit_and_raises_above(each_lib, size):
    def loss(x, refill):
        xp, buffer, total = ga.array_namespace(x), each_lib.array(np.ones(size)), 0.0
        for value in refill:
            buffer[...] = value
            total = xp.mean(x * buffer) + total
        return total

    x = each_lib.array(1.0, "float64")
    assert_close(ga.grad(loss)(x, [2.0, 2.0]), 4, 1e-9)
    if size <= 8192:
        assert_close(ga.grad(loss)(x, [1.0, 2.0, 2.0, 4.0]), 9, 1e-9)
    else:
        with pytest.raises(ga.InvalidArgumentError, match="changed after it was used"):
            ga.grad(loss)(x, [1.0, 2.0])


def test_a_large_array_that_no_rule_needs_may_change():
    def loss(x):
        target = np.ones(LARGE)
        total = np.sum((x - target) ** 2) + np.sum(x + target)
        target[:] = 7
        assert target.flags.writeable
        return total

    assert ga.grad(loss)(2.0) == 3 * LARGE


def test_a_tensor_that_is_refilled_through_numpy():
    def loss(x, size):
        buffer = np.ones(size)
        total = (x * torch.from_numpy(buffer)).mean()
        buffer[:] = 5
        return total

    assert ga.grad(loss)(torch.ones((), dtype=torch.float64), 4) == 1
    with pytest.raises(ga.InvalidArgumentError, match="changed"):
        ga.grad(loss)(torch.ones((), dtype=torch.float64), LARGE)


@pytest.mark.parametrize("size", [2, LARGE])
def test_a_step_before_the_backward_pass(each_lib, size):
    w = each_lib.array(np.ones(size))
    xp, tape = ga.array_namespace(w), ga.Tape()
    loss = xp.sum(tape.watch(w) ** 2)
    _, pullback = ga.vjp(lambda w: xp.sum(w**2), w)
    assert_equal(pullback(1.0), np.full(size, 2))
    ga.SGD(w, lr=0.25).step(pullback(1.0))
    for gradient in (lambda: pullback(1.0), lambda: tape.backward(loss)["x"]):
        if size == LARGE:
            with pytest.raises(ga.InvalidArgumentError, match="parameter 'x'"):
                gradient()
        else:
            assert_equal(gradient(), [2, 2])


def test_other_workers_may_train_a_large_table_meanwhile(tmp_path):
    def loss(table, source, dense):
        total = ga.embedding(table, [1]).sum() + (table.sum() if dense else 0)
        source[:] += 1
        return total

    table = np.zeros(LARGE)
    assert host(ga.grad(loss)(table, table, False))[1] == 1
    mapped = np.memmap(tmp_path / "table", np.float64, "w+", shape=LARGE)
    assert ga.grad(loss)(mapped, mapped, True)[1] == 2


@pytest.mark.parametrize("size", [2, LARGE])
def test_a_sparse_matrix(size):
    def loss(x):
        matrix = scipy.sparse.eye_array(size, format="csr")
        total = np.sum(matrix @ x)
        matrix.data[:] = 9
        return total

    if size == LARGE:
        with pytest.raises(ga.InvalidArgumentError, match="changed after"):
            ga.grad(loss)(np.ones(size))
    else:
        assert_equal(ga.grad(loss)(np.ones(size)), [1, 1])


def test_a_custom_operation_that_reuses_its_buffers():
    result, kept, slope = np.empty((3, 2))
    square = ga.custom_vjp(np.square)
    square.defvjp(
        lambda x: (np.square(x, out=result), np.positive(x, out=kept)),
        lambda x, g: (np.multiply(2 * x, g, out=slope),),
    )
    assert_equal(ga.grad(lambda x: np.sum(square(x) * square(x + 1)))(np.ones(2)), [12, 12])


def test_a_custom_backward_pass_may_write_to_an_array_that_it_kept():
    log, logged = np.zeros(1), ga.custom_vjp(lambda x: x)
    logged.defvjp(lambda x: (x, log), lambda log, g: (log.fill(g) or g,))
    ga.grad(lambda x: 3 * logged(x))(1.0)
    assert log[0] == 3


@pytest.mark.parametrize("array", [np.ones(2), torch.ones(2)], ids=["numpy", "torch"])
def test_writing_to_a_detached_value_raises(array):
    def loss(x):
        y = ga.array_namespace(x).exp(x)
        ga.stop_gradient(y[:1])[0] = 0.0
        return y.sum()

    with pytest.raises(ga.InvalidArgumentError, match="stop_gradient"):
        ga.grad(loss)(array)


@pytest.mark.parametrize("background", [0.0, 1.0])
def test_a_refill_of_a_one_hot_array_is_noticed(each_lib, background):
    def loss(x):
        buffer, total = each_lib.array(np.zeros(2 * LARGE)), 0.0
        for place in (5, 11):
            buffer[...] = background
            buffer[place] = 2.0
            total = x @ buffer + total
        return total

    with pytest.raises(ga.InvalidArgumentError, match="changed after"):
        ga.grad(loss)(each_lib.array(np.ones(2 * LARGE)))


def test_a_broadcast_array_is_as_small_as_its_memory():
    def loss(x):
        row = np.ones(3)
        total = np.sum(np.broadcast_to(row, (LARGE, 3)) * x)
        row[:] = 5
        return total

    assert_equal(ga.grad(loss)(np.ones(3)), [LARGE] * 3)


def test_a_custom_forward_pass_that_works_in_place():
    double = ga.custom_vjp(lambda x: 2 * x)
    double.defvjp(lambda x: (np.multiply(x, 2, out=x), None), lambda _, g: (2 * g,))
    assert_close(ga.grad(lambda x: double(np.exp(x)).sum())(np.zeros(2)), [2, 2])


def test_a_detached_value_that_no_rule_kept_may_be_written():
    def loss(x):
        y = x * 2
        first, shifted = y[:1].sum(), ga.stop_gradient(y)
        shifted -= shifted.max()
        return first + (x * shifted).sum()

    assert_equal(ga.grad(loss)(np.array([1.0, 2.0])), [0, 0])


def test_a_step_of_a_mapped_parameter_before_the_backward_pass_raises(tmp_path):
    w = np.memmap(tmp_path / "w", "f8", "w+", shape=20_000)

    def gradient_after(change):
        w[:], tape = 1, ga.Tape()
        loss = np.sum(tape.watch(w) ** 2)
        change()
        return tape.backward(loss)["x"]

    with pytest.raises(ga.InvalidArgumentError, match="was changed after"):
        gradient_after(lambda: ga.SGD(w, lr=0.5).step(np.ones(w.shape)))
    assert (gradient_after(lambda: ga.SGD(np.ones(2)).step(np.ones(2))) == 2).all()
