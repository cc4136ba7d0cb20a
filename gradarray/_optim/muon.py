"""Muon."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from .._arrays import Array, dtype_name, library_of
from .._arrays.scalars import flag, in_range, integer
from .._containers.parameters import Parameters
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from .base import Rate
from .settings import numbers_in
from .tensorwise import TensorRule, TensorwiseOptimizer

_ADJUSTMENTS = (None, "original", "match_rms_adamw")


@dataclass
class MuonRule(TensorRule):
    name = "Muon"

    weight_decay: float
    momentum: float
    nesterov: bool
    ns_coefficients: tuple[float, ...]
    eps: float
    ns_steps: int
    adjust_lr_fn: str | None

    def __post_init__(self) -> None:
        for name in ("weight_decay", "momentum", "eps"):
            setattr(self, name, in_range(name, getattr(self, name)))
        self.nesterov = flag("nesterov", self.nesterov)
        self.ns_coefficients = tuple(
            in_range("ns_coefficients", number, -math.inf, include_low=False)
            for number in numbers_in("ns_coefficients", self.ns_coefficients, 3)
        )
        self.ns_steps = integer("ns_steps", self.ns_steps, 0, 99)
        if self.adjust_lr_fn not in _ADJUSTMENTS:
            raise InvalidArgumentError(
                f"adjust_lr_fn must be one of {_ADJUSTMENTS}, got {self.adjust_lr_fn!r}"
            )

    def check(self, name: str, param: Array) -> None:
        super().check(name, param)
        if param.ndim != 2:
            raise InvalidArgumentError(
                f"Muon trains only 2-D parameters, but {name!r} has shape {tuple(param.shape)}; "
                "train it with another optimizer, such as AdamW"
            )

    def shapes(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        return {"momentum_buffer": shape}

    def update(
        self, lr: float, step: Array, param: Array, grad: Array, state: Mapping[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        mean = self.momentum * state["momentum_buffer"] + (1 - self.momentum) * grad
        move = self.momentum * mean + (1 - self.momentum) * grad if self.nesterov else mean
        rows, columns = param.shape
        move = self._orthogonalized(move.T).T if rows > columns else self._orthogonalized(move)
        if self.adjust_lr_fn == "match_rms_adamw":
            rate = lr * 0.2 * math.sqrt(max(rows, columns))
        else:
            rate = lr * math.sqrt(max(1, rows / columns))
        move = library_of(param).astype(move, dtype_name(param))
        return param * (1 - lr * self.weight_decay) - rate * move, {"momentum_buffer": mean}

    def _orthogonalized(self, wide: Array) -> Array:
        """The Newton-Schulz iteration, which takes the singular values towards 1."""
        (a, b, c), xp = self.ns_coefficients, library_of(wide).xp
        x = _in_bfloat16(wide)
        norm = _in_bfloat16(xp.linalg.vector_norm(x))
        x = _in_bfloat16(x / xp.maximum(norm, xp.full_like(norm, self.eps)))
        for _ in range(self.ns_steps):
            gram = _in_bfloat16(x @ x.T)
            x = _sum_with_product(a, x, 1.0, _sum_with_product(b, gram, c, gram, gram), x)
        return x


def _in_bfloat16(values: Array) -> Array:
    """The iteration is defined in bfloat16. Other libraries than torch imitate that in float32."""
    library = library_of(values)
    if library.name == "torch":
        return library.astype(values, "bfloat16")
    # Veltkamp's split keeps the first 8 of float32's 24 bits.
    values = library.astype(values, "float32")
    spread = values * (2.0**16 + 1)
    return spread - (spread - values)


def _sum_with_product(beta: float, term: Array, alpha: float, left: Array, right: Array) -> Array:
    """`beta * term + alpha * left @ right`, rounded once."""
    if library_of(term).name == "torch":
        return term.addmm(left, right, beta=beta, alpha=alpha)
    return _in_bfloat16(beta * term + alpha * (left @ right))


class Muon(TensorwiseOptimizer):
    """Muon (Jordan et al., 2024), for 2-D parameters, with torch.optim's options and defaults.

    For a parameter of `A` rows and `B` columns:

        m = momentum * m + (1 - momentum) * g
        X = momentum * m + (1 - momentum) * g if nesterov else m
        X = X / max(norm(X), eps)
        X = a * X + (b * X Xᵀ + c * (X Xᵀ)²) X      ns_steps times, in bfloat16
        p = p * (1 - lr * weight_decay) - lr * sqrt(max(1, A / B)) * X

    Gradients must be dense. `combine` it with `AdamW` for biases and embeddings.
    `stochastic_rounding` and `seed` are those of `Adam`.

    Args:
        ns_coefficients: `a`, `b` and `c`.
        adjust_lr_fn: With "match_rms_adamw", the last factor is `0.2 * sqrt(max(A, B))`.
    """

    _kind = "Muon"

    weight_decay: float
    momentum: float
    ns_coefficients: tuple[float, float, float]
    eps: float
    ns_steps: int

    def __init__(
        self,
        params: Parameters | Tree,
        lr: Rate = 1e-3,
        weight_decay: float = 0.1,
        momentum: float = 0.95,
        nesterov: bool = True,
        ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315),
        eps: float = 1e-7,
        ns_steps: int = 5,
        adjust_lr_fn: str | None = None,
        *,
        stochastic_rounding: bool = False,
        seed: int = 0,
    ) -> None:
        rule = MuonRule(
            weight_decay, momentum, nesterov, ns_coefficients, eps, ns_steps, adjust_lr_fn
        )
        super().__init__(params, rule, lr, stochastic_rounding, seed)
