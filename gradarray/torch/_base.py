"""What every adapter adds to torch's base class: checked groups, and a loader that keeps dtypes."""

from collections.abc import Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor

from .._arrays import scalars
from .._backends import surely_disjoint
from .._containers.flat_shards import sharded_by_fsdp1
from .._containers.shards import is_dtensor, shard_of
from .._errors import CheckpointError, GradArrayError, InvalidArgumentError
from .._ext.interrupts import uninterrupted
from ._tensors import Group, Record, check_parameters, local_of, names_by_id, params_in

_REFUSED_OPTIONS = ("capturable", "differentiable")
_ROUNDING = 1e-12


class Adapter(torch.optim.Optimizer):
    # An option that only this optimizer's groups have, by which a checkpoint is recognised.
    _own_option: ClassVar[str]
    # Options that give away the checkpoint of a relative, which has `_own_option` too.
    _foreign_options: ClassVar[tuple[str, ...]] = ()
    # Options that a checkpoint cannot change.
    _fixed: ClassVar[tuple[str, ...]] = _REFUSED_OPTIONS

    def __init__(self, params: Any, **defaults: Any) -> None:
        self._forget()
        self._constructed = False
        super().__init__(params, defaults)
        # Once for all groups, of which there may be one for each parameter.
        distinct = [set(map(id, group["params"])) for group in self.param_groups]
        if sum(map(len, distinct)) > len(set().union(*distinct)):
            raise InvalidArgumentError("some parameters appear in more than one parameter group")
        self._check_trainable(self.param_groups)
        self._constructed = True

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        self._constructed = True
        self._forget()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add a group of parameters. One that is refused leaves the optimizer as it was."""
        groups = self.param_groups
        # torch searches all earlier groups for repeats. The constructor does that once instead.
        self.param_groups = list(groups) if self._constructed else groups[:1]
        try:
            super().add_param_group(param_group)
            groups.append(self.param_groups[-1])
        finally:
            self.param_groups = groups
        try:
            self._check_group(param_group)
            if self._constructed:
                *earlier, added = self.param_groups
                new, old = (list(map(local_of, params_in(g))) for g in ([added], earlier))
                apart = surely_disjoint(new, old)
                self._check_trainable([added] if apart else self.param_groups)
        except GradArrayError:
            self.param_groups.pop()
            raise

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copy in a state from this class or from its namesake in torch.optim.

        The state takes the dtype that this optimizer keeps it in. The old state is dropped
        first, and the new is copied a tensor at a time, so the peak has no second copy of it.

        Raises:
            CheckpointError: The state does not fit. Nothing has changed.
        """
        if not isinstance(state_dict, Mapping):
            raise CheckpointError(f"the state must be a mapping, got {type(state_dict).__name__}")
        restored: dict[Any, Any] = {}
        # Unless the caller keeps the saved state, each tensor of it is freed once it is copied.
        given = dict(state_dict)
        del state_dict

        # torch would cast the state to the parameters' dtype, so it is shown only the groups.
        # These two run between the user's hooks, which see the whole state as usual.
        def take_state(_: torch.optim.Optimizer, saved: dict[str, Any]) -> dict[str, Any]:
            groups = self._loaded_groups(saved)
            restored.update(self._loaded_state(groups, saved["state"]))
            given.clear()
            return {"state": {}, "param_groups": groups}

        def install_state(_: torch.optim.Optimizer) -> None:
            self.state.update(restored)
            restored.clear()
            self._own_state()

        with (
            self.register_load_state_dict_pre_hook(take_state),
            self.register_load_state_dict_post_hook(install_state, prepend=True),
        ):
            uninterrupted(super().load_state_dict, given)

    def _loaded_groups(self, saved: Mapping[str, Any]) -> list[Group]:
        if not (isinstance(saved.get("state"), Mapping) and "param_groups" in saved):
            raise CheckpointError("an optimizer's state must have 'state' and 'param_groups'")
        if not all(isinstance(g, Mapping) and "params" in g for g in saved["param_groups"]):
            raise CheckpointError("each saved group must have 'params'")
        expected, found = (
            [len(group["params"]) for group in groups]
            for groups in (self.param_groups, saved["param_groups"])
        )
        if found != expected:
            raise CheckpointError(
                f"the saved groups have {found} parameters, but this optimizer's have {expected}"
            )
        groups = []
        for current, stored in zip(self.param_groups, saved["param_groups"], strict=True):
            if fault := self._why_foreign(stored, current):
                raise CheckpointError(f"the state is not from {type(self).__name__}: {fault}")
            # Older releases of torch saved fewer options.
            group = {**self.defaults, **stored}
            group.update((key, current[key]) for key in self._fixed if key in current)
            try:
                self._check_group({**group, "params": current["params"]})
            except GradArrayError as error:
                raise CheckpointError(f"in the saved groups, {error}") from None
            groups.append(group)
        return groups

    def _why_foreign(self, stored: Group, current: Group) -> str | None:
        if self._own_option not in stored:
            return f"its groups lack {self._own_option!r}"
        foreign = [key for key in self._foreign_options if key in stored and key not in current]
        return f"its groups have {foreign[0]!r}" if foreign else None

    def _loaded_state(self, groups: list[Group], saved: Mapping[Any, Any]) -> dict[Any, Any]:
        names = names_by_id(self.param_groups)
        # Wrappers keep entries of their own beside the parameters'.
        state = dict(saved)
        for current, stored in zip(self.param_groups, groups, strict=True):
            group = {**stored, "params": current["params"]}
            for key, param in zip(stored["params"], current["params"], strict=True):
                record, name = state.pop(key, {}), names[id(param)]
                if not isinstance(record, Mapping):
                    raise CheckpointError(
                        f"the state of {name!r} must be a mapping, got {type(record).__name__}"
                    )
                if record:
                    state[param] = self._loaded_record(name, param, group, dict(record))
        return state

    def _check_trainable(self, groups: list[Group]) -> None:
        """Frozen and lazy parameters may be anything, until they have a gradient."""
        names = names_by_id(self.param_groups)
        self._check_parameters(
            {
                names[id(param)]: param
                for param in params_in(groups)
                if param.requires_grad and not torch.nn.parameter.is_lazy(param)
            }
        )

    def _check_parameters(self, params: Mapping[str, Tensor]) -> None:
        flattened = sharded_by_fsdp1(params.values())
        for name, param in params.items():
            if is_dtensor(param) or id(param) in flattened:
                self._check_shard(name, param)
            try:
                shard_of(param)
            except GradArrayError as error:
                raise InvalidArgumentError(f"for {name!r}: {error}") from None
        check_parameters({name: local_of(param) for name, param in params.items()})

    def _check_shard(self, name: str, param: Tensor) -> None:
        """Refuse a `DTensor`, or a flat shard of FSDP1, that the method is not defined for."""
        raise InvalidArgumentError(f"{type(self).__name__} needs all of {name!r}, which is sharded")

    def _check_group(self, group: Group) -> None:
        rate_of(group)
        for option in _REFUSED_OPTIONS:
            if group.get(option):
                raise InvalidArgumentError(f"{option}=True is not supported; use torch.optim")

    def _forget(self) -> None:
        """Drop whatever is derived from the groups and the state."""
        raise NotImplementedError

    def _loaded_record(self, name: str, param: Tensor, group: Group, record: Record) -> Record:
        """One parameter's saved state, checked. What it does not copy, `_own_state` must."""
        raise NotImplementedError

    def _own_state(self) -> None:
        """Replace the tensors that have just been loaded with copies."""


def arguments(scope: Mapping[str, Any]) -> dict[str, Any]:
    """A constructor's arguments by name, from its `locals()`, to pass on without listing them."""
    return {name: value for name, value in scope.items() if name != "self" and name[0] != "_"}


def rate_of(group: Group) -> float:
    """A group's learning rate, which a scheduler's rounding may have taken just below zero."""
    rate = scalars.real("lr", group["lr"])
    return 0.0 if -_ROUNDING < rate < 0 else scalars.in_range("lr", rate)
