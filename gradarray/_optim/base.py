"""What first-order optimizers have in common: parameters, a rate, and state by name."""

import abc
import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

from .._arrays import Array, dtype_name, library_of, scalars
from .._backends import stream_for
from .._containers.gradients import Gradients, leaves_of
from .._containers.parameters import Parameters
from .._containers.state import State, Stateful, check_keys, check_kind, check_source, copy_into
from .._containers.tree import Tree
from .._errors import CheckpointError, InvalidArgumentError
from .owner import ParameterOwner
from .step import StepInfo, Update, run_step

_LIMITS = {"step": 2**53, "seed": 2**64 - 1}


class Optimizer(Stateful):
    """The type of every optimizer but `LBFGS`, and of `combine(...)`.

    It is for annotations and `isinstance`, not for subclassing.
    """

    @property
    @abc.abstractmethod
    def params(self) -> Tree:
        """The current parameters: the caller's own arrays, or new ones where they are immutable."""

    def step(
        self,
        grads: Gradients | Tree,
        *,
        lr: float | None = None,
        grad_scale: float | None = None,
        max_norm: float | None = None,
    ) -> StepInfo:
        """Update the parameters in place. `grads` is never changed.

        A parameter without a gradient is left alone, and so is its state. With `SparseRows`,
        only the listed rows change. If this raises, nothing has changed unless the error says
        so; but a Ctrl-C that comes while the step is writing is raised once the step is complete.

        Args:
            grads: Gradients by name, as a `Gradients` or a plain tree.
            lr: The learning rate for this step alone.
            grad_scale: Gradients are divided by this, and a non-finite one skips the whole step.
            max_norm: The unscaled gradients are clipped, as one vector, to this norm.
        """
        return run_step(self._plan(leaves_of(grads), lr), grad_scale, max_norm)

    @abc.abstractmethod
    def to_device(self, device: Any) -> Self:
        """A new optimizer, with copies of the parameters and the state on `device`."""

    @abc.abstractmethod
    def _plan(self, leaves: Mapping[str, Any], lr: float | None) -> list[Update]:
        """Check the gradients and pair them with their parameters, changing nothing."""

    @abc.abstractmethod
    def _records(self) -> dict[str, State]:
        """The live state of each parameter that has any."""

    @abc.abstractmethod
    def _install(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        """Copy in checked records. Those of other optimizers' parameters are ignored."""

    def _live_state(self) -> State:
        return {"kind": "Optimizer", "state": self._records()}

    def _plan_restore(self, state: Mapping[str, Any]) -> Callable[[], None]:
        check_kind(state, "Optimizer")
        live = self._live_state()
        check_keys("the optimizer's state", state, live)
        check_keys("the optimizer's state", state["state"], live["state"])
        for name, expected in live["state"].items():
            _check_record(name, state["state"][name], expected)
        return lambda: self._install(state["state"])


class SingleOptimizer(ParameterOwner, Optimizer):
    """One method over one set of parameters."""

    _kind: ClassVar[str]
    _seeds: dict[str, int]

    def __init__(
        self, params: Parameters | Tree, lr: float, stochastic_rounding: bool, seed: int
    ) -> None:
        super().__init__(params, lr)
        self._stochastic, seed = checked_rounding(stochastic_rounding, seed)
        self._seeds = dict.fromkeys(self._params._trainable, seed)

    @property
    def params(self) -> Tree:
        return self._current().tree

    def to_device(self, device: Any) -> Self:
        moved = copy.copy(self)
        moved._params, moved._seeds = self._current()._copied_to(device), dict(self._seeds)
        moved._allocate()
        moved._install(self._records())
        return moved

    def _has_nothing_to_train(self) -> bool:
        return not self._params._trainable

    def _current(self) -> Parameters:
        """The parameters, after taking in any arrays that steps have replaced."""
        trained = self._trained()
        if any(array is not self._params[name] for name, array in trained.items()):
            self._params = self._params._replaced(trained)
        return self._params

    def _held_params(self) -> Mapping[str, Array]:
        return self._current()

    def _adopt_params(self, arrays: Mapping[str, Array]) -> None:
        records = self._records()
        self._params = self._current()._replaced(arrays)
        self._allocate()
        self._install(records)

    def _stream(self, name: str, seed_name: str | None = None) -> int:
        return stream_for(self._seeds[seed_name or name], name)

    def _record(self, name: str, step: Array, **arrays: Array) -> State:
        return {"rule": self._kind, "step": int(step), "seed": self._seeds[name], **arrays}

    def _restored(self, name: str, record: Mapping[str, Any], slot: str, target: Array) -> Array:
        """Fill one array of a parameter's state from its record."""
        self._seeds[name] = record["seed"]
        if slot == "step":
            return library_of(target).assign(target, record["step"])
        return copy_into(target, record[slot])

    def _owned_by_caller(self) -> dict[str, Array]:
        """State that is in the caller's memory, by a name for error messages."""
        return {}

    @abc.abstractmethod
    def _allocate(self) -> None:
        """Make fresh state for `_params`."""

    @abc.abstractmethod
    def _trained(self) -> dict[str, Array]:
        """The newest array of each trainable parameter."""


def checked_rounding(stochastic_rounding: bool, seed: int) -> tuple[bool, int]:
    stochastic = scalars.flag("stochastic_rounding", stochastic_rounding)
    return stochastic, scalars.integer("seed", seed, 0, _LIMITS["seed"])


def new_counter(param: Array) -> Array:
    """A step count on the parameter's device, where a skipped step needs no word from the host."""
    library = library_of(param)
    device = library.device(param)
    return library.zeros((), library.widest("int", device), device)


def _check_record(name: str, record: Any, expected: State) -> None:
    label = f"the state of {name!r}"
    rule = record.get("rule") if isinstance(record, Mapping) else None
    if isinstance(rule, str) and rule != expected["rule"]:
        raise CheckpointError(f"{label} is from {rule}, but this optimizer is {expected['rule']}")
    check_keys(label, record, expected)
    for key, live in expected.items():
        value = record[key]
        if key in _LIMITS:
            if type(value) is not int or not 0 <= value <= _LIMITS[key]:
                raise CheckpointError(
                    f"{key} in {label} must be an integer from 0 to {_LIMITS[key]}, got {value!r}"
                )
        elif key != "rule":
            check_source(f"{key} in {label}", value, live.shape, dtype_name(live))
            if library_of(live).is_read_only(live):
                raise InvalidArgumentError(f"{key} in {label} has become read-only")
