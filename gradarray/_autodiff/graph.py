"""The recorded graph. Nodes point only at older nodes, so it is freed without the collector."""

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

from .._arrays import COMPLEXES, HALVES, INEXACT, Library, work_dtype
from .._errors import NotDifferentiableError
from .._ext.tape import KindFields
from .._ext.tape import Node as Node
from .batching.core import Batches, batched_library

Pull: TypeAlias = Callable[[Any], Any]
"""Turns a result's gradient into an operand's, still broadcast and of any float dtype."""

Edges: TypeAlias = Sequence[tuple[Node, Pull]]


class Memory(enum.IntEnum):
    """What an operation's pulls return. A gradient that nothing else sees is added to in place."""

    FRESH = 0  # a new array, or the very gradient that came in
    VIEW = 1  # a rearranged view of the gradient that came in, or a new array
    BORROWED = 2  # anything
    CONSUMED = 3  # new arrays, but the last may overwrite the gradient that came in


class Flow(enum.IntEnum):
    """How an operation's result depends on its operands. `reach` uses this."""

    MIXED = 0  # any element on any element, unless the pull is `Structured`
    ELEMENTWISE = 1  # each on the elements that broadcast to its place
    LINEAR = 2  # it moves, repeats or sums them all, with weights that are positive
    SELECTION = 3  # the same, but it may leave some out


class Kind(KindFields):
    """The library and dtype of a traced array. There is one object for each combination."""

    __slots__ = ("batches", "half", "is_complex", "name", "nested", "weak")

    def __init__(
        self, library: Library, name: str, nested: bool, weak: bool = False, batches: Batches = ()
    ) -> None:
        self.library, self.name, self.dtype = library, name, library.dtype(name)
        self.half, self.grad_enabled = name in HALVES, library.grad_enabled
        # The dtype of its gradient during the backward pass.
        self.work = library.dtype(work_dtype(name))
        # Whether its value is traced by an outer recording.
        self.nested = nested
        # Whether it stands for a Python float, and so adapts to the array that it meets.
        self.weak = weak
        self.is_complex = name in COMPLEXES
        # The axes of `vmap` over which its value varies.
        self.batches = batches
        self.ordinary = not (self.half or nested or weak or self.is_complex or library.batches)


@functools.cache
def weak_kind(library: Library, nested: bool, name: str) -> Kind:
    return Kind(library, name, nested, weak=True)


@functools.cache
def kind_for(library: Library, name: str, nested: bool) -> Kind:
    if name not in INEXACT:
        raise NotDifferentiableError(
            f"only floats of 16 to 64 bits, complex64 and complex128 can be traced, got {name}"
        )
    return Kind(library, name, nested)


@functools.lru_cache(256)
def batched_kind(kind: Kind, batches: Batches) -> Kind:
    return Kind(batched_library(kind.library.real), kind.name, kind.nested, batches=batches)
