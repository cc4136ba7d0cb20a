"""NumPy's functions that build, split and rearrange arrays."""

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array
from ..._errors import InvalidArgumentError
from .. import ops
from ..refusals import no_rule
from ..rules.helpers import as_tuple, axes_in, axis_in
from ..rules.linalg import diagonal_matrix
from ..rules.scatter import copy_of
from ..rules.shapes import as_arrays, as_own_arrays, contiguous, promoted, ravel, swapaxes
from ..traced import map_parts, plain, size_of
from . import numpy_linalg


def packed(arguments: tuple[Any, ...]) -> Any:
    """A shape or axes, given as one argument or as several."""
    return arguments[0] if len(arguments) == 1 else arguments


def _lifted(x: Array, ndim: int) -> Array:
    # The third axis is added at the end.
    return (
        x
        if x.ndim >= ndim
        else _lifted(x, 2)[..., None]
        if ndim == 3
        else x[(None,) * (ndim - x.ndim)]
    )


def _at_least(ndim: int) -> Callable[..., Any]:
    return lambda *arrays: packed(tuple(_lifted(x, ndim) for x in as_own_arrays(arrays)))


def _joined(arrays: Sequence[Array], ndim: int, axis: int) -> Array:
    arrays = [_lifted(x, ndim) for x in as_own_arrays(arrays)]
    return ops.concat(arrays, axis=min(axis, arrays[0].ndim - 1))


def reshape(a: Array, shape: Any, order: str = "C", *, copy: bool | None = None) -> Array:
    if order == "F":
        return ops.reshape(a.T, as_tuple(shape)[::-1], copy=copy).T
    if order != "C":
        raise no_rule(f"reshape with order={order!r}")
    return ops.reshape(a, shape, copy=copy)


def sort(a: Array, axis: int | None = -1, kind: Any = None, *, stable: Any = None) -> Array:
    return ops.sort(ravel(a)) if axis is None else ops.sort(a, axis)


def diag(v: Array, k: int = 0) -> Array:
    if v.ndim == 2:
        return numpy_linalg.diagonal(v, k)
    if v.ndim != 1:
        raise InvalidArgumentError(f"diag takes a vector or a matrix, got {v.ndim} dimensions")
    return pad(diagonal_matrix(v), [(max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0))])


def pad(array: Array, pad_width: Any, mode: str = "constant", constant_values: Any = 0.0) -> Array:
    if mode not in ("constant", "edge", "reflect", "symmetric", "wrap"):
        raise no_rule(f"pad with mode={mode!r}")
    if np.ndim(constant_values):
        raise no_rule("pad with several constant_values")
    for axis, widths in enumerate(np.broadcast_to(pad_width, (array.ndim, 2)).tolist()):
        if axis < array.ndim - 1 and not any(widths):
            # Only the last axis need make the copy.
            continue
        if mode == "constant":
            fill = ops.adopt(constant_values, array)
            shapes = ((*array.shape[:axis], width, *array.shape[axis + 1 :]) for width in widths)
            before, after = (ops.broadcast_to(fill, shape) for shape in shapes)
            array = ops.concat([before, array, after], axis=axis)
        else:
            places = np.pad(np.arange(array.shape[axis]), widths, mode)  # type: ignore[call-overload]
            array = ops.take(array, places, axis=axis)
    return array


def array_split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    axis = axis_in(axis, ary.ndim)
    runs = np.array_split(np.arange(ary.shape[axis]), indices_or_sections)
    cuts = (slice(int(run[0]), int(run[-1]) + 1) if len(run) else slice(0, 0) for run in runs)
    return [ary[(*[slice(None)] * axis, cut)] for cut in cuts]


def split(ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if np.ndim(indices_or_sections) == 0 and ary.shape[axis] % indices_or_sections:
        raise InvalidArgumentError(f"cannot split {ary.shape[axis]} into {indices_or_sections}")
    return array_split(ary, indices_or_sections, axis)


def _in_c_order(order: str) -> None:
    if order != "C":
        raise no_rule(f"flattening with order={order!r}")


def _ravel(a: Array, order: str = "C") -> Array:
    _in_c_order(order)
    return ravel(contiguous(a))


def flatten(a: Array, order: str = "C") -> Array:
    _in_c_order(order)
    return ops.reshape(a, (size_of(a),), copy=True)


def copy(a: Array, order: str = "K") -> Array:
    if order not in ("C", "F", "K"):
        raise no_rule(f"copy with order={order!r}")
    if order == "K" or not a.ndim:
        return ops.astype(a, a.dtype)
    return copy_of(a) if order == "C" else copy_of(a.T).T


def transpose(a: Array, axes: Any = None) -> Array:
    return a.T if axes is None else ops.permute_dims(a, as_tuple(axes))


def rot90(m: Array, k: int = 1, axes: Sequence[int] = (0, 1)) -> Array:
    first, second = axes_in(axes, m.ndim)
    turns = operator.index(k) % 4
    flipped = ops.flip(m, ((), second, (first, second), first)[turns])
    return swapaxes(flipped, first, second) if turns % 2 else flipped


def rollaxis(a: Array, axis: int, start: int = 0) -> Array:
    axis, start = axis_in(axis, a.ndim), start + a.ndim if start < 0 else start
    return ops.moveaxis(a, axis, start - (axis < start))


def rearranged(function: Callable[..., Any], arrays: Sequence[Array]) -> Array:
    """For a function of NumPy's that only moves values and adds zeros.

    It is run on the positions of the values, counted from 1, and they are then gathered.
    """
    ends = itertools.pairwise(itertools.accumulate(map(size_of, arrays), initial=1))
    places = [np.arange(*pair).reshape(x.shape) for x, pair in zip(arrays, ends, strict=True)]
    values = ops.concat(list(map(ravel, arrays)))
    return ops.take(pad(values, (1, 0)), function(*places))


def block(arrays: Any) -> Array:
    parts: list[Any] = []
    map_parts(parts.append, arrays)

    def assembled(*places: Array) -> Array:
        remaining = iter(places)
        return np.block(map_parts(lambda _: next(remaining), arrays))

    return rearranged(assembled, as_own_arrays(parts))


def insert(arr: Any, obj: Any, values: Any, axis: int | None = None) -> Array:
    arr, values = as_arrays([arr, values])
    arrays = [arr, ops.astype(values, arr.dtype, copy=False)]
    return rearranged(lambda old, new: np.insert(old, obj, new, axis), arrays)


def _moving(function: Callable[..., Any]) -> Callable[..., Array]:
    return lambda a, *args, **kwargs: rearranged(
        lambda places: function(places, *args, **kwargs), as_arrays([a])
    )


def compress(condition: Any, a: Array, axis: int | None = None) -> Array:
    condition, a = as_arrays([plain(condition), a])
    (places,) = ops.nonzero(condition)
    return ops.take(a, places, axis=axis)


def select(condlist: Sequence[Any], choicelist: Sequence[Any], default: Any = 0) -> Array:
    if len(condlist) != len(choicelist) or not len(condlist):
        raise InvalidArgumentError(
            f"select got {len(condlist)} conditions and {len(choicelist)} choices"
        )
    *choices, chosen = promoted([*choicelist, default])
    for condition, choice in zip(list(condlist)[::-1], choices[::-1], strict=True):
        chosen = ops.where(condition, choice, chosen)
    return chosen


FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f.__name__: f for f in (array_split, split, block, insert, pad, diag, compress, select)},
    **{f.__name__: f for f in (copy, reshape, sort, swapaxes, transpose, rot90, rollaxis)},
    **{f.__name__: _moving(f) for f in (np.delete, np.diagflat, np.resize)},
    **{f"atleast_{ndim}d": _at_least(ndim) for ndim in (1, 2, 3)},
    "hstack": lambda tup: _joined(tup, 1, axis=1),
    "vstack": lambda tup: _joined(tup, 2, axis=0),
    "dstack": lambda tup: _joined(tup, 3, axis=2),
    "column_stack": lambda tup: ops.concat(
        [x if x.ndim > 1 else ops.reshape(x, (-1, 1)) for x in as_own_arrays(tup)], axis=1
    ),
    "append": lambda arr, values, axis=None: ops.concat([arr, values], axis=axis),
    "hsplit": lambda ary, sections: split(ary, sections, min(ary.ndim - 1, 1)),
    "vsplit": lambda ary, sections: split(ary, sections, 0),
    "dsplit": lambda ary, sections: split(ary, sections, 2),
    "extract": lambda condition, arr: compress(*map(ravel, as_own_arrays([plain(condition), arr]))),
    "ravel": _ravel,
    "fliplr": lambda m: ops.flip(m, 1),
    "flipud": lambda m: ops.flip(m, 0),
}
