"""Adadelta."""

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
class AdadeltaRule(Rule):
    rho: float
    eps: float
    weight_decay: float
    maximize: bool

    def __post_init__(self) -> None:
        self.rho = in_range("rho", self.rho, 0, 1, include_high=True)
        self.eps = in_range("eps", self.eps)
        self.weight_decay = in_range("weight_decay", self.weight_decay)
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return "square_avg", "acc_delta"

    @property
    def flushes_denormals(self) -> bool:
        # A smaller eps would not hide a denormal.
        return self.eps >= 1e-24

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        if self.weight_decay:
            grad = grad + self.weight_decay * param
        square = self.rho * state[0] + (1 - self.rho) * grad * grad
        move = xp.sqrt(state[1] + self.eps) / xp.sqrt(square + self.eps) * grad
        return param - lr * move, (square, self.rho * state[1] + (1 - self.rho) * move * move)


class Adadelta(ElementwiseOptimizer):
    """Adadelta (Zeiler, 2012), with torch.optim's options and defaults.

    For each value:

        g = g + weight_decay * p
        v = rho * v + (1 - rho) * g²
        d = sqrt(u + eps) / sqrt(v + eps) * g
        u = rho * u + (1 - rho) * d²
        p = p - lr * d

    The arguments that torch lacks are those of `Adam`.
    """

    _kind = "Adadelta"

    rho: float
    eps: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1.0,
        rho: float = 0.9,
        eps: float = 1e-6,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = AdadeltaRule(rho, eps, weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
