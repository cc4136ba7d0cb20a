"""Hyperparameters as attributes of an optimizer."""

import dataclasses
import inspect
from collections.abc import Iterable
from typing import Any

from .._errors import InvalidScalarError


class Setting:
    """A field of the optimizer's rule. A new value is checked as the constructor would check it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, optimizer: Any, owner: type | None = None) -> Any:
        return self if optimizer is None else getattr(optimizer._rule, self._name)

    def __set__(self, optimizer: Any, value: Any) -> None:
        rule = dataclasses.replace(optimizer._rule, **{self._name: value})
        optimizer._check_same_state(self._name, rule)
        optimizer._rule = rule


class WithSettings:
    """Each public attribute that a subclass annotates becomes a `Setting`."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        for name in inspect.get_annotations(cls) if cls.__module__.startswith("gradarray.") else ():
            if not name.startswith("_"):
                setattr(cls, name, Setting(name))

    def _check_same_state(self, name: str, rule: Any) -> None:
        """Refuse a rule that the present state does not serve."""


def numbers_in(name: str, value: Any, count: int) -> tuple[Any, ...]:
    """The unchecked items of a hyperparameter that has several."""
    items = (
        tuple(value) if isinstance(value, Iterable) and getattr(value, "shape", None) != () else ()
    )
    if len(items) != count:
        raise InvalidScalarError(f"{name} must be {count} numbers, got {value!r}")
    return items
