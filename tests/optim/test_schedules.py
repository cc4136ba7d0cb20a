"""Schedules, and hyperparameters that change during a run."""

import math
import pickle

import numpy as np
import pytest
import torch
from libraries import NUMPY, Lib, assert_close, host
from snapshots import assert_same, snapshot

import gradarray as ga


def test_the_schedules_are_torchs():
    schedulers = torch.optim.lr_scheduler
    for ours, make in [
        (ga.schedules.linear(2, 0.5, 7), lambda opt: schedulers.LinearLR(opt, 1, 0.25, 7)),
        (ga.schedules.cosine(2, 9, end=0.5), lambda opt: schedulers.CosineAnnealingLR(opt, 9, 0.5)),
    ]:
        opt = torch.optim.SGD([torch.ones(1)], lr=2)
        scheduler = make(opt)
        for taken in range(10):
            assert ours(taken) == pytest.approx(scheduler.get_last_lr()[0])
            opt.step(), scheduler.step()
        assert ours(100) == 0.5


@pytest.mark.parametrize("lib", [NUMPY, Lib("torch", "torch")], indirect=True, ids=str)
def test_skipped_steps_do_not_count(lib):
    sgd = ga.SGD({"w": lib.array([0.0])}, lr=lambda taken: 10.0**taken)
    rows = ga.RowAdagrad({"t": lib.array([0.0])})
    opt = ga.combine(sgd, rows)
    for value in (1.0, math.nan, 1.0, math.inf, 1.0):
        opt.step({"w": lib.array([value])}, grad_scale=1)
    assert (host(opt.params["w"]), sgd.lr) == (-111, 1000)
    rows.lr = float
    assert rows.lr == 3
    rows.step({"t": lib.array([1.0])})
    assert_close(rows.params["t"], [-3])
    assert rows.lr == 4
    sgd.lr = 0.5
    sgd.step({"w": lib.array([2.0])})
    assert (host(opt.params["w"]), sgd.lr) == (-112, 0.5)


def test_a_bad_rate_changes_nothing():
    opt = ga.Adam(np.ones(1), lr=lambda taken: 1 - 2 * taken)
    opt.step(np.ones(1))
    before = snapshot(opt)
    with pytest.raises(ga.InvalidScalarError, match="from the schedule at step 1"):
        opt.step(np.ones(1))
    assert_same(snapshot(opt), before)


def test_checkpoints_keep_the_count(tmp_path):
    def make(lr):
        return ga.Adam({"a": np.ones(1), "b": np.ones(1)}, lr=lr)

    schedule = ga.schedules.linear(0, 10, 10)
    # No parameter's own count tells how many steps there were.
    for lr, expected in [(schedule, 5), (0.1, 3)]:
        opt, resumed = make(lr), make(schedule)
        for name in "ababa":
            opt.step({name: np.ones(1)})
        ga.save(tmp_path / "run", optimizer=opt)
        ga.load(tmp_path / "run", optimizer=resumed)
        ga.load(tmp_path / "run", optimizer=make(0.1))
        copies = resumed, pickle.loads(pickle.dumps(resumed)), resumed.to_device("cpu")
        assert [each.lr for each in copies] == [expected] * 3


def test_hyperparameters_can_be_read_and_set(lib):
    twin = torch.ones(3, dtype=torch.float64, requires_grad=True)
    opt, peer = ga.AdamW(lib.array(host(twin)), lr=0.1), torch.optim.AdamW([twin], lr=0.1)
    for name, value in {"betas": (0.5, 0.6), "weight_decay": 0.5, "eps": 0.1}.items():
        assert getattr(opt, name) == peer.defaults[name]
        setattr(opt, name, value)
        peer.param_groups[0][name] = value
        twin.grad = twin.detach() * 2
        opt.step(lib.array(host(twin.grad))), peer.step()
        assert getattr(opt, name) == value
    assert_close(opt.params, twin, 1e-12)


@pytest.mark.parametrize(
    ("make", "name", "value", "message"),
    [
        (ga.SGD, "momentum", 0.9, "needs other state"),
        (lambda p: ga.RMSprop(p, momentum=0.5), "momentum", 0, "needs other state"),
        (ga.Adagrad, "initial_accumulator_value", 1, "needs other state"),
        (ga.Adam, "betas", (0.9, 1), r"betas\[1\]"),
        (ga.Muon, "ns_steps", 0.5, "ns_steps"),
        (ga.RowAdagrad, "decay", 0, "decay"),
    ],
)
def test_a_refused_setting_is_not_kept(make, name, value, message):
    opt = make(np.ones((1, 1)))
    before = getattr(opt, name)
    with pytest.raises(ga.GradArrayError, match=message):
        setattr(opt, name, value)
    assert getattr(opt, name) == before
