"""RAdam."""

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
class RAdamRule(MomentsRule):
    decoupled_weight_decay: bool
    maximize: bool

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        param, _, mean, square = self.moments(lr, param, grad, state)
        (beta1, beta2), one = self.betas, xp.ones_like(step)
        correction, limit = bias_correction(xp, beta2, step), 2 / (1 - beta2) - 1
        length = limit - 2 * step * beta2**step / correction
        # The length is below the step count, though in float32 it may come out above.
        adapts = (length > 5) & (step > 5)
        share = (length - 4) * (length - 2) * limit / ((limit - 4) * (limit - 2) * length)
        rate = lr / bias_correction(xp, beta1, step)
        rate = rate * xp.sqrt(xp.where(adapts, share * correction, one))
        # Until it adapts, the divisor is 1. All the choosing is done on numbers, not on arrays.
        root = xp.sqrt(square) * xp.where(adapts, one, 0 * one)
        return param - rate * (mean / (root + xp.where(adapts, self.eps * one, one))), (
            mean,
            square,
        )


class RAdam(ElementwiseOptimizer):
    """Rectified Adam (Liu et al., 2020), with torch.optim's options and defaults.

    With `m`, `v` and the weight decay of `Adam`, on a parameter's step `t`:

        R = 2 / (1 - beta2) - 1
        r = R - 2 * t * beta2ᵗ / (1 - beta2ᵗ)
        s = (r - 4) * (r - 2) * R / ((R - 4) * (R - 2) * r)
        a = sqrt(s * (1 - beta2ᵗ)) / (sqrt(v) + eps) if r > 5 else 1
        p = p - lr * a * m / (1 - beta1ᵗ)

    The arguments that torch lacks are those of `Adam`.
    """

    _kind = "RAdam"

    betas: tuple[float, float]
    eps: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        decoupled_weight_decay: bool = False,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = RAdamRule(betas, eps, weight_decay, decoupled_weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
