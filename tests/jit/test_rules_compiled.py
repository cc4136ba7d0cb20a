"""Every derivative rule under `jit`, replayed on other inputs than it was recorded on."""

import complex_cases
import numpy as np
import pytest
import science_cases
import test_spellings
import torch
from libraries import NUMPY, TORCH, assert_close, dtype_of, host
from rule_cases import ALL
from test_rules import constants

import gradarray as ga

LIBS = pytest.mark.parametrize("library", [NUMPY, TORCH], ids=["numpy", "torch"])


def check(function, library, *input_sets):
    """`function` takes a list of arrays, and gives an array or several."""

    def results(arrays):
        found = function(arrays)
        return list(found) if isinstance(found, tuple | list) else [found]

    def loss(arrays):
        found = results(arrays)
        floats = [y for y in found if dtype_of(ga.stop_gradient(y))[0] in "fc"]
        # Weighted and curved, so that a misplaced gradient shows.
        weights = [
            library.array(np.cos(np.arange(np.prod(y.shape))).reshape(y.shape)) for y in floats
        ]
        return sum((abs(y + 3 + w) ** 2).sum() for y, w in zip(floats, weights, strict=True)), found

    fast = ga.jit(loss)
    for values in input_sets:
        arrays = list(map(library.array, values))
        (grads, found), (wanted, expected) = (
            ga.grad(f, has_aux=True)(arrays) for f in (fast, loss)
        )
        for actual, reference in zip([*found, *grads], [*expected, *wanted], strict=True):
            assert type(actual) is type(reference)
            if reference is not None:
                assert_close(actual, reference, 1e-9, 1e-11 * (1 + np.abs(host(reference)).sum()))


def and_nearby(inputs):
    return inputs, [x * 1.001 if np.asarray(x).dtype.kind in "fc" else x for x in inputs]


@LIBS
@pytest.mark.parametrize("case", ALL, ids=str)
def test_the_standard(case, library):
    rng, const = np.random.default_rng(0), constants(library, "float64")
    others = [rng.uniform(0.15, 0.85, shape) for shape in case.shapes]
    check(lambda arrays: case.run(arrays, const), library, case.inputs(), others)


@pytest.mark.parametrize("case", science_cases.CASES, ids=lambda case: case.name)
def test_numpy_scipy_and_torch(case):
    library = TORCH if case.library == "torch" else NUMPY
    check(lambda arrays: case.function(*arrays), library, *and_nearby(case.inputs))


COMPLEX = [
    pytest.param(case, library, xp, id=f"{name}-{library.name}")
    for cases, library, xp in [
        (complex_cases.STANDARD, NUMPY, None),
        (complex_cases.IN_NUMPY, NUMPY, np),
        (complex_cases.IN_TORCH, TORCH, torch),
    ]
    for name, case in cases.items()
]


@pytest.mark.parametrize(("case", "library", "xp"), COMPLEX)
def test_complex_values(case, library, xp):
    def function(arrays):
        return case.function(xp or ga.array_namespace(*arrays), *arrays)

    check(function, library, *and_nearby(case.operands))


SPELLINGS = [
    (library, program)
    for library, own in [(NUMPY, test_spellings.IN_NUMPY), (TORCH, test_spellings.IN_TORCH)]
    for program in test_spellings.lines(test_spellings.BOTH) + test_spellings.lines(own)
]


@pytest.mark.parametrize(("library", "program"), SPELLINGS, ids=str)
def test_the_libraries_own_spellings(library, program):
    def function(arrays):
        return test_spellings.run(program, *arrays)

    check(function, library, *and_nearby([test_spellings.X]))
    # Without a tape, the calls reach the stand-ins as they were written.
    fast = ga.jit(function)
    for values in and_nearby([test_spellings.X]):
        arrays = list(map(library.array, values))
        for actual, expected in zip(fast(arrays), function(arrays), strict=True):
            assert_close(actual, expected, 1e-11, 1e-13)
