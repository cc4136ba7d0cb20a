"""Distinct values. As in a maximum, elements that tie share the gradient equally."""

from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from .. import ops
from ..graph import Flow
from ..primitive import Primitive, like_tuple
from ..traced import library_for, plain
from .helpers import standard_namespace
from .scatter import sum_into_rows
from .shapes import ravel


def _shares(g: Array, groups: Array, count: int, dtype: Any) -> Array:
    sizes = sum_into_rows(ops.ones_like(groups, dtype=dtype), groups, count)
    return ops.take(g / sizes, groups)


# Its result is known already: the values of the groups that the elements of `x` fall in.
_grouped = Primitive(
    lambda x, values, groups: values,
    lambda y, x, values, groups: lambda g: _shares(g, groups, values.shape[0], g.dtype),
    flow=Flow.LINEAR,
    moves=True,
)


def _unique(name: str) -> Callable[[Array], Any]:
    def unique(x: Array, /) -> Any:
        xp = standard_namespace(library_for(x))
        values, groups = xp.unique_inverse(plain(x))
        traced = _grouped(ravel(x), values=values, groups=ravel(groups))
        if name == "unique_values":
            return traced
        result = getattr(xp, name)(plain(x))
        return like_tuple(result, [traced, *result[1:]])

    return unique


unique_all, unique_counts = _unique("unique_all"), _unique("unique_counts")
unique_inverse, unique_values = _unique("unique_inverse"), _unique("unique_values")
