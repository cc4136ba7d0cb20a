"""What every optimizer with parameters of its own has, L-BFGS included."""

import sys
import warnings
from typing import Any, ClassVar

from .._arrays import FLOATS, dtype_name, scalars
from .._containers.parameters import Parameters, as_parameters, listing
from .._containers.tree import Tree


class ParameterOwner:
    _takes_shards: ClassVar[bool] = False

    def __init__(self, params: Parameters | Tree, lr: Any) -> None:
        self.lr = lr
        self._params = as_parameters(params)._local()
        if not self._takes_shards:
            self._params._check_whole(type(self).__name__)
        self._params._check_updatable()
        if self._has_nothing_to_train():
            warn_of_nothing_to_train(self)
        if "torch.distributed.fsdp" in sys.modules:
            _warn_of_hidden_shards(self, self._params)

    def _has_nothing_to_train(self) -> bool:
        """With no leaves or only frozen floats, a step of L-BFGS still serves to evaluate."""
        return bool(self._params) and FLOATS.isdisjoint(map(dtype_name, self._params.values()))

    @property
    def lr(self) -> float:
        """The learning rate. It may be set between steps."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = scalars.in_range("lr", value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self._params._trainable)} parameters, lr={self.lr:g})"

    def _rate(self, lr: float | None) -> float:
        return self.lr if lr is None else scalars.in_range("lr", lr)

    def _warn_if_rebound(self) -> None:
        """After `params["w"] = new`, steps go on in an array that the caller has dropped."""
        if names := self._params._newly_rebound():
            warn_the_caller(
                f"another array has been put in place of {listing(names)}, and "
                f"{type(self).__name__} still trains the old one; write into a parameter, as in "
                "params[name][...] = new, or make a new optimizer"
            )


def warn_of_nothing_to_train(optimizer: object) -> None:
    warn_the_caller(
        f"{type(optimizer).__name__} has nothing to train: it was given no float parameter that "
        "is not frozen, and integer and boolean arrays are always frozen"
    )


def _warn_of_hidden_shards(optimizer: object, params: Parameters) -> None:
    from .._containers.flat_shards import sharded_by_fsdp1

    if sharded_by_fsdp1(params._trainable.values()):
        warn_the_caller(
            f"FSDP has sharded these parameters, and {type(optimizer).__name__} sees only this "
            "rank's share, in max_norm and grad_scale too; use fully_shard, or gradarray.torch "
            "with norm_group="
        )


def warn_the_caller(message: str) -> None:
    """The warning points at the first frame outside the library and torch."""
    level, inside = 1, ("gradarray.", "torch.")
    while sys._getframe(level - 1).f_globals.get("__name__", "").startswith(inside):
        level += 1
    warnings.warn(message, stacklevel=level)
