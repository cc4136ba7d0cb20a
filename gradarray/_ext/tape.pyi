from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

_Sum = TypeVar("_Sum", bound=Sum)
_Edges = Sequence[tuple[Node, Callable[[Any], Any]]]
_Method = Callable[[Any, Any], Any]

class KindFields:
    library: Any
    dtype: Any
    work: Any
    ordinary: bool

class Node:
    order: int
    level: float
    kind: Any
    shape: tuple[int, ...]
    edges: _Edges | None
    def __init__(
        self, level: float, kind: Any, shape: tuple[int, ...], edges: _Edges, memory: int
    ) -> None: ...

class Recorded:
    _value: Any
    _node: Node
    _aliases: Any
    def __init__(self, value: Any, node: Node) -> None: ...

class Operation:
    forward_in: dict[Any, Callable[..., Any]]
    rules: tuple[Callable[..., Callable[[Any], Any]], ...]
    memory: int
    simple: bool
    def __init__(self, forward: str | Callable[..., Any]) -> None: ...
    def __call__(self, *operands: Any, **options: Any) -> Any: ...

class Sum:
    node: Node
    value: Any
    rows: list[Any] | None
    owned: bool
    rows_owned: bool
    def __init__(self, node: Node) -> None: ...
    def add(self, part: Any, owned: bool) -> None: ...

def operator_methods(operation: Operation) -> tuple[_Method, _Method]: ...
def ufunc_method(
    operations: dict[Any, Operation], otherwise: Callable[..., Any]
) -> Callable[..., Any]: ...
def sum_rule(z: Any, x: Any, y: Any) -> Callable[[Any], Any]: ...
def left_factor_rule(z: Any, x: Any, y: Any) -> Callable[[Any], Any]: ...
def right_factor_rule(z: Any, x: Any, y: Any) -> Callable[[Any], Any]: ...
def tanh_rule(y: Any, x: Any) -> Callable[[Any], Any]: ...
def propagate(
    pending: dict[int, _Sum],
    release: bool,
    retain: Container[Node],
    deferred: type,
    fitted: Callable[[Any, Node], Any],
) -> tuple[dict[Node, _Sum], dict[Node, Any]]: ...
