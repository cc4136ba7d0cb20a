"""What the Array API leaves out, one class for each library; memory and overlaps.

Nothing here imports a library before one of its arrays has been seen.
"""

import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any

import array_api_compat
import numpy as np

from .._errors import InvalidArgumentError
from .base import (
    COMPLEXES,
    FLOATS,
    HALVES,
    INEXACT,
    ITEMSIZES,
    PRECISIONS,
    Array,
    Layout,
    Library,
    is_integer,
    work_dtype,
)
from .cupy import CuPyLibrary
from .jax import JaxLibrary
from .numpy import NumPyLibrary

__all__ = [
    "COMPLEXES",
    "FLOATS",
    "HALVES",
    "INEXACT",
    "ITEMSIZES",
    "NUMPY",
    "PRECISIONS",
    "Array",
    "Layout",
    "Library",
    "array_types",
    "bound_to_device_of",
    "describe",
    "dtype_name",
    "find_library",
    "is_integer",
    "library_of",
    "on_device_of",
    "register_library",
    "work_dtype",
]

NUMPY = NumPyLibrary()

_by_name: dict[str, Library] = {}
_by_type: dict[type, Library] = {np.ndarray: NUMPY}

array_types = _by_type.keys()
"""A live view of the array types met so far, for checking many leaves at once."""


def find_library(value: Any) -> Library | None:
    """The library of an array, or None for anything else."""
    library = _by_type.get(type(value))
    if library is None and (library := _identify(value)) is not None:
        _by_type[type(value)] = library
    return library


def register_library(array_type: type, library: Library) -> None:
    _by_type[array_type] = library


def library_of(array: Array) -> Library:
    library = find_library(array)
    if library is None:
        raise InvalidArgumentError(f"expected an array, got {type(array).__name__}")
    return library


def dtype_name(array: Array) -> str:
    """The array's dtype as NumPy spells it, such as "float32", in every library."""
    return library_of(array).dtype_name(array.dtype)


def on_device_of(array: Array) -> AbstractContextManager[Any]:
    """A context for operators and `xp` functions on this array or float, which CuPy needs."""
    return (find_library(array) or NUMPY).selecting(array)


def bound_to_device_of(array: Array, function: Callable[..., Any]) -> Callable[..., Any]:
    """A function that runs within `on_device_of(array)`, whenever it is called."""
    if library_of(array).name != "cupy":
        return function

    def bound(*args: Any) -> Any:
        with on_device_of(array):
            return function(*args)

    return bound


def describe(array: Array) -> str:
    library = library_of(array)
    return f"a {library.name} array on {library.device(array)}"


def _identify(value: Any) -> Library | None:
    is_bfloat16 = isinstance(value, np.generic) and value.dtype.name == "bfloat16"
    if is_bfloat16 or isinstance(value, np.ndarray | np.number | np.bool_):
        masked = sys.modules.get("numpy.ma")
        if masked is not None and isinstance(value, masked.MaskedArray):
            raise InvalidArgumentError("masked arrays are not supported: the mask would be lost")
        return NUMPY
    if array_api_compat.is_torch_array(value):
        from .torch import TORCH

        TORCH.register(type(value))
        return TORCH
    if array_api_compat.is_cupy_array(value):
        kind: type[Library] = CuPyLibrary
    elif array_api_compat.is_jax_array(value):
        kind = JaxLibrary
    elif hasattr(type(value), "__array_namespace__"):
        kind = Library
    else:
        return None
    xp = array_api_compat.array_namespace(value)
    return _by_name.setdefault(xp.__name__, kind(xp))
