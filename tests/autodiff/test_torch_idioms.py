"""torch's in-place methods and its grad mode, against torch's own autograd."""

import pytest
import torch
from libraries import assert_close

import gradarray as ga
from gradarray._autodiff.spellings import torch_in_place, torch_names

X = torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64)


def by_torch(f):
    x = X.clone().requires_grad_()
    value = f(x) + 0 * x.sum()
    return value, torch.autograd.grad(value, x)[0]


def scaled_in_place(x):
    y = x * 1
    y.mul_(3)
    return y.sum()


def chained_through_a_view(x):
    y = x * 1
    assert y[1:].add_(x[:2]).neg_().shape == (2,)
    y[:1].zero_()
    return y.unsqueeze_(0).t_()[2, 0] + y.sum()


def copied_and_filled(x):
    y = x * x
    y[:2].copy_(x[1:])
    y[2].fill_(x[0])
    torch.neg_(y[:1])
    return y.masked_fill_(x > 2.5, 1.0).clamp_(max=2.5).sum()


def detached_in_place(x):
    y = x * 2
    y.detach_()
    return (x * y).sum()


def detached_without_grad_mode(x):
    y = x * 2
    with torch.no_grad():
        y.detach_()
    return (x * y).sum()


def where_on_a_plain_tensor(x):
    return torch.tensor([0.0, 10, 20]).where(torch.tensor([True, False, False]), x).sum()


def constant_target(x):
    with torch.no_grad():
        t = 2 * x
    return ((x - t) ** 2).sum()


def only_constants(x):
    with torch.set_grad_enabled(False):
        t = 2 * x
    return t.sum()


def switched_on_again(x):
    with torch.no_grad():
        t = 2 * x
        with torch.enable_grad():
            u = t * x
    return u.sum()


def inference_mode(x):
    with torch.inference_mode():
        t = 2 * x
    return (x * t.clone()).sum()


def written_without_a_history(x):
    y, z = x * 2, x * x
    with torch.no_grad():
        y.clamp_(max=3.0)
        y[0] = z[2]
        z += x
    return (y * y * z).sum()


def first_read_without_grad_mode(x):
    y = x * 1
    y[0] = x[1] * x[2]
    with torch.no_grad():
        scale, last = y.sum(), y[2].clone()
    return (y * scale).sum() * last


def constant_written_with_grad_mode(x):
    with torch.no_grad():
        y = x * 3
        y[1] = 0.5
    y[0] = x[2] ** 2
    return (y * x).sum()


def result_clamped_without_grad_mode(x):
    loss = constant_target(x)
    with torch.no_grad():
        loss.clamp_(max=100.0)
    return loss


def reshaped_without_grad_mode(x):
    y = x * 2
    with torch.no_grad():
        same = x.flatten()
        y.t_()
    return (y * same).sum()


@pytest.mark.parametrize(
    "f",
    [
        result_clamped_without_grad_mode,
        reshaped_without_grad_mode,
        scaled_in_place,
        chained_through_a_view,
        copied_and_filled,
        detached_in_place,
        detached_without_grad_mode,
        where_on_a_plain_tensor,
        constant_target,
        only_constants,
        switched_on_again,
        inference_mode,
        written_without_a_history,
        first_read_without_grad_mode,
        constant_written_with_grad_mode,
    ],
)
def test_value_and_gradient_are_torchs(f):
    value, gradient = by_torch(f)
    tape = ga.Tape()
    from_tape = tape.backward(f(tape.watch(X))).get("x", 0 * X)
    assert_close(ga.value_and_grad(f)(X)[0], value, 1e-12)
    for ours in (ga.grad(f)(X), ga.vjp(f, X)[1](1.0), from_tape):
        assert_close(ours, gradient, 1e-12)


def test_a_closure_that_switches_grad_mode_on_follows_torch():
    with torch.no_grad():
        assert_close(ga.grad(torch.enable_grad()(constant_target))(X), -2 * X)


def test_a_constant_is_one_to_every_order():
    assert_close(ga.grad(lambda x: ga.grad(constant_target)(x).sum())(X), [2, 2, 2])


def test_a_result_computed_without_grad_mode_keeps_its_gradient():
    def f(x):
        y = x * x
        y[0] = x[0] ** 2
        return scaled_in_place(y * x)

    def second(f):
        return ga.grad(lambda x: ga.grad(f)(x).sum())(X)

    with torch.no_grad():
        assert_close(ga.grad(f)(X), 9 * X**2)
        assert_close(second(f), 18 * X)
    with torch.inference_mode():
        assert_close(ga.grad(f)(X), 9 * X**2)
    assert_close(ga.grad(torch.no_grad()(f))(X), 9 * X**2)
    assert_close(second(torch.no_grad()(f)), 18 * X)


def test_every_function_with_a_rule_works_in_place():
    names = [n for n in dir(torch.Tensor) if n.endswith("_") and not n.startswith("_")]
    names = [n for n in names if torch_names.function(n[:-1])]
    assert len(names) >= 56
    assert all(map(torch_in_place.rule, names))
