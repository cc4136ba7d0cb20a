"""Every elementwise optimizer, with settings that turn on each of its options."""

import contextlib

import pytest
import torch

SETTINGS = {
    "SGD": [
        {},
        {"momentum": 0.9, "weight_decay": 0.1},
        {"momentum": 0.8, "dampening": 0.3, "maximize": True},
        {"momentum": 0.9, "nesterov": True, "weight_decay": 0.1},
    ],
    "Adam": [
        {},
        {"betas": (0.5, 0.8), "eps": 1e-2, "weight_decay": 0.1, "maximize": True},
        {"betas": (0.0, 0.5), "amsgrad": True},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
    ],
    "AdamW": [
        {},
        {"betas": (0.8, 0.0), "eps": 0.0, "weight_decay": 0.3, "amsgrad": True, "maximize": True},
    ],
    "Adagrad": [
        {},
        {
            "lr_decay": 0.1,
            "weight_decay": 0.1,
            "initial_accumulator_value": 0.5,
            "eps": 1e-2,
            "maximize": True,
        },
    ],
    "RMSprop": [
        {},
        {"alpha": 0.9, "eps": 1e-2, "weight_decay": 0.1, "momentum": 0.5},
        {"centered": True, "maximize": True},
        {"centered": True, "momentum": 0.5},
    ],
    "Lion": [{}, {"betas": (0.5, 0.8), "weight_decay": 0.1, "maximize": True}],
}
# Each row above is run on every library, layout and dtype, which is slow. The rules below use the
# same machinery, so test_more_optimizers.py compares them with torch on fewer backends.
MORE_SETTINGS = {
    "Adadelta": [{}, {"rho": 0.5, "eps": 1e-2, "weight_decay": 0.1, "maximize": True}],
    "Adamax": [{}, {"betas": (0.5, 0.8), "eps": 1e-2, "weight_decay": 0.1, "maximize": True}],
    "ASGD": [{}, {"lambd": 0.3, "alpha": 0.5, "t0": 2, "weight_decay": 0.1, "maximize": True}],
    "NAdam": [
        {},
        {"weight_decay": 0.1, "decoupled_weight_decay": True},
        {
            "betas": (0.5, 0.8),
            "eps": 1e-2,
            "weight_decay": 0.1,
            "momentum_decay": 0.5,
            "maximize": True,
        },
    ],
    "RAdam": [
        {},
        {"betas": (0.9, 0.5), "weight_decay": 0.1, "decoupled_weight_decay": True},
        {"betas": (0.5, 0.8), "eps": 1e-2, "weight_decay": 0.1, "maximize": True},
    ],
    "Rprop": [{}, {"etas": (0.3, 1.5), "step_sizes": (1e-3, 0.03), "maximize": True}],
}
# These need a whole parameter at once.
WHOLE_SETTINGS = {
    "Adafactor": [
        {},
        {"beta2_decay": -0.5, "eps": (0.9, 2.0), "d": 1.1, "weight_decay": 0.1, "maximize": True},
    ],
    "Muon": [
        {},
        {"nesterov": False, "momentum": 0.5, "weight_decay": 0, "adjust_lr_fn": "original"},
        {
            "ns_coefficients": (1.5, -0.5, 0.0),
            "eps": 3.0,
            "ns_steps": 3,
            "adjust_lr_fn": "match_rms_adamw",
        },
    ],
}


@contextlib.contextmanager
def torch_in_float64():
    """torch keeps NAdam's and ASGD's single numbers in its default dtype."""
    torch.set_default_dtype(torch.float64)
    try:
        yield
    finally:
        torch.set_default_dtype(torch.float32)


class Lion(torch.optim.Optimizer):
    """Algorithm 2 of Chen et al. (2023), "Symbolic discovery of optimization algorithms"."""

    def __init__(
        self, params, lr=1e-4, betas=(0.9, 0.99), weight_decay=0, *, maximize=False, foreach=None
    ):
        super().__init__(params, {"lr": lr})
        self.betas, self.decay, self.maximize = betas, weight_decay, maximize

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for theta in (p for p in group["params"] if p.grad is not None):
            g = -theta.grad if self.maximize else theta.grad
            m = self.state[theta].setdefault("exp_avg", torch.zeros_like(theta))
            c = torch.lerp(g, m, self.betas[0])
            theta -= group["lr"] * (c.sign() + self.decay * theta)
            m.copy_(torch.lerp(g, m, self.betas[1]))


def reference(name):
    """The class to compare with: torch's, or where torch has none, the one in this file."""
    return globals().get(name) or getattr(torch.optim, name)


def cases(table):
    return pytest.mark.parametrize(
        ("name", "settings"),
        [
            pytest.param(name, settings, id=f"{name}-{'-'.join(settings)}")
            for name, rows in table.items()
            for settings in rows
        ],
    )


# Every row of settings; below, each optimizer once, with its last row.
every_option = cases(SETTINGS)
every_optimizer = pytest.mark.parametrize(
    ("name", "settings"),
    [
        pytest.param(name, rows[-1], id=name)
        for name, rows in {**SETTINGS, "RowAdagrad": [{}]}.items()
    ],
)
