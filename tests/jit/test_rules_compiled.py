"""Every derivative rule under `jit`, replayed on other inputs than it was recorded on."""

import numpy as np
import pytest
from libraries import NUMPY, TORCH, assert_close
from rule_cases import ALL
from test_rules import dense, loss_of

import gradarray as ga

pytestmark = pytest.mark.kernels


@pytest.mark.parametrize("lib", [NUMPY, TORCH], ids=["numpy", "torch"])
@pytest.mark.parametrize("case", ALL, ids=str)
def test_value_and_gradient_match_the_plain_ones(case, lib):
    loss = loss_of(case, lib)
    fast, rng = ga.jit(loss), np.random.default_rng(0)
    for values in case.inputs(), [rng.uniform(0.15, 0.85, shape) for shape in case.shapes]:
        arrays = list(map(lib.array, values))
        value, grads = ga.value_and_grad(fast)(arrays)
        expected_value, expected = ga.value_and_grad(loss)(arrays)
        assert_close(value, expected_value, 1e-11, 1e-12)
        assert list(map(type, grads)) == list(map(type, expected))
        for actual, wanted in zip(dense(grads, case), dense(expected, case), strict=True):
            assert_close(actual, wanted, 1e-9, 1e-11)
