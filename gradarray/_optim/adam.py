"""Adam and AdamW."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array, dtype_name
from .._arrays.scalars import decay_rates, flag, in_range
from .._backends import Rule
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .elementwise import ElementwiseOptimizer


@dataclass
class AdamRule(Rule):
    betas: tuple[float, float]
    eps: float
    weight_decay: float
    amsgrad: bool
    decoupled_weight_decay: bool
    maximize: bool

    def __post_init__(self) -> None:
        self.betas = decay_rates("betas", self.betas)
        self.eps = in_range("eps", self.eps)
        self.weight_decay = in_range("weight_decay", self.weight_decay)
        self.amsgrad = flag("amsgrad", self.amsgrad)
        self.decoupled_weight_decay = flag("decoupled_weight_decay", self.decoupled_weight_decay)
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq", *(("max_exp_avg_sq",) if self.amsgrad else ())

    @property
    def flushes_denormals(self) -> bool:
        # A smaller eps would not hide the root of a denormal.
        return self.eps >= 1e-12

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        beta1, beta2 = self.betas
        if not self.decoupled_weight_decay and self.weight_decay:
            grad = grad + self.weight_decay * param
        else:
            param = param * (1 - lr * self.weight_decay)
        mean = beta1 * state[0] + (1 - beta1) * grad
        square = beta2 * state[1] + (1 - beta2) * grad * grad
        state = (mean, square, xp.maximum(state[2], square)) if self.amsgrad else (mean, square)
        spread = xp.sqrt(state[-1]) / xp.sqrt(_weight_so_far(xp, beta2, step)) + self.eps
        return param - (lr / _weight_so_far(xp, beta1, step)) * (mean / spread), state


def _weight_so_far(xp: Any, beta: float, step: Array) -> Array:
    if dtype_name(step) == "float64":
        return 1 - beta**step
    # In float32 that would lose three digits.
    return -xp.expm1(step * (math.log(beta) if beta else -math.inf))


class Adam(ElementwiseOptimizer):
    """Adam (Kingma and Ba, 2015), with torch.optim's options and defaults.

    For each value, on a parameter's step `t`:

        g = g + weight_decay * p
        m = beta1 * m + (1 - beta1) * g
        v = beta2 * v + (1 - beta2) * g²
        p = p - lr * m / (1 - beta1ᵗ) / (sqrt(v / (1 - beta2ᵗ)) + eps)

    Args:
        params: A `Parameters` or a plain tree of arrays, updated in place.
        amsgrad: Divide by the largest `v` so far.
        maximize: Climb the gradient.
        decoupled_weight_decay: Decay as `AdamW` does.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.

    Example:
        >>> w = np.array([1.0, 2.0])
        >>> ga.Adam(w, lr=0.1).step(np.array([30.0, -40.0]), max_norm=1.0)
        StepInfo(skipped=False, grad_norm=50.0)
        >>> w.round(6)
        array([0.9, 2.1])
    """

    _kind = "Adam"

    def __init__(
        self,
        params: Parameters | Tree,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        rule = AdamRule(betas, eps, weight_decay, amsgrad, decoupled_weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed)


class AdamW(ElementwiseOptimizer):
    """`Adam` with decoupled weight decay (Loshchilov and Hutter, 2019).

    The gradient is left as it is, and each step begins with `p = p * (1 - lr * weight_decay)`.
    The other arguments are `Adam`'s.
    """

    _kind = "AdamW"

    def __init__(
        self,
        params: Parameters | Tree,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        rule = AdamRule(betas, eps, weight_decay, amsgrad, True, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed)
