"""A pandas Series or DataFrame as a plain operand. This module does not import pandas.

The result of an operation is a traced array, where pandas would have given its own type. Where the
two would go on to give different values in silence, the call is refused.
"""

import sys
import threading
from typing import Any

import numpy as np

from .._errors import InvalidArgumentError
from .traced import Traced

# In each thread, the latest recording's level and the labels of the operands that it has met.
_met = threading.local()
_MOST_OPERANDS = 16
_ADVICE = "pass its .to_numpy() instead"


def is_pandas(value: Any) -> bool:
    return hasattr(type(value), "to_numpy") and hasattr(type(value), "__pandas_priority__")


def _is_latest(x: Traced) -> bool:
    is_over = getattr(_met, "node", None) is not None and _met.node.edges is None
    return getattr(_met, "level", None) == x._last_node.level and not is_over


def _labels_met(x: Traced) -> list[list[Any]]:
    if not _is_latest(x):
        # Tapes share a level that is not a whole number, so their end shows only in their nodes.
        node = x._last_node
        _met.level, _met.axes, _met.node = node.level, [], None if node.level.is_integer() else node
    return _met.axes


def _would_realign(ours: Any, theirs: Any) -> bool:
    return len(ours) == len(theirs) and not ours.equals(theirs) and bool(ours.isin(theirs).any())


def as_numpy(value: Any, beside: Any) -> np.ndarray:
    """The values of a pandas object, which is an operand together with those `beside` it."""
    values = value.to_numpy()
    if values.dtype.kind == "O" and all(t.kind in "biuf" for t in _dtypes(value)):
        values = value.to_numpy(dtype=float, na_value=np.nan)
    if values.dtype.kind not in "biufc":
        raise InvalidArgumentError(f"a pandas operand must hold numbers, got {values.dtype}")
    traced = next((x for x in beside if type(x) is Traced), None)
    if traced is not None and (axes := getattr(value, "axes", None)):
        met = _labels_met(traced)
        if any(_would_realign(a, b) for others in met for b in others for a in axes):
            raise InvalidArgumentError(
                "two pandas operands have the same labels in different places; pandas would align "
                f"them, but traced arrays go by position, so reindex one, or {_ADVICE}"
            )
        met[:] = [axes, *(m for m in met if m[0] is not axes[0] or len(m) != len(axes))]
        del met[_MOST_OPERANDS:]
    return values


def _dtypes(value: Any) -> list[Any]:
    return list(value.dtypes) if value.ndim == 2 else [value.dtype]


def without_pandas(args: Any, kwargs: dict[str, Any], aligned: bool) -> tuple[Any, dict[str, Any]]:
    """A call's arguments, with NumPy's arrays in place of pandas objects.

    With `aligned`, pandas would have handled the call itself, as it does for a ufunc.
    """
    if "pandas" not in sys.modules:
        return args, kwargs

    def converted(value: Any) -> Any:
        if type(value) in (list, tuple) and any(map(is_pandas, value)):
            return [as_numpy(x, ()) if is_pandas(x) else x for x in value]
        return as_numpy(value, args if aligned else ()) if is_pandas(value) else value

    return tuple(map(converted, args)), {key: converted(x) for key, x in kwargs.items()}


def check_method(name: str, args: Any, kwargs: dict[str, Any]) -> None:
    """Refuse a method whose defaults are not NumPy's, on what may stand for a pandas object."""
    x = args[0]
    if not _is_latest(x):
        return
    spread = name in ("std", "var") and "ddof" not in kwargs
    whole = name in ("sum", "mean", "prod", "max", "min", "std", "var", "cumsum", "cumprod")
    whole = whole and x.ndim == 2 and len(args) == 1 and "axis" not in kwargs
    if (spread or whole) and any(tuple(map(len, axes)) == x.shape for axes in _met.axes):
        raise InvalidArgumentError(
            f"the method {name}() has other defaults in pandas than in NumPy, and this array may "
            f"come from a pandas operand; give {'ddof' if spread else 'axis'}=, or {_ADVICE}"
        )
