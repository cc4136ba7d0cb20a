"""How a module of this package stands in for SciPy's module of the same name."""

import functools
import importlib.util
from collections.abc import Callable
from typing import Any, TypeVar

from .._autodiff.refusals import call_rule
from .._autodiff.spellings.numpy_arrays import is_foreign

Function = TypeVar("Function", bound=Callable[..., Any])

_HAS_SCIPY = importlib.util.find_spec("scipy") is not None


def original(module: str, name: str) -> Any:
    """SciPy's own object for a name in one of our modules."""
    if name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(importlib.import_module(module.removeprefix("gradarray.")), name)


def mirrored(rule: Function) -> Function:
    """A call with only NumPy's plain arrays goes to SciPy's function, and any other to the rule."""
    module, name = rule.__module__, rule.__name__

    @functools.wraps(rule)
    def function(*args: Any, **kwargs: Any) -> Any:
        if _HAS_SCIPY and not is_foreign((*args, *kwargs.values())):
            return original(module, name)(*args, **kwargs)
        return call_rule(f"{module}.{name}", rule, args, kwargs)

    return function  # type: ignore[return-value]
