"""SciPy's functions on the plain arrays of any library. SciPy is imported on first use."""

import functools
import importlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..._arrays import Array, dtype_name
from ..._errors import NotDifferentiableError
from ..batching.loops import looped
from ..batching.rules import elementwise, on_last
from ..traced import library_for

Function = Callable[..., Any]

_PACKAGES = {"numpy": "scipy", "cupy": "cupyx.scipy"}
# torch's own forms of SciPy's functions, where their names differ.
_IN_TORCH = {
    **{f"special.{name}": f"special.bessel_{name}" for name in ("j0", "j1", "y0", "y1")},
    **{f"special.k{n}": f"special.modified_bessel_k{n}" for n in "01"},
    **{f"special.k{n}e": f"special.scaled_modified_bessel_k{n}" for n in "01"},
    "linalg.expm": "linalg.matrix_exp",
}


@functools.cache
def own_function(library: str, name: str) -> Function | None:
    """The library's form of a function such as "special.erf", if it has one."""
    module, _, last = name.rpartition(".")
    try:
        if library != "torch":
            return getattr(importlib.import_module(f"{_PACKAGES[library]}.{module}"), last)
        torch = importlib.import_module("torch")
        if name == "special.ndtr":
            # torch's own rounds the lower tail to 0.
            return lambda x: torch.erfc(x * -(0.5**0.5)) * 0.5
        return operator.attrgetter(_IN_TORCH.get(name, name))(torch)
    except (AttributeError, ImportError, KeyError):
        return None


def from_scipy(
    name: str, otherwise: Function | None = None, before: Sequence[Any] = ()
) -> Function:
    """A primitive's forward function.

    It is the library's own form of `scipy.<name>`; or else SciPy's, if the arrays are on the host;
    or else `otherwise`. The arguments `before` go ahead of the arrays.
    """

    def forward(*arrays: Array, **options: Any) -> Array:
        library, first = library_for(*arrays), arrays[0]
        if library.batches:
            each = elementwise if name.startswith("special.") else looped
            each = on_last(2) if name == "linalg.expm" else each
            return each(forward, *arrays, **options)
        if own := own_function(library.name, name):
            return own(*before, *arrays, **options)
        # A recording cannot give up its memory, and then calls this function as a whole.
        on_host = library.records or library.on_host(first)
        if on_host and (function := own_function("numpy", name)):
            result = np.asarray(function(*before, *map(library.to_host, arrays), **options))
            return library.from_host(result, dtype_name(result), library.device(first))
        if otherwise:
            return otherwise(*arrays, **options)
        cause = "SciPy is not installed" if on_host else f"{library.name} lacks it on this device"
        raise NotDifferentiableError(f"scipy.{name} is needed, but {cause}")

    return forward
