"""Optimizers that users define."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable, Mapping
from inspect import Parameter
from typing import Any, ClassVar

from .._arrays import scalars
from .._backends import Rule
from .._errors import InvalidArgumentError
from .defined_rule import DefinedRule, Recordings
from .elementwise import ElementwiseOptimizer
from .settings import Setting
from .storage import MASTER

_OPTIONS = {"maximize": False, "stochastic_rounding": False, "seed": 0, "master_weights": False}
# Other keys of a parameter's record, and of a group in gradarray.torch.
_NOT_STATE = {"rule", "step", "seed", "schedule_step", "state_dtype", MASTER}
_NOT_HYPERPARAMETERS = {*_OPTIONS, "rule", "max_norm", "norm_group", "state_dtype", "param_names"}


class DefinedOptimizer(ElementwiseOptimizer):
    _rule: DefinedRule
    _rule_type: ClassVar[Any]
    __signature__: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        given = arguments_of(self, args, kwargs)
        rule = self._rule_type(*(given.pop(name) for name in self._rule_type.__match_args__))
        super().__init__(rule=rule, **given)
        self._rate(None)

    def _rate(self, lr: float | None) -> float:
        rate = super()._rate(lr)
        self._rule.tile_code(rate)
        return rate

    def _check_same_state(self, name: str, rule: Rule) -> None:
        rule.tile_code(self.lr)


def arguments_of(optimizer: Any, args: Any, kwargs: Any) -> dict[str, Any]:
    try:
        bound = optimizer.__signature__.bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{type(optimizer).__name__}{optimizer.__signature__}: {error}") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def define_optimizer(state: str | Iterable[str] = ()) -> Callable[[Callable[..., Any]], type[Any]]:
    """A decorator that makes an optimizer class from the update of one value.

    The function is called as `f(xp, step, param, grad, *state, lr=..., **hyperparameters)`, and
    returns the new `param` and state. It may use operators and the element-wise functions of
    `xp`, the Array API. `step` is a 0-d array that counts from 1, and state starts at zero. It may
    branch on a hyperparameter; for arrays and `step`, use `xp.where`.

    The class takes the parameters, the function's keywords, and `Adam`'s `maximize`,
    `stochastic_rounding`, `seed` and `master_weights`. Checkpoints store the function's name.

    Args:
        state: The names of the arrays of state, each shaped like the parameter.

    Raises:
        InvalidArgumentError: The function is not element-wise, branches on an array, or returns
            the wrong number of values. Other hyperparameters are checked when they are given.

    Example:
        >>> @ga.define_optimizer(state=["momentum"])
        ... def Signum(xp, step, param, grad, momentum, *, lr=1e-4, beta=0.9):
        ...     momentum = beta * momentum + (1 - beta) * grad
        ...     return param - lr * xp.sign(momentum), momentum
        >>> w = np.zeros(2)
        >>> info = Signum(w, lr=0.5).step(np.array([3.0, -0.1]))
        >>> w
        array([-0.5,  0.5])
    """
    if callable(state):
        raise InvalidArgumentError("write @ga.define_optimizer(state=[...]), with its parentheses")
    if isinstance(state, Mapping):
        raise InvalidArgumentError(
            "state takes a list of names, and each starts at zero; for another start, write "
            "v = xp.where(step == 1, start, v) in the rule"
        )
    names = tuple(scalars.strings("state", state))
    for name in names:
        if name in _NOT_STATE or names.count(name) > 1:
            raise InvalidArgumentError(
                f"the name {name!r} is taken; call that state something else"
            )
    return lambda function: _optimizer_class(function, names)


def _optimizer_class(function: Any, state: tuple[str, ...]) -> type[Any]:
    defaults = _hyperparameters(function, state)
    fields = [name for name in defaults if name != "lr"]
    rule_type: Any = dataclasses.make_dataclass(
        "_rule_type",
        [*fields, "maximize"],
        bases=(DefinedRule,),
        namespace={
            "_function": function,
            "_state": state,
            "_defaults": defaults,
            "_recordings": Recordings(),
        },
    )
    # Pickles find both classes where the function was defined.
    module = rule_type.__module__ = function.__module__ or "__main__"
    rule_type.__qualname__ = f"{function.__qualname__}._rule_type"
    if not any(defaults[name] is Parameter.empty for name in fields):
        lr = defaults.get("lr", Parameter.empty)
        rule = rule_type(*(defaults[name] for name in fields), False)
        rule.tile_code(1.0 if lr is Parameter.empty else scalars.in_range("lr", lr))
    if "lr" not in defaults:
        raise InvalidArgumentError(f"the rule {function.__name__} must have the keyword lr")
    keywords = {name: defaults[name] for name in fields} | _OPTIONS
    parameters = [
        Parameter("params", Parameter.POSITIONAL_OR_KEYWORD),
        Parameter("lr", Parameter.POSITIONAL_OR_KEYWORD, default=defaults["lr"]),
        *(Parameter(name, Parameter.KEYWORD_ONLY, default=x) for name, x in keywords.items()),
    ]
    members = {
        "__module__": module,
        "__qualname__": function.__qualname__,
        "__doc__": function.__doc__,
        **{name: Setting(name) for name in fields},
        "__signature__": inspect.Signature(parameters),
        "_kind": function.__name__,
        "_rule_type": rule_type,
        "_is_ours": True,
    }
    return type(function.__name__, (DefinedOptimizer,), members)


def _hyperparameters(function: Any, state: tuple[str, ...]) -> dict[str, Any]:
    """The keywords with their defaults, after checking what comes before them."""
    if not inspect.isfunction(function):
        raise InvalidArgumentError(f"a rule must be a function, got {type(function).__name__}")
    parameters = list(inspect.signature(function).parameters.values())
    arrays, keywords = parameters[: 4 + len(state)], parameters[4 + len(state) :]
    positional = [p for p in parameters if p.kind < p.VAR_POSITIONAL and p.default is p.empty]
    if len(positional) != 4 + len(state) or any(
        p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters
    ):
        wanted = ", ".join(("xp", "step", "param", "grad", *state))
        raise InvalidArgumentError(
            f"the rule {function.__name__} must take ({wanted}, *, lr, ...), "
            f"but takes {inspect.signature(function)}"
        )
    if sorted(named := [p.name for p in arrays[4:]]) == sorted(state) and named != list(state):
        raise InvalidArgumentError(
            f"the rule {function.__name__} takes its state as {named}, but state={list(state)}"
        )
    for name in (p.name for p in keywords if p.name != "lr"):
        if name in _NOT_HYPERPARAMETERS or hasattr(DefinedOptimizer, name) or hasattr(Rule, name):
            raise InvalidArgumentError(
                f"the name {name!r} is taken; call that hyperparameter something else"
            )
    return {p.name: p.default for p in keywords}
