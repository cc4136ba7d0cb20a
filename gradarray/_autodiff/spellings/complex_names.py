"""The names that take complex operands, and those that only complex values need.

A composite rule may assume real values, as `x * x` for a squared size does. So a name refuses
complex operands unless it is listed here, where the sweep of all names checks it.
"""

import functools
import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..._arrays import Array
from .. import ops
from ..refusals import ComplexOperandError, call_rule, no_complex_rule
from ..rules import complex_values
from ..rules.complex_values import conjugate, from_parts
from ..rules.shapes import as_arrays, ravel
from ..traced import Traced, holds_traced, is_complex, library_for, plain

# A name stands for that function or method in every library, with or without underscores.
_TAKE_COMPLEX = """
    abs absolute acos acosh add angle arccos arccosh arcsin arcsinh arctan arctanh around asin asinh
    atan atanh conj conj_physical conjugate cos cosh div divide exp exp2 expm1 imag log log10 log1p
    log2 mul multiply neg negative positive pow power real real_if_close reciprocal resolve_conj
    rint round rsqrt sgn sign sin sinh sqrt square sub subtract tan tanh true_divide truediv
    view_as_real where

    add.accumulate add.reduce average cumprod cumsum cumulative_prod cumulative_sum diff ediff1d
    mean multiply.accumulate multiply.reduce nancumprod nancumsum nanmean nanprod nansum polyadd
    polyder polyint polysub polyval prod std sum trace trapezoid var

    adjoint bmm cholesky cross det dot eig eigh eigvals eigvalsh einsum inner inv kron linear matmul
    matrix_norm matrix_power matvec mm multi_dot mv norm normalize outer pinv qr slogdet solve svd
    svdvals tensordot tensorinv tensorsolve vdot vecdot vector_norm
    block_diag cholesky_solve convolve correlate matrix_exp solve_triangular

    append array_split asarray astype atleast_1d atleast_2d atleast_3d block broadcast_arrays
    broadcast_to cat cdouble cfloat chunk clone column_stack compress concat concatenate contiguous
    copy delete detach diag diagflat diagonal double dsplit dstack expand expand_as expand_dims
    extract fill flatten flip fliplr flipud float from_dlpack full full_like gather hsplit hstack
    index_add index_select insert linspace masked_fill matrix_transpose meshgrid moveaxis movedim
    pad permute permute_dims ravel repeat requires_grad reshape resize roll rollaxis rot90 scatter
    scatter_add select setitem split squeeze stack swapaxes t take take_along_axis tile to transpose
    tril triu type_as unbind unsqueeze unstack view view_as vsplit vstack zero
"""
_REAL = frozenset({float, int, bool, str, type(None)})


@functools.cache
def caller(label: str) -> Callable[..., Any]:
    """What calls the rule of a name such as "np.linalg.norm" or "the method sum()"."""
    path = [part.strip("_") for part in re.findall(r"[\w.]+", label)[-1].split(".")]
    # A ufunc's outer is judged as the ufunc is.
    name = path[-2] if path[-1] == "outer" and len(path) > 2 and path[-2] != "linalg" else path[-1]
    listed = _TAKE_COMPLEX.split()
    takes = "fft" in path or name in listed or ".".join(path[-2:]) in listed
    return call_rule if takes and "scipy" not in path else _on_real_operands


def _on_real_operands(label: str, rule: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    if not (holds_complex(args) or (kwargs and holds_complex(tuple(kwargs.values())))):
        return call_rule(label, rule, args, kwargs)
    try:
        result = call_rule(label, rule, args, kwargs)
    except ComplexOperandError:
        raise no_complex_rule(label) from None
    # A function without a gradient, such as isnan, is the library's own.
    if result is None or holds_traced(result):
        raise no_complex_rule(label)
    return result


def holds_complex(values: Any) -> bool:
    for value in values:
        if (kind := type(value)) is Traced:
            if value._last_node.kind.is_complex:
                return True
        elif kind not in _REAL and (holds_complex if kind in (tuple, list) else is_complex)(value):
            return True
    return False


def _real_if_close(a: Array, tol: float = 100) -> Array:
    return a if is_complex(np.real_if_close(plain(a), tol)) else ops.real(a)


def _vdot(a: Any, b: Any) -> Array:
    a, b = map(ravel, as_arrays([a, b]))
    return ops.matmul(conjugate(a), b)


IN_NUMPY: dict[str, Callable[..., Any]] = {"real_if_close": _real_if_close, "vdot": _vdot}


def _with_dim(name: str) -> Callable[..., Array]:
    """torch's transforms differ from NumPy's only in calling the axes `dim`."""
    rule, keyword = getattr(ops.fft, name), "axis" if name.endswith("fft") else "axes"

    def renamed(*args: Any, **kwargs: Any) -> Any:
        kwargs = {keyword if key == "dim" else key: value for key, value in kwargs.items()}
        return call_rule(f"torch.fft.{name}", rule, args, kwargs)

    return renamed


def _cast(name: str) -> Callable[[Array], Array]:
    return lambda x: ops.astype(x, library_for(x).dtype(name), copy=False)


IN_TORCH: dict[str, Callable[..., Any]] = {
    **{f"fft.{name}": _with_dim(name) for name in dir(ops.fft) if "fft" in name},
    "adjoint": lambda x: ops.conj(ops.matrix_transpose(x)),
    # Adding 0 turns -0 into 0, whose angle torch takes.
    "angle": lambda x: ops.angle(x if is_complex(x) else x + 0.0),
    "cdouble": _cast("complex128"),
    "cfloat": _cast("complex64"),
    "complex": lambda real, imag: from_parts(real, imag),
    "conj_physical": lambda x: conjugate(x),
    "imag": ops.imag,
    "polar": lambda abs, angle: from_parts(abs * ops.cos(angle), abs * ops.sin(angle)),
    "resolve_conj": lambda x: x,
    "sgn": lambda x: ops.sign(x),
    "vdot": _vdot,
    "view_as_complex": complex_values.view_as_complex,
    "view_as_real": complex_values.view_as_real,
}
