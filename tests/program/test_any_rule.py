"""Rules that are not built in: on every backend as they stand, and as generated C."""

from dataclasses import dataclass

import cuda_on_host
import generate_kernels
import numpy as np
import pytest
from libraries import Lib, assert_close, host
from optimizer_table import every_option
from rule_formulas import FORMULAS

import gradarray as ga
from gradarray._backends import Rule
from gradarray._backends.cpu import variant_of
from gradarray._backends.cuda import dense, launcher
from gradarray._optim.adam import AdamRule
from gradarray._optim.elementwise import ElementwiseOptimizer
from gradarray._program.elementwise import NotElementwiseError
from gradarray._program.rules_to_c import header


@dataclass
class Formulas(Rule):
    """Stores each formula's value as state. It has more state and constants than any built in."""

    weights: tuple = tuple(np.linspace(0.1, 1, 12).tolist())
    maximize: bool = False
    slots = tuple(FORMULAS)

    def update(self, xp, lr, step, param, grad, state):
        names = {"xp": xp, "s": step, "p": param, "g": grad}
        return param - lr * sum(self.weights) * grad, [eval(text, names) for text in FORMULAS]


class Custom(ElementwiseOptimizer):
    _kind = "Custom"

    def __init__(self, params, rule):
        super().__init__(params, rule, 0.1, False, 0)


def assert_follows_numpy(lib, rule, count=1, sparse=False):
    """Two steps, against the rule called on NumPy arrays."""
    rng = np.random.default_rng(0)
    params = list(rng.normal(size=(count, 5, 3)))
    states = [[np.zeros((5, 3)) for _ in rule.slots] for _ in params]
    opt = Custom([lib.array(param.copy()) for param in params], rule)
    for step in (1.0, 2.0):
        grads = rng.normal(size=(count, 5, 3))
        given = list(map(lib.array, grads))
        if sparse:
            halves = [lib.array(np.concatenate([grad, grad]) / 2) for grad in grads]
            given = [ga.SparseRows([*range(5)] * 2, rows, (5, 3)) for rows in halves]
        opt.step(given)
        with np.errstate(invalid="ignore"):
            for i, grad in enumerate(grads):
                params[i], states[i] = rule.update(
                    np, 0.1, np.array(step), params[i], grad, states[i]
                )
    records = opt.state_dict()["state"].values()
    for found, param, record, state in zip(opt.params, params, records, states, strict=True):
        assert_close(found, param, 1e-12)
        for slot, expected in zip(rule.slots, state, strict=True):
            np.testing.assert_allclose(host(record[slot]), expected, 1e-12, 1e-14, err_msg=slot)


@pytest.mark.parametrize(("count", "sparse"), [(1, False), (10, False), (1, True)])
def test_every_backend_runs_a_rule_as_it_stands(lib, count, sparse):
    assert_follows_numpy(lib, Formulas(), count, sparse)


def test_a_subclass_does_not_get_its_parents_kernel(lib):
    def update(self, xp, lr, step, param, grad, state):
        return param - lr * grad, [grad + array for array in state]

    namesake = type("AdamRule", (AdamRule,), {"update": update})
    assert_follows_numpy(lib, namesake((0.9, 0.9), 1e-8, 0, False, False, False))


@pytest.mark.parametrize("lib", [Lib("numpy", "cuda")], indirect=True, ids=str)
def test_generated_code_computes_what_the_rule_does(lib, monkeypatch):
    rule, source = Formulas(), launcher.source
    committed = generate_kernels.HEADER.read_text("utf-8")
    monkeypatch.setattr(launcher, "source", lambda f: source(f).replace(committed, header([rule])))
    variant = "Formulas_0", [*rule.weights, 0]
    monkeypatch.setattr(dense, "variant_of", lambda rule: variant)
    assert_follows_numpy(lib, rule, count=20)
    # With so much state, fewer tensors fit in one launch.
    assert cuda_on_host.launches["dense_step"] == 4


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("g if s > 1 else p", "branches on an array"),
        ("g if lr else p", "branches on an array"),
        ("g if g > 0 else p", "branches on an array"),
        ("g * float(lr)", "into a Python number"),
        ("g - xp.mean(g)", "xp.mean, which is not an element-wise"),
        ("xp.logaddexp(g, p)", "logaddexp, which has no form in C"),
    ],
)
def test_what_cannot_become_c_is_refused(formula, cause):
    @dataclass
    class Unfit(Rule):
        slots = ()

        def update(self, xp, lr, step, param, grad, state):
            return eval(formula, {"xp": xp, "lr": lr, "s": step, "p": param, "g": grad}), ()

    with pytest.raises(NotElementwiseError, match=cause):
        header([Unfit()])


@pytest.mark.parametrize(("name", "value"), [("derived", 0.5), ("maximize", None)])
def test_a_setting_that_the_kernels_would_not_see_is_refused(name, value):
    rule = Formulas()
    setattr(rule, name, value)
    with pytest.raises(NotElementwiseError, match="must all be positional dataclass fields"):
        header([rule])


def test_the_header_is_fresh():
    fresh = generate_kernels.HEADER.read_text("utf-8") == generate_kernels.text()
    assert fresh, "run `python tools/generate_kernels.py`, and rebuild"


@every_option
def test_every_built_in_rule_has_a_kernel(name, settings):
    """One without would fall back to the library's own operations, and pass the other tests."""
    rule = getattr(ga, name)(np.ones(1), **settings)._rule
    assert variant_of(rule)[0].startswith(f"{type(rule).__name__}_")
