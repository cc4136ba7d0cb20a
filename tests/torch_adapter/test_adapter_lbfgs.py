import copy
import io
import pickle

import pytest
import torch
from adapter_twins import assert_same

import gradarray as ga
import gradarray.torch as gat

searches = pytest.mark.parametrize(
    "options", [{"lr": 0.5}, {"line_search_fn": "strong_wolfe", "max_eval": 50}], ids=str
)


class Fit:
    """A smooth convex problem in a matrix, a frozen tensor, a vector and an unused tensor."""

    def __init__(self, module, dtype=torch.float64, **options):
        torch.manual_seed(0)
        self.inputs, self.targets = (torch.randn(30, size, dtype=dtype) for size in (6, 3))
        shapes = (6, 3), (2,), (3,), (1,)
        self.params = [torch.nn.Parameter(torch.randn(shape, dtype=dtype)) for shape in shapes]
        self.params[1].requires_grad_(False)
        self.opt = module.LBFGS(self.params, **{"max_iter": 4, "history_size": 5, **options})
        self.calls = 0

    def closure(self):
        self.calls += 1
        self.opt.zero_grad()
        errors = self.inputs @ self.params[0] + self.params[2] - self.targets
        loss = (errors.square() + 1).sqrt().mean() + errors.square().mean()
        loss.backward()
        return loss.detach()

    def step(self):
        return self.opt.step(self.closure)

    def take_over(self, other):
        file = io.BytesIO()
        torch.save(other.opt.state_dict(), file)
        file.seek(0)
        self.opt.load_state_dict(torch.load(file, weights_only=True))
        for param, source in zip(self.params, other.params, strict=True):
            param.data = source.detach().clone()


@searches
def test_steps_and_state_match_torch(options):
    ours, theirs = Fit(gat, **options), Fit(torch.optim, **options)
    for _ in range(2):
        torch.testing.assert_close(ours.step(), theirs.step())
        torch.testing.assert_close(ours.params, theirs.params)
    mine, expected = (fit.opt.state_dict()["state"][0] for fit in (ours, theirs))
    assert mine.keys() == expected.keys()
    assert mine["func_evals"] == ours.calls
    for key in ("n_iter", "old_dirs", "old_stps", "ro", "prev_flat_grad"):
        torch.testing.assert_close(mine[key], expected[key])
    torch.testing.assert_close(mine["d"] * mine["t"], expected["d"] * expected["t"])


@searches
def test_a_run_moves_to_torch_and_back(options):
    first, middle, last = Fit(gat, **options), Fit(torch.optim), Fit(gat)
    unbroken = Fit(torch.optim, **options)
    for _ in range(3):
        unbroken.step()
    first.step()
    middle.take_over(first)
    middle.step()
    last.take_over(middle)
    last.step()
    torch.testing.assert_close(last.params, unbroken.params)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_resuming_is_bit_for_bit(dtype):
    first, loaded = Fit(gat, dtype, lr=0.5), Fit(gat, dtype)
    first.step()
    loaded.take_over(first)
    pickled = pickle.loads(pickle.dumps(first))
    saved = first.opt.state_dict()["state"][0]
    kept = copy.deepcopy(saved)
    for fit in (first, loaded, pickled):
        fit.step(), fit.step()
        assert_same(fit.params, first.params)
    assert_same(saved, kept)


def test_a_converged_run_moves_to_torch():
    ours, theirs = Fit(gat, max_iter=200, tolerance_grad=0), Fit(torch.optim)
    ours.step(), ours.step()
    theirs.take_over(ours)
    for fit in (ours, theirs):
        fit.targets += 1
        fit.step()
    torch.testing.assert_close(ours.params, theirs.params, rtol=0, atol=1e-3)


@pytest.mark.parametrize(
    "change",
    [
        lambda fit: fit.opt.param_groups[0].update(lr=0.1, max_iter=2),
        lambda fit: fit.opt.state.clear(),
        lambda fit: fit.opt.state[fit.params[0]].clear(),
        lambda fit: setattr(fit.params[0], "data", fit.params[0].data + 0.01),
    ],
)
def test_changes_between_steps_are_honoured(change):
    ours, theirs = Fit(gat, lr=0.5), Fit(torch.optim, lr=0.5)
    for fit in (ours, theirs):
        fit.step()
        change(fit)
        fit.step()
    torch.testing.assert_close(ours.params, theirs.params)


@pytest.mark.parametrize("max_iter", [1, 2, 3])
def test_short_calls_move_as_torchs_do(max_iter):
    ours, theirs = Fit(gat, max_iter=max_iter), Fit(torch.optim, max_iter=max_iter)
    for fit in (ours, theirs) * 3:
        fit.step()
    torch.testing.assert_close(ours.params, theirs.params)


@pytest.mark.parametrize("reload", [False, True])
def test_a_parameter_frozen_midway_stays(reload):
    fit = Fit(gat, lr=0.5)
    fit.step()
    if reload:
        fit.take_over(fit)
    frozen = fit.params[2].requires_grad_(False).clone()
    assert fit.step() > fit.step()
    assert_same(fit.params[2], frozen)


def test_a_lone_sparse_table():
    table = torch.nn.Embedding(4, 2, sparse=True)
    opt, others = gat.LBFGS(table.parameters()), table.weight.detach()[2:].clone()

    def closure():
        opt.zero_grad()
        loss = (table(torch.tensor([0, 1, 1])) - 3).square().sum()
        loss.backward()
        return loss

    assert opt.step(closure).requires_grad
    torch.testing.assert_close(table.weight[:2], torch.full((2, 2), 3.0), rtol=0, atol=1e-4)
    assert_same(table.weight[2:], others)


def test_the_run_goes_on_after_the_closure_raises():
    fit, unbroken = Fit(gat, lr=0.5), Fit(gat, lr=0.5, max_iter=2)

    def failing():
        if fit.calls == 3:
            raise KeyboardInterrupt
        return fit.closure()

    with pytest.raises(KeyboardInterrupt):
        fit.opt.step(failing)
    unbroken.opt.param_groups[0]["max_eval"] = 3
    unbroken.step()
    assert_same(fit.params, unbroken.params)
    assert fit.step() > fit.step()


def test_refusals():
    fit = Fit(gat)
    fit.step()
    with pytest.raises(ValueError, match="one parameter group"):
        fit.opt.add_param_group({"params": [torch.ones(1)]})
    with pytest.raises(ValueError, match="line_search_fn"):
        Fit(gat, line_search_fn="wolfe")
    for damage in ({"d": torch.ones(2)}, {"old_dirs": []}, {"t": None}, {"func_evals": "3"}):
        saved = fit.opt.state_dict()
        saved["state"][0].update(damage)
        with pytest.raises(ga.CheckpointError):
            fit.opt.load_state_dict(saved)
    assert fit.opt.state[fit.params[0]]["n_iter"] == 4


@pytest.mark.parametrize(
    "options",
    [
        {"max_iter": 5e4, "max_eval": 5e4},
        {"max_iter": float("inf")},
        {"max_iter": 2.5, "max_eval": 100},
        {"max_iter": -1},
        {"max_iter": torch.tensor(3)},
        {"tolerance_grad": -1, "tolerance_change": -1},
        {"tolerance_grad": float("inf")},
    ],
    ids=str,
)
def test_limits_and_tolerances_that_torch_takes(options):
    ours, theirs = Fit(gat, **options), Fit(torch.optim, **options)
    ours.step(), theirs.step()
    torch.testing.assert_close(ours.params, theirs.params, rtol=0, atol=1e-4)
    Fit(gat).take_over(ours)
