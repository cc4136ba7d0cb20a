"""NAdam."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array
from .._arrays.scalars import in_range
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .adam import MomentsRule, bias_correction
from .base import Rate
from .elementwise import ElementwiseOptimizer


@dataclass
class NAdamRule(MomentsRule):
    momentum_decay: float
    decoupled_weight_decay: bool
    maximize: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        self.momentum_decay = in_range("momentum_decay", self.momentum_decay)

    @property
    def number_slots(self) -> tuple[str, ...]:
        return ("mu_product",)

    def initial_value(self, slot: str, lr: float) -> float:
        return 1.0 if slot == "mu_product" else 0.0

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        param, grad, mean, square = self.moments(lr, param, grad, state)
        mu, next_mu = self._momentum(step), self._momentum(step + 1)
        product = state[2] * mu
        of_grad, of_mean = lr * (1 - mu) / (1 - product), lr * next_mu / (1 - product * next_mu)
        spread = xp.sqrt(square) / xp.sqrt(bias_correction(xp, self.betas[1], step)) + self.eps
        return param - (of_grad * grad + of_mean * mean) / spread, (mean, square)

    def advance(self, xp: Any, lr: float, step: Array, numbers: Sequence[Array]) -> Sequence[Array]:
        return (numbers[0] * self._momentum(step),)

    def _momentum(self, step: Array) -> Array:
        return self.betas[0] * (1 - 0.5 * 0.96 ** (step * self.momentum_decay))


class NAdam(ElementwiseOptimizer):
    """Adam with Nesterov momentum (Dozat, 2016), with torch.optim's options and defaults.

    With `m`, `v` and the weight decay of `Adam`, on a parameter's step `t`:

        mu(t) = beta1 * (1 - 0.96 ** (t * momentum_decay) / 2)
        P(t) = mu(1) * ... * mu(t)
        d = (1 - mu(t)) * g / (1 - P(t)) + mu(t + 1) * m / (1 - P(t + 1))
        p = p - lr * d / (sqrt(v / (1 - beta2ᵗ)) + eps)

    The arguments that torch lacks are those of `Adam`.
    """

    _kind = "NAdam"

    betas: tuple[float, float]
    eps: float
    weight_decay: float
    momentum_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        momentum_decay: float = 4e-3,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = NAdamRule(betas, eps, weight_decay, momentum_decay, decoupled_weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
