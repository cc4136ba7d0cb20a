"""One table under row-wise Adagrad: its bias and state, and the checks on a step of it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from .._arrays import (
    FLOATS,
    Array,
    bound_to_device_of,
    describe,
    dtype_name,
    find_library,
    is_integer,
    library_of,
    on_device_of,
    work_dtype,
)
from .._backends import CPU, GroupedRows, Number, RowAdagradWork, Scaling, backend_for
from .._containers.entries import Entry, arrays_of, check_fits, label_for
from .._containers.norms import place_of, total_norm
from .._containers.parameters import Parameters
from .._containers.sparse import SparseRows
from .._errors import InvalidArgumentError, ParameterMismatchError
from .step import Update, check_unchanged


@dataclass(slots=True)
class RowSettings:
    """The settings of one table for one step."""

    lr: float
    eps: float
    decay: float
    mask: Array | None = None
    row_sq: Array | None = None


@dataclass(slots=True)
class RowTable:
    name: str
    table: Array
    accumulator: Array
    step: Array
    bias_name: str | None = None
    bias: Array | None = None
    # False for a 1-D parameter, and for a bias whose table is frozen.
    decays: bool = True
    streams: tuple[int, int] | None = None

    def plan(self, grad: Entry | None, bias_grad: Entry | None, settings: RowSettings) -> Update:
        """Check a step in which the table, its bias or both have a gradient."""
        if bias_grad is None and settings.mask is None and type(grad) is SparseRows:
            update = self._plan_plain_rows(grad, settings)
            if update is not None:
                return update
        given: list[tuple[str | None, Array, Entry]]
        given = [(self.name, self.table, grad), (self.bias_name, self.bias, bias_grad)]
        present = [(str(name), param, entry) for name, param, entry in given if entry is not None]
        arrays = [self.accumulator, settings.mask, settings.row_sq]
        for name, param, entry in present:
            shape = (*self.accumulator.shape, *param.shape[1:])
            check_unchanged(name, param, shape, self.step, [self.accumulator])
            check_fits(name, entry, param)
            arrays += param, *arrays_of(entry)
        backend = backend_for(*arrays)
        if grad is None:
            settings = RowSettings(settings.lr, settings.eps, 1.0)
        with on_device_of(self.step):
            first, *second = [
                entry._grouped_by(backend, label_for(name))
                if isinstance(entry, SparseRows)
                else GroupedRows(backend, entry)
                for name, _, entry in present
            ]
        # A bias without its table's gradient is stepped as a table of its own.
        work = RowAdagradWork(
            table=present[0][1],
            accumulator=self.accumulator,
            step=self.step,
            gradient=first,
            lr=settings.lr,
            eps=settings.eps,
            decay=settings.decay if self.decays else 1.0,
            bias=self.bias if second else None,
            bias_gradient=second[0] if second else None,
            mask=settings.mask,
            row_sq=settings.row_sq,
            streams=self.streams if grad is not None else self.streams and self.streams[::-1],
        )

        def norm() -> Number:
            others = (backend.rows_norm(rows, None) for rows in second)
            return total_norm([backend.rows_norm(first, settings.mask), *others])

        def apply(scaling: Scaling) -> None:
            backend.row_adagrad(work, scaling)
            self.accumulator, self.step = work.accumulator, work.step
            if grad is None:
                self.bias = work.table
            else:
                self.table, self.bias = work.table, work.bias if second else self.bias

        return Update(bound_to_device_of(self.step, norm), bound_to_device_of(self.step, apply))

    def _plan_plain_rows(self, grad: SparseRows, settings: RowSettings) -> Update | None:
        """The usual step on NumPy arrays, in few calls; None if it needs a closer look."""
        table, accumulator, floats = self.table, self.accumulator, grad._floats()
        if not (
            type(table) is type(floats[0]) is np.ndarray
            and table.shape == grad.shape
            and table.shape[0] == accumulator.shape[0]
            and floats[0].dtype.kind == "f"
            and table.flags.writeable
            and accumulator.flags.writeable
            and backend_for(table, accumulator, grad.indices, *floats) is CPU
        ):
            return None
        rows = grad._grouped_by(CPU, label_for(self.name))
        decay = settings.decay if self.decays else 1.0
        work = RowAdagradWork(table, accumulator, self.step, rows, settings.lr, settings.eps, decay)
        work.streams = self.streams
        return Update(partial(CPU.rows_norm, rows, None), partial(CPU.row_adagrad, work))


def new_accumulator(table: Array) -> Array:
    library, dtype = library_of(table), work_dtype(dtype_name(table))
    return library.zeros(tuple(table.shape[:1]), dtype, library.device(table))


def check_shards(bias_of: Mapping[str, str], params: Parameters) -> None:
    """A row must lie whole on one rank, with its bias."""
    splits = {n: (shard.engine, shard.region[:1]) for n, shard in params._shards.items()}
    for name, shard in params._shards.items():
        if params._trains(name) and tuple(shard.local.shape[1:]) != shard.shape[1:]:
            raise InvalidArgumentError(f"RowAdagrad needs whole rows, but {name!r} has them split")
    for table, bias in bias_of.items():
        if splits.get(table) != splits.get(bias):
            raise InvalidArgumentError(f"{table!r} and its bias {bias!r} must be sharded alike")


def check_biases(bias_of: Mapping[str, str], params: Mapping[str, Array]) -> None:
    taken = set(bias_of)
    for table, bias in bias_of.items():
        if params[table].ndim < 2:
            raise InvalidArgumentError(
                f"{table!r} has a bias, so it must have two or more axes; "
                f"got shape {tuple(params[table].shape)}. The form is biases={{table: bias}}"
            )
        if bias in taken:
            raise InvalidArgumentError(f"{bias!r} is in biases twice; it can have one role")
        taken.add(bias)
        check_per_row(f"the bias {bias!r}", params[bias], params[table])


def check_per_row(label: str, values: Any, table: Array, *, column: bool = True) -> None:
    """Refuse anything but one real number for each row, in the table's library and device."""
    if find_library(values) is None or library_of(values).is_sparse(values):
        raise InvalidArgumentError(f"{label} must be a dense array, got {type(values).__name__}")
    height = tuple(table.shape[:1])
    shapes = [height, (*height, 1)] if column and height else [height]
    if tuple(values.shape) not in shapes:
        raise ParameterMismatchError(
            f"{label} must have shape {' or '.join(map(str, shapes))}, got {tuple(values.shape)}"
        )
    if place_of(values) != place_of(table):
        raise ParameterMismatchError(f"{label} must be {describe(table)}, got {describe(values)}")
    dtype = dtype_name(values)
    if not (dtype in FLOATS or dtype == "bool" or is_integer(dtype)):
        raise InvalidArgumentError(f"{label} must hold real numbers, got {dtype}")
