"""Elementwise choices between values: `where`, maxima, minima and clipping."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from ..._arrays import Array
from .. import ops
from ..graph import Flow, Pull
from ..primitive import Primitive
from ..traced import Traced, library_for, plain

selection = functools.partial(Primitive, flow=Flow.SELECTION)

_masked: Primitive = selection(
    lambda x, mask: library_for(x, mask).masked(x, mask),
    lambda _, x, mask: _keeps(mask),
    on_complex=True,
)


def masked(x: Array, mask: Array) -> Array:
    """`x` where the mask is true and exactly 0 elsewhere, with broadcasting. The mask is kept."""
    return _masked(x, mask=mask)


def _keeps(mask: Array) -> Pull:
    return lambda g: _masked(g, mask=mask)


# The caller may change the condition afterwards, so each rule keeps a new array.
_where = selection(
    lambda x, y, condition: library_for(condition, x, y).xp.where(condition, x, y),
    lambda z, x, y, condition: _keeps(~~condition),
    lambda z, x, y, condition: _keeps(~condition),
    on_complex=True,
)


def where(condition: Array, x1: Any, x2: Any, /) -> Array:
    library = library_for(condition, x1, x2)
    condition = plain(condition)
    if not hasattr(condition, "device"):
        like = next((x for x in (x1, x2) if hasattr(x, "device")), None)
        condition = library.asarray(condition, "bool", None if like is None else like.device)
    if library.dtype_name(condition.dtype) != "bool":
        condition = condition != 0
    if library_for(x1, x2).real is not library.real:
        x1, x2 = (ops.adopt(x, condition) if type(x) is Traced else x for x in (x1, x2))
    return _where(x1, x2, condition=condition)


def _unless(loses: Callable[[Any, Any], Array], x: Any, y: Any) -> Pull:
    """The gradient goes to `x` wherever it does not lose, and half of it in a tie."""
    x, y = plain(x), plain(y)
    wins, ties = ~loses(x, y), x == y
    library = library_for(ties)
    if library.on_host(ties) and not library.xp.any(ties):
        return _keeps(wins)
    return lambda g: _masked(where(ties, g * 0.5, g), mask=wins)


maximum = selection(
    "maximum",
    lambda z, x, y: _unless(operator.lt, x, y),
    lambda z, x, y: _unless(operator.lt, y, x),
)
minimum = selection(
    "minimum",
    lambda z, x, y: _unless(operator.gt, x, y),
    lambda z, x, y: _unless(operator.gt, y, x),
)


def _bounded(name: str, outside: Callable[[Any, Any], Array]) -> Primitive:
    """Unlike a maximum, this gives the whole gradient to a value that lies on its bound."""
    return selection(
        name,
        lambda z, x, bound: _keeps(~outside(plain(x), plain(bound))),
        lambda z, x, bound: _keeps(outside(plain(x), plain(bound))),
    )


_at_least, _at_most = _bounded("maximum", operator.lt), _bounded("minimum", operator.gt)


def clip(x: Array, /, min: Any = None, max: Any = None) -> Array:
    if min is None and max is None:
        return ops.astype(x, x.dtype)
    x = x if min is None else _at_least(x, min)
    return x if max is None else _at_most(x, max)
