"""Averaged stochastic gradient descent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array
from .._arrays.scalars import flag, in_range
from .._backends import Rule
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .base import Rate
from .elementwise import ElementwiseOptimizer


@dataclass
class AsgdRule(Rule):
    lambd: float
    alpha: float
    t0: float
    weight_decay: float
    maximize: bool

    def __post_init__(self) -> None:
        for name in ("lambd", "alpha", "t0", "weight_decay"):
            setattr(self, name, in_range(name, getattr(self, name)))
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("ax",)

    @property
    def number_slots(self) -> tuple[str, ...]:
        return "eta", "mu"

    def initial_value(self, slot: str, lr: float) -> float:
        return {"eta": lr, "mu": 1.0}.get(slot, 0.0)

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        (average, eta, mu), one = state, xp.ones_like(step)
        # The rate may have been changed between the making of the state and the first step.
        eta = xp.where(step == 1, lr * one, eta)
        if self.weight_decay:
            grad = grad + self.weight_decay * param
        param = param * (1 - self.lambd * eta) - eta * grad
        # Until averaging starts, this makes the average an exact copy.
        average = average * xp.where(mu == 1, 0 * one, one)
        return param, (average + (param - average) * mu,)

    def advance(self, xp: Any, lr: float, step: Array, numbers: Sequence[Array]) -> Sequence[Array]:
        eta = lr / (1 + self.lambd * lr * step) ** self.alpha
        return eta, 1 / xp.maximum(step - self.t0, xp.ones_like(step))


class ASGD(ElementwiseOptimizer):
    """Averaged SGD (Polyak and Juditsky, 1992), with torch.optim's options and defaults.

    For each value, on a parameter's step `t`, with `eta` starting at `lr` and `mu` at 1:

        g = g + weight_decay * p
        p = p * (1 - lambd * eta) - eta * g
        ax = ax + mu * (p - ax)
        eta = lr / (1 + lambd * lr * t) ** alpha
        mu = 1 / max(1, t - t0)

    So a change of `lr` takes effect one step late. The average is "ax" in `state_dict()`.

    The arguments that torch lacks are those of `Adam`.
    """

    _kind = "ASGD"

    lambd: float
    alpha: float
    t0: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-2,
        lambd: float = 1e-4,
        alpha: float = 0.75,
        t0: float = 1e6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = AsgdRule(lambd, alpha, t0, weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
