"""The errors for calls that cannot be differentiated."""

import inspect
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .._errors import NotDifferentiableError

# The names that have a form for traced arrays under the same name in `gradarray`.
REPLACED = {
    "numpy": "full full_like r_ c_ sum mean prod max min std var median cumsum diag select",
    "scipy.special": "log_softmax logsumexp multigammaln polygamma softmax zeta",
    "scipy.linalg": """block_diag cho_factor cho_solve cholesky det expm inv solve solve_banded
        solve_sylvester solve_triangular sqrtm""",
    "scipy.signal": "convolve correlate fftconvolve",
    "scipy.stats": """bernoulli beta binom chi2 dirichlet expon gamma laplace logistic lognorm
        multivariate_normal nbinom norm poisson t weibull_min""",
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
    owner, name = frame.f_locals.get("self"), frame.f_code.co_name
    if owner is not None:
        kind = type(getattr(owner, "dist", owner))
        # A distribution is an instance of a class such as norm_gen, and np.r_ of RClass.
        title = kind.__name__.removesuffix("_gen").removesuffix("_frozen")
        if title in ("RClass", "CClass"):
            return "numpy", f"{title[0].lower()}_"
        module, dotted = kind.__module__, f"{title}.{name}"
    else:
        module, dotted = frame.f_globals["__name__"], name
    parts = module.split(".")
    for public in (parts[0], ".".join(parts[:2])):
        found = getattr(sys.modules.get(public), dotted.partition(".")[0], None)
        if callable(found) and "._" not in f".{public}.{dotted}".replace(".__", "."):
            return public, dotted
    return None


def _wrapped_name(frame: FrameType) -> tuple[str, str] | None:
    """The same for a decorator's frame, which holds the function that it wraps."""
    for function in filter(inspect.isfunction, frame.f_locals.values()):
        module = ".".join(function.__module__.split(".")[:2])
        public = getattr(sys.modules.get(module), function.__name__, None)
        if getattr(public, "__code__", None) is frame.f_code:
            return module, function.__name__
    return None


def _within_library() -> NotDifferentiableError | None:
    """The refusal of the user's own call, if it was a library's code that met the traced array."""
    names = (_wrapped_name(frame) or _public_name(frame) for frame in _library_frames())
    if (found := next(filter(None, names), None)) is None:
        return None
    module, name = found
    head, _, method = name.partition(".")
    advice = _ADVICE
    if module == "pandas":
        advice = "call .to_numpy() on the pandas operand first"
    elif head in REPLACED.get(module, "").split():
        methods = ("", *_DENSITIES, *_OTHER_METHODS.get(head, _TAILS))
        advice = f"write gradarray.{module}.{name} instead" if method in methods else advice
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
