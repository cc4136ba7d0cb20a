"""Each case of `science_cases` against its library's value, and differences to second order."""

import re
import sys
import warnings

import numpy as np
import pytest
from device_counts import needs_gpu
from libraries import NUMPY, TORCH, Lib, dtype_of, host
from science_cases import CASES, find

import gradarray as ga

STEP = 1e-5


def results_of(function, inputs):
    result = function(*inputs)
    return list(result) if isinstance(result, tuple | list) else [result]


def pattern(shape, phase):
    return np.cos(np.arange(np.prod(shape, dtype=int)) * 1.3 + phase).reshape(tuple(shape))


def loss_of(function, lib):
    """Weighted and curved, so that a misplaced gradient shows and second derivatives are not 0."""

    def loss(inputs):
        results = [y for y in results_of(function, inputs) if "float" in dtype_of(y)]
        return sum((y * (y / 8 + lib.array(pattern(y.shape, 1)))).sum() for y in results)

    return loss


def derivatives(case, lib):
    """The gradient, and the Hessian times a direction."""
    gradient = ga.grad(loss_of(case.function, lib))
    inputs = list(map(lib.array, case.inputs))
    first, pullback = ga.vjp(gradient, inputs)
    second = pullback([None if g is None else lib.array(pattern(g.shape, 2)) for g in first])
    return dense(first, inputs), dense(second, inputs)


def dense(grads, inputs):
    return [np.zeros(x.shape) if g is None else host(g) for g, x in zip(grads, inputs, strict=True)]


def assert_alike(actual, expected, tolerance):
    for ours, theirs in zip(map(host, actual), map(host, expected), strict=True):
        assert ours.shape == theirs.shape
        scale = 1 + np.abs(theirs).max(initial=0)
        np.testing.assert_allclose(ours, theirs, 0, tolerance * scale, equal_nan=False)


def each(cases):
    return pytest.mark.parametrize("case", cases, ids=lambda case: case.name)


def own_library(case):
    return TORCH if case.library == "torch" else NUMPY


@each(CASES)
def test_value_and_derivatives(case):
    lib = own_library(case)
    inputs = list(map(lib.array, case.inputs))
    expected = results_of(case.reference, inputs)
    values = ga.vjp(lambda inputs: results_of(case.function, inputs), inputs)[0]
    assert list(map(dtype_of, values)) == [dtype_of(lib.xp.asarray(y)) for y in expected]
    assert_alike(values, expected, 1e-11)

    def stepped(sign, only=None):
        steps = [sign * STEP * pattern(x.shape, 2) * (only in (None, i)) for i, x in numbered]
        return [lib.array(x + steps[i]) for i, x in numbered]

    numbered, (first, second) = list(enumerate(case.inputs)), derivatives(case, lib)
    # torch's Bessel functions are good to only about seven digits.
    tolerance = 1e-5 if "special.bessel" in case.name else 2e-7
    plain, gradient = loss_of(case.reference, lib), ga.grad(loss_of(case.function, lib))
    slopes = [float(plain(stepped(1, i)) - plain(stepped(-1, i))) / (2 * STEP) for i, _ in numbered]
    assert_alike([np.sum(g * pattern(g.shape, 2)) for g in first], slopes, tolerance)
    up, down = (dense(gradient(stepped(sign)), inputs) for sign in (1, -1))
    assert_alike(second, [(a - b) / (2 * STEP) for a, b in zip(up, down, strict=True)], tolerance)


@each([case for case in CASES if not case.target.startswith("scipy.stats")])
def test_float32(case):
    lib = own_library(case)
    inputs = [lib.array(x, "float32") for x in case.inputs]
    values, pullback = ga.vjp(lambda inputs: results_of(case.function, inputs), inputs)
    exact = results_of(case.reference, list(map(lib.array, case.inputs)))
    assert_alike(values, exact, 1e-4)
    grads = pullback([lib.xp.ones_like(y) if "float" in dtype_of(y) else None for y in values])
    assert all(
        dtype_of(g) == "float32" and np.isfinite(host(g)).all() for g in grads if g is not None
    )


@each([case for case in CASES if not case.target.startswith("scipy.stats")])
def test_complex_values_are_right_or_refused(case):
    lib, numbered = own_library(case), list(enumerate(case.inputs))

    def loss_of(function):
        def loss(inputs):
            results = [y for y in results_of(function, inputs) if "int" not in dtype_of(y)]
            return sum(abs(y + lib.array(pattern(y.shape, 1) + 3j)).sum() for y in results)

        return loss

    for chosen, x in numbered:
        # A Hermitian matrix has a real diagonal.
        twist = 0.2j * pattern(x.shape, 3) * (1 - np.eye(*x.shape) if x.ndim == 2 else 1)
        direction = pattern(x.shape, 2) + twist

        def stepped(step, x=x + twist, direction=direction, chosen=chosen):
            return [lib.array(x + step * direction if i == chosen else y) for i, y in numbered]

        try:
            with warnings.catch_warnings(action="ignore"):
                value, grads = ga.value_and_grad(loss_of(case.function))(stepped(0))
                down, middle, up = (loss_of(case.reference)(stepped(h)) for h in (-STEP, 0, STEP))
        except (ga.GradArrayError, TypeError, ValueError, RuntimeError, NotImplementedError):
            continue
        slope = np.sum(dense(grads, case.inputs)[chosen].conj() * direction).real
        assert_alike([value, slope], [middle, (up - down) / (2 * STEP)], 1e-6)


SCIPY = [case for case in CASES if case.target.startswith("scipy")]


def assert_as_on_numpy(case, lib, tolerance):
    values = ga.vjp(lambda x: results_of(case.function, x), list(map(lib.array, case.inputs)))[0]
    assert_alike(values, results_of(case.reference, case.inputs), tolerance)
    for ours, expected in zip(derivatives(case, lib), derivatives(case, NUMPY), strict=True):
        assert_alike(ours, expected, tolerance)


@each(SCIPY)
def test_scipy_on_torch(case):
    assert_as_on_numpy(case, TORCH, 1e-5 if case.name[-2:] in "j0 j1 y0 y1" else 1e-8)


# CuPy lacks these functions and methods, and this case of bincount has NumPy's bins.
NOT_IN_CUPY = re.compile(
    r"\.([jyik]ve?|[jk]n|erfi|dawsn|ndtri_exp|betainccinv|sqrtm|solve_banded|solve_sylvester)\b"
    r"|quantile-[67]|bincount$"
)


@needs_gpu
@each([case for case in CASES if case.library == "numpy" and not NOT_IN_CUPY.search(case.name)])
def test_on_cupy(case):
    try:
        assert_as_on_numpy(case, Lib("cupy"), 1e-8)
    except Exception as error:
        # A stand-in for the GPU lacks many of CUDA's mathematical functions, and its LU solver.
        is_lacking = type(error).__name__ == "CompileException" or "expm" in case.name
        if is_lacking and "cupy_on_cpu" in sys.modules:
            pytest.skip("needs a real GPU")
        raise


@needs_gpu
@pytest.mark.parametrize("name", ["erf", "gammaln", "digamma", "ndtr", "expit"])
def test_cupy_special_functions_take_traced_arrays(name):
    ours, theirs = (find(f"scipy.special.{name}", prefix) for prefix in ("cupyx.", ""))
    x = np.array([0.4, 1.7])
    expected = ga.grad(lambda x: theirs(x).sum())(x)
    assert_alike([ga.grad(lambda x: ours(x).sum())(Lib("cupy").array(x))], [expected], 1e-12)
