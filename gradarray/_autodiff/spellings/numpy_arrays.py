"""NumPy's ways to make an array, which never hand a call over to a traced array."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import NUMPY, Array, find_library
from ..._program.active import StandInBase, Wrapper
from .. import ops
from ..refusals import no_rule
from ..rules.helpers import with_leading_axes
from ..rules.scatter import copy_of
from ..rules.shapes import as_own_arrays, contiguous, promoted
from ..traced import Traced, library_for
from ..writes import template_of
from . import numpy_shapes

_PLAIN = {float, int, bool, str, type(None), np.ndarray, np.float64}


def _holds(is_wanted: Callable[[Any], bool], value: Any) -> bool:
    if not isinstance(value, list | tuple):
        return not isinstance(value, np.ndarray | type) and is_wanted(value)
    return not _PLAIN.issuperset(map(type, value)) and any(_holds(is_wanted, x) for x in value)


def is_recorded(value: Any) -> bool:
    """Whether this is, or holds in lists, a traced or batched array or a stand-in."""
    return _holds(lambda x: isinstance(x, Traced | StandInBase | Wrapper), value)


def is_foreign(value: Any) -> bool:
    """The same, or an array that is not NumPy's."""
    return _holds(lambda x: type(x) is Traced or find_library(x) not in (None, NUMPY), value)


def stacked(value: Any) -> Any:
    if isinstance(value, list | tuple) and is_recorded(value):
        return contiguous(ops.stack(list(map(stacked, value))))
    return value


def array(
    object: Any, dtype: Any = None, *, copy: bool | None = True, order: Any = "K", ndmin: int = 0
) -> Array:
    x = stacked(object)
    library = library_for(x)
    if library.is_scalar(template_of(x)):
        x = copy_of(x)
    if dtype is not None:
        x = ops.astype(x, library.dtype(NUMPY.dtype_name(np.dtype(dtype))), copy=False)
    if order in ("C", "F"):
        x = contiguous(x) if order == "C" else contiguous(x.T).T
    elif order not in ("K", None):
        raise no_rule(f"array with order={order!r}")
    if copy is False and x is not object:
        raise ValueError("Unable to avoid copy while creating an array as requested.")
    x = ops.astype(x, x.dtype) if copy and x is object else x
    return with_leading_axes(x, ndmin) if x.ndim < ndmin else x


def full(shape: Any, fill_value: Any, dtype: Any = None) -> Array:
    return array(copy_of(ops.broadcast_to(stacked(fill_value), shape)), dtype, copy=None)


def full_like(a: Any, fill_value: Any, dtype: Any = None, *, shape: Any = None) -> Array:
    a, fill_value = as_own_arrays([stacked(a), stacked(fill_value)])
    filled = full(a.shape if shape is None else shape, fill_value, dtype)
    return ops.astype(filled, a.dtype, copy=False) if dtype is None else filled


def joined(joiner: Any, items: tuple[Any, ...]) -> Array:
    """`np.r_[items]` or `np.c_[items]`."""
    directives = [item for item in items[:1] if isinstance(item, str)]
    if directives in (["r"], ["c"]):
        raise no_rule("r_ or c_ with a directive for np.matrix")
    parts = [
        np.r_[x].tolist() if isinstance(x, slice) else stacked(x) for x in items[len(directives) :]
    ]
    return numpy_shapes.rearranged(lambda *places: joiner[(*directives, *places)], promoted(parts))
