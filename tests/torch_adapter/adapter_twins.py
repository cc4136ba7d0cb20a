"""One model twice, under an adapter and under its namesake in torch.optim."""

import copy

import pytest
import torch

import gradarray as ga
import gradarray.torch as gat

CASES = [
    ("SGD", {"lr": 0.05}),
    ("SGD", {"lr": 0.05, "momentum": 0.9, "dampening": 0.3, "weight_decay": 0.1}),
    ("SGD", {"lr": 0.05, "momentum": 0.8, "nesterov": True, "maximize": True}),
    ("Adam", {"lr": 0.02, "weight_decay": 0.1, "amsgrad": True}),
    ("AdamW", {"lr": 0.02, "betas": (0.8, 0.9)}),
    ("Adagrad", {"lr": 0.1, "lr_decay": 0.1, "initial_accumulator_value": 0.5}),
    ("RMSprop", {"momentum": 0.5, "centered": True, "eps": 1e-3}),
]
every_case = pytest.mark.parametrize(("name", "options"), CASES, ids=[name for name, _ in CASES])


@pytest.fixture(params=["auto", "portable", "torch"])
def backend(request):
    ga.set_backend(request.param)
    yield
    ga.set_backend("auto")


class Run:
    """A small convolutional net in two groups, with channels-last weights."""

    def __init__(self, optimizer_type, options, dtype=torch.float64):
        torch.manual_seed(0)
        layers = torch.nn.Conv2d(2, 3, 2), torch.nn.Tanh(), torch.nn.Flatten()
        self.model = torch.nn.Sequential(*layers, torch.nn.Linear(12, 2))
        self.model.to(dtype, memory_format=torch.channels_last)
        self.params = list(self.model.parameters())
        groups = [{"params": self.params[:2]}, {"params": self.params[2:], "lr": 0.01}]
        self.opt = optimizer_type(groups, **options)

    def loss(self, seed):
        batch = torch.randn(4, 2, 3, 3, generator=torch.Generator().manual_seed(seed))
        return (self.model(batch.to(self.params[0].dtype)) - 1).square().mean()

    def backward(self, seed=0):
        self.opt.zero_grad()
        loss = self.loss(seed)
        loss.backward()
        return loss

    def train(self, seeds):
        for seed in seeds:
            self.backward(seed)
            self.opt.step()

    def snapshot(self):
        return copy.deepcopy([self.params, self.opt.state_dict()["state"]])


def twins(name, options, dtype=torch.float64):
    return [Run(getattr(module, name), options, dtype) for module in (gat, torch.optim)]


def assert_alike(first, second):
    """The same parameters, and state with the same keys, dtypes and values."""
    tight = {"rtol": 1e-9, "atol": 1e-11} if first.params[0].dtype is torch.float64 else {}
    torch.testing.assert_close(first.snapshot(), second.snapshot(), **tight)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)
