"""SciPy's names for traced arrays, and `minimize` as a method of `scipy.optimize.minimize`."""

import importlib as _importlib
import typing as _typing

__all__ = ["lbfgs"]

if _typing.TYPE_CHECKING:
    from . import linalg as linalg
    from . import signal as signal
    from . import special as special
    from . import stats as stats
    from ._lbfgs import lbfgs as lbfgs
else:

    def __getattr__(name: str) -> object:
        """Import a part when it is first used, since each part of SciPy is slow to import."""
        if name == "lbfgs":
            return _importlib.import_module("._lbfgs", __name__).lbfgs
        if name in ("linalg", "signal", "special", "stats"):
            return _importlib.import_module(f".{name}", __name__)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
