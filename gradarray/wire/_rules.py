"""The rules that every batch obeys, in the protocol's order, whichever way it is travelling."""

import abc
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import numpy as np

from .._arrays import Array, library_of
from .._backends import backend_for
from .._containers.entries import Entry
from .._errors import InvalidArgumentError, ValidationError
from ._limits import CodecLimits

Fields: TypeAlias = tuple[str, Entry, Array | None]
"""An update's layer id, gradients and eligibility trace."""

MAX_BATCH_ID = (1 << 64) - 1


class Reader(abc.ABC):
    """Walks a batch in some form, and checks each size before it loads what has that size.

    A `source` is a field in that form: a Python object, a span of JSON or a span of a frame.
    """

    def __init__(self, limits: CodecLimits) -> None:
        self.limits = limits

    @abc.abstractmethod
    def load_text(self, path: str, source: Any) -> str:
        """A string within `max_string_bytes`."""

    @abc.abstractmethod
    def count_values(self, path: str, source: Any) -> int:
        """The number of values, found without loading them."""

    @abc.abstractmethod
    def load_values(self, path: str, source: Any) -> Entry:
        """The values, if they are finite."""

    def read_updates(self, count: int, sources: Iterable[tuple[Any, Any, Any]]) -> list[Fields]:
        self.check_limit("gradients", count, "max_gradients")
        records = self.check_limit("aggregate", count, "max_aggregate_records")
        updates = []
        for position, source in enumerate(sources):
            fields, sizes = self.read_update(f"gradients[{position}].", *source)
            for size in sizes:
                records = self.check_limit("aggregate", records + size, "max_aggregate_records")
            updates.append(fields)
        check_unique(layer_id for layer_id, _, _ in updates)
        return updates

    def read_update(
        self, prefix: str, layer_id: Any, gradients: Any, trace: Any
    ) -> tuple[Fields, tuple[int, int]]:
        """An update, with the sizes of its gradients and its trace."""
        layer_id = self.load_text(prefix + "layer_id", layer_id)
        gradients, size = self._read_channel(prefix + "gradients", gradients)
        trace_size = 0
        if trace is not None:
            trace, trace_size = self._read_channel(prefix + "eligibility_trace", trace)
        return (layer_id, gradients, trace), (size, trace_size)

    def _read_channel(self, path: str, source: Any) -> tuple[Entry, int]:
        size = self.check_limit(path, self.count_values(path, source), "max_channel_values")
        return self.load_values(path, source), size

    def check_limit(self, path: str, actual: int, name: str) -> int:
        if actual > getattr(self.limits, name):
            raise self.over_limit(path, actual, name)
        return actual

    def over_limit(self, path: str, actual: int, name: str) -> ValidationError:
        limit = getattr(self.limits, name)
        about_values = name in ("max_channel_values", "max_aggregate_records")
        advice = self.limits.advice if about_values else ""
        message = f"{path}: size {actual:,} is over {name}, which is {limit:,}{advice}"
        return ValidationError(message, path, "limit_exceeded", actual, limit)

    def check_text(self, path: str, text: str) -> str:
        self.check_limit(path, len(utf8(path, text)), "max_string_bytes")
        return text


def malformed(
    path: str, problem: str, actual: int | None = None, limit: int | None = None
) -> ValidationError:
    return ValidationError(f"{path}: {problem}", path, "malformed", actual, limit)


def non_finite(path: str, value: float, dtype: str) -> ValidationError:
    return ValidationError(f"{path}: {value} is not finite in {dtype}", path, "non_finite", value)


def utf8(path: str, text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        raise malformed(path, f"character {error.start} is a lone surrogate") from None


def byte_view(data: Any) -> memoryview:
    try:
        return memoryview(data).cast("B")
    except TypeError:
        raise InvalidArgumentError(
            f"a message must be bytes or another contiguous buffer, got {type(data).__name__}"
        ) from None


def check_version(path: str, version: int, supported: int) -> None:
    if version != supported:
        message = f"{path}: this release reads version {supported}, got {version}"
        raise ValidationError(message, path, "unsupported_version", version, supported)


def check_batch_id(batch_id: Any) -> int:
    if isinstance(batch_id, bool) or not isinstance(batch_id, int | np.integer):
        raise malformed("batch_id", f"expected an integer, got {type(batch_id).__name__}")
    if not 0 <= int(batch_id) <= MAX_BATCH_ID:
        problem = "expected an unsigned 64-bit integer, from 0 to 2**64 - 1"
        raise malformed("batch_id", problem, int(batch_id), MAX_BATCH_ID)
    return int(batch_id)


def check_unique(layer_ids: Iterable[str]) -> None:
    first: dict[str, int] = {}
    for position, layer_id in enumerate(layer_ids):
        if first.setdefault(layer_id, position) != position:
            path = f"gradients[{position}]"
            message = f"{path}: layer id {layer_id!r} is also that of gradients[{first[layer_id]}]"
            raise ValidationError(message, path, "duplicate_identifier", layer_id)


def check_finite(path: str, values: Array) -> None:
    """Refuse an infinity or a NaN in a float array of any library, naming its place in C order."""
    if not math.isfinite(float(backend_for(values).norm([values], math.inf))):
        flat = host_values(values).reshape(-1)
        position = int(np.isfinite(flat).argmin())
        dtype = library_of(values).dtype_name(values.dtype)
        raise non_finite(f"{path}[{position}]", float(flat[position]), dtype)


def host_values(values: Array) -> np.ndarray:
    """A float array as NumPy float32 or float64."""
    library = library_of(values)
    with np.errstate(invalid="ignore"):
        return library.to_host(library.widen(values))


def finite_float32(
    path: str, values: np.ndarray, positions: Callable[[int], int] | None = None
) -> np.ndarray:
    """Values as float32, if finite as that. `positions(i)` maps a flat index to the one to name."""
    with np.errstate(all="ignore"):
        narrowed = values.astype(np.float32, copy=False)
    finite = np.isfinite(narrowed)
    if not finite.all():
        index = int(finite.argmin())
        position = index if positions is None else positions(index)
        raise non_finite(f"{path}[{position}]", float(values.flat[index]), "float32")
    return narrowed
