"""The rest of torch.optim's classes, small state, master weights, and the memory of a load."""

import copy
import inspect
import io
import itertools
import weakref

import optimizer_table
import pytest
import torch
from adapter_twins import assert_same
from optimizer_table import MORE_SETTINGS, WHOLE_SETTINGS, cases

import gradarray as ga
import gradarray.torch as gat

TABLE = {
    **MORE_SETTINGS,
    **WHOLE_SETTINGS,
    "SparseAdam": [{}, {"betas": (0.5, 0.8), "eps": 0.1, "maximize": True}],
}


def make(kind, dtype=torch.float32, **options):
    values = torch.randn(2, 6, 9, generator=torch.Generator().manual_seed(0)).to(dtype)
    params = [torch.nn.Parameter(values[0].clone()), torch.nn.Parameter(values[1].clone().T)]
    return kind([{"params": params[:1]}, {"params": params[1:], "lr": 0.02}], **options)


def params_of(opt):
    return [param for group in opt.param_groups for param in group["params"]]


def train(opt, steps):
    for step in steps:
        generator = torch.Generator().manual_seed(step)
        for param in params_of(opt):
            param.grad = torch.randn(param.shape, generator=generator).to(param.dtype)
            if type(opt).__name__ == "SparseAdam":
                param.grad[step % 4 * 2 :] = 0  # which at times leaves no rows
                param.grad = param.grad.to_sparse(1)
        opt.step()
    return opt


def moved(source, target):
    file = io.BytesIO()
    torch.save(source.state_dict(), file)
    file.seek(0)
    target.load_state_dict(torch.load(file, weights_only=True))
    for param, values in zip(params_of(target), params_of(source), strict=True):
        param.data.copy_(values)
    return target


@pytest.mark.parametrize("name", TABLE)
def test_signatures_and_groups_are_torchs(name):
    kinds = getattr(gat, name), getattr(torch.optim, name)
    ours, theirs = (
        [(p.name, p.kind, p.default) for p in inspect.signature(kind).parameters.values()]
        for kind in kinds
    )
    assert ours[: len(theirs)] == theirs
    assert make(kinds[0]).state_dict() == make(kinds[1]).state_dict()


@cases(TABLE)
def test_a_run_follows_torch_and_moves_there_and_back(name, settings):
    ours, theirs = getattr(gat, name), getattr(torch.optim, name)
    unbroken = train(make(theirs, **settings), range(15))
    run = train(make(ours, **settings), range(5))
    run = train(moved(run, make(theirs)), range(5, 10))
    run = train(moved(run, make(ours)), range(10, 15))
    atol = 2e-3 if name == "Muon" else 1e-5
    torch.testing.assert_close(params_of(run), params_of(unbroken), rtol=1e-5, atol=atol)
    torch.testing.assert_close(run.state_dict()["state"], unbroken.state_dict()["state"])


def test_lion_follows_the_paper():
    ours = train(make(gat.Lion, lr=0.02, weight_decay=0.1), range(9))
    theirs = make(
        lambda groups: optimizer_table.Lion(params_of(gat.SGD(groups)), 0.02, weight_decay=0.1)
    )
    torch.testing.assert_close(params_of(ours), params_of(train(theirs, range(9))))


def test_no_relative_of_adam_takes_anothers_checkpoint():
    names = ["Adam", "Adamax", "Lion", "NAdam", "RAdam", "SparseAdam"]
    runs = {name: train(make(getattr(torch.optim, name, gat.Lion)), [1]) for name in names}
    for saved, loading in itertools.permutations(names, 2):
        with pytest.raises(ga.CheckpointError, match=f"not from {loading}|lacks 'exp_inf'"):
            make(getattr(gat, loading)).load_state_dict(runs[saved].state_dict())


def test_refusals():
    with pytest.raises(ga.InvalidArgumentError, match="only 2-D"):
        gat.Muon([torch.ones(3)])
    for kind, message in [(gat.SparseAdam, "is dense"), (gat.Adafactor, "is sparse")]:
        opt = make(kind)
        param = params_of(opt)[0]
        param.grad = param.detach().clone() if message == "is dense" else param.data.to_sparse(1)
        with pytest.raises(ga.InvalidArgumentError, match=message):
            opt.step()
        assert not opt.state


@pytest.mark.parametrize("backend", ["auto", "torch"])
@pytest.mark.parametrize(
    ("name", "state_dtype"), [("AdamW", "int8"), ("Lion", torch.bfloat16), ("SGD", None)]
)
def test_small_state_and_master_weights_resume_bit_for_bit(name, state_dtype, backend):
    options = {"master_weights": True} | ({"state_dtype": state_dtype} if state_dtype else {})
    first, second = (make(getattr(gat, name), torch.bfloat16, **options) for _ in range(2))
    ga.set_backend(backend)
    try:
        runs = [train(first, range(3)), moved(first, second), copy.deepcopy(first)]
        results = [(params_of(train(r, range(3, 6))), r.state_dict()["state"]) for r in runs]
    finally:
        ga.set_backend("auto")
    assert_same(results[1:], results[:1] * 2)
    assert_same(results[0][1][0]["master"].bfloat16(), results[0][0][0].data)


def test_a_run_may_change_its_state_dtype():
    unbroken = train(make(torch.optim.AdamW), range(12))
    run = train(make(torch.optim.AdamW), range(4))
    for start, state_dtype in [(4, "int8"), (6, "bfloat16"), (8, "int8"), (10, None)]:
        run = train(moved(run, make(gat.AdamW, state_dtype=state_dtype)), [start, start + 1])
    assert run.state_dict()["state"][0].keys() == {"step", "exp_avg", "exp_avg_sq"}
    torch.testing.assert_close(params_of(run), params_of(unbroken), rtol=0, atol=0.02)


def test_torch_does_not_take_codes_for_moments():
    run = moved(train(make(gat.AdamW, state_dtype="int8"), [0]), make(torch.optim.AdamW))
    with pytest.raises(KeyError, match="exp_avg"):
        train(run, [1])


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_load_holds_no_second_copy_of_the_state(is_kept, monkeypatch):
    opt = train(make(gat.AdamW), [0])
    saved = [copy.deepcopy(opt.state_dict())]
    records = opt.state.values() if is_kept else saved[0]["state"].values()
    watched = [weakref.ref(record[key]) for record in records for key in ("exp_avg", "exp_avg_sq")]
    del records
    alive, empty_like = [], torch.empty_like

    def counting(*args, **options):
        alive.append(sum(ref() is not None for ref in watched))
        return empty_like(*args, **options)

    monkeypatch.setattr(torch, "empty_like", counting)
    opt.load_state_dict(saved[0] if is_kept else saved.pop())
    assert alive == ([0, 0, 0, 0] if is_kept else [4, 3, 2, 1])
