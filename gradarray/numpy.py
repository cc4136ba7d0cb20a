"""All of NumPy, with the functions that make arrays taking traced values too.

`import gradarray.numpy as np` replaces `import autograd.numpy as np`. Most names are NumPy's own
objects, and the others call NumPy's function unless they are given a traced value.
"""

import functools as _functools
import sys as _sys
import typing as _typing

import numpy as _numpy
from numpy import *  # noqa: F403

from ._autodiff import refusals as _refusals
from ._autodiff.spellings import numpy_arrays as _arrays
from ._autodiff.spellings import numpy_shapes as _shapes

__all__ = _numpy.__all__

_Function = _typing.Callable[..., _typing.Any]


def _either(name: str, rule: _Function) -> _Function:
    native = getattr(_numpy, name)

    @_functools.wraps(native, updated=())
    def function(*args: _typing.Any, **kwargs: _typing.Any) -> _typing.Any:
        if _arrays.is_recorded((*args, *kwargs.values())):
            return _refusals.call_rule(f"{__name__}.{name}", rule, args, kwargs)
        return native(*args, **kwargs)

    function.__module__ = __name__
    return function


def _of_list(name: str) -> _Function:
    """NumPy's function, with a list of traced values made into an array first."""
    return lambda a, *args, **kwargs: getattr(_numpy, name)(_arrays.stacked(a), *args, **kwargs)


class _Joiner:
    def __init__(self, native: _typing.Any) -> None:
        self._native, self.__doc__ = native, native.__doc__

    def __getitem__(self, key: _typing.Any) -> _typing.Any:
        items = key if isinstance(key, tuple) else (key,)
        return (
            _arrays.joined(self._native, items) if _arrays.is_recorded(items) else self._native[key]
        )


_RULES: dict[str, _Function] = {
    "array": _arrays.array,
    **dict.fromkeys(
        ("asarray", "asanyarray"),
        lambda a, dtype=None, order=None, *, copy=None: _arrays.array(
            a, dtype, order=order, copy=copy
        ),
    ),
    "ascontiguousarray": lambda a, dtype=None: _arrays.array(
        a, dtype, copy=None, order="C", ndmin=1
    ),
    "asfortranarray": lambda a, dtype=None: _arrays.array(a, dtype, copy=None, order="F", ndmin=1),
    "full": _arrays.full,
    "full_like": _arrays.full_like,
    "select": _shapes.select,
    **{
        name: _of_list(name)
        for name in ("sum", "mean", "prod", "max", "min", "std", "var", "median", "cumsum", "diag")
    },
}
globals().update({name: _either(name, rule) for name, rule in _RULES.items()})
globals().update(r_=_Joiner(_numpy.r_), c_=_Joiner(_numpy.c_))

# These let `import gradarray.numpy.random` and its like succeed.
_sys.modules.update({f"{__name__}.{n}": getattr(_numpy, n) for n in ("fft", "linalg", "random")})


def __getattr__(name: str) -> _typing.Any:
    if name == "__path__":
        raise AttributeError(name)
    return getattr(_numpy, name)
