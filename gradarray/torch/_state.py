"""The state of the first-order adapters, in torch's layout: a record for each parameter."""

from collections.abc import Container, Iterator
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor

from .._arrays import dtype_name, scalars
from .._errors import CheckpointError, InvalidScalarError
from ._base import Adapter
from ._tensors import Group, Record, can_have_state, check_plain, state_dtype

Pending: TypeAlias = list[tuple[dict[Tensor, Record], Tensor, Record]]
"""Entries to store if the step goes ahead, each with the mapping and parameter that it is for."""


class AdapterWithState(Adapter):
    """A record holds a "step" and one array for each slot. Users may replace any between steps."""

    # Which of the parameter's axes its state arrays have.
    _state_axes: ClassVar[slice] = slice(None)
    # Whether the namesake in torch.optim keeps a "step" in its records.
    _saves_count: ClassVar[bool] = True

    _stochastic: bool
    _names: dict[int, str]

    def _forget(self) -> None:
        self._unsaved_counts: dict[Tensor, Record] = {}

    def _slots(self, group: Group) -> tuple[str, ...]:
        """The names of the state arrays."""
        raise NotImplementedError

    def _new_array(self, group: Group, slot: str, param: Tensor) -> Tensor:
        raise NotImplementedError

    def _counts(self) -> dict[Tensor, Record]:
        """Where each parameter's "step" is kept."""
        # The noise of stochastic rounding follows the count, so then checkpoints need it.
        return self.state if self._saves_count or self._stochastic else self._unsaved_counts

    def _make_state(self, but: Container[Tensor] = ()) -> list[Tensor]:
        """Make missing records now, not at the first step. Returns all the records' arrays."""
        arrays = []
        for group in self.param_groups:
            slots = self._slots(group)
            for param in filter(can_have_state, group["params"]):
                if param not in but and not self.state.get(param):
                    new = {slot: self._new_array(group, slot, param) for slot in slots}
                    self.state[param] = {"step": _new_count(param), **new}
                arrays += [a for key, a in self.state.get(param, {}).items() if key in slots]
        return arrays

    def _fitted_records(
        self, group: Group, params: list[Tensor], pending: Pending
    ) -> Iterator[Record]:
        """Checked state, with what is missing made and what is on another device fetched."""
        slots, counts = self._slots(group), self._counts()
        for param in params:
            name, stored = self._names[id(param)], self.state.get(param, {})
            arrays = {
                slot: self._new_array(group, slot, param)
                if stored.get(slot) is None
                else self._fitted_array(f"{slot} of {name!r}", stored[slot], param)
                for slot in slots
            }
            count = counts.get(param, {}).get("step")
            if slots and stored.get(slots[0]) is None:
                step = _new_count(param)
            elif count is None and not self._saves_count:
                # All that matters is whether the first step has been made.
                step = _new_count(param, len(arrays))
            else:
                step = _fitted_count(f"step of {name!r}", count, param)
            if step is not count:
                pending.append((counts, param, {"step": step}))
            if any(array is not stored.get(slot) for slot, array in arrays.items()):
                pending.append((self.state, param, arrays))
            yield {**arrays, "step": step}

    def _loaded_record(self, name: str, param: Tensor, group: Group, record: Record) -> Record:
        slots = self._slots(group)
        for key in ("step", *slots) if self._saves_count else ():
            if record.get(key) is None:
                raise CheckpointError(f"the state of {name!r} lacks {key!r}")
        for key, value in record.items():
            label = f"{key} of {name!r}"
            if key == "step":
                record[key] = _fitted_count(label, value, param, copy=True)
            elif key in slots and value is not None:
                record[key] = self._fitted_array(label, value, param, copy=True)
            elif isinstance(value, Tensor):
                record[key] = value.to(param.device, copy=True)
        return record

    def _fitted_array(self, label: str, value: Any, param: Tensor, *, copy: bool = False) -> Tensor:
        """An array of state, dense, on the parameter's device and in its work dtype."""
        shape, dtype = param.shape[self._state_axes], state_dtype(param)
        if not (isinstance(value, Tensor) and value.is_floating_point() and value.shape == shape):
            raise CheckpointError(
                f"{label} must be a float tensor of shape {tuple(shape)}, got {_described(value)}"
            )
        check_plain(label, value)
        is_dense = value.layout is torch.strided
        if not copy and is_dense and value.dtype is dtype and value.device == param.device:
            return value
        # The kernels are fastest on state that is laid out as its parameter is.
        like = param if shape == param.shape else param.new_empty(shape)
        # torch's SGD keeps a sparse buffer for sparse gradients.
        return torch.empty_like(like, dtype=dtype).copy_(value.detach().to_dense())


def _new_count(param: Tensor, count: float = 0) -> Tensor:
    """A step count in torch's dtype, on the parameter's device so that a skip needs no wait."""
    return torch.full((), count, dtype=torch.float32, device=param.device)


def _fitted_count(label: str, value: Any, param: Tensor, *, copy: bool = False) -> Tensor:
    """A count like `_new_count`'s. One on a device is not read, and early torch saved an int."""
    if isinstance(value, Tensor):
        in_place = value.shape == () and value.device == param.device
        if not copy and in_place and value.dtype in (torch.float32, torch.float64):
            return value
        if value.numel() == 1 and not value.is_cpu:
            return value.reshape(()).to(param.device, torch.float32, copy=True)
    try:
        return _new_count(param, scalars.in_range(label, value))
    except InvalidScalarError as error:
        raise CheckpointError(str(error)) from None


def _described(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{dtype_name(value)} of shape {tuple(value.shape)}"
    return type(value).__name__
