"""Lion."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array
from .._arrays.scalars import decay_rates, flag, in_range
from .._backends import Rule
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .base import Rate
from .elementwise import ElementwiseOptimizer


@dataclass
class LionRule(Rule):
    betas: tuple[float, float]
    weight_decay: float
    maximize: bool

    def __post_init__(self) -> None:
        self.betas = decay_rates("betas", self.betas)
        self.weight_decay = in_range("weight_decay", self.weight_decay)
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return ("exp_avg",)

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        (beta1, beta2), (mean,) = self.betas, state
        if self.weight_decay:
            param = param * (1 - lr * self.weight_decay)
        direction = xp.sign(beta1 * mean + (1 - beta1) * grad)
        return param - lr * direction, (beta2 * mean + (1 - beta2) * grad,)


class Lion(ElementwiseOptimizer):
    """Lion (Chen et al., 2023), which moves every value by the same amount.

    For each value:

        p = p * (1 - lr * weight_decay) - lr * sign(beta1 * m + (1 - beta1) * g)
        m = beta2 * m + (1 - beta2) * g

    It keeps half of `AdamW`'s state. Its steps are larger, so it needs a smaller `lr`.

    Args:
        params: A `Parameters` or a plain tree of arrays, updated in place.
        maximize: Climb the gradient.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.
        master_weights: Keep a float32 copy of each 16-bit parameter, and update that.
        state_dtype: "bfloat16" or "int8", to keep the state in a half or a quarter of the memory.

    Example:
        >>> w = np.array([1.0, 2.0, 3.0])
        >>> info = ga.Lion(w, lr=0.5).step(np.array([30.0, -0.01, 0.0]))
        >>> w
        array([0.5, 2.5, 3. ])
    """

    # The name that checkpoints store.
    _kind = "Lion"

    betas: tuple[float, float]
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-4,
        betas: tuple[float, float] = (0.9, 0.99),
        weight_decay: float = 0,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
        state_dtype: str | None = None,
    ) -> None:
        rule = LionRule(betas, weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights, state_dtype)
