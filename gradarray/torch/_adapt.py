"""Users' optimizers as torch optimizers."""

import abc
import copyreg
import functools
import inspect
from typing import Any, ClassVar

from .._errors import InvalidArgumentError
from .._optim.defined import DefinedOptimizer, arguments_of
from .._optim.step import Update
from ._base import rate_of
from ._elementwise import Elementwise
from ._first_order import Batch
from ._state import Pending
from ._tensors import Group


class _AdaptedClass(abc.ABCMeta):
    """What `adapt` returns has no name by which a pickle could find it, so it is adapted again."""


def _reduced(cls: Any) -> Any:
    return (adapt, (cls._defined,)) if "_defined" in vars(cls) else cls.__qualname__


copyreg.pickle(_AdaptedClass, _reduced)


class Adapted(Elementwise, metaclass=_AdaptedClass):
    """Its groups name their rule, so that no other's checkpoint is taken for its own."""

    _defined: ClassVar[Any]
    __signature__: ClassVar[inspect.Signature]

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(**arguments_of(self, args, kwargs), rule=self._defined._kind)

    def _why_foreign(self, stored: Group, current: Group) -> str | None:
        is_own = stored.get("rule") == self._defined._kind
        return None if is_own else f"its groups lack rule={self._defined._kind!r}"

    def _check_group(self, group: Group) -> None:
        super()._check_group(group)
        self._rule(group).tile_code(rate_of(group))

    def _plan(self, batch: Batch, pending: Pending) -> list[Update]:
        self._rule(batch.group).tile_code(rate_of(batch.group))
        return super()._plan(batch, pending)


def adapt(optimizer: type) -> type[Any]:
    """The `torch.optim.Optimizer` subclass for a class that `gradarray.define_optimizer` made.

    The rule's keywords are options of a group. The class also takes `Adam`'s `max_norm`,
    `stochastic_rounding`, `seed`, `master_weights` and `norm_group`.

    Example:
        >>> import torch
        >>> from gradarray.torch import adapt
        >>> @ga.define_optimizer()
        ... def SignSGD(xp, step, param, grad, *, lr=0.5):
        ...     return param - lr * xp.sign(grad)
        >>> w = torch.zeros(2)
        >>> w.grad = torch.tensor([3.0, -0.1])
        >>> adapt(SignSGD)([w]).step()
        >>> w.tolist()
        [-0.5, 0.5]
    """
    if not (isinstance(optimizer, type) and issubclass(optimizer, DefinedOptimizer)):
        raise InvalidArgumentError(
            f"adapt takes a class that gradarray.define_optimizer made, got {optimizer!r}; "
            "the built-in optimizers are in gradarray.torch already"
        )
    return _adapted(optimizer)


@functools.cache
def _adapted(defined: Any) -> type[Any]:
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
        for name in ("max_norm", "norm_group")
    ]
    members = {
        "__doc__": defined.__doc__,
        "__module__": defined.__module__,
        "__signature__": inspect.Signature([*defined.__signature__.parameters.values(), *added]),
        "_defined": defined,
        "_rule_type": defined._rule_type,
    }
    return _AdaptedClass(defined.__name__, (Adapted,), members)
