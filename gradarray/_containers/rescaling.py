"""Casting, scaling and clipping named gradients."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from .._arrays import Array, dtype_name, library_of, on_device_of, scalars
from .._backends import Number, multiplied
from .._errors import InvalidDTypeError, InvalidScalarError
from .entries import (
    Entry,
    check_entry,
    floats_of,
    label_for,
    merged_entry,
    summed,
    values_of,
    with_values,
)
from .norms import clip_factor, merged_norm
from .parameters import Parameters
from .sparse import SparseRows


def work_dtype_name(dtype: Any) -> str:
    if isinstance(dtype, str):
        name = dtype
    else:
        name = getattr(dtype, "__name__", None) or str(dtype).rpartition(".")[2]
    if name not in ("float32", "float64"):
        raise InvalidDTypeError(f"the work dtype must be float32 or float64, got {dtype!r}")
    return name


def rounded_scalar(name: str, value: Any, dtype: str) -> float:
    with np.errstate(all="ignore"):
        rounded = float(np.asarray(scalars.real(name, value)).astype(dtype))
    if not math.isfinite(rounded):
        raise InvalidScalarError(f"{name} must be finite in {dtype}, got {value!r}")
    return rounded


def cast(entries: Mapping[str, Entry], params: Parameters, dtype: str) -> dict[str, Entry]:
    """Entries that fit the parameters, in `dtype`, with each tied group's summed."""
    groups: dict[str, list[Entry]] = {}
    for name in params:
        if name in entries:
            values = values_of(entries[name])
            library = library_of(values)
            if not library.has(dtype, library.device(values)):
                raise InvalidDTypeError(f"{label_for(name)} is on a device without {dtype}")
            check_entry(name, entries[name])
            groups.setdefault(params._first_name[name], []).append(entries[name])
    return {name: summed(group, dtype) for name, group in groups.items()}


def apply_in_place(
    operation: Callable[[Array, Array], Array], entries: dict[str, Entry], scalar: float
) -> dict[str, Entry]:
    """Apply an in-place operator to what `cast` has returned."""
    for name, entry in entries.items():
        values = values_of(entry)
        library = library_of(values)
        # Given a Python number, some devices multiply by its reciprocal.
        operand = library.asarray(scalar, dtype_name(values), library.device(values))
        if not library.mutable:
            # JAX does so for a 0-d array too.
            operand = library.xp.full_like(values, scalar)
        with np.errstate(all="ignore"), on_device_of(values):
            values = operation(values, operand)
        sparse = isinstance(entry, SparseRows)
        entries[name] = SparseRows(entry.indices, values, entry.shape) if sparse else values
    return entries


def clipped_by_norm(entries: Mapping[str, Entry], max_norm: float) -> dict[str, Entry]:
    merged = {name: merged_entry(name, entry) for name, entry in entries.items()}
    norm = merged_norm(merged.values(), 2)
    scale = partial(_scale, clip_factor(norm, max_norm))
    return {name: _clipped(scale, merged.pop(name), entry) for name, entry in entries.items()}


def clipped_by_value(entries: Mapping[str, Entry], limit: float) -> dict[str, Entry]:
    clamp = partial(_clamp, limit)
    return {name: _clipped(clamp, merged_entry(name, e), e) for name, e in entries.items()}


def _clipped(clip: Callable[[str, Array], Array], merged: Entry, given: Entry) -> Entry:
    """`clip(dtype, values)` of `merged`, in the dtype from before merging widened it."""
    with on_device_of(values_of(merged)):
        return with_values(merged, partial(clip, dtype_name(floats_of(given)[0])))


def _scale(factor: Number, dtype: str, values: Array) -> Array:
    library = library_of(values)
    return library.astype(multiplied(library.widen(values), factor), dtype)


def _clamp(limit: float, dtype: str, values: Array) -> Array:
    library = library_of(values)
    wide = library.widen(values)
    bound = library.asarray(
        float(np.asarray(limit).astype(dtype_name(wide))), dtype_name(wide), library.device(wide)
    )
    return library.astype(library.xp.minimum(library.xp.maximum(wide, -bound), bound), dtype)
