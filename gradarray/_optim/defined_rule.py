"""A user's function as a `Rule`: checking its use of arrays, and compiling it for the CPU."""

import dataclasses
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from .._arrays import Array, scalars
from .._backends import Rule
from .._errors import GradArrayError, InvalidArgumentError, InvalidScalarError
from .._ext.arguments import leaves, map_leaves
from .._jit.watch import Watch
from .._program.active import NotRecordable
from .._program.elementwise import Namespace, NotElementwiseError, Values, record
from .._program.rules_to_loops import TileCode

# More than any run needs, unless a rule reads a scheduled number with `math`.
_MOST_RECORDINGS = 16
# Code with one of these names can tell a float from its stand-in, so it is given the float.
_SEES_TYPES = {"__class__", "float", "getattr", "hasattr", "isinstance", "isscalar", "type"}


class Recordings:
    """The code of one function. Floats are its inputs; all other hyperparameters select it."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.watch: Watch | None = None
        self.code: list[tuple[Any, list[TileCode]]] = []

    def __reduce__(self) -> tuple[Any, ...]:
        # cloudpickle copies a whole class, if it is from a script or a notebook.
        return Recordings, ()


class DefinedRule(Rule):
    """Subclasses are dataclasses, with a field for each hyperparameter but `lr`."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    _function: ClassVar[Any]
    _state: ClassVar[tuple[str, ...]]
    _defaults: ClassVar[dict[str, Any]]
    _recordings: ClassVar[Recordings]

    def __post_init__(self) -> None:
        self.maximize = scalars.flag("maximize", self.maximize)
        for name, value in self._hyperparameters().items():
            setattr(self, name, _checked(name, value, self._defaults.get(name)))

    def _hyperparameters(self) -> dict[str, Any]:
        return {f.name: getattr(self, f.name) for f in dataclasses.fields(self)[:-1]}

    @property
    def slots(self) -> tuple[str, ...]:
        return self._state

    def update(
        self, xp: Any, lr: float, step: Array, param: Array, grad: Array, state: Sequence[Array]
    ) -> tuple[Array, Sequence[Array]]:
        param, *state = self._call(
            xp, step, param, grad, state, {"lr": lr, **self._hyperparameters()}
        )
        return param, state

    def _call(
        self, xp: Any, step: Array, param: Array, grad: Array, state: Sequence[Array], named: Any
    ) -> list[Array]:
        arrays = Values(step, is_number=True), *map(Values, (param, grad, *state))
        namespace = Namespace(xp, arrays[0])
        named = {name: value for name, value in named.items() if name in self._defaults}
        results = type(self)._function(namespace, *arrays, **named)
        results = list(results) if isinstance(results, tuple | list) else [results]
        count = sum(result is not None for result in results)
        is_nested = any(isinstance(result, tuple | list | dict) for result in results)
        if is_nested or not count == len(results) == 1 + len(state):
            raise NotElementwiseError(
                f"must return {1 + len(state)} value{'s' * bool(state)} "
                f"({', '.join(('param', *self._state))}), but returns "
                f"{'a container of values' if is_nested else count}"
            )
        results = [namespace.asarray(result, dtype=param.dtype) for result in results]
        return [(namespace.zeros_like(arrays[1]) + x if x.is_number else x).raw for x in results]

    def tile_code(self, lr: float) -> Any:
        """The code for float32 and for float64. A step asks first, since this may raise."""
        named, held = {"lr": lr, **self._hyperparameters()}, self._recordings
        with held.lock:
            if held.watch is None or held.watch.incomplete or held.watch.changed():
                held.watch = Watch(type(self)._function)
                held.code.clear()
            floats, pattern = [], named
            if not held.watch.incomplete and _SEES_TYPES.isdisjoint(held.watch.mentioned):
                floats = [leaf for leaf in leaves(named) if type(leaf) is float]
                pattern = map_leaves(lambda leaf: float if type(leaf) is float else leaf, named)
            key = repr(pattern)
            for known, both in held.code:
                if known == key and None not in (bound := [code.bound(floats) for code in both]):
                    return bound if all(bound) else None
            both = [self._recorded(named, floats, dtype) for dtype in ("float32", "float64")]
            held.code[:] = [(key, both), *held.code[: _MOST_RECORDINGS - 1]]
            bound = [code.bound(floats) for code in both]
            return bound if all(bound) else None

    def _recorded(self, named: dict[str, Any], floats: list[float], dtype: str) -> TileCode:
        def call(xp: Any, step: Any, *inputs: Any) -> list[Any]:
            remaining, (grad, param, *state) = iter(inputs), inputs[len(floats) :]
            given = map_leaves(
                lambda x: next(remaining) if floats and type(x) is float else x, named
            )
            return self._call(xp, step, param, grad, state, given)

        function: Callable[..., Any] = type(self)._function
        arrays = [np.ones(2, dtype) for _ in range(2 + len(self._state))]
        watch = self._recordings.watch = Watch(function)
        before = watch.random_states()
        try:
            program = record(call, [np.ones((), dtype), *floats, *arrays])
            for (label, old), (_, new) in zip(before, watch.random_states(), strict=True):
                if old != new:
                    raise NotElementwiseError(f"draws random numbers from {label}")
            # The first of the two recordings may fill a cache.
            if dtype == "float64" and (change := watch.changed()):
                raise NotElementwiseError(
                    f"has a side effect ({change}), but is not called once for each step; "
                    "use its state or its step count"
                )
        except NotElementwiseError as error:
            raise InvalidArgumentError(f"the rule {function.__name__} {error}") from error
        except GradArrayError:
            raise
        except (Exception, NotRecordable) as error:
            cause = f"{type(error).__name__}: {error}"
            # NumPy and torch refuse the wrapper by its name, which means nothing to the author.
            if isinstance(error, TypeError) and Values.__name__ in str(error):
                cause = f"use the functions of xp, such as xp.sqrt, not of np or torch ({cause})"
            raise InvalidArgumentError(
                f"the rule {function.__name__} cannot be run as element-wise code with xp: {cause}"
            ) from error
        return TileCode(program, floats)


def _checked(name: str, value: Any, default: Any) -> Any:
    """A hyperparameter that nothing can change later: numbers, flags, strings, None or tuples."""
    if isinstance(default, bool):
        return scalars.flag(name, value)
    if isinstance(value, tuple | list):
        return tuple(_checked(f"{name}[{i}]", item, None) for i, item in enumerate(value))
    takes_text = not isinstance(default, int | float | tuple)
    value = value.item() if isinstance(value, np.integer | np.bool_ | np.str_) else value
    if value is None or type(value) in (bool, int) or (takes_text and type(value) is str):
        return value
    number = scalars.real(name, value)
    if math.isnan(number):
        raise InvalidScalarError(f"{name} must be a number, got nan")
    return number
