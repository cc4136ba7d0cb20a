"""`advance` as a function of a packed state, with a Jacobian that is formed or one that is not."""

import math
from collections.abc import Callable
from typing import Any

from ..._arrays import Array, library_of
from ..._backends.portable.lbfgs import Box
from ..._containers.tree import Tree
from ..states import first_states, packed, unpacked
from .factors import Factored
from .iteration import FIRST_DAMPING, State, advance
from .products import Operators, Products
from .residuals import Method, Residuals

_SCALARS, _MODELS = State._fields.index("x"), State._fields.index("model")
_FIRST = dict.fromkeys(State._fields[:_SCALARS], 0.0)
_FIRST |= {"iterations": -1, "norm": math.inf, "offset": math.inf}
_FIRST |= {"damping": FIRST_DAMPING, "growth": 2}


def count_models(method: Method, box: Any) -> int:
    """Bounds and robust losses alter the model, so that the covariance needs its own."""
    return 2 if box or method.loss else 1


def starting_at(x: Array, models: int) -> Array:
    vectors = _MODELS - _SCALARS - 1 + models * (x.shape[0] + 1)
    return first_states([*_FIRST.values()], x, vectors * x.shape[0])


def state_of(array: Array, size: int, models: int) -> State:
    shapes = [()] * _SCALARS + [(size,)] * (_MODELS - _SCALARS) + [(size + 1, size)] * models
    fields = unpacked(array, shapes)
    return State._make(
        [*fields[:_MODELS], *map(Factored, fields[_MODELS:]), *[None] * (2 - models)]
    )


def iteration(fun: Callable[..., Any], method: Method) -> Callable[..., Any]:
    """Takes a state to the next. For one problem it gives the trial's residuals too."""

    def step(array: Array, data: Any, template: Tree, box: Any, f_scale: float) -> Any:
        residuals = Residuals(fun, method, template, f_scale)
        state = state_of(array, method.variables.size, count_models(method, box))
        state, values = advance(
            state, lambda x, box: residuals.point(x, data, box), box and Box(*box), method.tol
        )
        array = packed([*state[:_MODELS], *(model.columns for model in state[_MODELS:] if model)])
        return (array, values) if method.axes is None else array

    return step


class IterationByProducts:
    """The same for one problem, whose model cannot be packed, and is kept here."""

    def __init__(self, operators: Operators, x: Array, box: Box | None, tol: float) -> None:
        self._operators, self._size, self._box, self._tol = operators, x.shape[0], box, tol
        zeros = library_of(x).zeros_like(x)
        self._model = Products(lambda _: zeros, lambda _: zeros, zeros, zeros)

    def __call__(self, array: Array) -> tuple[Array, Tree]:
        state = state_of(array, self._size, 0)._replace(model=self._model)
        state, values = advance(state, self._operators.point, self._box, self._tol)
        self._model = state.model
        return packed(state[:_MODELS]), values
