"""What first-order optimizers have in common: parameters, a rate, and state by name."""

import abc
import copy
from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self, TypeAlias

from .._arrays import Array, dtype_name, library_of, on_device_of, scalars
from .._arrays.memory import StepWatch
from .._backends import Scaling, stream_for
from .._backends.rounding import ShardStream
from .._containers.gradients import Gradients, leaves_of
from .._containers.norms import place_of
from .._containers.parameters import Parameters
from .._containers.shards import Shard, ShardedTable
from .._containers.state import (
    State,
    Stateful,
    check_keys,
    check_kind,
    check_source,
    copy_into,
    source_dtype,
)
from .._containers.tree import Tree
from .._errors import CheckpointError, InvalidArgumentError
from .across_ranks import plan_across_ranks, refuse_own_rows
from .owner import ParameterOwner
from .step import StepInfo, Update, run_step
from .storage import MASTER

Rate: TypeAlias = float | Callable[[int], float]
"""A learning rate, or a schedule: a function of the number of steps taken."""

_TAKEN = "schedule_step"
_LIMITS = {"step": 2**53, _TAKEN: 2**53, "seed": 2**64 - 1}


class Optimizer(Stateful):
    """The type of every optimizer but `LBFGS`, and of `combine(...)`.

    It is for annotations and `isinstance`, not for subclassing.
    """

    # Ranks that start from equal parameters take equal steps, so one comparison is enough.
    _copies_are_equal = False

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
        return self._step(grads, grad_scale, max_norm, lr)

    def _step(
        self, grads: Gradients | Tree, grad_scale: float | None, max_norm: float | None, *rest: Any
    ) -> StepInfo:
        """`rest` is what `_plan` takes after the gradients."""
        self._warn_if_rebound()
        if shards := self._held_shards():
            updates = plan_across_ranks(
                shards,
                grads,
                self._held_params(),
                lambda leaves: self._plan(leaves, *rest),
                grad_scale,
                max_norm,
                not self._copies_are_equal,
            )
            self._copies_are_equal = True
        else:
            leaves = leaves_of(grads)
            if ShardedTable._in_use:
                refuse_own_rows(leaves)
            updates = self._plan(leaves, *rest)
        StepWatch.note(self._held_params)
        return run_step(updates, grad_scale, max_norm, self._count)

    @abc.abstractmethod
    def to_device(self, device: Any) -> Self:
        """A new optimizer, with copies of the parameters and the state on `device`."""

    @abc.abstractmethod
    def _warn_if_rebound(self) -> None: ...

    @abc.abstractmethod
    def _plan(self, leaves: Mapping[str, Any], lr: float | None) -> list[Update]:
        """Check the gradients and pair them with their parameters, changing nothing."""

    @abc.abstractmethod
    def _count(self, scaling: Scaling) -> None:
        """Note a step that has been taken, unless a device has skipped it."""

    @abc.abstractmethod
    def _resume_count(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        """Take the number of steps from the checked records of all parameters."""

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

        def restore() -> None:
            self._install(state["state"])
            self._resume_count(state["state"])

        return restore


class SingleOptimizer(ParameterOwner, Optimizer):
    """One method over one set of parameters."""

    _kind: ClassVar[str]
    _seeds: dict[str, int]
    _schedule: Callable[[int], float] | None = None
    # The steps taken. Those that a device may have skipped are added up there, and read late.
    # Pickles of the first release have no count, so it is worked out as for that release's files.
    _taken: int = -1
    _taken_on_device: Array | None = None

    def __init__(
        self, params: Parameters | Tree, lr: Rate, stochastic_rounding: bool, seed: int
    ) -> None:
        super().__init__(params, lr)
        self._stochastic, seed = checked_rounding(stochastic_rounding, seed)
        self._seeds, self._taken = dict.fromkeys(self._params._trainable, seed), 0

    @property
    def params(self) -> Tree:
        return self._current().tree

    @property
    def lr(self) -> float:
        """The rate of the next step. Assign a number or a schedule to replace it."""
        if self._schedule is None:
            return self._lr
        taken = self._steps_taken()
        return scalars.in_range(f"lr, from the schedule at step {taken},", self._schedule(taken))

    @lr.setter
    def lr(self, value: Rate) -> None:
        if callable(value):
            self._schedule = value
        else:
            self._lr, self._schedule = scalars.in_range("lr", value), None

    def _rate(self, lr: float | None) -> float:
        return self._lr if lr is None and self._schedule is None else super()._rate(lr)

    def _count(self, scaling: Scaling) -> None:
        finite, earlier = scaling.finite, self._taken_on_device
        if self._taken < 0:
            return
        if finite is None:
            self.__dict__["_taken"] += 1  # quicker than through `Stateful.__setattr__`
            return
        library = library_of(finite)
        if earlier is not None and place_of(earlier) != place_of(finite):
            self._taken, earlier = self._steps_taken(), None
        with on_device_of(finite):
            taken = library.astype(finite, library.widest("int", library.device(finite)))
            self._taken_on_device = taken if earlier is None else earlier + taken

    def _steps_taken(self) -> int:
        if self._taken < 0:
            self._taken = 0
            self._resume_count(self._records())
        if self._taken_on_device is not None:
            self._taken, self._taken_on_device = self._taken + int(self._taken_on_device), None
        return self._taken

    def _resume_count(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        saved = [r[_TAKEN] for name, r in records.items() if name in self._seeds and _TAKEN in r]
        self._taken = max(saved or [record["step"] for record in records.values()], default=0)
        self._taken_on_device = None

    def to_device(self, device: Any) -> Self:
        self._steps_taken()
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

    def _held_shards(self) -> Mapping[str, Shard]:
        return self._params._shards

    def _adopt_params(self, arrays: Mapping[str, Array]) -> None:
        records = self._records()
        self._params = self._current()._replaced(arrays)
        self._allocate()
        self._install(records)

    def _stream(self, name: str, seed_name: str | None = None) -> int:
        seed, shard = self._seeds[seed_name or name], self._params._shards.get(name)
        if shard is None:
            return stream_for(seed, name)
        if not isinstance(shard.leaf, ShardedTable):
            # Shards draw different numbers, and their replicas the same.
            return stream_for(seed, f"{name}{[part.start for part in shard.region]}")
        stream = ShardStream(stream_for(seed, name))
        stream.first, stream.stride = shard.engine.rank, shard.engine.size
        return stream

    def _record(self, name: str, step: Array, **arrays: Array) -> State:
        taken = {} if self._schedule is None else {_TAKEN: self._steps_taken()}
        return {"rule": self._kind, "step": int(step), "seed": self._seeds[name], **taken, **arrays}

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
    if isinstance(record, Mapping):
        saved, own = record.get("state_dtype"), expected.get("state_dtype")
        if not (isinstance(saved, str | None) and saved == own):
            raise CheckpointError(
                f"{label} has state_dtype={saved!r}, but this optimizer has state_dtype={own!r}"
            )
        if (MASTER in record) != (MASTER in expected):
            raise CheckpointError(
                f"{label} has master_weights={MASTER in record}, but this optimizer keeps "
                f"{'a' if MASTER in expected else 'no'} master copy of it"
            )
        # A run may gain or lose its schedule.
        expected = {key: value for key, value in expected.items() if key != _TAKEN}
        expected |= {_TAKEN: 0} if _TAKEN in record else {}
    check_keys(label, record, expected)
    for key, live in expected.items():
        value = record[key]
        if key in _LIMITS:
            if type(value) is not int or not 0 <= value <= _LIMITS[key]:
                raise CheckpointError(
                    f"{key} in {label} must be an integer from 0 to {_LIMITS[key]}, got {value!r}"
                )
        elif not isinstance(live, str):
            dtype, found = dtype_name(live), source_dtype(f"{key} in {label}", value)
            # A library without bfloat16 keeps such state as its bits.
            dtype = found if {found, dtype} == {"bfloat16", "uint16"} else dtype
            check_source(f"{key} in {label}", value, live.shape, dtype)
            if library_of(live).is_read_only(live):
                raise InvalidArgumentError(f"{key} in {label} has become read-only")
