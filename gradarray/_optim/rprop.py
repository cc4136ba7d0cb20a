"""Rprop."""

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
from .settings import numbers_in


@dataclass
class RpropRule(Rule):
    etas: tuple[float, float]
    step_sizes: tuple[float, float]
    maximize: bool

    def __post_init__(self) -> None:
        shrink, grow = numbers_in("etas", self.etas, 2)
        self.etas = (
            in_range("etas[0]", shrink, 0, 1, include_low=False),
            in_range("etas[1]", grow, 1, include_low=False),
        )
        low, high = numbers_in("step_sizes", self.step_sizes, 2)
        low = in_range("step_sizes[0]", low)
        self.step_sizes = low, in_range("step_sizes[1]", high, low, include_high=True)
        self.maximize = flag("maximize", self.maximize)

    @property
    def slots(self) -> tuple[str, ...]:
        return "prev", "step_size"

    def initial_value(self, slot: str, lr: float) -> float:
        return lr if slot == "step_size" else 0.0

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        (previous, size), (shrink, grow), (low, high) = state, self.etas, self.step_sizes
        # The rate may have been changed between the making of the state and the first step.
        one = xp.ones_like(step)
        size = xp.where(step == 1, lr * one, size)
        agreement = grad * previous
        size = size * xp.where(agreement > 0, grow * one, one)
        size = size * xp.where(agreement < 0, shrink * one, one)
        size = xp.clip(size, low, high)
        grad = xp.where(agreement < 0, 0 * one, grad)
        return param - xp.sign(grad) * size, (grad, size)


class Rprop(ElementwiseOptimizer):
    """Resilient backpropagation (Riedmiller and Braun, 1993), with torch.optim's options.

    Each value has its own step size `s`, which starts at `lr`; later rates have no effect.

        s = s * etas[1] if g * prev > 0, and s * etas[0] if g * prev < 0
        s = clip(s, *step_sizes)
        prev = 0 if g * prev < 0 else g
        p = p - s * sign(prev)

    The arguments that torch lacks are those of `Adam`.
    """

    _kind = "Rprop"

    etas: tuple[float, float]
    step_sizes: tuple[float, float]

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-2,
        etas: tuple[float, float] = (0.5, 1.2),
        step_sizes: tuple[float, float] = (1e-6, 50),
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = RpropRule(etas, step_sizes, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
