"""The traced array's operators."""

import operator
from collections.abc import Callable
from typing import Any

from .._ext.tape import operator_methods
from .registry import internal, no_rule, ops
from .rules import elementwise  # noqa: F401 (defines the primitives)
from .traced import Traced, plain

Method = Callable[[Traced, Any], Any]


def _attach(symbol: str, forward: Method, reflected: Method) -> None:
    setattr(Traced, f"__{symbol}__", forward)
    setattr(Traced, f"__r{symbol}__", reflected)
    setattr(Traced, f"__i{symbol}__", lambda x, other: internal.overwrite(x, forward(x, other)))


def _comparison(compare: Callable[[Any, Any], Any]) -> Method:
    return lambda self, other: compare(plain(self), plain(other))


def _refusal(name: str) -> Callable[..., Any]:
    def refuse(*_: Any) -> Any:
        raise no_rule(name)

    return refuse


for _symbol, _name in {
    "add": "add",
    "sub": "subtract",
    "mul": "multiply",
    "truediv": "divide",
    "floordiv": "floor_divide",
    "mod": "remainder",
    "pow": "pow",
}.items():
    _attach(_symbol, *operator_methods(getattr(ops, _name)))
_attach("matmul", lambda x, other: ops.matmul(x, other), lambda x, other: ops.matmul(other, x))
for _symbol in ("eq", "ne", "lt", "le", "gt", "ge"):
    setattr(Traced, f"__{_symbol}__", _comparison(getattr(operator, _symbol)))
for _symbol, _method in {
    "neg": lambda x: ops.negative(x),
    "pos": lambda x: ops.positive(x),
    "abs": lambda x: ops.abs(x),
    "divmod": lambda x, y: (x // y, x % y),
    "rdivmod": lambda x, y: (y // x, y % x),
    "round": _refusal("round()"),
}.items():
    setattr(Traced, f"__{_symbol}__", _method)
