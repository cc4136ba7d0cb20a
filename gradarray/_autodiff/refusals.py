"""The errors for calls that cannot be differentiated."""

import inspect
import itertools
import re
import sys
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

import numpy as np

from .._errors import NotDifferentiableError

# The names that have a form for traced arrays under the same name in `gradarray`.
REPLACED = {
    "numpy": "full full_like r_ c_ sum mean prod max min std var median cumsum diag select",
    "scipy.special": "log_softmax logsumexp multigammaln polygamma softmax zeta",
    "scipy.linalg": """block_diag cho_factor cho_solve cholesky det expm inv norm solve
        solve_banded solve_sylvester solve_triangular sqrtm toeplitz""",
    "scipy.signal": "convolve convolve2d correlate fftconvolve",
    "scipy.stats": """bernoulli beta binom cauchy chi2 dirichlet expon gamma geom gumbel_l gumbel_r
        laplace logistic lognorm multivariate_normal nbinom norm pareto poisson t uniform
        weibull_min""",
}
_DENSITIES = ("pdf", "logpdf", "pmf", "logpmf")
_TAILS = ("cdf", "sf", "logcdf", "logsf")
_OTHER_METHODS = {"dirichlet": (), "multivariate_normal": ("entropy",)}
# Our code that an operation on a traced array runs. A frame of a transform ends the search.
_CALLED_BY_ARRAYS = re.compile(r"gradarray\._autodiff\.(refusals|traced|primitive|spellings|rules)")
_ADVICE = (
    "apply it to ga.stop_gradient(x) if no gradient should pass through it, "
    "or give it a rule with ga.custom_vjp"
)


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _library_frames() -> list[FrameType]:
    """The frames in NumPy, SciPy or pandas between the user's code and ours, outermost first."""
    frames: list[FrameType] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and _CALLED_BY_ARRAYS.match(str(frame.f_globals.get("__name__"))):
        frame = frame.f_back
    while frame and _package(frame) in ("numpy", "scipy", "pandas"):
        frames.insert(0, frame)
        frame = frame.f_back
    return frames


def _public_name(frame: FrameType) -> tuple[str, str] | None:
    """The module and the name by which a frame's function is called, unless it is private."""
    if frame.f_code.co_name == "__ua_function__":
        # scipy.fft's own functions are compiled dispatchers, which leave no frame.
        return "scipy.fft", frame.f_locals["method"].__name__
    if (owner := frame.f_locals.get("self")) is None:
        # A decorator's frame holds the function that it wraps.
        wrapped = filter(inspect.isfunction, frame.f_locals.values())
        names = [(frame.f_globals["__name__"], frame.f_code.co_name)]
        names += [(function.__module__, function.__name__) for function in wrapped]
        found = ((module, name) for inner, name in names for module in _exporters(inner, name))
        return next((pair for pair in found if _runs(frame, *pair)), None)
    # A distribution is an instance of a class such as norm_gen, and np.r_ is one of RClass.
    kind = type(getattr(owner, "__dict__", {}).get("dist", owner))
    title = re.sub("_gen$|_frozen$", "", kind.__name__)
    title = {"RClass": "r_", "CClass": "c_"}.get(title, title)
    method = re.sub(r"\.__(call|init|getitem)__", "", f".{frame.f_code.co_name}")
    module = next(_exporters(kind.__module__, title), None)
    return None if module is None or re.match(r"\._[^_]", method) else (module, title + method)


def _exporters(module: str, name: str) -> Iterator[str]:
    """The public packages above a module, and the module itself, that have the name."""
    for package in itertools.accumulate(module.split("."), "{}.{}".format):
        if "._" not in f"{package}.{name}" and name in vars(sys.modules.get(package, object)):
            yield package


def _runs(frame: FrameType, module: str, name: str) -> bool:
    function = getattr(sys.modules[module], name)
    return frame.f_code in (
        getattr(f, "__code__", None) for f in (function, inspect.unwrap(function))
    )


def _within_library() -> NotDifferentiableError | None:
    """The refusal of the user's own call, if it was a library's code that met the traced array."""
    if (found := next(filter(None, map(_public_name, _library_frames())), None)) is None:
        return None
    module, name = found
    head, _, method = name.partition(".")
    advice = _ADVICE
    if module == "pandas":
        advice = "call .to_numpy() on the pandas object first, as in frame.to_numpy() @ x"
    elif head in REPLACED.get(module, "").split():
        methods = ("", *_DENSITIES, *_OTHER_METHODS.get(head, _TAILS))
        advice = f"write gradarray.{module}.{name} instead" if method in methods else advice
    elif module in ("scipy.fft", "scipy.linalg"):
        theirs = module.removeprefix("scipy.")
        if hasattr(getattr(np, theirs), name):
            advice = f"write np.{theirs}.{name} instead, with NumPy's arguments"
    return NotDifferentiableError(f"{module}.{name} cannot take traced arrays; {advice}")


def no_rule(operation: str) -> NotDifferentiableError:
    error = NotDifferentiableError(f"{operation} has no derivative rule; {_ADVICE}")
    return _within_library() or error


class ComplexOperandError(NotDifferentiableError):
    """Lets a caller that knows the user's name for the operation raise the error again with it."""


def no_complex_rule(operation: str) -> ComplexOperandError:
    return ComplexOperandError(
        f"{operation} has no derivative rule for complex values; apply it to z.real, z.imag or "
        "abs(z), or give it a rule with ga.custom_vjp"
    )


def call_rule(label: str, rule: Callable[..., Any], args: Any, kwargs: Any) -> Any:
    """Call a rule. Arguments that it does not take are refused as having no derivative."""
    try:
        return rule(*args, **kwargs)
    except TypeError:
        try:
            inspect.signature(rule).bind(*args, **kwargs)
        except TypeError as mismatch:
            raise no_rule(f"{label} with these arguments ({mismatch})") from None
        raise


def would_drop(action: str, hint: str = "") -> NotDifferentiableError:
    return _within_library() or NotDifferentiableError(
        f"{action} would drop the gradient of a traced array; "
        f"use ga.stop_gradient(x) if that is intended{hint and '; '}{hint}"
    )
