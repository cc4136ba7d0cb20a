"""The representation of a program, and the removal of dead code."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from .._errors import GradArrayError


class NotRecordableError(GradArrayError):
    """A function does something that a flat list of operations cannot express."""


@dataclass(frozen=True, slots=True)
class Variable:
    """An array that is an input or the result of one operation, and is never written again."""

    index: int
    shape: tuple[int, ...]
    dtype: str

    def __repr__(self) -> str:
        return f"v{self.index}"


@dataclass(frozen=True, slots=True)
class Operation:
    """`results = name(*args, **options)`.

    The name is that of an Array API function, such as "add" or "linalg.solve", or one of the few
    others in replay.py. Arguments are variables and constants, perhaps in tuples or lists. A dtype
    is given as NumPy's.
    """

    name: str
    args: tuple[Any, ...]
    options: Mapping[str, Any]
    results: tuple[Variable, ...]

    @property
    def operands(self) -> list[Variable]:
        found = leaves((self.args, tuple(self.options.values())))
        return [leaf for leaf in found if isinstance(leaf, Variable)]

    def __str__(self) -> str:
        arguments = [*map(repr, self.args), *(f"{k}={v!r}" for k, v in self.options.items())]
        call = f"{self.name}({', '.join(arguments)})"
        return f"{_listed(self.results)} = {call}" if self.results else call


@dataclass(frozen=True, slots=True)
class Program:
    """Operations in the order in which they run. Each reads only inputs and earlier results."""

    inputs: tuple[Variable, ...]
    operations: tuple[Operation, ...]
    outputs: tuple[Variable, ...]

    def __str__(self) -> str:
        steps = map(str, self.operations)
        return "\n".join(
            [f"given {_listed(self.inputs)}", *steps, f"return {_listed(self.outputs)}"]
        )


def without_dead_code(program: Program) -> Program:
    """Only the guards, and the operations that they or the outputs depend on."""
    needed, kept = set(program.outputs), []
    for operation in reversed(program.operations):
        if operation.name == "guard" or not needed.isdisjoint(operation.results):
            kept.append(operation)
            needed.update(operation.operands)
    return replace(program, operations=tuple(reversed(kept)))


def leaves(argument: Any) -> Iterator[Any]:
    """What lies in an argument's tuples and lists, at any depth."""
    if isinstance(argument, tuple | list):
        for item in argument:
            yield from leaves(item)
    else:
        yield argument


def map_leaves(function: Callable[[Any], Any], argument: Any) -> Any:
    if not isinstance(argument, tuple | list):
        return function(argument)
    items = [map_leaves(function, item) for item in argument]
    return items if isinstance(argument, list) else tuple(items)


def _listed(variables: Iterable[Variable]) -> str:
    return ", ".join(map(repr, variables))
