"""The errors for calls that cannot be differentiated."""

import inspect
from collections.abc import Callable
from typing import Any

from .._errors import NotDifferentiableError


def no_rule(operation: str) -> NotDifferentiableError:
    return NotDifferentiableError(
        f"{operation} has no derivative rule; apply it to ga.stop_gradient(x) if no gradient "
        "should pass through it, or give it a rule with ga.custom_vjp"
    )


def call_rule(label: str, rule: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a rule. Arguments that it does not take are refused as having no derivative."""
    try:
        return rule(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise no_rule(f"{label} with these arguments ({mismatch})") from None
        raise


def would_drop(action: str, hint: str = "") -> NotDifferentiableError:
    return NotDifferentiableError(
        f"{action} would drop the gradient of a traced array; "
        f"use ga.stop_gradient(x) if that is intended{hint and '; '}{hint}"
    )
