from collections.abc import Callable, Container, Sequence
from typing import Any, TypeVar

_Sum = TypeVar("_Sum", bound=Sum)
_Pull = Callable[[Any], Any]
_Edges = Sequence[tuple[Node, _Pull]]
_Method = Callable[[Any, Any], Any]

class KindFields:
    library: Any
    dtype: Any
    work: Any
    grad_enabled: Callable[[], bool] | None
    ordinary: bool

class Node:
    order: int
    level: float
    kind: Any
    shape: tuple[int, ...]
    edges: _Edges | None
    no_grad_edges: _Edges | None
    fingerprints: list[Any] | None
    memory: int
    flow: int
    nonlinear: bool
    selective: bool
    def __init__(
        self, level: float, kind: Any, shape: tuple[int, ...], edges: _Edges, memory: int, flow: int
    ) -> None: ...
    def release(self) -> None: ...

class StorageFields:
    version: int

class Recorded:
    _value: Any
    _node: Node
    _last_value: Any
    _last_node: Node
    _storage: Any
    _place: Any
    def __init__(self, value: Any, node: Node) -> None: ...
    def _rebind(self, current: Recorded) -> None: ...

class Operation:
    forward_in: dict[Any, Callable[..., Any]]
    rules: tuple[Callable[..., _Pull], ...]
    memory: int
    flow: int
    keeps: bool
    simple: bool
    variadic: bool
    def __init__(self, forward: str | Callable[..., Any]) -> None: ...
    def __call__(self, *operands: Any, **options: Any) -> Any: ...

class Structured:
    function: Callable[..., Any]
    spread: _Pull
    informed: bool
    def __init__(
        self, function: Callable[..., Any], spread: _Pull, informed: bool = False
    ) -> None: ...
    def __call__(self, g: Any) -> Any: ...

class Deferred: ...

class Sum:
    node: Node
    value: Any
    rows: list[Any] | None
    owned: bool
    rows_owned: bool
    reach: Any
    whole: bool
    def __init__(self, node: Node) -> None: ...
    def add(self, part: Any, owned: bool) -> None: ...
    def receive(self, part: Any, g: Any, memory: int, handed_on: bool) -> None: ...

def operator_methods(find: Callable[[], Operation]) -> tuple[_Method, _Method]: ...
def ufunc_method(
    operations: dict[Any, Operation], otherwise: Callable[..., Any]
) -> Callable[..., Any]: ...
def element(
    x: Any, index: Any, gather: Operation, fallback: Callable[[Any, Any], Deferred]
) -> Any: ...
def sum_rule(z: Any, x: Any, y: Any) -> _Pull: ...
def left_factor_rule(z: Any, x: Any, y: Any) -> _Pull: ...
def right_factor_rule(z: Any, x: Any, y: Any) -> _Pull: ...
def tanh_rule(y: Any, x: Any) -> _Pull: ...
def propagate(
    pending: dict[int, _Sum],
    release: bool,
    no_grad: bool,
    retain: Container[Node],
    keep: Callable[[_Sum], None],
    follow: Callable[[_Sum, _Pull, _Sum, bool], Any] | None,
) -> tuple[dict[Node, _Sum], list[Any], list[Node]]: ...
