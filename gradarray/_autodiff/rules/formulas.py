"""Tools for rules that are written as formulas on real arrays."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from ..._arrays import INEXACT, Array
from ..._errors import InvalidArgumentError
from ..._program.active import example_of
from .. import ops
from ..primitive import in_one_library
from ..refusals import no_complex_rule
from ..traced import holds_traced, is_complex, library_for, plain
from .helpers import nan_where


def refuse_complex(name: str, *values: Any) -> None:
    if any(map(is_complex, values)):
        raise no_complex_rule(name)


def as_floats(name: str, *values: Any, widest: bool = False, real: bool = True) -> list[Array]:
    """The operands of `name` as arrays of one library and one floating dtype.

    Numbers and lists take the dtype of the arrays.
    """
    adapted = in_one_library(values)
    if real:
        refuse_complex(name, *adapted)
    library = library_for(*adapted)
    is_array = [
        hasattr(y, "shape") and (hasattr(x, "shape") or holds_traced(x))
        for x, y in zip(values, adapted, strict=True)
    ]
    arrays = [x for x, wanted in zip(adapted, is_array, strict=True) if wanted]
    device, dtypes = arrays[0].device if arrays else None, {x.dtype for x in arrays}
    dtype = ops.result_type(*arrays) if len(dtypes) > 1 else next(iter(dtypes), None)
    if widest or dtype is None or library.dtype_name(dtype) not in INEXACT:
        dtype = library.dtype(library.widest("float", device))
    if not real and any(map(is_complex, adapted)):
        dtype = library.xp.result_type(dtype, library.dtype("complex64"))
    return [
        ops.astype(y, dtype, copy=False)
        if wanted
        else library.asarray(x, library.dtype_name(dtype), device)
        for x, y, wanted in zip(values, adapted, is_array, strict=True)
    ]


in_float64 = functools.partial(as_floats, widest=True)
# For rules that are right for complex values too.
as_inexact = functools.partial(as_floats, real=False)


def may_hold(mask: Array) -> bool:
    """False only if no element is true, and finding that out costs no wait for a device."""
    return not library_for(mask).on_host(mask) or bool(mask.any())


def replaced(y: Array, mask: Array, formula: Callable[[], Any]) -> Array:
    """`y`, with the values of another formula where the mask is true."""
    return ops.where(mask, formula(), y) if may_hold(mask) else y


def nan_if(mask: Array, x: Array) -> Array:
    """`x`, with NaN for its values and its derivatives where the mask is true."""
    return x * nan_where(mask, x) if may_hold(mask) else x


def is_readable(x: Array) -> bool:
    """Whether a check may branch on `x`: on the host, outside `vmap`. `jit` records a guard."""
    library = library_for(x)
    return library.real.on_host(example_of(x)) if library.records else library.on_host(x)


def checked(x: Array, faults: Array, message: str) -> Array:
    """`x`, unless there are faults. They raise if they can be read, and otherwise make it NaN."""
    if not is_readable(faults):
        return nan_if(ops.any(faults), x)
    if ops.any(faults):
        raise InvalidArgumentError(message)
    return x


def power_series(coefficients: Sequence[float], x: Array) -> Array:
    """The sum of `coefficients[k] * x**k`, by Horner's rule."""
    return functools.reduce(lambda total, term: x * total + term, reversed(coefficients))


def limits_of(x: Array) -> Any:
    return library_for(x).xp.finfo(plain(x).dtype)
