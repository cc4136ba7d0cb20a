"""RMSprop."""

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
class RmsPropRule(Rule):
    alpha: float
    eps: float
    weight_decay: float
    momentum: float
    centered: bool
    maximize: bool

    def __post_init__(self) -> None:
        self.alpha = in_range("alpha", self.alpha, 0, 1, include_high=True)
        for name in ("eps", "weight_decay", "momentum"):
            setattr(self, name, in_range(name, getattr(self, name)))
        self.centered = flag("centered", self.centered)
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        momentum = ("momentum_buffer",) if self.momentum else ()
        return "square_avg", *momentum, *(("grad_avg",) if self.centered else ())

    @property
    def flushes_denormals(self) -> bool:
        # A smaller eps would not hide the root of a denormal.
        return self.eps >= 1e-12

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        state = list(state)
        if self.weight_decay:
            grad = self.weight_decay * param + grad
        variance = state[0] = self.alpha * state[0] + (1 - self.alpha) * grad * grad
        if self.centered:
            mean = state[-1] = self.alpha * state[-1] + (1 - self.alpha) * grad
            # Rounding can take the variance of a steady gradient below zero.
            variance = xp.maximum(variance - mean * mean, xp.zeros_like(step))
        move = grad / (xp.sqrt(variance) + self.eps)
        if self.momentum:
            move = state[1] = self.momentum * state[1] + move
        return param - lr * move, state


class RMSprop(ElementwiseOptimizer):
    """RMSprop (Tieleman and Hinton, 2012), with torch.optim's options and defaults.

    For each value, where `m` stays 0 unless `centered` is set:

        g = g + weight_decay * p
        v = alpha * v + (1 - alpha) * g²
        m = alpha * m + (1 - alpha) * g
        b = momentum * b + g / (sqrt(max(v - m², 0)) + eps)
        p = p - lr * b

    Args:
        params: A `Parameters` or a plain tree of arrays, updated in place.
        maximize: Climb the gradient.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.
        master_weights: Keep a float32 copy of each 16-bit parameter, and update that.
    """

    _kind = "RMSprop"

    alpha: float
    eps: float
    weight_decay: float
    momentum: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-2,
        alpha: float = 0.99,
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum: float = 0,
        centered: bool = False,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = RmsPropRule(alpha, eps, weight_decay, momentum, centered, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
