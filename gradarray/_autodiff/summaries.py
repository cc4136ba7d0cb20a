"""Telling whether two recordings of a function have the same derivative, without keeping either.

Equal results are not enough: `x * noise` at 0 has one value and many slopes. So a summary covers
the shape of the graph, the code of each pull, and every value that a pull keeps.
"""

import functools
import gc
from numbers import Number
from types import CellType, FunctionType, MethodType
from typing import Any

import numpy as np

from .._arrays import Array, Library, find_library
from .._ext.tape import Structured
from .._program.active import example_of
from .batching.core import Batch, unwrap
from .graph import Node
from .reach import Relay
from .traced import Traced
from .unchanged import Kept, sample_checksum

# The compiled pulls all derive from one class.
_HOLDERS = (CellType, Structured.__mro__[1], Relay, slice)
_PACKAGE = __name__.partition(".")[0] + "."


class Summarised:
    """An object that a pull refers to, and that stands for a recording of its own."""

    summary: "Summary"


class Summary:
    """A hash of all that is on the host, and a digest, not yet read, of each array elsewhere."""

    def __init__(self, results: list[Traced], inner: list[Node], inputs: list[Node]) -> None:
        places = {node: place for place, node in enumerate([*inner, *inputs])}
        edges = [(node, *edge) for node in inner for edge in node.edges or ()]
        tokens: list[Any] = [(places[node], places[parent]) for node, parent, _ in edges]
        stack: list[Any] = [*results, *(pull for _, _, pull in edges)]
        self._digests: list[Array] = []
        # The values are held so that no id is used twice.
        seen: dict[int, Any] = {}
        while stack:
            value = unwrap(stack.pop())
            library = None if type(value) is Traced else find_library(value)
            if isinstance(value, Number | str):
                tokens.append(repr(value))
            elif library is not None:
                if id(value) not in seen:
                    seen[id(value)] = value, self._of_array(value, library)
                tokens.append(seen[id(value)][1])
            elif isinstance(value, Summarised):
                tokens.append(value.summary._hash)
                self._digests += value.summary._digests
            elif type(value) is Batch:
                # Each call of vmap has a level of its own.
                tokens.append(value.size)
            elif isinstance(value, tuple):
                stack += value
            elif id(value) not in seen:
                seen[id(value)] = value
                if callable(value):
                    tokens.append(getattr(value, "__code__", type(value)))
                stack += _held_by(value)
        self._hash: int = hash(tuple(tokens))

    def _of_array(self, array: Array, library: Library) -> Any:
        if library.records:
            # What holds for the examples holds for every run of the recording.
            array, library = example_of(array), library.real
            array = array if hasattr(array, "shape") else np.asarray(array)
        if not library.on_host(array):
            self._digests.append(library.digest(array))
            return tuple(array.shape)
        values = library.to_host(array)
        with np.errstate(all="ignore"):
            total = repr(values.sum()) if values.dtype.kind in "biufc" else None
        return values.shape, total, sample_checksum(values)

    def differs_from(self, other: "Summary") -> bool:
        if self._hash != other._hash or len(self._digests) != len(other._digests):
            return True
        # The flags are combined on the device, so that it is waited for only once.
        flags: dict[str, Array] = {}
        for ours, theirs in zip(self._digests, other._digests, strict=True):
            flag, device = ours != theirs, str(ours.device)
            flags[device] = flags[device] | flag if device in flags else flag
        return any(flags.values())


def _held_by(value: Any) -> Any:
    """The parts of a pull. The user's own functions and objects are not looked into."""
    if type(value) is Traced:
        return [value._last_value]
    if type(value) is FunctionType:
        is_ours = (value.__module__ or "").startswith(_PACKAGE)
        return [value.__closure__, value.__defaults__] if is_ours else []
    if type(value) is functools.partial:
        return [value.func, value.args, value.keywords]
    if type(value) is MethodType:
        return [value.__self__]
    if type(value) is Kept:
        return [value._tree]
    if isinstance(value, list | dict):
        return value.values() if isinstance(value, dict) else value
    if type(value).__module__.startswith("scipy.sparse"):
        return vars(value).values()
    return gc.get_referents(value) if isinstance(value, _HOLDERS) else []
