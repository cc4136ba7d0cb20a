"""The libraries' own names for the rules, and the protocols by which they hand a call over."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ext.tape import Operation, ufunc_method
from ..._libraries import Library
from ..._libraries.fused import fused_for
from ..registry import call_rule, internal, into, no_rule, ops, would_drop
from ..traced import BUILDING_HINT, Traced, holds_traced, plain, size_of
from . import numpy_names, torch_names

_DIALECTS = {"numpy": numpy_names, "torch": torch_names}
# The ufuncs met so far that need no more than one operation.
_operations: dict[np.ufunc, Operation] = {}


def _call(label: str, rule: Callable[..., Any] | None, /, *args: Any, **kwargs: Any) -> Any:
    if rule is None:
        raise no_rule(label)
    if kwargs and kwargs.pop("out", None) is not None:
        raise would_drop(f"{label} with out=, or in place on a plain array,")
    return call_rule(label, rule, args, kwargs)


@into(internal)
def native_rule(library: Library, name: str) -> Callable[..., Any]:
    """The rule for a library's own function, by dotted name."""
    return functools.partial(_call, name, _DIALECTS[fused_for(library).dialect].function(name))


@into(internal)
def attribute(x: Traced, name: str) -> Any:
    """A method or attribute that the plain array has."""
    dialect = _DIALECTS[fused_for(x._node.kind.library).dialect]
    if name == "to_device":
        return lambda device, stream=None: ops.astype(x, x.dtype, copy=False, device=device)
    native = getattr(plain(x), name)
    if name in dialect.METADATA:
        return native
    if name in ("item", "tolist"):
        return lambda *args: getattr(x._surrendered(f"{name}()"), name)(*args)
    if callable(native):
        return functools.partial(_call, f"the method {name}()", dialect.method(name), x)
    if name in ("real", "imag"):
        return getattr(ops, name)(x)
    if name == "size":
        return size_of(x)
    raise no_rule(f"the attribute {name}")


def _array_ufunc(_: Traced, ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    rule = numpy_names.function(name)
    if not kwargs and rule is not None:
        if method == "__call__" and isinstance(rule, Operation):
            _operations[ufunc] = rule
        return rule(*args)
    if holds_traced(kwargs.get("out")) and len(kwargs) == 1:
        return internal.overwrite(kwargs["out"][0], _call(f"np.{name}", rule, *args))
    if kwargs and method == "__call__" and "out" not in kwargs and name != "vecdot":
        raise no_rule(f"np.{name} with {', '.join(kwargs)}=")
    return _call(f"np.{name}", rule, *args, **kwargs)


def _array_function(_: Traced, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    return _call(f"np.{name}", numpy_names.function(name), *args, **kwargs)


def _torch_function(_: type, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
    name = getattr(function, "__name__", repr(function))
    if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
        raise would_drop(f"writing into a plain tensor ({name})")
    name = name.replace("linalg_", "linalg.").removeprefix("special_")
    return _call(f"torch.{name}", torch_names.function(name), *args, **(kwargs or {}))


def _array(x: Traced, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
    caller = sys._getframe(1)
    if caller.f_code.co_name == "_matmul_dispatch" and caller.f_globals["__name__"].startswith(
        "scipy.sparse"
    ):
        # SciPy leaves `matrix @ x` to x only if x converts to a 0-d array of objects.
        return np.empty((), object)
    action = "np.asarray(), np.array(), or writing into a plain array,"
    return np.asarray(x._surrendered(action, BUILDING_HINT), dtype=dtype, copy=copy)


for _name, _method in {
    "__array__": _array,
    "__array_ufunc__": ufunc_method(_operations, _array_ufunc),
    "__array_function__": _array_function,
    "__torch_function__": classmethod(_torch_function),
}.items():
    setattr(Traced, _name, _method)
