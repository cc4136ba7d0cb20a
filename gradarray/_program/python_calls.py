"""Calls that the executor hands back to the library."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from .._arrays import NUMPY, Library
from .storage import is_example, library_of_example

_NUMBERS = (float, bool, int)


class Form(NamedTuple):
    """What kind of array or number a value is."""

    library: Library
    dtype: str
    # np.ndarray for any array; otherwise np.generic, or a Python number's type.
    kind: type

    @classmethod
    def of(cls, example: Any, dtype: str) -> "Form":
        library, kind = library_of_example(example), type(example)
        if kind not in _NUMBERS:
            kind = np.generic if library.is_scalar(example) else np.ndarray
        return cls(library, dtype, kind)

    def converter(self) -> Callable[[np.ndarray], Any] | None:
        """The function that gives a NumPy array this form, or None if it has it already."""
        if self.kind in _NUMBERS:
            return self.kind
        if self.library is NUMPY and self.dtype != "bfloat16":
            return None if self.kind is np.ndarray else _as_scalar
        return self._converted

    def _converted(self, values: np.ndarray) -> Any:
        array = self.library.from_host(values, self.dtype, "cpu")
        return array if self.kind is np.ndarray else array[()]


def _as_scalar(values: np.ndarray) -> Any:
    return values[()]


class Operand:
    """Stands, among a call's arguments, for one of the operation's operands."""

    __slots__ = ("convert", "position")

    def __init__(self, position: int, form: Form) -> None:
        self.position, self.convert = position, form.converter()


class PythonCall(NamedTuple):
    """`function(*args, **kwargs)`. It holds only while the results have the recorded shapes.

    `expected` has an entry for each result: a `Form`, or the value itself if it is no array.
    """

    name: str
    function: Callable[..., Any]
    arguments: tuple[tuple[Any, ...], dict[str, Any]]
    expected: list[Any]
    work: int = 50_000

    def run(self, operands: list[np.ndarray], results: list[np.ndarray], *_: Any) -> bool:
        def resolved(leaf: Any) -> Any:
            if type(leaf) is not Operand:
                return leaf
            values = operands[leaf.position]
            return values if leaf.convert is None else leaf.convert(values)

        args, kwargs = map_leaves(resolved, self.arguments)
        try:
            with np.errstate(all="ignore"):
                found = list(leaves(self.function(*args, **kwargs)))
        except Exception:
            # The plain function runs next, and raises it in its own words.
            return False
        targets = iter(results)
        return len(found) == len(self.expected) and all(
            _store(value, expected, next(targets)) if type(expected) is Form else value == expected
            for value, expected in zip(found, self.expected, strict=True)
        )


def _store(value: Any, form: Form, target: np.ndarray) -> bool:
    if type(value) is not form.kind or form.kind is np.ndarray:
        if not is_example(value) or form.library.dtype_name(value.dtype) != form.dtype:
            return False
        value = form.library.to_host(value)
        if value.shape != target.shape:
            return False
    target[...] = value
    return True


def leaves(value: Any) -> Iterator[Any]:
    """What lies in tuples, lists and dicts, at any depth."""
    if isinstance(value, tuple | list) or type(value) is dict:
        for item in value.values() if type(value) is dict else value:
            yield from leaves(item)
    else:
        yield value


def map_leaves(function: Callable[[Any], Any], value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: map_leaves(function, item) for key, item in value.items()}
    if not issubclass(kind, tuple | list):
        return function(value)
    items = [map_leaves(function, item) for item in value]
    return items if kind is list else getattr(kind, "_make", kind)(items)
