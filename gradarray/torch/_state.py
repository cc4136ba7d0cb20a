"""The state of the first-order adapters, in torch's layout: a record for each parameter."""

from collections.abc import Container, Iterator
from typing import Any, ClassVar, TypeAlias

import torch
from torch import Tensor

from .._arrays import FLOATS, dtype_name, scalars
from .._containers.shards import is_dtensor, shard_of
from .._errors import CheckpointError, InvalidScalarError
from .._optim.storage import MASTER, Form, new_state
from ._base import Adapter
from ._tensors import Group, Record, can_have_state, check_plain, local_of

Pending: TypeAlias = list[tuple[dict[Tensor, Record], Tensor, Record]]
"""Entries to store if the step goes ahead, each with the mapping and parameter that it is for."""


class AdapterWithState(Adapter):
    """A record holds a "step" and one array for each form. Users may replace any between steps.

    The arrays of a `DTensor`'s record are `DTensor`s too, as checkpoints need. Forms, and the
    methods that make and convert arrays, are for the local tensors.
    """

    # Whether the namesake in torch.optim keeps a "step" in its records.
    _saves_count: ClassVar[bool] = True

    _stochastic: bool
    _names: dict[int, str]

    def _forget(self) -> None:
        self._unsaved_counts: dict[Tensor, Record] = {}

    def _forms(self, group: Group, param: Tensor) -> dict[str, Form]:
        """The arrays of a parameter's state, by name."""
        raise NotImplementedError

    def _saved_forms(self, group: Group, param: Tensor, record: Record) -> dict[str, Form]:
        """The arrays that a saved record must have, which `_converted` turns into `_forms`."""
        return self._forms(group, param)

    def _converted(self, group: Group, param: Tensor, record: Record) -> Record:
        return record

    def _new_array(self, group: Group, slot: str, form: Form, param: Tensor) -> Tensor:
        return new_state(slot, form, param)

    def _counts(self) -> dict[Tensor, Record]:
        """Where each parameter's "step" is kept."""
        # The noise of stochastic rounding follows the count, so then checkpoints need it.
        return self.state if self._saves_count or self._stochastic else self._unsaved_counts

    def _make_state(self, but: Container[Tensor] = ()) -> list[Tensor]:
        """Make missing records now, not at the first step. Returns all the records' arrays."""
        arrays = []
        for group in self.param_groups:
            for param in group["params"]:
                if not can_have_state(local := local_of(param)):
                    continue
                forms = self._forms(group, local)
                if param not in but and not self.state.get(param):
                    new = {s: self._new_array(group, s, form, local) for s, form in forms.items()}
                    self.state[param] = {"step": _new_count(param), **_placed(new, forms, param)}
                arrays += [a for key, a in self.state.get(param, {}).items() if key in forms]
        return list(map(local_of, arrays))

    def _fitted_records(
        self, group: Group, params: list[Tensor], pending: Pending
    ) -> Iterator[Record]:
        """Checked state, with what is missing made and what is on another device fetched."""
        counts = self._counts()
        for param in params:
            name, stored = self._names[id(param)], self.state.get(param, {})
            arrays, local = {}, local_of(param)
            forms = self._forms(group, local)
            for slot, form in forms.items():
                if stored.get(slot) is None:
                    arrays[slot] = self._new_array(group, slot, form, local)
                else:
                    array = _checked_array(f"{slot} of {name!r}", stored[slot], form, param)
                    arrays[slot] = _fitted_array(array, form, local)
            count, slots = counts.get(param, {}).get("step"), [s for s in arrays if s != MASTER]
            if (stored.get(slots[0]) if slots else count) is None:
                step = _new_count(param)
            elif count is None and not self._saves_count:
                # All that matters is whether the first step has been made.
                step = _new_count(param, len(slots))
            else:
                step = _fitted_count(f"step of {name!r}", count, param)
            if step is not count:
                pending.append((counts, param, {"step": step}))
            if any(array is not local_of(stored.get(slot)) for slot, array in arrays.items()):
                pending.append((self.state, param, _placed(arrays, forms, param)))
            yield {**arrays, "step": step}

    def _loaded_record(self, name: str, param: Tensor, group: Group, record: Record) -> Record:
        forms = self._saved_forms(group, local_of(param), record)
        for key in ("step", *forms) if self._saves_count else ():
            if record.get(key) is None:
                raise CheckpointError(f"the state of {name!r} lacks {key!r}")
        if "step" in record:
            record["step"] = _fitted_count(f"step of {name!r}", record["step"], param, copy=True)
        for key, form in forms.items():
            if record.get(key) is not None:
                record[key] = _checked_array(f"{key} of {name!r}", record[key], form, param)
        return record

    def _own_state(self) -> None:
        for group in self.param_groups:
            for param in filter(self.state.get, group["params"]):
                record, local = self.state[param], local_of(param)
                forms = self._saved_forms(group, local, record)
                for key in [key for key in record if isinstance(record[key], Tensor)]:
                    if key in forms:
                        record[key] = _fitted_array(record[key], forms[key], local, copy=True)
                    elif key != "step":
                        record[key] = record[key].to(param.device, copy=True)
                record = self._converted(group, local, record)
                self.state[param] = _placed(record, self._forms(group, local), param)


def _placed(record: Record, forms: dict[str, Form], param: Tensor) -> Record:
    """For a `DTensor`, its record with each local array made one too. Numbers stay plain."""
    if not is_dtensor(param):
        return record
    from .._containers.dtensors import placed_like

    split = [s for s, form in forms.items() if form.shape or not form.in_c_order]
    return record | {s: placed_like(record[s], param) for s in split if record.get(s) is not None}


def _local_part(label: str, value: Tensor, form: Form, param: Any) -> Tensor:
    """This rank's part of an array of a `DTensor`'s state, which may have been saved whole."""
    from .._containers.dtensors import are_placed_alike

    whole, shard = tuple(param.shape[: len(form.shape)]), shard_of(param)
    if value.shape != whole:
        raise CheckpointError(f"{label} must have shape {whole}, got {_described(value)}")
    if shard and not is_dtensor(value):
        return value.to_dense()[shard.region[: len(whole)]] if whole else value
    if not are_placed_alike(value, param):
        raise CheckpointError(
            f"{label} is split otherwise than its parameter, or is another rank's part; "
            "torch.distributed.checkpoint can load it"
        )
    return local_of(value)


def _checked_array(label: str, value: Any, form: Form, param: Tensor) -> Tensor:
    if is_dtensor(param) and isinstance(value, Tensor):
        value = _local_part(label, value, form, param)
    is_float = form.dtype in FLOATS
    if not (
        isinstance(value, Tensor)
        and (value.is_floating_point() if is_float else dtype_name(value) == form.dtype)
        and value.shape == form.shape
    ):
        raise CheckpointError(
            f"{label} must be a {'float' if is_float else form.dtype} tensor of shape "
            f"{form.shape}, got {_described(value)}"
        )
    check_plain(label, value)
    return value


def _fitted_array(value: Tensor, form: Form, param: Tensor, *, copy: bool = False) -> Tensor:
    """A checked array of state, dense, on the parameter's device and in its form."""
    dtype = getattr(torch, form.dtype)
    is_laid_out = value.layout is torch.strided and (not form.in_c_order or value.is_contiguous())
    if not copy and is_laid_out and value.dtype is dtype and value.device == param.device:
        return value
    # The kernels are fastest on state that is laid out as its parameter is.
    if form.in_c_order:
        fitted = param.new_empty(form.shape, dtype=dtype)
    else:
        fitted = torch.empty_like(param, dtype=dtype)
    # torch's SGD keeps a sparse buffer for sparse gradients.
    return fitted.copy_(value.detach().to_dense())


def _new_count(param: Tensor, count: float = 0) -> Tensor:
    """A step count in torch's dtype, on the parameter's device so that a skip needs no wait."""
    return torch.full((), count, dtype=torch.float32, device=param.device)


def _fitted_count(label: str, value: Any, param: Tensor, *, copy: bool = False) -> Tensor:
    """A count like `_new_count`'s. One on a device is not read, and early torch saved an int."""
    if isinstance(value := local_of(value), Tensor):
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
