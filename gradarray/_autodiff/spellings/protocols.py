"""From a library's function or method, called on a traced array, to its rule."""

import functools
import re
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._ext.tape import Operation
from .. import ops, pandas_operands
from ..refusals import no_rule, would_drop
from ..rules import products
from ..rules.shapes import scalar_if_0d
from ..traced import UFUNC_OPERATIONS, Traced, holds_traced, size_of
from ..writes import template_of
from . import complex_names, numpy_names, torch_in_place, torch_names
from .layouts import laid_out_as_by

Function = Callable[..., Any]


def call(label: str, rule: Function | None, native: Function | None, args: Any, kwargs: Any) -> Any:
    """Call a rule, and give its result the memory layout that `native` would, unless None."""
    if rule is None:
        raise no_rule(label)
    out = kwargs.pop("out", None) if kwargs else None
    out = out[0] if type(out) is tuple and len(out) == 1 else out
    if out is not None and type(out) is not Traced:
        raise would_drop(f"{label} with out=, or in place on a plain array,")
    result = complex_names.caller(label)(label, rule, args, kwargs)
    if out is not None:
        return ops.overwrite(out, result)
    if native is None or isinstance(rule, Operation) or kwargs.get("inplace"):
        return result
    return laid_out_as_by(native, args, kwargs, result)


def call_numpy(function: Function, args: Any, kwargs: Any) -> Any:
    name = f"{function.__module__}.{function.__name__}".removeprefix("numpy.")
    args, kwargs = pandas_operands.without_pandas(args, kwargs, aligned=False)
    return call_numpy_name(f"np.{name}", name, function, args, kwargs)


def call_numpy_name(label: str, name: str, native: Function, args: Any, kwargs: Any) -> Any:
    rule = numpy_names.function(name)
    if rule is not None:
        args, kwargs = numpy_names.normalised(name, args, kwargs)
    result = call(label, rule, None if name in numpy_names.DIRECT else native, args, kwargs)
    # Unlike the other functions, dot gives a scalar even where `out` is a 0-d array.
    return scalar_if_0d(result) if name == "dot" else result


def call_ufunc(ufunc: np.ufunc, method: str, /, *args: Any, **kwargs: Any) -> Any:
    name = ufunc.__name__ if method == "__call__" else f"{ufunc.__name__}.{method}"
    # Anyone can make a ufunc, and call it what they like.
    if getattr(np, ufunc.__name__, None) is ufunc:
        label = f"np.{name}"
    elif getattr(sys.modules.get("scipy.special._ufuncs"), ufunc.__name__, None) is ufunc:
        label = f"scipy.special.{name}"
    else:
        raise no_rule(f"the ufunc {name}")
    rule = numpy_names.function(name)
    args, kwargs = pandas_operands.without_pandas(args, kwargs, aligned=True)
    if method == "__call__" and isinstance(rule, Operation):
        UFUNC_OPERATIONS[ufunc] = rule
    elif ufunc is np.matmul:
        # A sparse matrix never comes this way.
        UFUNC_OPERATIONS[ufunc] = products._matmul
    if method != "__call__" or name == "vecdot":
        return call(label, rule, getattr(ufunc, method), args, kwargs)
    return _call_elementwise(label, rule, ufunc, args, kwargs)


def call_cupy(kernel: Any, args: Any, kwargs: Any) -> Any:
    name = re.sub("^cupy(x_scipy(_special)?)?_", "", kernel.name)
    is_ours = name != kernel.name and isinstance(kernel, sys.modules["cupy"].ufunc)
    if not is_ours:
        raise no_rule(f"the kernel {kernel.name}")
    if len(args) > kernel.nin:
        args, kwargs = args[: kernel.nin], {**kwargs, "out": args[kernel.nin :]}
    return _call_elementwise(f"cp.{name}", numpy_names.function(name), kernel, args, kwargs)


def _call_elementwise(label: str, rule: Function | None, ufunc: Any, args: Any, kwargs: Any) -> Any:
    if options := kwargs.keys() - {"out"}:
        raise no_rule(f"{label} with {', '.join(sorted(options))}=")
    if not holds_traced(args):
        # Only `out` is traced, so the ufunc itself can compute what goes there.
        out = kwargs["out"][0] if type(kwargs["out"]) is tuple else kwargs["out"]
        return ops.overwrite(out, ufunc(*args, out=ops.zeros_like(out)))
    return call(label, rule, ufunc, args, kwargs)


def call_torch(function: Function, args: Any, kwargs: Any) -> Any:
    name = getattr(function, "__name__", repr(function))
    owner = getattr(function, "__qualname__", "").partition(".")[0]
    if owner in ("Tensor", "TensorBase"):
        return call_torch_name(f"the method {name}()", name, function, args, kwargs, method=True)
    module = str(getattr(function, "__module__", ""))
    if module.partition(".")[0] != "torch":
        raise no_rule(name)
    name = (
        name.replace("linalg_", "linalg.").replace("special_", "special.").replace("fft_", "fft.")
    )
    is_functional = module in ("torch.nn.functional", "torch._C._nn")
    name = f"nn.functional.{name}" if is_functional else name
    return call_torch_name(f"torch.{name}", name, function, args, kwargs, method=False)


def call_torch_name(
    label: str, name: str, native: Function, args: Any, kwargs: Any, method: bool
) -> Any:
    args, kwargs = torch_names.normalised(name, args, kwargs)
    if name == "__setitem__" or (name.endswith("_") and not name.endswith("__")):
        if not (args and type(args[0]) is Traced):
            raise would_drop(
                f"writing into a plain tensor ({name})",
                "otherwise use torch.stack, or write into a traced tensor such as x * 0",
            )
        return call(label, torch_in_place.rule(name), None, args, kwargs)
    rule = torch_names.method(name) if method else torch_names.function(name)
    return call(label, rule, None if torch_names.is_direct(name) else native, args, kwargs)


def attribute(x: Traced, name: str) -> Any:
    """A method or attribute that the plain array has."""
    if name == "to_device":
        return lambda device, stream=None: ops.astype(x, x.dtype, copy=False, device=device)
    template, is_torch = template_of(x), x._last_node.kind.library.dialect == "torch"
    found = getattr(template, name)
    if name in (torch_names if is_torch else numpy_names).METADATA:
        return found
    if name in ("item", "tolist"):
        return lambda *args: getattr(x._surrendered(f"{name}()"), name)(*args)
    if callable(found):
        native = getattr(type(template), name, found)
        return functools.partial(_call_method, name, native, is_torch, x)
    if name in ("real", "imag"):
        return getattr(ops, name)(x)
    if is_torch and name in ("H", "mH"):
        return ops.conj(x.T if name == "H" else x.mT)
    if name == "size":
        return size_of(x)
    raise no_rule(f"the attribute {name}")


def _call_method(name: str, native: Function, is_torch: bool, /, *args: Any, **kwargs: Any) -> Any:
    label = f"the method {name}()"
    if is_torch:
        return call_torch_name(label, name, native, args, kwargs, method=True)
    if name in numpy_names.METHODS_LIKE_FUNCTIONS:
        pandas_operands.check_method(name, args, kwargs)
        return call_numpy_name(label, name, getattr(np, name), args, kwargs)
    return call(label, numpy_names.OTHER_METHODS.get(name), None, args, kwargs)
