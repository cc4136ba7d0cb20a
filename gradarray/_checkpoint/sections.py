"""Parameters and gradients as nested state, and putting them back."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from .._arrays import FLOATS, NUMPY, Array, Layout, Library, dtype_name, is_integer, library_of
from .._arrays.memory import check_writable, layouts_of
from .._arrays.overlaps import entangled_groups, overlapping_pairs
from .._containers.entries import Entry, check_entry, label_for, values_of
from .._containers.gradients import Gradients
from .._containers.parameters import Parameters, listing
from .._containers.shards import is_dtensor
from .._containers.sparse import SparseRows
from .._containers.state import (
    State,
    StoredArray,
    check_source,
    copy_into,
    host_pieces,
    source_dtype,
)
from .._errors import CheckpointError, InvalidArgumentError

# What an optimizer's records can hold in version 1, beside a rule, a step and a seed.
_VERSION_1_STATE = {
    "SGD": {"momentum_buffer"},
    "Adam": {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
    "AdamW": {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"},
    "Adagrad": {"sum"},
    "RMSprop": {"square_avg", "momentum_buffer", "grad_avg"},
    "RowAdagrad": {"accumulator"},
}


def oldest_version(sections: State) -> int:
    """The first format that can hold these sections, which the most releases can read."""
    for record in sections.get("optimizer", {}).get("state", {}).values():
        known = _VERSION_1_STATE.get(record["rule"])
        if known is None or not record.keys() <= known | {"rule", "step", "seed"}:
            return 2
    return 1


def params_state(params: Parameters) -> State:
    """A tied group's later names hold its first name in place of an array."""
    first = params._first_name
    return {name: array if first[name] == name else first[name] for name, array in params.items()}


def param_names(params: Mapping[str, Array], held: Mapping[str, Array]) -> dict[str, str]:
    """From an optimizer's names to those in `params`, where the same array has another there."""
    by_array = {id(array): name for name, array in params.items()}
    return {
        name: by_array[id(array)]
        for name, array in held.items()
        if id(array) in by_array and params.get(name) is not array
    }


def plan_params(params: Parameters, sources: Mapping[str, Any]) -> Callable[[], dict[str, Array]]:
    """Check, and return a function that fills the named parameters and returns the new arrays."""
    for name, source in sources.items():
        check_source(f"parameter {name!r}", source, params[name].shape, dtype_name(params[name]))
        first = params._first_name[name]
        if source is not sources[first]:
            raise CheckpointError(f"{first!r} and {name!r} are tied here, but were saved apart")
    distinct = {name: array for name, array in params._distinct().items() if name in sources}
    targets = {}
    # Each alone, since arrays may overlap if their saved values agree.
    for name, array in distinct.items():
        try:
            check_writable({name: array}, {})
            targets[name] = array
        except InvalidArgumentError:
            # A frozen table that is mapped read-only, say, needs no restoring.
            if name in params._trainable or not _holds(array, sources[name]):
                raise
    layouts = layouts_of(distinct)
    for group in entangled_groups(layouts):
        if any(overlapping_pairs(group, targets)):
            _check_agreement(group, sources)

    def restore() -> dict[str, Array]:
        filled = {name: copy_into(array, sources[name]) for name, array in targets.items()}
        return {name: array for name, array in filled.items() if array is not targets[name]}

    return restore


def _holds(array: Array, saved: StoredArray) -> bool:
    pairs = zip(host_pieces(array), host_pieces(saved), strict=True)
    return all(held.tobytes() == values.tobytes() for (_, held), (_, values) in pairs)


def _check_agreement(group: Mapping[str, Layout], sources: Mapping[str, StoredArray]) -> None:
    """Rehearse the load of overlapping arrays in scratch memory, and see that none is undone."""
    lows, highs = zip(*map(Layout.bounds, group.values()), strict=True)
    origin = min(lows)
    scratch = np.empty(max(highs) - origin, np.uint8)
    views = {
        name: np.ndarray(shape, f"u{itemsize}", scratch, address - origin, strides)
        for name, (address, shape, strides, itemsize) in group.items()
    }
    for name, view in views.items():
        for piece, values in host_pieces(sources[name]):
            view[piece] = values.view(view.dtype)
    for name, view in views.items():
        if not _holds(view, sources[name]):
            others = (b if a == name else a for a, b in overlapping_pairs(group, {name}))
            raise CheckpointError(
                f"{name!r} overlaps {listing(others)} in memory, but their saved values differ "
                "there; load them into separate arrays"
            )


def gradients_state(gradients: Gradients) -> State:
    state: State = {}
    for name, entry in gradients.items():
        if is_dtensor(entry):
            raise InvalidArgumentError(
                f"{label_for(name)} is sharded, which a checkpoint cannot hold; save between steps"
            )
        check_entry(name, entry)
        state[name] = entry
        if isinstance(entry, SparseRows):
            values = entry._unrounded().values
            state[name] = {"indices": entry.indices, "values": values, "height": entry.shape[0]}
            if dtype_name(values) != entry._dtype_name():
                state[name]["rounded_to"] = entry._dtype_name()
    return state


def plan_gradients(
    gradients: Gradients, state: Mapping[str, Any], params: Mapping[str, Array]
) -> Callable[[], None]:
    """Check, and return a function that makes the container hold exactly the saved entries.

    An entry goes to the library and device of the one it replaces, or else of its parameter, or
    else of the container's first entry.
    """
    known = {**params, **gradients}
    homes: dict[str, tuple[Library, Any]] = {}
    for name, saved in state.items():
        shape, dtype = _describe(name, saved)
        if params and name not in known:
            raise CheckpointError(f"it has a gradient of {name!r}, which is not a parameter")
        like: Entry = known.get(name, next(iter(known.values()), None))
        if name in known and shape != tuple(like.shape):
            raise CheckpointError(
                f"{label_for(name)} must have shape {tuple(like.shape)}, got {shape}"
            )
        library = NUMPY if like is None else library_of(values_of(like))
        homes[name] = library, "cpu" if like is None else library.device(values_of(like))
        if not library.has(dtype, homes[name][1]):
            raise CheckpointError(f"{label_for(name)} is {dtype}, which {library.name} lacks")

    def restore() -> None:
        entries = {}
        for name, saved in state.items():
            reusable = gradients._owns_dense(name) and not isinstance(saved, dict)
            if reusable and dtype_name(gradients[name]) == saved.dtype_name:
                entries[name] = copy_into(gradients[name], saved)
            else:
                gradients.pop(name, None)
                entries[name] = _loaded(saved, *homes[name])
        gradients._own(entries)

    return restore


def _describe(name: str, saved: Any) -> tuple[tuple[int, ...], str]:
    label = label_for(name)
    values = saved["values"] if isinstance(saved, dict) else saved
    dtype, shape = source_dtype(label, values), values.shape
    if isinstance(saved, dict):
        indices, height = saved["indices"], saved["height"]
        if not (is_integer(source_dtype(label, indices)) and indices.shape == shape[:1] != ()):
            raise CheckpointError(f"the indices of {label} do not match its values")
        shape = (height, *shape[1:])
        dtype = saved.get("rounded_to", dtype) if dtype == "float32" else dtype
    if dtype not in FLOATS:
        raise CheckpointError(f"{label} must be floating point, got {dtype}")
    return shape, dtype


def _loaded(saved: Any, library: Library, device: Any) -> Entry:
    if not isinstance(saved, dict):
        return copy_into(library.zeros(saved.shape, saved.dtype_name, device), saved)
    values, count = _loaded(saved["values"], library, device), saved["indices"].shape[0]
    dtype = library.widest("int", device)
    indices = library.from_host(saved["indices"].read(0, count).astype(dtype), dtype, device)
    rows = SparseRows(indices, values, (saved["height"], *values.shape[1:]))
    return rows._rounded_to(saved.get("rounded_to", dtype_name(values)))
