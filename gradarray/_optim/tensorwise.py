"""Optimizers whose rule needs a whole parameter at once. They run in the array's own library."""

import abc
from collections.abc import Mapping
from functools import partial
from typing import Any, ClassVar

import numpy as np

from .._arrays import Array, bound_to_device_of, describe, dtype_name, library_of, work_dtype
from .._backends import Scaling, backend_for
from .._backends.portable.rows import scaled_gradient, unless_skipped
from .._backends.rounding import Noise, narrowed
from .._containers.entries import check_fits, label_for
from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .._containers.state import State
from .._containers.tree import Tree
from .._errors import InvalidArgumentError
from .base import Rate, SingleOptimizer, new_counter
from .settings import WithSettings
from .step import Update, check_unchanged, trainable_gradients, unaliased
from .storage import Form, new_state


class TensorRule(abc.ABC):
    """An update of one whole parameter. Subclasses are dataclasses of hyperparameters."""

    name: ClassVar[str]

    @abc.abstractmethod
    def shapes(self, shape: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
        """The arrays of state for a parameter of this shape. They start at zero."""

    @abc.abstractmethod
    def update(
        self, lr: float, step: Array, param: Array, grad: Array, state: Mapping[str, Array]
    ) -> tuple[Array, dict[str, Array]]:
        """The new parameter and state, as in `Rule.update`."""

    def check(self, name: str, param: Array) -> None:
        """Refuse a parameter that the rule is not defined for."""
        if library_of(param).is_sharded(param):
            raise InvalidArgumentError(
                f"{self.name} needs all of {name!r}, which is {describe(param)} and sharded"
            )

    def forms(self, param: Array) -> dict[str, Form]:
        shape, work = tuple(param.shape), work_dtype(dtype_name(param))
        return {slot: Form(s, work, s != shape) for slot, s in self.shapes(shape).items()}


class Tensorwise:
    """One parameter with its state. The arrays are replaced where they are immutable."""

    def __init__(self, param: Array, record: Mapping[str, Array]) -> None:
        self.param, self.record, self.shape = param, dict(record), tuple(param.shape)
        self.stream: int | None = None

    def plan(self, rule: TensorRule, lr: float, name: str, grad: Any) -> Update:
        if isinstance(grad, SparseRows):
            raise InvalidArgumentError(
                f"{label_for(name)} is sparse, and {rule.name} needs dense gradients; "
                "train tables with another optimizer"
            )
        check_unchanged(name, self.param, self.shape, self.record["step"])
        check_fits(name, grad, self.param)
        norm = partial(backend_for(grad).norm, [grad], 2)
        apply = partial(self._apply, rule, lr, grad)
        return Update(bound_to_device_of(grad, norm), bound_to_device_of(grad, apply))

    @np.errstate(all="ignore")
    def _apply(self, rule: TensorRule, lr: float, grad: Array, scaling: Scaling) -> None:
        library, dtype, record = library_of(grad), dtype_name(self.param), self.record
        work, step = work_dtype(dtype), record["step"] + 1
        state: dict[str, Array] = {}
        if 0 not in self.shape:
            grad, param = scaled_gradient(grad, scaling.factor, work), library.widen(self.param)
            param, state = rule.update(lr, library.astype(step, work), param, grad, record)
            param = narrowed(
                param, dtype, None if self.stream is None else Noise(self.stream, step)
            )
            param = unless_skipped(scaling, param, library.detach(self.param))
            self.param = library.assign(self.param, param)
        for slot, new in {**state, "step": step}.items():
            record[slot] = library.assign(record[slot], unless_skipped(scaling, new, record[slot]))


class TensorwiseOptimizer(WithSettings, SingleOptimizer):
    def __init__(
        self,
        params: Parameters | Tree,
        rule: TensorRule,
        lr: Rate,
        stochastic_rounding: bool,
        seed: int,
    ) -> None:
        super().__init__(params, lr, stochastic_rounding, seed)
        self._rule = rule
        self._allocate()

    def _allocate(self) -> None:
        self._tensors: dict[str, Tensorwise] = {}
        for name, param in self._params._trainable.items():
            self._rule.check(name, param)
            state = {s: new_state(s, form, param) for s, form in self._rule.forms(param).items()}
            self._tensors[name] = Tensorwise(param, {"step": new_counter(param), **state})
        self._reseed()

    def _reseed(self) -> None:
        for name, tensor in self._tensors.items():
            tensor.stream = self._stream(name) if self._stochastic else None

    def _trained(self) -> dict[str, Array]:
        return {name: tensor.param for name, tensor in self._tensors.items()}

    def _plan(self, leaves: Mapping[str, Any], lr: float | None) -> list[Update]:
        lr = self._rate(lr)
        entries = unaliased(trainable_gradients(self._params, leaves), self._trained().values())
        return [self._tensors[name].plan(self._rule, lr, name, g) for name, g in entries.items()]

    def _records(self) -> dict[str, State]:
        return {name: self._record(name, **tensor.record) for name, tensor in self._tensors.items()}

    def _install(self, records: Mapping[str, Mapping[str, Any]]) -> None:
        for name, tensor in self._tensors.items():
            for slot, array in tensor.record.items():
                tensor.record[slot] = self._restored(name, records[name], slot, array)
        self._reseed()
