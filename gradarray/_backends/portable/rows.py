"""Reading, scaling and writing rows in Array API terms. Indices of None mean the whole array."""

from ..._arrays import Array, dtype_name, library_of, work_dtype
from ..arithmetic import multiplied
from ..interface import Number, Scaling


def read_rows(array: Array, indices: Array | None) -> Array:
    library = library_of(array)
    return library.detach(array) if indices is None else library.take_rows(array, indices)


def write_rows(array: Array, indices: Array | None, rows: Array) -> Array:
    library = library_of(array)
    return (
        library.assign(array, rows) if indices is None else library.put_rows(array, indices, rows)
    )


def per_row(values: Array, ndim: int) -> Array:
    """One value for each row, shaped to broadcast against an array with `ndim` axes."""
    shape = (values.shape[0], *[1] * (ndim - 1)) if ndim else ()
    return library_of(values).xp.reshape(values, shape)


def kept_rows(mask: Array, indices: Array | None, ndim: int) -> Array:
    library = library_of(mask)
    if dtype_name(mask) in ("uint16", "uint32", "uint64"):
        # torch cannot index these.
        mask = library.astype(mask, "bool")
    return per_row(library.astype(read_rows(mask, indices), "bool"), ndim)


def scaled_gradient(values: Array, factor: Number, work: str) -> Array:
    """Scaled before it is narrowed, so that clipping can rescue a huge float64 gradient."""
    library = library_of(values)
    values = library.astype(values, work_dtype(work, dtype_name(values)))
    if not (isinstance(factor, float) and factor == 1):
        values = multiplied(values, factor)
    return library.astype(values, work)


def unless_skipped(scaling: Scaling, new: Array, old: Array) -> Array:
    return new if scaling.finite is None else library_of(new).xp.where(scaling.finite, new, old)
