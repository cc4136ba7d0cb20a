"""The Array API namespace of traced arrays."""

import functools
import inspect
import operator
from collections.abc import Callable
from types import FrameType
from typing import Any

import numpy as np

from ..._arrays import Library, find_library
from ..._errors import InvalidArgumentError
from .. import ops
from ..batching.core import batched_library, holds_batched
from ..pandas_operands import is_pandas, without_pandas
from ..primitive import Primitive
from ..refusals import no_rule
from ..rules.helpers import standard_namespace
from ..traced import Traced, holds_traced, library_for
from ..writes import template_of
from . import numpy_names, protocols, torch_names


class Namespace:
    """A library's namespace, whose functions take traced arrays too."""

    def __init__(self, module: Any, rules: Any, library: Library, prefix: str = "") -> None:
        self._module, self._rules, self._library, self._prefix = module, rules, library, prefix
        # array_api_compat tells namespaces apart by name, and so accepts a mix of arrays.
        self.__name__ = module.__name__

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._module, name)
        if inspect.ismodule(found):
            rules = getattr(self._rules, name, None)
            found = Namespace(found, rules, self._library, f"{self._prefix}{name}.")
        elif callable(found) and not isinstance(found, type):
            found = self._routed(name, found)
        setattr(self, name, found)
        return found

    def _routed(self, name: str, native: Callable[..., Any]) -> Callable[..., Any]:
        label, rule = self._prefix + name, getattr(self._rules, name, None)
        # A name that is not the standard's means what it does in the library.
        if rule is None and self._library.dialect == "torch":
            own = functools.partial(protocols.call_torch_name, label, label, native, method=False)
        else:
            own = functools.partial(protocols.call_numpy_name, label, label, native)
        imitated = None if name in numpy_names.DIRECT | torch_names.DIRECT else native

        @functools.wraps(native, updated=())
        def function(*args: Any, **kwargs: Any) -> Any:
            if not (holds_traced(args) or holds_traced(tuple(kwargs.values()))):
                if not self._library.batches and holds_batched((args, kwargs)):
                    batched = batched_library(self._library.real).standard
                    return operator.attrgetter(label)(batched)(*args, **kwargs)
                return native(*args, **kwargs)
            args, kwargs = without_pandas(args, kwargs, aligned=True)
            if rule is None:
                return own(args, kwargs)
            if type(rule) is Primitive and len(args) > len(rule.rules):
                raise no_rule(f"{label} with {len(args)} arguments by position")
            return protocols.call(label, rule, imitated, args, kwargs)

        return function

    def __dir__(self) -> list[str]:
        return dir(self._module)

    def __repr__(self) -> str:
        return f"<traced namespace of {self.__name__}>"


@functools.cache
def namespace_for(library: Library) -> Namespace:
    return Namespace(standard_namespace(library), ops, library)


def namespace_asked_by(caller: FrameType, library: Library) -> Any:
    """What `__array_namespace__` answers. With SCIPY_ARRAY_API=1, SciPy asks it too.

    SciPy refuses a mix of namespaces, and calls its ufuncs only for its own NumPy namespace. In
    those two cases it is given what it uses for plain arrays.
    """
    if caller.f_globals.get("__name__", "").startswith(("scipy._lib.", "scipy._external.")):
        ask, arrays = caller.f_globals.get("array_namespace"), caller.f_locals.get("xs", ())
        others = [x for x in arrays if type(x) is not Traced and hasattr(x, "shape")]
        origin = caller.f_back and caller.f_back.f_back
        is_ufunc = origin and origin.f_globals["__name__"].endswith("_support_alternative_backends")
        if ask and (others or is_ufunc):
            return ask(*others or [np.empty(0)])
    return namespace_for(library)


def array_namespace(*arrays: Any) -> Any:
    """The Array API namespace for any mix of traced and plain arrays of one library.

    Its functions take both kinds, whichever were passed here. Python numbers and None are ignored.

    Example:
        >>> def loss(w, data):
        ...     xp = ga.array_namespace(w, data)
        ...     return xp.sum(xp.exp(data * w))
        >>> ga.grad(loss)(np.zeros(2), np.array([1.0, 2.0]))
        array([1., 2.])
    """
    library = library_for(*arrays)
    for array in map(template_of, arrays):
        if array is None or isinstance(array, int | float | complex) or is_pandas(array):
            continue
        own = find_library(array)
        if own is None or not (own.real is library.real or own.is_scalar(array)):
            came = type(array).__name__ if own is None else f"{library.name} and {own.name} arrays"
            raise InvalidArgumentError(f"expected arrays of one library, got {came}")
    return namespace_for(library)
