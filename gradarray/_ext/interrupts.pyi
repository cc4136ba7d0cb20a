from collections.abc import Callable
from typing import TypeVar, TypeVarTuple

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

def uninterrupted(
    function: Callable[[*_Arguments], _Result], *arguments: *_Arguments
) -> _Result: ...
