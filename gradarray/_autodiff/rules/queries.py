"""The standard's functions whose results carry no gradient."""

import operator
from collections.abc import Callable
from typing import Any

from ..traced import library_for, plain
from ..writes import template_of
from .helpers import standard_namespace


def _on_plain(name: str, read: Callable[[Any], Any] = plain) -> Callable[..., Any]:
    find = operator.attrgetter(name)

    def function(*args: Any, **kwargs: Any) -> Any:
        xp = standard_namespace(library_for(*args, *kwargs.values()))
        return find(xp)(*map(read, args), **{key: read(x) for key, x in kwargs.items()})

    return function


def _on_template(name: str) -> Callable[..., Any]:
    """For a function that needs no values, which after a write would have to be read out."""
    return _on_plain(name, template_of)


all_, any_, count_nonzero, nonzero = map(_on_plain, ("all", "any", "count_nonzero", "nonzero"))
argmax, argmin, argsort = map(_on_plain, ("argmax", "argmin", "argsort"))
isin, searchsorted, matrix_rank = map(_on_plain, ("isin", "searchsorted", "linalg.matrix_rank"))
can_cast, finfo, iinfo, result_type = map(
    _on_template, ("can_cast", "finfo", "iinfo", "result_type")
)
empty_like, ones_like = map(_on_template, ("empty_like", "ones_like"))
equal, greater, greater_equal = map(_on_plain, ("equal", "greater", "greater_equal"))
not_equal, less, less_equal = map(_on_plain, ("not_equal", "less", "less_equal"))
isfinite, isinf, isnan, signbit = map(_on_plain, ("isfinite", "isinf", "isnan", "signbit"))
logical_and, logical_not = map(_on_plain, ("logical_and", "logical_not"))
logical_or, logical_xor = map(_on_plain, ("logical_or", "logical_xor"))
