import math

import pytest
import torch
from adapter_twins import Run, assert_alike, assert_same, backend, every_case, twins  # noqa: F401

import gradarray as ga
import gradarray.torch as gat

pytestmark = pytest.mark.usefixtures("backend")


def scaled_step(run, scaler, seed, *, overflow=False, unscale=False):
    run.opt.zero_grad()
    scaler.scale(run.loss(seed)).backward()
    if overflow:
        run.params[-1].grad[0] = math.inf
    if unscale:
        scaler.unscale_(run.opt)
    scaler.step(run.opt)
    scaler.update()


@every_case
@pytest.mark.parametrize("unscale", [False, True])
def test_grad_scaler_unscales_once_and_skips(name, options, unscale):
    runs = ours, theirs = twins(name, options, torch.float32)
    scalers = [torch.amp.GradScaler("cpu", growth_interval=2) for _ in runs]
    for seed, overflow in enumerate([True, False, False, True, False]):
        for run, scaler in zip(runs, scalers, strict=True):
            scaled_step(run, scaler, seed, overflow=overflow, unscale=unscale)
        assert ours.opt.step_info.skipped == overflow
        assert scalers[0].get_scale() == scalers[1].get_scale()
        assert_alike(ours, theirs)


@pytest.mark.parametrize("unscale", [False, True])
@pytest.mark.parametrize("name", ["SGD", "RowAdagrad"])
def test_clipping_sees_unscaled_gradients(name, unscale):
    scaled, plain = (Run(getattr(gat, name), {"max_norm": 0.1}, torch.float32) for _ in range(2))
    scaler = torch.amp.GradScaler("cpu")
    scaled_step(scaled, scaler, 0, overflow=True, unscale=unscale)
    scaled_step(scaled, scaler, 1, unscale=unscale)
    plain.train([1])
    assert scaled.opt.step_info.grad_norm == pytest.approx(plain.opt.step_info.grad_norm)
    assert_alike(scaled, plain)


def test_a_refused_step_leaves_no_scale_behind():
    ours, theirs = twins("SGD", {}, torch.float32)
    scaler = torch.amp.GradScaler("cpu")
    ours.opt.param_groups[1]["momentum"] = -1
    with pytest.raises(ga.InvalidScalarError):
        scaled_step(ours, scaler, 0)
    ours.opt.param_groups[1]["momentum"] = 0
    scaled_step(ours, scaler, 0)
    theirs.train([0])
    assert_alike(ours, theirs)


def test_float16_gradients_are_unscaled_in_float32():
    param = torch.zeros(1, dtype=torch.float16, requires_grad=True)
    opt, scaler = gat.SGD([param], lr=2.0**28), torch.amp.GradScaler("cpu")
    scaler.scale(param.float().sum() * 2.0**-28).backward()
    scaler.step(opt)
    assert param.item() == -1


@pytest.mark.parametrize("name", ["SGD", "AdamW", "Adagrad", "RMSprop", "RowAdagrad"])
@pytest.mark.parametrize("max_norm", [None, 1.0])
def test_a_scaled_step_reads_nothing_from_the_device(name, max_norm):
    """Reading a meta tensor raises."""
    params = [torch.zeros(3, 2, device="meta", requires_grad=True) for _ in range(2)]
    opt = getattr(gat, name)([{"params": [param]} for param in params], max_norm=max_norm)
    opt.grad_scale, opt.found_inf = torch.ones(2, device="meta")
    for param in params * 2:
        param.grad = torch.ones_like(param)
        opt.step()
    assert all(value.is_meta for record in opt.state.values() for value in record.values())
    with pytest.raises(RuntimeError, match="meta"):
        opt.step_info.skipped  # noqa: B018


def test_stochastic_rounding_keeps_small_updates():
    means = []
    for stochastic in (False, True):
        param = torch.ones(4096, dtype=torch.bfloat16, requires_grad=True)
        opt = gat.SGD([param], lr=1e-3, stochastic_rounding=stochastic)
        param.grad = torch.ones_like(param)
        for _ in range(50):
            opt.step()
        means.append(param.float().mean().item())
    assert means == [1, pytest.approx(0.95, abs=2e-3)]
    assert param.min() > 0.85
