"""The optimizers beyond `SETTINGS`, against their namesakes in torch.optim."""

import math

import numpy as np
import pytest
import torch
from libraries import JAX, NUMPY, STRICT, TORCH, Lib, assert_close, host
from optimizer_table import MORE_SETTINGS, WHOLE_SETTINGS, cases, torch_in_float64
from snapshots import assert_same, snapshot

import gradarray as ga
from gradarray._backends.cpu import variant_of

FEW_LIBS = [NUMPY, Lib("torch", "torch"), Lib("strict", device="device1")]
few_libs = pytest.mark.parametrize("lib", FEW_LIBS, indirect=True, ids=str)
LAST_ROWS = {name: rows[-1:] for name, rows in {**MORE_SETTINGS, **WHOLE_SETTINGS}.items()}


def assert_follows_torch(lib, name, settings, dtype, steps):
    rng = np.random.default_rng(0)
    shapes = [(9, 5), (4, 6)] if name == "Muon" else [(2, 3, 4), (33,), ()]
    starts = [rng.normal(size=shape) for shape in shapes]
    twins = [torch.tensor(start, requires_grad=True) for start in starts]
    opt = getattr(ga, name)([lib.array(start, dtype) for start in starts], **settings)
    with torch_in_float64():
        peer = getattr(torch.optim, name)(twins, **settings)
        for step in range(steps):
            opt.lr = peer.param_groups[0]["lr"] = 0.02 / (1 + step // 7)
            grads = [rng.normal(size=shape) for shape in shapes]
            twins[0].grad, *rest = map(torch.tensor, grads)
            for twin, grad in zip(twins[1:], rest, strict=True):
                twin.grad = grad if step % 5 else None
            given = [None if t.grad is None else lib.array(4 * host(t.grad), dtype) for t in twins]
            opt.step(given, grad_scale=4)
            if step == 3:
                assert opt.step([grad * math.inf for grad in given], grad_scale=4).skipped
            peer.step()
    tolerance = 2e-5 if dtype == "float32" else 1e-11
    records = opt.state_dict()["state"].values()
    for param, twin, record in zip(opt.params, twins, records, strict=True):
        # Muon iterates in bfloat16, where one rounding that goes the other way shows.
        assert_close(param, twin, tolerance, 2e-3 if name == "Muon" else tolerance)
        for slot, expected in peer.state[twin].items():
            assert_close(record[slot], expected, tolerance, tolerance)


@few_libs
@cases({**MORE_SETTINGS, **WHOLE_SETTINGS})
def test_every_option_follows_torch(lib, name, settings):
    assert_follows_torch(lib, name, settings, "float64", 25 if lib is NUMPY else 9)


@pytest.mark.parametrize("lib", [TORCH, Lib("numpy", "portable")], indirect=True, ids=str)
@cases(LAST_ROWS)
def test_float32_follows_torch(lib, name, settings):
    assert_follows_torch(lib, name, settings, "float32", 12)


@pytest.mark.parametrize("name", ["RAdam", "NAdam"])
@pytest.mark.device_backends
def test_the_backends_for_gpus_follow_torch(lib, name):
    assert_follows_torch(lib, name, MORE_SETTINGS[name][-1], "float32", 9)


@cases(MORE_SETTINGS)
def test_each_elementwise_rule_has_a_kernel(name, settings):
    rule = getattr(ga, name)(np.ones(1), **settings)._rule
    assert variant_of(rule)[0].startswith(type(rule).__name__)


@cases(MORE_SETTINGS)
def test_sparse_rows_move_as_a_dense_table_of_those_rows(name, settings):
    table, rows = np.ones((5, 3)), np.ones((2, 3))
    sparse, dense = (getattr(ga, name)(array, **settings) for array in (table, rows))
    for grad in np.random.default_rng(0).normal(size=(8, 2, 3)):
        sparse.step(ga.SparseRows([3, 1], grad, (5, 3)))
        dense.step(grad)
    assert_close(table[[3, 1]], rows, 1e-14)
    assert (table[::2] == 1).all()


@cases(LAST_ROWS)
def test_a_run_resumes_bit_for_bit(name, settings, tmp_path):
    def make(lib):
        param = lib.array(np.ones((4, 3)), "bfloat16")
        return getattr(ga, name)(param, lr=0.01, stochastic_rounding=True, **settings)

    grads = np.random.default_rng(0).normal(size=(6, 4, 3)).astype("f4")
    unbroken, resumed = make(NUMPY), make(NUMPY)
    for step, grad in enumerate(grads):
        if step == 3:
            ga.save(tmp_path / "run", params=unbroken.params, optimizer=unbroken)
            ga.load(tmp_path / "run", params=resumed.params, optimizer=resumed)
        for opt in (unbroken, resumed):
            opt.step(grad)
    assert_same(snapshot(resumed), snapshot(unbroken))


def test_immutable_arrays_are_replaced():
    opt = ga.Adafactor(JAX.array([2.0]), lr=0.25)
    opt.step(JAX.array([3.0]))
    assert_close(opt.params, [1.5])
    assert_close(opt.state_dict()["state"]["x"]["variance"], [9])


def test_radam_waits_five_steps_in_float32_too():
    opt = ga.RAdam(STRICT.array([0.0]), lr=1, betas=(0, 0.99999))
    for _ in range(5):
        opt.step(STRICT.array([2.0]))
    assert host(opt.params) == -10


@pytest.mark.parametrize("name", WHOLE_SETTINGS)
def test_whole_tensor_rules_refuse_sparse_gradients(name):
    opt = getattr(ga, name)({"a": np.ones((2, 2)), "b": np.ones((2, 2))})
    before = snapshot(opt)
    with pytest.raises(ga.InvalidArgumentError, match=f"'b' is sparse, and {name} needs dense"):
        opt.step({"a": np.ones((2, 2)), "b": ga.SparseRows([0], np.ones((1, 2)), (2, 2))})
    assert_same(snapshot(opt), before)


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("Adadelta", {"rho": 1.5}, "rho"),
        ("Adafactor", {"beta2_decay": 0.8}, "beta2_decay"),
        ("Adafactor", {"eps": 1e-3}, "eps must be 2 numbers"),
        ("Muon", {"adjust_lr_fn": "other"}, "adjust_lr_fn"),
        ("Muon", {}, r"only 2-D parameters, but 'x' has shape \(1,\)"),
        ("NAdam", {"decoupled_weight_decay": "no"}, "decoupled_weight_decay"),
        ("Rprop", {"etas": (1.2, 0.5)}, "etas"),
        ("Rprop", {"step_sizes": (1, 0.5)}, "step_sizes"),
    ],
)
def test_bad_arguments(name, settings, message):
    with pytest.raises(ga.GradArrayError, match=message):
        getattr(ga, name)(np.ones(1), **settings)
