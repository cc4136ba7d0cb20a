"""`scipy.stats` for traced arrays and for those of any library. Other names are SciPy's own.

Each distribution takes SciPy's arguments, and may be frozen by calling it. Its other methods, such
as `rvs` and `ppf`, are SciPy's, and take plain arrays.
"""

import inspect
from collections.abc import Callable
from typing import Any

from .._autodiff import ops
from .._autodiff.rules import distributions, multivariate
from ._mirror import original

__all__ = [
    "bernoulli",
    "beta",
    "binom",
    "cauchy",
    "chi2",
    "dirichlet",
    "expon",
    "gamma",
    "geom",
    "gumbel_l",
    "gumbel_r",
    "laplace",
    "logistic",
    "lognorm",
    "multivariate_normal",
    "nbinom",
    "norm",
    "pareto",
    "poisson",
    "t",
    "uniform",
    "weibull_min",
]

_Methods = dict[str, Callable[..., Any]]


class _Distribution:
    def __init__(self, name: str, methods: _Methods, doc: str) -> None:
        self._name, self._methods, self.__doc__ = name, methods, doc

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return self._methods.get(name) or getattr(original(__name__, self._name), name)

    def __call__(self, *args: Any, **kwds: Any) -> Any:
        return _Frozen(self, args, kwds)

    def __reduce__(self) -> str:
        return self._name

    def __repr__(self) -> str:
        return f"{__name__}.{self._name}"


class _Frozen:
    def __init__(self, distribution: _Distribution, args: Any, kwds: dict[str, Any]) -> None:
        self._distribution, self._args, self._kwds = distribution, args, kwds

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        method = self._distribution._methods.get(name)
        if method is None:
            frozen = original(__name__, self._distribution._name)(*self._args, **self._kwds)
            return getattr(frozen, name)
        parameters = {key: value for key, value in self._kwds.items() if key != "seed"}

        def evaluate(*args: Any, **kwds: Any) -> Any:
            point = [kwds.pop(key) for key in ("x", "k") if key in kwds]
            return method(*args, *point, *self._args, **parameters, **kwds)

        return evaluate


def _univariate(name: str) -> Any:
    family = distributions.FAMILIES[name]
    first, density = ("k", "pmf") if family.discrete else ("x", "pdf")
    defaults = {"loc": 0} if family.discrete else {"loc": 0, "scale": 1}
    kind, empty = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.empty
    signature = inspect.Signature(
        [
            inspect.Parameter(key, kind, default=defaults.get(key, empty))
            for key in (first, *family.shapes.split(), *defaults)
        ]
    )

    def method_for(method: str) -> Callable[..., Any]:
        def evaluate(*args: Any, **kwds: Any) -> Any:
            given = signature.bind(*args, **kwds).arguments
            x, loc, scale = given.pop(first), given.pop("loc", 0), given.pop("scale", 1)
            return distributions.evaluate(name, method, x, loc, scale, given)

        return evaluate

    names = [f"log{density}", density, "cdf", "sf", "logcdf", "logsf"]
    doc = f"`{'`, `'.join(names[:-1])}` and `logsf`, each of `{signature}`."
    if family.fixed_in_tails:
        fixed = "` or `".join(family.fixed_in_tails.split())
        doc += f" The last four have no derivative in `{fixed}`."
    return _Distribution(name, {method: method_for(method) for method in names}, doc)


bernoulli = _univariate("bernoulli")
beta = _univariate("beta")
binom = _univariate("binom")
cauchy = _univariate("cauchy")
chi2 = _univariate("chi2")
expon = _univariate("expon")
gamma = _univariate("gamma")
geom = _univariate("geom")
gumbel_l = _univariate("gumbel_l")
gumbel_r = _univariate("gumbel_r")
laplace = _univariate("laplace")
logistic = _univariate("logistic")
lognorm = _univariate("lognorm")
nbinom = _univariate("nbinom")
norm = _univariate("norm")
pareto = _univariate("pareto")
poisson = _univariate("poisson")
t = _univariate("t")
uniform = _univariate("uniform")
weibull_min = _univariate("weibull_min")


def _with_pdf(logpdf: Callable[..., Any]) -> _Methods:
    return {"logpdf": logpdf, "pdf": lambda *args, **kwds: ops.exp(logpdf(*args, **kwds))}


dirichlet: Any = _Distribution(
    "dirichlet", _with_pdf(multivariate.dirichlet_logpdf), "`logpdf` and `pdf` of `(x, alpha)`."
)
multivariate_normal: Any = _Distribution(
    "multivariate_normal",
    {**_with_pdf(multivariate.normal_logpdf), "entropy": multivariate.normal_entropy},
    "`logpdf` and `pdf` of `(x, mean=None, cov=1, allow_singular=False)`, and `entropy`.",
)


def __getattr__(name: str) -> Any:
    return original(__name__, name)
