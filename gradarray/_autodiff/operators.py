"""The traced array's operators. The common cases are recorded here, without the general checks."""

import operator
from collections.abc import Callable
from typing import Any

from .graph import Node
from .primitive import Primitive
from .registry import internal, no_rule, ops
from .rules import elementwise  # noqa: F401 (defines the primitives)
from .traced import Traced, plain

Method = Callable[[Traced, Any], Any]


def _arithmetic(primitive: Primitive, compute: Callable[[Any, Any], Any]) -> tuple[Method, Method]:
    (left_rule, right_rule), memory = primitive.rules, primitive.memory

    def forward(self: Traced, other: Any) -> Any:
        node, kind = self._node, type(other)
        if node.kind.ordinary:
            x = self._value
            if kind is float or kind is int:
                result = compute(x, other)
                edges: Any = ((node, left_rule(result, x, other)),)
                return Traced(result, Node(node.level, node.kind, node.shape, edges, memory))
            if kind is Traced:
                second = other._node
                if second.kind is node.kind and second.level == node.level:
                    y = other._value
                    result = compute(x, y)
                    edges = ((node, left_rule(result, x, y)), (second, right_rule(result, x, y)))
                    return Traced(result, Node(node.level, node.kind, result.shape, edges, memory))
        return primitive(self, other)

    def reflected(self: Traced, other: Any) -> Any:
        node, kind = self._node, type(other)
        if node.kind.ordinary and (kind is float or kind is int):
            y = self._value
            result = compute(other, y)
            edges = ((node, right_rule(result, other, y)),)
            return Traced(result, Node(node.level, node.kind, node.shape, edges, memory))
        return primitive(other, self)

    return forward, reflected


def _by_name(name: str) -> tuple[Method, Method]:
    return (
        lambda self, other: getattr(ops, name)(self, other),
        lambda self, other: getattr(ops, name)(other, self),
    )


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
}.items():
    _attach(_symbol, *_arithmetic(getattr(ops, _name), getattr(operator, _symbol)))
for _symbol, _name in {
    "pow": "pow",
    "matmul": "matmul",
    "mod": "remainder",
    "floordiv": "floor_divide",
}.items():
    _attach(_symbol, *_by_name(_name))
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
