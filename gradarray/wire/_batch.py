"""The contents of a message, and their conversion from and to `Gradients`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from .._arrays import Array, dtype_name, library_of
from .._containers.entries import Entry, label_for, values_of
from .._containers.gradients import Gradients
from .._containers.parameters import Parameters, as_parameters, listing
from .._containers.sparse import SparseRows, check_float
from .._containers.tree import Tree, named_leaves
from .._errors import InvalidArgumentError, ParameterMismatchError
from ._limits import JSON_LIMITS, Limits
from ._objects import Float32Reader, ObjectReader, float_entry
from ._rules import Fields, check_batch_id, check_unique, host_values, malformed


@dataclass(slots=True, eq=False)
class GradientUpdate:
    """One layer's gradient. Nothing is copied or checked until it is validated or encoded.

    Updates are equal if their ids and their arrays' dtypes, shapes and values are.

    Attributes:
        layer_id: The parameter's name.
        gradients: A float array of any library, a `SparseRows`, or a list of numbers.
        eligibility_trace: A float array of any length, for e-prop, or None.
    """

    layer_id: str
    gradients: Entry
    eligibility_trace: Array | None = None

    def validate(self, limits: Limits | None = None) -> None:
        """Raise `ValidationError` unless JSON can carry this update within `limits`."""
        reader = Float32Reader(JSON_LIMITS.overridden(limits))
        reader.read_update("", self.layer_id, self.gradients, self.eligibility_trace)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, GradientUpdate):
            return NotImplemented
        return (
            self.layer_id == other.layer_id
            and _equal("gradients", self.gradients, other.gradients)
            and _equal("eligibility_trace", self.eligibility_trace, other.eligibility_trace)
        )


@dataclass(slots=True)
class GradientBatch:
    """The gradients of one step, as one message carries them.

    Attributes:
        session_id: The name of the run that the gradients belong to.
        batch_id: An unsigned 64-bit integer.
        gradients: The updates, each with a layer id of its own.
    """

    session_id: str
    batch_id: int
    gradients: list[GradientUpdate]

    @classmethod
    def from_gradients(
        cls, grads: Gradients | Tree, session_id: str, batch_id: int, traces: Tree = None
    ) -> Self:
        """A batch with an update for each gradient that is present. Nothing is copied.

        Args:
            grads: A `Gradients` or a plain tree. Its names become the layer ids.
            session_id: The name of the run.
            batch_id: An unsigned 64-bit integer.
            traces: Eligibility traces for some of those names, as a tree of arrays.
        """
        grads, traces = Gradients(grads), named_leaves(traces)
        if orphans := [name for name in traces if name not in grads]:
            raise InvalidArgumentError(f"traces without a gradient: {listing(orphans)}")
        for name, entry in grads.items():
            check_float(label_for(name), values_of(entry))
        updates = [GradientUpdate(name, entry, traces.get(name)) for name, entry in grads.items()]
        return cls(session_id, batch_id, updates)

    def to_gradients(self, params: Parameters | Tree) -> Gradients:
        """The gradients in their parameters' shapes, libraries and devices, without the traces.

        They keep their dtype where the library has it, and may share memory with the batch.

        Raises:
            UnknownParametersError: A layer id is not the name of a parameter.
            ParameterMismatchError: A gradient has neither its parameter's shape nor, if it is
                flat, its size.
        """
        params, updates = as_parameters(params), list(_fields_of(self))
        names = [name for name, _, _ in updates]
        check_unique(names)
        params._check_known(names)
        grads = Gradients()
        for position, (name, source, _) in enumerate(updates):
            entry = float_entry(f"gradients[{position}].gradients", source)
            grads[name] = _fitted(name, entry, params[name])
        return grads

    def validate(self, limits: Limits | None = None) -> None:
        """Raise `ValidationError` unless JSON can carry this batch within `limits`."""
        read_batch(Float32Reader(JSON_LIMITS.overridden(limits)), self)


def read_batch(reader: ObjectReader, batch: GradientBatch) -> tuple[str, int, list[Fields]]:
    """A batch's checked session id, batch id and updates."""
    if not isinstance(batch, GradientBatch):
        raise InvalidArgumentError(
            f"expected a GradientBatch, got {type(batch).__name__}; "
            "GradientBatch.from_gradients makes one"
        )
    session_id = reader.load_text("session_id", batch.session_id)
    batch_id = check_batch_id(batch.batch_id)
    updates = list(_fields_of(batch))
    return session_id, batch_id, reader.read_updates(len(updates), updates)


def _fields_of(batch: GradientBatch) -> Iterator[Fields]:
    if not isinstance(batch.gradients, list | tuple):
        raise malformed("gradients", f"expected a list, got {type(batch.gradients).__name__}")
    for position, update in enumerate(batch.gradients):
        if not isinstance(update, GradientUpdate):
            problem = f"expected a GradientUpdate, got {type(update).__name__}"
            raise malformed(f"gradients[{position}]", problem)
        yield update.layer_id, update.gradients, update.eligibility_trace


def _fitted(name: str, entry: Entry, parameter: Array) -> Entry:
    shape, sparse = tuple(parameter.shape), isinstance(entry, SparseRows)
    if tuple(entry.shape) != shape and (sparse or tuple(entry.shape) != (math.prod(shape),)):
        raise ParameterMismatchError(
            f"{label_for(name)} must have shape {shape}, or be flat with {math.prod(shape)} "
            f"values; got shape {tuple(entry.shape)}"
        )
    library, values = library_of(parameter), values_of(entry)
    device, dtype = library.device(parameter), dtype_name(values)
    if dtype == "float64":
        dtype = library.widest("float", device)
    elif dtype != dtype_name(parameter) and not hasattr(library.xp, dtype):
        dtype = "float32" if library is not library_of(values) else dtype
    values = _moved(values, dtype, parameter)
    if not sparse:
        return library.xp.reshape(values, shape)
    entry._check_indices(label_for(name))
    return SparseRows(
        _moved(entry.indices, library.widest("int", device), parameter), values, shape
    )


def _moved(array: Array, dtype: str, like: Array) -> Array:
    source, target = library_of(array), library_of(like)
    array = source.astype(array, dtype)
    if source is target and source.device(array) == target.device(like):
        return array
    return target.from_host(source.to_host(array), dtype, target.device(like))


def _equal(path: str, first: Any, second: Any) -> bool:
    if first is None or second is None:
        return first is second
    first, second = float_entry(path, first), float_entry(path, second)
    forms = {
        (isinstance(entry, SparseRows), tuple(entry.shape), dtype_name(values_of(entry)))
        for entry in (first, second)
    }
    if len(forms) > 1:
        return False
    if isinstance(first, SparseRows):
        rows = [library_of(e.indices).to_host(e.indices) for e in (first, second)]
        if not np.array_equal(rows[0], rows[1]):
            return False
    return np.array_equal(host_values(values_of(first)), host_values(values_of(second)))
