"""How a module of this package stands in for SciPy's module of the same name."""

import functools
import importlib.util
import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from .._autodiff.refusals import call_rule
from .._autodiff.spellings.numpy_arrays import is_foreign
from .._program.active import example_of

Function = TypeVar("Function", bound=Callable[..., Any])

_HAS_SCIPY = importlib.util.find_spec("scipy") is not None


def original(module: str, name: str) -> Any:
    """SciPy's own object for a name in one of our modules."""
    if name.startswith("_"):
        raise AttributeError(f"module {module!r} has no attribute {name!r}")
    return getattr(importlib.import_module(module.removeprefix("gradarray.")), name)


def _check_finite(arguments: dict[str, Any]) -> None:
    """Under `jit`, the check that SciPy makes when the plain function calls it."""
    values = [x for y in arguments.values() for x in (y if type(y) is tuple else [y])]
    examples = list(map(example_of, values))
    if _HAS_SCIPY and arguments.get("check_finite", True) and not is_foreign(examples):
        for value, example in zip(values, examples, strict=True):
            if isinstance(example, np.ndarray) and not np.isfinite(value).all():
                raise ValueError("array must not contain infs or NaNs")


def mirrored(rule: Function) -> Function:
    """A call with only NumPy's plain arrays goes to SciPy's function, and any other to the rule."""
    module, name = rule.__module__, rule.__name__
    parameters = list(inspect.signature(rule).parameters)

    @functools.wraps(rule)
    def function(*args: Any, **kwargs: Any) -> Any:
        if _HAS_SCIPY and not is_foreign((*args, *kwargs.values())):
            return original(module, name)(*args, **kwargs)
        if "check_finite" in parameters:
            _check_finite(dict(zip(parameters, args, strict=False)) | kwargs)
        return call_rule(f"{module}.{name}", rule, args, kwargs)

    return function  # type: ignore[return-value]
