from collections.abc import Callable, Hashable, Iterable
from types import CellType, FunctionType
from typing import Any

def instance_dict(owner: object) -> dict[str, Any] | None: ...

class Check:
    copied_bytes: int

class Checks:
    def __init__(self, checks: Iterable[Check]) -> None: ...
    def changed(self) -> str | None: ...

class Entry(Check):
    def __init__(self, message: str, mapping: dict[Any, Any], key: Hashable) -> None: ...

class Absent(Check):
    def __init__(self, message: str, mapping: dict[str, Any], keys: Iterable[str]) -> None: ...

class Cell(Check):
    def __init__(self, message: str, cell: CellType) -> None: ...

class Definition(Check):
    def __init__(self, message: str, function: FunctionType) -> None: ...

class Instance(Check):
    def __init__(self, message: str, owner: object) -> None: ...

class Reading(Check):
    value: Any
    def __init__(self, message: str, read: Callable[[Any], Any], owner: object) -> None: ...

class ListItems(Check):
    kept: tuple[Any, ...]
    def __init__(self, message: str, items: list[Any], step: int) -> None: ...

class DictItems(Check):
    keys: list[Any]
    values: list[Any]
    def __init__(self, message: str, mapping: dict[Any, Any], count: int) -> None: ...

class Elements(Check):
    sampled: bool
    def __init__(self, message: str, array: Any, most_bytes: int) -> None: ...
