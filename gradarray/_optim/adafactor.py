"""Adafactor."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .._arrays import PRECISIONS, Array, dtype_name, library_of
from .._arrays.scalars import flag, in_range
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .base import Rate
from .settings import numbers_in
from .tensorwise import TensorRule, TensorwiseOptimizer


@dataclass
class AdafactorRule(TensorRule):
    name = "Adafactor"

    beta2_decay: float
    eps: tuple[float | None, float]
    d: float
    weight_decay: float
    maximize: bool

    def __post_init__(self) -> None:
        self.beta2_decay = in_range(
            "beta2_decay", self.beta2_decay, -math.inf, 0, include_low=False, include_high=True
        )
        first, second = numbers_in("eps", self.eps, 2)
        self.eps = None if first is None else in_range("eps[0]", first), in_range("eps[1]", second)
        self.d = in_range("d", self.d, 1, include_high=True)
        self.weight_decay = in_range("weight_decay", self.weight_decay)
        self.maximize = flag("maximize", self.maximize)

    def shapes(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        if len(shape) < 2:
            return {"variance": shape}
        return {"row_var": (*shape[:-1], 1), "col_var": (*shape[:-2], 1, shape[-1])}

    def update(
        self, lr: float, step: Array, param: Array, grad: Array, state: Mapping[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        xp, one = library_of(param).xp, library_of(step).xp.ones_like(step)
        floor = PRECISIONS[dtype_name(param)] if self.eps[0] is None else self.eps[0]
        share, squares = step**self.beta2_decay, grad * grad

        def averaged(slot: str, new: Array) -> Array:
            return (1 - share) * state[slot] + share * new

        def root_mean_square(values: Array) -> Array:
            return xp.sqrt(xp.mean(values * values))

        if param.ndim < 2:
            variance = averaged("variance", squares)
            new = {"variance": variance}
        else:
            rows = averaged("row_var", xp.mean(squares, axis=-1, keepdims=True))
            columns = averaged("col_var", xp.mean(squares, axis=-2, keepdims=True))
            new = {"row_var": rows, "col_var": columns}
            variance = (
                rows / xp.maximum(xp.mean(rows, axis=-2, keepdims=True), floor * one) * columns
            )
        move = grad / xp.sqrt(xp.maximum(variance, floor * floor * one))
        rate = xp.minimum(lr * one, 1 / xp.sqrt(step))
        rate = rate * xp.maximum(root_mean_square(param), self.eps[1] * one)
        rate = rate / xp.maximum(root_mean_square(move) / self.d, one)
        return param * (1 - lr * self.weight_decay) - (-rate if self.maximize else rate) * move, new


class Adafactor(TensorwiseOptimizer):
    """Adafactor (Shazeer and Stern, 2018), with torch.optim's options and defaults.

    For a matrix it keeps running means of `g²` along the last two axes only, `R` and `C`. Other
    parameters have a whole `V`. On a parameter's step `t`, new squares have the weight
    `t ** beta2_decay`, and:

        V = R * C / max(mean(R), eps[0])
        U = g / max(sqrt(V), eps[0])
        rate = min(lr, 1 / sqrt(t)) * max(rms(p), eps[1])
        p = p * (1 - lr * weight_decay) - rate * U / max(1, rms(U) / d)

    An `eps[0]` of None is the precision of the arithmetic. Gradients must be dense.
    `stochastic_rounding` and `seed` are those of `Adam`.
    """

    _kind = "Adafactor"

    beta2_decay: float
    eps: tuple[float | None, float]
    d: float
    weight_decay: float

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-2,
        beta2_decay: float = -0.8,
        eps: tuple[float | None, float] = (None, 1e-3),
        d: float = 1.0,
        weight_decay: float = 0.0,
        *,
        maximize: bool = False,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        rule = AdafactorRule(beta2_decay, eps, d, weight_decay, maximize)
        super().__init__(params, rule, lr, stochastic_rounding, seed)
