"""`scipy.special` for traced arrays and for those of any library. Other names are SciPy's own."""

from typing import Any

from .._autodiff.rules import bessel as _bessel
from .._autodiff.rules import softmax as _softmax
from .._autodiff.rules import special as _rules
from .._autodiff.rules.formulas import as_floats, checked
from ._mirror import mirrored, original

__all__ = ["log_softmax", "logsumexp", "multigammaln", "polygamma", "softmax", "zeta"]


@mirrored
def logsumexp(
    a: Any, axis: Any = None, b: Any = None, keepdims: bool = False, return_sign: bool = False
) -> Any:
    """log(sum(b exp(a))) without overflow, differentiable in `a` and `b`."""
    return _rules.logsumexp(a, axis, b, keepdims, return_sign)


@mirrored
def softmax(x: Any, axis: Any = None) -> Any:
    """exp(x), scaled to sum to 1 over some axes, by default all."""
    return _softmax.softmax(as_floats("softmax", x)[0], axis)


@mirrored
def log_softmax(x: Any, axis: Any = None) -> Any:
    """The logarithm of `softmax`, accurate where that would round to 0."""
    return _softmax.log_softmax(as_floats("log_softmax", x)[0], axis)


@mirrored
def polygamma(n: Any, x: Any) -> Any:
    """The `n`th derivative of the digamma function, differentiable in `x`."""
    return _rules.polygamma(n, x)


@mirrored
def multigammaln(a: Any, d: int) -> Any:
    """The logarithm of the gamma function of dimension `d`, differentiable in `a`."""
    (a,) = as_floats("multigammaln", a)
    return _rules.multigammaln(checked(a, a <= (d - 1) / 2, "a must exceed (d - 1) / 2"), d)


@mirrored
def zeta(x: Any, q: Any = None) -> Any:
    """The Hurwitz zeta function, differentiable in `q`."""
    return _rules.zeta(x, 1.0 if q is None else q)


def __getattr__(name: str) -> Any:
    rule = None if name.startswith("_") else (_rules.FUNCTIONS | _bessel.FUNCTIONS).get(name)
    if rule is None:
        return original(__name__, name)

    # Unlike SciPy's ufunc, this takes plain torch and CuPy arrays too.
    def function(*operands: Any) -> Any:
        return rule(*operands)

    function.__name__ = function.__qualname__ = name
    return globals().setdefault(name, mirrored(function))
