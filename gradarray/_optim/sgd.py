"""Stochastic gradient descent."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._arrays import Array
from .._arrays.scalars import flag, in_range
from .._backends import Rule
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .._errors import InvalidScalarError
from .base import Rate
from .elementwise import ElementwiseOptimizer


@dataclass
class SgdRule(Rule):
    momentum: float
    dampening: float
    weight_decay: float
    nesterov: bool
    maximize: bool

    def __post_init__(self) -> None:
        self.momentum = in_range("momentum", self.momentum)
        self.dampening = in_range("dampening", self.dampening, 0, 1, include_high=True)
        self.weight_decay = in_range("weight_decay", self.weight_decay)
        self.nesterov = flag("nesterov", self.nesterov)
        self.maximize = flag("maximize", self.maximize)
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise InvalidScalarError(
                "nesterov needs a momentum above 0 and a dampening of 0, "
                f"got {self.momentum:g} and {self.dampening:g}"
            )

    @property
    def slots(self) -> tuple[str, ...]:
        return ("momentum_buffer",) if self.momentum else ()

    @property
    def flushes_denormals(self) -> bool:
        return True

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        if self.weight_decay:
            grad = grad + self.weight_decay * param
        if not self.momentum:
            return param - lr * grad, ()
        fresh = grad
        if self.dampening:
            one = xp.ones_like(step)
            fresh = grad * xp.where(step == 1, one, (1 - self.dampening) * one)
        velocity = self.momentum * state[0] + fresh
        move = self.momentum * velocity + grad if self.nesterov else velocity
        return param - lr * move, (velocity,)


class SGD(ElementwiseOptimizer):
    """Stochastic gradient descent, with torch.optim's options and defaults.

    For each value, with no dampening on a parameter's first step:

        g = g + weight_decay * p
        v = momentum * v + (1 - dampening) * g
        p = p - lr * (g + momentum * v if nesterov else v)

    Args:
        params: A `Parameters` or a plain tree of arrays, updated in place.
        maximize: Climb the gradient.
        stochastic_rounding: Round 16-bit parameters at random, so that small updates count.
        seed: The seed of that rounding.
        master_weights: Keep a float32 copy of each 16-bit parameter, and update that.

    Example:
        >>> w = np.array([1.0, 2.0])
        >>> info = ga.SGD({"w": w}, lr=0.5).step({"w": np.array([1.0, -1.0])})
        >>> w
        array([0.5, 2.5])
    """

    _kind = "SGD"

    momentum: float
    dampening: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-3,
        momentum: float = 0,
        dampening: float = 0,
        weight_decay: float = 0,
        nesterov: bool = False,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
        master_weights: bool = False,
    ) -> None:
        rule = SgdRule(momentum, dampening, weight_decay, nesterov, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed, master_weights)
