"""The libraries' own names for the rules, and the protocols by which they hand a call over."""

from .. import ops  # noqa: F401 (first, since the tables of names are built from it)
from .namespace import array_namespace, namespace_asked_by
from .protocols import attribute, call_cupy, call_numpy, call_torch, call_ufunc

__all__ = [
    "array_namespace",
    "attribute",
    "call_cupy",
    "call_numpy",
    "call_torch",
    "call_ufunc",
    "namespace_asked_by",
]
