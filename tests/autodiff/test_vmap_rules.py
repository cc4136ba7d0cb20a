"""Every derivative rule under vmap, against a Python loop over the examples."""

import complex_cases
import numpy as np
import pytest
import rule_cases
import science_cases
import torch
from libraries import NUMPY, TORCH, assert_close, dtype_of, host
from scipy import special

import gradarray as ga

COUNT = 2


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def dense(gradient):
    return host(gradient.to_dense() if isinstance(gradient, ga.SparseRows) else gradient)


def assert_stacked(actual, examples):
    for ours, *theirs in zip(actual, *examples, strict=True):
        if ours is None:
            assert theirs[0] is None
        else:
            assert_close(ours, np.stack(list(map(dense, theirs))), 1e-8, 1e-9)


def loss_of(function):
    def loss(arrays):
        inexact = [y for y in as_list(function(*arrays)) if dtype_of(y)[0] in "fc"]
        xp = ga.array_namespace(*inexact)
        parts = [xp.sum(xp.sin(xp.real(y * y) / 8 + xp.real(y))) for y in inexact]
        return xp.sum(xp.stack([xp.astype(part, xp.float64) for part in parts]))

    return loss


def check(function, inputs, lib, varying):
    """Values, gradients of each example and of their sum, and a batch of pullbacks."""
    loss, axes = loss_of(function), tuple(0 if k in varying else None for k in range(len(inputs)))
    scales = 1 - np.arange(COUNT) / 64
    examples = [
        [x * scale if k in varying else x for k, x in enumerate(inputs)] for scale in scales
    ]
    given = [
        np.stack(xs) if k in varying else xs[0] for k, xs in enumerate(zip(*examples, strict=True))
    ]
    given, examples = list(map(lib.array, given)), [list(map(lib.array, xs)) for xs in examples]

    values = ga.vmap(lambda *xs: as_list(function(*xs)), axes)(*given)
    expected = [as_list(function(*xs)) for xs in examples]
    assert_stacked(values, expected)
    assert list(map(dtype_of, values)) == [dtype_of(lib.xp.asarray(y)) for y in expected[0]]

    each = [ga.grad(loss)(xs) for xs in examples]
    assert_stacked(ga.vmap(lambda *xs: ga.grad(loss)(list(xs)), axes)(*given), each)

    mapped = ga.vmap(lambda *xs: loss(xs), axes)
    totals = ga.grad(lambda xs: ga.array_namespace(*xs).sum(mapped(*xs)))(given)
    for k, (total, *parts) in enumerate(zip(totals, *each, strict=True)):
        if total is not None or parts[0] is not None:
            stacked = np.stack(list(map(dense, parts)))
            assert_close(dense(total), stacked if k in varying else stacked.sum(0), 1e-8, 1e-9)

    pullback = ga.vjp(loss, examples[0])[1]
    scaled = [[None if g is None else dense(g) * s for g in each[0]] for s in scales]
    assert_stacked(ga.vmap(pullback)(lib.array(scales)), scaled)


def choice(count, seed):
    """All of the inputs or one of them, in turn."""
    return range(count) if count == 1 or seed % (count + 1) == count else [seed % (count + 1)]


def sampled(cases, every):
    """The cases by name. All but one in `every` are slow tests."""
    return pytest.mark.parametrize(
        "case",
        [
            pytest.param(case, id=name, marks=[pytest.mark.slow] if place % every else [])
            for place, (name, case) in enumerate(cases.items())
        ],
    )


@sampled({str(case): case for case in rule_cases.ALL if "x[x >" not in case.expression}, 7)
def test_the_standard(each_lib, case):
    lib = each_lib

    def const(values):
        return lib.array(values, "float64" if np.asarray(values).dtype.kind == "f" else None)

    varying = choice(len(case.shapes), len(str(case)) + len(lib.name))
    check(lambda *arrays: case.run(arrays, const), case.inputs(), lib, varying)


@sampled({case.name: case for case in science_cases.CASES}, 5)
def test_scientific_functions(case):
    lib = TORCH if case.library == "torch" else NUMPY
    check(case.function, case.inputs, lib, choice(len(case.inputs), len(case.name)))


@sampled({str(case): case for case in rule_cases.ALL if "x[x >" not in case.expression}, 29)
def test_compiled(case):
    """The recording is made on other values than it is run on."""
    lib = TORCH if len(str(case)) % 3 == 0 else NUMPY

    def const(values):
        return lib.array(values, "float64" if np.asarray(values).dtype.kind == "f" else None)

    mapped = ga.vmap(ga.value_and_grad(loss_of(lambda *arrays: case.run(arrays, const))))
    fast = ga.jit(mapped)
    for scale in (1, 0.9):
        arrays = [lib.array(np.stack([x * scale, x * scale**2 * 0.95])) for x in case.inputs()]
        (value, grads), (wanted, expected) = fast(arrays), mapped(arrays)
        for ours, theirs in zip([value, *grads], [wanted, *expected], strict=True):
            if theirs is not None:
                assert_close(ours, theirs, 1e-8, 1e-9)


COMPLEX = {
    f"{label} {name}": (case, lib, namespace)
    for label, table, lib, namespace in [
        ("standard", complex_cases.STANDARD | complex_cases.PHASED, NUMPY, None),
        ("numpy", complex_cases.IN_NUMPY, NUMPY, np),
        ("torch", complex_cases.IN_TORCH, TORCH, torch),
    ]
    for name, case in table.items()
}


@sampled(COMPLEX, 5)
def test_complex_values(case):
    case, lib, namespace = case

    def function(*operands):
        return case.function(namespace or ga.array_namespace(*operands), *operands)

    check(function, case.operands, lib, choice(len(case.operands), case.operands[0].size))


@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: np.interp(x, [0.0, 1.0, 2.0], y),
        lambda x, y: ga.grad(lambda y: np.sum(special.xlogy(x, y)))(y),
        lambda x, y: ga.grad(lambda y: np.sum(special.xlog1py(x, y)))(y),
        lambda x, y: ga.grad(lambda x: np.sum(x**y))(x),
        lambda x, y: ga.grad(lambda y: np.sum(x**y))(y),
    ],
)
@pytest.mark.parametrize("varying", [[0], [1]])
def test_singular_points_that_only_the_other_operand_varies(function, varying):
    check(function, [np.array([0.3, 0.7, 1.6]), np.array([0.5, 1.2, 1.9])], NUMPY, varying)


@pytest.mark.parametrize("lib", [NUMPY, TORCH])
@pytest.mark.parametrize("shape", [(), (3,)])
def test_a_shared_operand_under_a_condition_that_varies(lib, shape):
    signs, xp = lib.array([[1, -1, 1], [1, 1, -1], [1, -1, -1]], "float32"), lib.xp

    def loss(w):
        chosen = ga.vmap(lambda row: ga.array_namespace(w).where(row > 0, w, 1.0))(signs)
        assert chosen.dtype == xp.float32
        return chosen.sum()

    found = ga.grad(loss)(lib.array(np.ones(shape), "float32"))
    assert host(found).tolist() == ([3, 1, 1] if shape else 5)
