"""Adamax."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .adam import MomentsRule, bias_correction
from .base import Rate
from .elementwise import ElementwiseOptimizer


@dataclass
class AdamaxRule(MomentsRule):
    maximize: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_inf"

    @property
    def flushes_denormals(self) -> bool:
        # A smaller eps would not hide a denormal.
        return self.eps >= 1e-24

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        beta1, beta2 = self.betas
        if self.weight_decay:
            grad = grad + self.weight_decay * param
        mean = beta1 * state[0] + (1 - beta1) * grad
        peak = xp.maximum(beta2 * state[1], abs(grad) + self.eps)
        return param - (lr / bias_correction(xp, beta1, step)) * (mean / peak), (mean, peak)


class Adamax(ElementwiseOptimizer):
    """Adamax (Kingma and Ba, 2015), with torch.optim's options and defaults.

    For each value, on a parameter's step `t`:

        g = g + weight_decay * p
        m = beta1 * m + (1 - beta1) * g
        u = max(beta2 * u, |g| + eps)
        p = p - lr * m / (1 - beta1ᵗ) / u

    The arguments that torch lacks are those of `Adam`.
    """

    _kind = "Adamax"

    betas: tuple[float, float]
    eps: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 2e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = AdamaxRule(betas, eps, weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
