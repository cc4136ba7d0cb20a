"""Checks of scalar arguments, with messages that name the argument."""

import math
import operator
from collections.abc import Iterable
from typing import Any

from .._errors import InvalidArgumentError, InvalidScalarError


def real(name: str, value: Any) -> float:
    """A number or a 0-d array as a float, which may be infinite or NaN."""
    if not isinstance(value, str | bytes | bool):
        try:
            return float(value)
        except OverflowError:
            return math.inf if value > 0 else -math.inf
        except (TypeError, ValueError, RuntimeError):
            pass
    raise InvalidScalarError(f"{name} must be a real number, got {value!r}")


def in_range(
    name: str,
    value: Any,
    low: float = 0.0,
    high: float = math.inf,
    *,
    include_low: bool = True,
    include_high: bool = False,
) -> float:
    """`value` as a float in an interval, by default [0, inf)."""
    number = real(name, value)
    above = number >= low if include_low else number > low
    below = number <= high if include_high else number < high
    if not (above and below):
        interval = f"{'[' if include_low else '('}{low:g}, {high:g}{']' if include_high else ')'}"
        raise InvalidScalarError(f"{name} must be in {interval}, got {value!r}")
    return number


def positive(name: str, value: Any) -> float:
    return in_range(name, value, include_low=False)


def decay_rates(name: str, value: Any) -> tuple[float, float]:
    """`value` as two floats in [0, 1)."""
    try:
        first, second = value
    except (TypeError, ValueError):
        raise InvalidScalarError(f"{name} must be two numbers, got {value!r}") from None
    return in_range(f"{name}[0]", first, 0, 1), in_range(f"{name}[1]", second, 0, 1)


def integer(name: str, value: Any, low: int = 0, high: int | None = None) -> int:
    """`value` as an int in [low, high]."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or number < low or (high is not None and number > high):
        wanted = f"of at least {low}" if high is None else f"from {low} to {high}"
        raise InvalidScalarError(f"{name} must be an integer {wanted}, got {value!r}")
    return number


def flag(name: str, value: Any) -> bool:
    """`value` as a bool. A string such as "false", or a misplaced number, is refused."""
    if isinstance(value, str) or value not in (False, True):
        raise InvalidScalarError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def strings(name: str, value: Any) -> list[str]:
    """One string or several, as a list."""
    several = isinstance(value, Iterable) and not isinstance(value, str)
    listed = list(value) if several else [value]
    for item in listed:
        if not isinstance(item, str):
            raise InvalidArgumentError(f"{name} takes strings, got {type(item).__name__}")
    return listed
