import enum
from collections.abc import Callable
from typing import Any

class Part(enum.IntEnum):
    STATIC = ...
    BRANCH = ...
    ARRAY = ...
    FOREIGN = ...

class Flat:
    leaves: list[Any]
    key: tuple[Any, ...]
    addresses: bytes
    has_foreign: bool
    def __init__(self, tree: Any, describe: Callable[[Any], tuple[int, Any, Any]]) -> None: ...

class Branch:
    make: Callable[[Any], Any]
    children: Any
    def __init__(self, make: Callable[[Any], Any], children: Any) -> None: ...

class Leaf:
    position: int
    convert: Callable[[Any], Any] | None
    def __init__(self, position: int, convert: Callable[[Any], Any] | None = None) -> None: ...

def filled(template: Any, leaves: list[Any]) -> Any: ...
