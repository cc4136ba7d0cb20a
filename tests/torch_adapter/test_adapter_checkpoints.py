import copy
import io
import pickle

import pytest
import torch
from adapter_twins import CASES, Run, assert_alike, assert_same, every_case, twins

import gradarray as ga
import gradarray.torch as gat

with_row_adagrad = pytest.mark.parametrize(("name", "options"), [*CASES, ("RowAdagrad", {})])


def transfer(source, target):
    file = io.BytesIO()
    torch.save([source.model.state_dict(), source.opt.state_dict()], file)
    file.seek(0)
    model, optimizer = torch.load(file, weights_only=True)
    target.model.load_state_dict(model)
    target.opt.load_state_dict(optimizer)


@every_case
def test_a_run_moves_to_torch_and_back(name, options):
    first, unbroken = twins(name, options)
    last, middle = twins(name, {})
    unbroken.train(range(9))
    first.train(range(3))
    transfer(first, middle)
    middle.train(range(3, 6))
    transfer(middle, last)
    last.train(range(6, 9))
    assert_alike(last, unbroken)


@with_row_adagrad
@pytest.mark.parametrize("stochastic", [False, True])
def test_a_bfloat16_run_resumes_bit_for_bit(name, options, stochastic):
    options = {**options, "stochastic_rounding": stochastic, "seed": 3}
    first, resumed = (Run(getattr(gat, name), options, torch.bfloat16) for _ in range(2))
    first.train(range(3))
    transfer(first, resumed)
    for run in (first, resumed):
        run.train(range(3, 6))
    assert_same(resumed.snapshot(), first.snapshot())


@every_case
def test_torchs_16_bit_state_becomes_float32(name, options):
    ours, theirs = twins(name, options, torch.bfloat16)
    theirs.train(range(2))
    transfer(theirs, ours)
    state = theirs.opt.state_dict()["state"]
    widened = {i: {key: value.float() for key, value in state[i].items()} for i in state}
    assert_same(ours.opt.state_dict()["state"], widened)


@with_row_adagrad
@pytest.mark.parametrize("clone", [copy.deepcopy, lambda run: pickle.loads(pickle.dumps(run))])
def test_pickling(name, options, clone):
    run = Run(getattr(gat, name), {**options, "max_norm": 0.5})
    run.train(range(2))
    other = clone(run)
    for each in (run, other):
        each.train(range(2, 4))
    assert_same(other.snapshot(), run.snapshot())
    assert b"gradarray.torch._" not in pickle.dumps(run.opt)


def test_loaded_state_is_a_copy():
    ours, theirs = twins("Adam", {})
    theirs.train([0])
    before = theirs.snapshot()
    ours.opt.load_state_dict(theirs.opt.state_dict())
    ours.train([1])
    assert_same(theirs.snapshot(), before)


def test_a_checkpoint_from_early_torch():
    ours, theirs = twins("AdamW", {})
    ours.train([0]), theirs.train([0])
    saved = copy.deepcopy(theirs.opt.state_dict())
    for record in saved["state"].values():
        record["step"] = 1
    for group in saved["param_groups"]:
        del group["maximize"], group["decoupled_weight_decay"]
        group["capturable"] = True
    ours.opt.load_state_dict(saved)
    ours.train([1]), theirs.train([1])
    assert_alike(ours, theirs)


def test_torchs_sparse_momentum_loads():
    table = torch.nn.Embedding(4, 1, sparse=True)
    ours, theirs = (module.SGD(table.parameters(), momentum=0.5) for module in (gat, torch.optim))
    table(torch.tensor([2, 2])).sum().backward()
    theirs.step()
    ours.load_state_dict(theirs.state_dict())
    ours.step()
    assert ours.state[table.weight]["momentum_buffer"].flatten().tolist() == [0, 0, 3, 0]


def test_load_hooks_see_and_may_change_the_state():
    run, seen = Run(gat.Adam, {}), []
    run.train([0])

    def advance(_, saved):
        return {**saved, "state": {i: {**r, "step": 7} for i, r in saved["state"].items()}}

    run.opt.register_load_state_dict_pre_hook(advance)
    run.opt.register_load_state_dict_post_hook(
        lambda opt: seen.append(opt.state[run.params[0]]["step"].item())
    )
    for _ in range(2):
        run.opt.load_state_dict(run.opt.state_dict())
    assert seen == [7, 7]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda s: s["state"][3].update(exp_avg=torch.ones(1)), r"exp_avg of 'group 1, param"),
        (lambda s: s["state"][3].pop("exp_avg_sq"), "lacks 'exp_avg_sq'"),
        (lambda s: s["state"][3].update(step=-1), "step of"),
        (lambda s: s["state"].update({3: 1}), "must be a mapping"),
        (lambda s: s["param_groups"].pop(), r"\[2\] parameters"),
        (lambda s: s["param_groups"][1].update(betas=(2, 2)), "betas"),
        (lambda s: s["param_groups"][1].update(lr="high"), "lr"),
        (lambda s: s.update(Run(torch.optim.SGD, {}).opt.state_dict()), "not from Adam"),
        (lambda s: s.clear(), "param_groups"),
    ],
)
def test_a_misfit_checkpoint_changes_nothing(damage, message):
    run = Run(gat.Adam, {})
    run.train([0])
    saved = copy.deepcopy(run.opt.state_dict())
    saved["param_groups"][0]["lr"] = 5.0
    damage(saved)
    run.train([1])
    before = run.snapshot()
    with pytest.raises(ga.CheckpointError, match=message):
        run.opt.load_state_dict(saved)
    assert_same(run.snapshot(), before)
    assert run.opt.param_groups[0]["lr"] == 1e-3
