"""Every rule against torch's autograd and finite differences, to second order."""

import functools

import array_api_compat.torch
import numpy as np
import pytest
import torch
from libraries import NUMPY, STRICT, TORCH, assert_close, dtype_of, host
from rule_cases import ALL

import gradarray as ga


def constants(lib, dtype):
    return lambda v: lib.array(v, dtype if np.asarray(v).dtype.kind == "f" else None)


def scalar_of(results, xp, const):
    """Weighted and curved, so that a misplaced gradient shows and second derivatives are not 0."""
    total = 0.0
    for y in results:
        weights = np.cos(np.arange(np.prod(y.shape, dtype=int)) + 1.0).reshape(tuple(y.shape))
        total = xp.sum(xp.sin(y * const(weights)) + y) + total
    return total


def loss_of(case, lib, dtype="float64"):
    const = constants(lib, dtype)
    return lambda arrays: scalar_of(case.run(arrays, const), ga.array_namespace(*arrays), const)


def directions(case):
    return [np.sin(np.arange(x.size) + 2.0).reshape(x.shape) for x in case.inputs()]


def dense(grads, case):
    return [np.zeros(s) if g is None else host(g) for g, s in zip(grads, case.shapes, strict=True)]


@functools.cache
def by_torch(index):
    """The value, the gradient, and the Hessian times `directions`."""
    case, xp, const = ALL[index], array_api_compat.torch, constants(TORCH, "float64")
    arrays = [torch.tensor(x, requires_grad=True) for x in case.inputs()]
    value = scalar_of(case.run(arrays, const, xp, case.in_torch), xp, const)

    def gradient(y):
        y = y + sum(0 * (x * x).sum() for x in arrays)
        return torch.autograd.grad(y, arrays, create_graph=True)

    if "floor_divide" in case.expression or "//" in case.expression:
        # torch has no rule for it.
        value = value.detach()
    first = gradient(value)
    along = sum((g * torch.tensor(v)).sum() for g, v in zip(first, directions(case), strict=True))
    return value, first, gradient(along)


each_case = pytest.mark.parametrize("index", range(len(ALL)), ids=list(map(str, ALL)))


@each_case
def test_first_and_second_derivatives_match_torch(each_lib, index):
    case, lib = ALL[index], each_lib
    expected_value, expected_first, expected_second = by_torch(index)
    arrays, loss = list(map(lib.array, case.inputs())), loss_of(case, lib)
    value, first = ga.value_and_grad(loss)(arrays)
    assert_close(value, expected_value, 1e-11, 1e-12)
    for actual, expected in zip(dense(first, case), expected_first, strict=True):
        assert_close(actual, expected, 1e-9, 1e-11)

    def along(arrays):
        xp = ga.array_namespace(*arrays)
        pairs = zip(ga.grad(loss)(arrays), directions(case), strict=True)
        return functools.reduce(xp.add, [xp.sum(g * lib.array(v)) for g, v in pairs])

    for actual, expected in zip(dense(ga.grad(along)(arrays), case), expected_second, strict=True):
        assert_close(actual, expected, 1e-8, 1e-9)


@each_case
def test_gradient_matches_finite_differences(index):
    case, step = ALL[index], 1e-6
    loss, pairs = loss_of(case, STRICT), list(zip(case.inputs(), directions(case), strict=True))
    up, down = (host(loss([STRICT.array(x + h * v) for x, v in pairs])) for h in (step, -step))
    grads = dense(ga.grad(loss)([STRICT.array(x) for x, _ in pairs]), case)
    slope = sum(np.sum(g * v) for g, (_, v) in zip(grads, pairs, strict=True))
    assert slope == pytest.approx((up - down) / (2 * step), rel=1e-5, abs=1e-6)


@each_case
def test_float32_stays_float32_and_gradients_are_the_callers_own(index):
    case = ALL[index]
    for lib in (NUMPY, TORCH):
        arrays = [lib.array(x, "float32") for x in case.inputs()]
        value, grads = ga.value_and_grad(loss_of(case, lib, "float32"))(arrays)
        assert {dtype_of(value)} | {dtype_of(values(g)) for g in grads} == {"float32"}
        for actual, expected in zip(grads, by_torch(index)[1], strict=True):
            assert_close(actual, expected, 2e-3, 2e-3)
        owned = [np.asarray(values(g)) for g in grads]
        for position, gradient in enumerate(owned):
            assert gradient.flags.writeable
            others = [*owned[:position], *map(np.asarray, arrays)]
            assert not any(np.shares_memory(gradient, other) for other in others)


def values(gradient):
    return gradient.values if isinstance(gradient, ga.SparseRows) else gradient
