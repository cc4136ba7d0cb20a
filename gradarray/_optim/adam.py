"""Adam and AdamW."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

from .._arrays import Array
from .._arrays.scalars import decay_rates, flag, in_range, positive
from .._backends import Rule
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .base import Rate
from .elementwise import ElementwiseOptimizer


@dataclass
class MomentsRule(Rule):
    """What Adam's relatives share. Each adds its flags, such as `decoupled_weight_decay`."""

    betas: tuple[float, float]
    eps: float
    weight_decay: float

    def __post_init__(self) -> None:
        self.betas = decay_rates("betas", self.betas)
        self.eps = in_range("eps", self.eps)
        self.weight_decay = in_range("weight_decay", self.weight_decay)
        for field in fields(self):
            if field.type is bool:
                setattr(self, field.name, flag(field.name, getattr(self, field.name)))

    @property
    def slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    @property
    def flushes_denormals(self) -> bool:
        # A smaller eps would not hide the root of a denormal.
        return self.eps >= 1e-12

    def moments(
        self: Any, lr: float, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Array, Array, Array]:
        """The parameter and gradient after weight decay, and the two running means."""
        beta1, beta2 = self.betas
        # & makes this one branch, and so one variant fewer in the generated code.
        if (self.decoupled_weight_decay == 0) & (self.weight_decay != 0):
            grad = grad + self.weight_decay * param
        else:
            param = param * (1 - lr * self.weight_decay)
        mean = beta1 * state[0] + (1 - beta1) * grad
        return param, grad, mean, beta2 * state[1] + (1 - beta2) * grad * grad


@dataclass
class AdamRule(MomentsRule):
    amsgrad: bool
    decoupled_weight_decay: bool
    maximize: bool

    @property
    def slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq", *(("max_exp_avg_sq",) if self.amsgrad else ())

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        beta1, beta2 = self.betas
        param, _, mean, square = self.moments(lr, param, grad, state)
        state = (mean, square, xp.maximum(state[2], square)) if self.amsgrad else (mean, square)
        spread = xp.sqrt(state[-1]) / xp.sqrt(bias_correction(xp, beta2, step)) + self.eps
        return param - (lr / bias_correction(xp, beta1, step)) * (mean / spread), state


@dataclass
class SparseAdamRule(Rule):
    """torch's `SparseAdam`, which adds `eps` before the bias correction."""

    betas: tuple[float, float]
    eps: float
    maximize: bool

    def __post_init__(self) -> None:
        self.betas = decay_rates("betas", self.betas)
        self.eps = positive("eps", self.eps)
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return "exp_avg", "exp_avg_sq"

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        beta1, beta2 = self.betas
        mean = beta1 * state[0] + (1 - beta1) * grad
        square = beta2 * state[1] + (1 - beta2) * grad * grad
        rate = lr * xp.sqrt(bias_correction(xp, beta2, step)) / bias_correction(xp, beta1, step)
        return param - rate * (mean / (xp.sqrt(square) + self.eps)), (mean, square)


def bias_correction(xp: Any, beta: float, step: Array) -> Array:
    """`1 - beta**step`: the weight that a running mean has gathered so far."""
    if step.dtype == xp.float64:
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
        lr: A number, or a function of the number of steps taken. See `ga.schedules`.
        amsgrad: Divide by the largest `v` so far.
        maximize: Climb the gradient.
        decoupled_weight_decay: Decay as `AdamW` does.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.
        master_weights: Keep a float32 copy of each 16-bit parameter, and update that.
        state_dtype: "bfloat16" or "int8", to keep the state in a half or a quarter of the memory.

    Example:
        >>> w = np.array([1.0, 2.0])
        >>> ga.Adam(w, lr=0.1).step(np.array([30.0, -40.0]), max_norm=1.0)
        StepInfo(skipped=False, grad_norm=50.0)
        >>> w.round(6)
        array([0.9, 2.1])
    """

    _kind = "Adam"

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
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        decoupled_weight_decay: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        state_dtype: str | None = None,
    ) -> None:
        rule = AdamRule(betas, eps, weight_decay, amsgrad, decoupled_weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights, state_dtype)


class AdamW(ElementwiseOptimizer):
    """`Adam` with decoupled weight decay (Loshchilov and Hutter, 2019).

    The gradient is left as it is, and each step begins with `p = p * (1 - lr * weight_decay)`.
    The other arguments are `Adam`'s.
    """

    _kind = "AdamW"

    betas: tuple[float, float]
    eps: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        amsgrad: bool = False,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        state_dtype: str | None = None,
    ) -> None:
        rule = AdamRule(betas, eps, weight_decay, amsgrad, True, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights, state_dtype)
