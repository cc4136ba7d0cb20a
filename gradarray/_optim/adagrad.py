"""Adagrad with one accumulator for each value."""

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
class AdagradRule(Rule):
    lr_decay: float
    weight_decay: float
    initial_accumulator_value: float
    eps: float
    maximize: bool

    def __post_init__(self) -> None:
        for name in ("lr_decay", "weight_decay", "initial_accumulator_value", "eps"):
            setattr(self, name, in_range(name, getattr(self, name)))
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("sum",)

    def initial_value(self, slot: str, lr: float) -> float:
        return self.initial_accumulator_value

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        if self.weight_decay:
            grad = grad + self.weight_decay * param
        total = state[0] + grad * grad
        rate = lr / (1 + (step - 1) * self.lr_decay) if self.lr_decay else lr
        return param - rate * (grad / (xp.sqrt(total) + self.eps)), (total,)


class Adagrad(ElementwiseOptimizer):
    """Adagrad (Duchi, Hazan and Singer, 2011), with torch.optim's options and defaults.

    For each value, on a parameter's step `t`, with `s` starting at `initial_accumulator_value`:

        g = g + weight_decay * p
        s = s + g²
        p = p - lr / (1 + (t - 1) * lr_decay) * g / (sqrt(s) + eps)

    For large embedding tables, `RowAdagrad` keeps one `s` for each row instead.

    Args:
        params: A `Parameters` or a plain tree of arrays, updated in place.
        maximize: Climb the gradient.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.
        master_weights: Keep a float32 copy of each 16-bit parameter, and update that.
    """

    _kind = "Adagrad"

    lr_decay: float
    weight_decay: float
    initial_accumulator_value: float
    eps: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-2,
        lr_decay: float = 0,
        weight_decay: float = 0,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = AdagradRule(lr_decay, weight_decay, initial_accumulator_value, eps, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
